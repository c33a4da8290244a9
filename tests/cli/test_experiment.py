import json
from pathlib import Path

import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn.studies.experiments import list_scripts


@pytest.mark.slow
@pytest.mark.parametrize("name", list_scripts())
def test_each_experiment_writes_figure_and_data(name, command):
    data_option = ""
    if name == "human-dilemma":
        model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.3, aspiration=2))
        trials = jl.simulate_choices(model, rounds=30, subjects=6, seed=0).to_pandas()
        trials.to_csv("fix.csv", index=False)
        data_option = "--data fix.csv"
    status, output, errors = command(f"experiment {name} --quick --out output --json {data_option}")
    assert status == 0, errors
    written_paths = [Path(file) for file in json.loads(output)["files"]]
    assert {".png", ".pdf", ".svg"} & {path.suffix for path in written_paths}
    assert {".csv", ".json", ".nc"} & {path.suffix for path in written_paths}
    assert sorted(Path("output").iterdir()) == written_paths and all(path.stat().st_size for path in written_paths)
    if data_option:
        table = pd.read_csv("output/human_dilemma.csv").set_index("rule")
        assert table.loc["observed", "cooperation"] == pytest.approx((trials["action"] == "C").mean())
        assert table.loc["Bush-Mosteller", "fit"].tolist() == ["pooled", "by subject"]


def test_experiment_without_names_lists_scripts_and_parameters(command):
    status, output, _ = command("experiment")
    assert status == 0 and [line for line in output.splitlines() if line[0] != " "] == list(list_scripts())
    assert "aspiration=2 rate=0.0625 start=1,0" in output


@pytest.mark.slow
def test_experiment_with_overrides_applies_them_and_writes_separate_directory(command):
    overrides = "--set rate=1/2 --set start=1,1 --set numbered=2 --set game=stag-hunt"
    status, output, errors = command(f"experiment izquierdo-figure-1 --quick --format pdf --json {overrides}")
    files = {Path(file).name: Path(file) for file in json.loads(output)["files"]}
    assert status == 0 and "-quick-rate=1_2-start=1,1" in files["run.csv"].parent.name, errors
    assert json.loads(files["run.csv.json"].read_text())["game"]["name"] == jl.games.stag_hunt().name
    assert b"Type3" not in files["izquierdo_figure_1.pdf"].read_bytes()


def test_experiment_with_user_script_returns_figure_and_results(command):
    Path("custom.py").write_text(
        "from matplotlib.figure import Figure\nimport pandas as pd\n"
        "def run(quick, *, rates=(0.5,)):\n    return Figure(), {'rates': pd.DataFrame({'rate': rates})}\n"
    )
    experiment = jl.experiment("custom.py", rates=0.25)
    assert experiment.results["rates"]["rate"].tolist() == [0.25] and experiment._repr_png_().startswith(b"\x89PNG")
    assert repr(experiment) == "custom(rates=0.25): a figure, and the results rates"
    assert command("experiment custom.py custom.py --out both")[0] == 0 and Path("both/custom/custom.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("three-fates nothing", "Unknown experiment 'nothing'"),
        ("three-fates --set rat=0.1", "Did you mean 'rate'"),
        ("three-fates --set rounds=many", "rounds must be an integer"),
        ("human-dilemma --quick", "needs --data"),
        ("--set rate=0.1", "name one"),
        ("three-fates --format gif", "Unknown format 'gif'"),
        ("izquierdo-figure-1 --set game=rock-paper-scissors", "must be 2x2"),
    ],
)
def test_experiment_with_invalid_input_writes_nothing(arguments, message, command):
    status, _, errors = command(f"experiment {arguments}")
    assert status == 2 and message in errors and not Path("results").exists()
