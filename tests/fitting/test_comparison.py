import pickle

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.fitting.datasets import BUSH_MOSTELLER, GAME, Q_LEARNING


@pytest.mark.slow
def test_compare_reports_criteria_of_rules_and_baselines(small_data, pooled_fit):
    table = jl.compare([Q_LEARNING, BUSH_MOSTELLER], small_data)
    frame = small_data.to_pandas()
    assert table.index.tolist() == ["QLearning", "BushMosteller", "uniform", "constant"]
    assert table["bic"].idxmin() == table["held_out"].idxmax() == "QLearning"
    early = jl.read_choices(frame.query("round <= 75"), game=GAME)
    rule = jl.fit(Q_LEARNING, early).rule
    counts = frame["action"].value_counts()
    held_out = jl.log_likelihood(rule, small_data).sum() - jl.log_likelihood(rule, early).sum()
    assert table.loc["QLearning", ["bic", "held_out"]].tolist() == pytest.approx([pooled_fit.bic, held_out])
    assert table.loc["uniform", ["log_likelihood", "held_out"]].tolist() == pytest.approx(
        np.log(0.5) * np.array([1200, 300])
    )
    assert table.loc["constant", "log_likelihood"] == pytest.approx((counts * np.log(counts / 1200)).sum())


@pytest.mark.slow
def test_comparison_retains_fits_for_tables_and_figures(small_data, pooled_fit, tmp_path):
    table = jl.compare({"Q_1": Q_LEARNING, "$BM": BUSH_MOSTELLER}, small_data)
    expected = pooled_fit.table[["rate", "rate_se", "rate_lower", "rate_upper"]].iloc[0].tolist()
    assert isinstance(table, pd.DataFrame) and table.estimates.loc["Q_1", "rate"].tolist() == expected
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table) and "95% interval" in table._repr_html_()
    jl.save(table, tmp_path / "table.tex")
    assert f"{expected[2]:.4g}, {expected[3]:.4g}]" in (tmp_path / "table.tex").read_text()
    ax = jl.plot.learning_curves(table)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["observed", "Q_1", r"\$BM"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), jl.plot.learning_curves(pooled_fit).lines[1].get_ydata())


@pytest.mark.slow
def test_held_out_score_by_subject_averages_over_all_estimates():
    frame = pd.DataFrame({"subject": np.repeat([0, 1], 8), "round": [*range(8)] * 2, "action": [*"CCCCCCCDCCDDCCCD"]})
    data, early = (
        jl.read_choices(part.assign(opponent_action="C"), game=GAME) for part in (frame, frame.query("round < 6"))
    )
    estimates = [jl.fit(BUSH_MOSTELLER, early, "rate", "subject").rule_for(subject) for subject in (0, 1)]
    full_likelihood, early_likelihood = (
        np.exp([jl.log_likelihood(rule, part) for rule in estimates]).sum(0) for part in (data, early)
    )
    held_out = jl.compare([BUSH_MOSTELLER], data, "rate", "subject")["held_out"].iloc[0]
    assert held_out == pytest.approx(np.log(full_likelihood / early_likelihood).sum()) and np.isfinite(held_out)
