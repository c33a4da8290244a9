import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import make_dilemma, make_random_game


@pytest.mark.slow
def test_paths_draws_mean_and_quantile_band_with_escaped_labels(ax):
    game = jl.Game(make_dilemma().game.payoffs, [(r"$\bad$", "D")] * 2, players=("_a", "b"), name="$x_$")
    paths = jl.simulate(jl.Match(game, make_dilemma().rules), 20, 100)
    assert jl.plot.paths(paths, ax=ax) is ax
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), paths.policy[0][..., 0].mean(0), atol=1e-6)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        np.quantile(paths.policy[0][..., 0], 0.9, 0).max()
    )
    assert ax.get_legend().get_texts()[0].get_text() == r"_a: \$\bad\$"


@pytest.mark.slow
def test_paths_with_many_rounds_draws_all_players_subsampled_and_rasterized(ax):
    paths = jl.simulate(jl.Match(make_random_game(0, (3, 2)), jl.rules.Cross()), 30_000, 2, every=1)
    jl.plot.paths(paths, samples=1, ax=ax)
    assert [text.get_text()[:8] for text in ax.get_legend().get_texts()[:4]] == ["player 0"] * 3 + ["player 1"]
    rounds = ax.lines[0].get_xdata()
    sample = ax.collections[0]
    assert len(rounds) <= 3000 and {*range(100), 30_000} <= {*rounds}
    assert sample.get_rasterized() and len(sample.get_segments()[0]) == 30_001


@pytest.mark.slow
def test_paths_with_ineffective_option_raises_input_error(ax):
    flow = jl.replicator(make_dilemma().game, 2, form="discrete")
    for options in ({"samples": 1}, {"ode": True}, {"band": 0.5}):
        with pytest.raises(jl.InputError, match=next(iter(options))):
            jl.plot.paths(flow, ax=ax, **options)
    with pytest.raises(jl.InputError, match="more than one run"):
        jl.plot.paths(jl.simulate(make_dilemma(), 20, 1), band=0.5, ax=ax)
