import pytest

import jaxlearn as jl


def test_save_as_pdf_embeds_no_type_3_font(ax, tmp_path):
    jl.plot.save(ax, tmp_path / "figure.pdf")
    assert b"/FontFile2" in (pdf := (tmp_path / "figure.pdf").read_bytes()) and b"/Type3" not in pdf
    with pytest.raises(jl.InputError, match=r"plot\.save"):
        jl.save(ax, tmp_path / "figure.pdf")
