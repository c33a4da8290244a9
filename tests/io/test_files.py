import pytest

from jaxlearn.io.files import write_atomically


def test_write_atomically_on_error_keeps_old_file(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
