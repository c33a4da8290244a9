import pytest

from jaxlearn.io.adjacency import read_adjacency


@pytest.mark.parametrize("text", [",c,a,b\na,0,0,1\nb,2,1,0\nc,0,0,2\n", "c,b,a,\n0,1,0,a\n2,0,1,b\n0,2,0,c\n"])
def test_read_adjacency_with_permuted_labels_reorders_columns(text, tmp_path):
    (path := tmp_path / "graph.csv").write_text(text)
    assert read_adjacency(path, square=True).tolist() == [[0, 1, 0], [1, 0, 2], [0, 2, 0]]
