import json
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.models.provenance import build_provenance
from jaxlearn.studies.recovery import Recovery
from tests.examples import make_random_game

GAME = jl.Game(make_random_game(0, (3, 2)).payoffs, [("=1+1", "$x_1", "ü"), ("-1", "@b")])
MODEL = jl.Match(GAME, jl.rules.Cross())


@pytest.fixture(scope="module")
def result():
    return jl.sweep(MODEL, {"0.rate": [0.1, 0.5]}, 5, 10, 2**64 - 1, statistics=["outcomes", "histogram"], bins=2)


@pytest.mark.slow
def test_save_netcdf_loads_unchanged_with_xarray(result, tmp_path):
    paths = jl.simulate(MODEL, 5, 3, record=["actions", "state"])
    for saved, expected in [(result, result), (paths, paths.to_xarray())]:
        jl.save(saved, tmp_path / "result.nc")
        loaded = xr.load_dataset(tmp_path / "result.nc")
        xr.testing.assert_equal(loaded, expected)
        assert loaded.attrs == expected.attrs


def test_save_csv_omits_padded_actions_and_escapes_formulas(result, tmp_path):
    jl.save(result, tmp_path / "result.csv")
    table = pd.read_csv(tmp_path / "result.csv")
    assert table["action"].tolist() == ["'=1+1", "$x_1", "ü", "-1", "'@b"] * 2
    np.testing.assert_allclose(table["mean"], result["mean"].values[~np.isnan(result["mean"].values)])
    assert table["frequency[ü,@b]"].iloc[-1] == pytest.approx(result["frequency"].values[1, 0, -1])
    assert (table["histogram[0.25]"] + table["histogram[0.75]"] == 10).all()
    assert json.loads((tmp_path / "result.csv.json").read_text())["seed"] == 2**64 - 1


def test_save_workbook_stores_rows_and_provenance_without_formulas(result, tmp_path):
    jl.save(result.assign_coords(label=result["label"].str.replace("ü", "{=1+1}")), tmp_path / "result.XLSX")
    book = openpyxl.load_workbook(tmp_path / "result.XLSX")
    assert {cell.data_type for row in book["result"].rows for cell in row} == {"s", "n"}
    table = pd.read_excel(tmp_path / "result.XLSX", dtype={"action": str}, engine="openpyxl")
    assert table["action"].tolist() == ["=1+1", "$x_1", "{=1+1}", "-1", "@b"] * 2
    np.testing.assert_allclose(table["mean"], result["mean"].values[~np.isnan(result["mean"].values)])
    assert json.loads(dict(book["provenance"].values)["seed"]) == 2**64 - 1


def test_save_latex_writes_printed_table_with_escaped_text(tmp_path):
    jl.save(pd.DataFrame({"50% & up": [-1.23456, 2e-5]}, ["[a_b]", r"\x"]), tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text().splitlines()[2:6] == [
        r"index & 50\% \& up \\",
        r"\midrule",
        r"{[}a\_b] & $-$1.235 \\",
        r"\textbackslash{}x & 2e-05 \\",
    ]
    jl.save(jl.games.prisoners_dilemma(), tmp_path / "game.tex")
    assert r"D & 4, 0 & 1, 1 \\" in (tmp_path / "game.tex").read_text()


@pytest.mark.parametrize(("name", "row_count"), [("a.xlsx", 2**20), ("a.tex", 10_001)])
def test_save_above_row_limit_of_format_raises(tmp_path, name, row_count):
    with pytest.raises(jl.InputError, match="at most"):
        jl.save(pd.DataFrame({"x": np.zeros(row_count)}), tmp_path / name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".nc"])
def test_save_data_array_or_multi_index_frame_keeps_names(result, tmp_path, suffix):
    def save_and_load(saved):
        jl.save(saved, path := tmp_path / f"a{suffix}")
        if suffix == ".nc":
            return xr.load_dataset(path).to_dataframe().reset_index()
        return pd.read_csv(path) if suffix == ".csv" else pd.read_excel(path, engine="openpyxl")

    table = save_and_load(result["mean"].isel(player=0, action=0))
    assert table["0.rate"].tolist() == [0.1, 0.5]
    np.testing.assert_allclose(table["mean"], result["mean"].values[:, 0, 0, 0])
    grouped = pd.DataFrame({"a": [1, 1, 2], 7: [1.0, 3, 5]}).groupby("a").agg(["mean", "max"])
    grouped.attrs = {"by": None, "hierarchical": False}
    assert save_and_load(grouped)[["a", "7 mean", "7 max"]].values.tolist() == [[1, 2, 3], [2, 5, 5]]


def test_save_latex_of_truncated_display_writes_all_rows_or_raises(tmp_path):
    with pytest.raises(jl.InputError, match="too large"):
        jl.save(make_random_game(0, (40, 12)), tmp_path / "game.tex")
    trials = pd.DataFrame({"subject": 1, "round": range(50), "action": ["a", "b"] * 25})
    jl.save(jl.read_choices(trials), tmp_path / "choices.tex")
    assert (tmp_path / "choices.tex").read_text().count(r"\\") == 51


def test_workbook_provenance_longer_than_a_cell_is_complete(tmp_path):
    table = pd.DataFrame({"x": [1]})
    table.attrs = build_provenance(jl.Match(make_random_game(0, (30, 30)), jl.rules.Cross()))
    table.attrs["game"]["payoffs"] = np.random.default_rng(0).normal(size=(2, 30, 30)).tolist()
    jl.save(table, tmp_path / "a.xlsx")
    rows = {
        key: list(filter(None, cells))
        for key, *cells in openpyxl.load_workbook(tmp_path / "a.xlsx")["provenance"].values
    }
    assert len(rows["game"]) == 2
    assert {key: json.loads("".join(cells)) for key, cells in rows.items()} == table.attrs


def test_workbook_neither_rounds_identifiers_nor_truncates_text(tmp_path):
    jl.save(pd.DataFrame({"subject": [2**60 + 1, 7]}), tmp_path / "a.xlsx")
    assert [row[0] for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active.values][1:] == [str(2**60 + 1), 7]
    with pytest.raises(jl.InputError, match="32,767 characters"):
        jl.save(pd.DataFrame({"note": ["x" * 40_000]}), tmp_path / "a.xlsx")


def test_array_in_provenance_is_complete(tmp_path):
    table = pd.DataFrame({"x": [1]})
    table.attrs = {"weights": np.arange(2000)}
    jl.save(table, tmp_path / "a.csv")
    assert json.loads((tmp_path / "a.csv.json").read_text())["weights"] == list(range(2000))


def test_secondary_tables_are_saved_and_stale_sidecars_deleted(tmp_path):
    table = pd.DataFrame({"rate": [0.1, 0.2, 0.3]}, pd.Index([1, 2, 3], name="subject"))
    table.attrs = {"seed": 1}
    recovery = Recovery(None, table, pd.DataFrame({"bias": [0.5]}, pd.Index(["rate"], name="parameter")))
    for suffix in ("csv", "xlsx", "nc"):
        jl.save(recovery, tmp_path / f"a.{suffix}")
    for summary in (
        pd.read_csv(tmp_path / "a.csv.summary.csv"),
        pd.read_excel(tmp_path / "a.xlsx", "summary", engine="openpyxl"),
        xr.load_dataset(tmp_path / "a.nc", group="summary").to_dataframe(),
    ):
        assert summary.values.tolist() == [["rate", 0.5]]
    assert xr.load_dataset(tmp_path / "a.nc")["rate"].values.tolist() == [0.1, 0.2, 0.3]
    jl.save(pd.DataFrame({"x": [1]}), tmp_path / "a.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.nc", "a.xlsx"]


def test_failed_sidecar_write_keeps_old_table(result, tmp_path):
    (tmp_path / "a.csv").write_text("old")
    (tmp_path / "a.csv.json").mkdir()
    with pytest.raises(OSError, match=r"Cannot write .*a\.csv\.json"):
        jl.save(result, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    jl.save(pd.DataFrame({"x": [1]}), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_first_save_keeps_unrelated_file_with_a_sidecar_name(tmp_path):
    (tmp_path / "a.csv.summary.csv").write_text("notes")
    jl.save(pd.DataFrame({"x": [1]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv.summary.csv").read_text() == "notes"


def test_nullable_columns_are_saved_to_netcdf(tmp_path):
    table = pd.DataFrame({"count": [1, None], "index_id": [2**60 + 1, 2], "flag": [True, None]}).convert_dtypes()
    jl.save(table, tmp_path / "table.nc")
    saved = xr.load_dataset(tmp_path / "table.nc")
    np.testing.assert_array_equal([saved["count"], saved["flag"]], [[1, np.nan]] * 2)
    assert saved["index_id"].values.tolist() == [2**60 + 1, 2]
