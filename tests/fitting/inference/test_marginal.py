import numpy as np
import pytest
from scipy import optimize, stats

import jaxlearn as jl
from jaxlearn import rules
from tests.fitting.datasets import Q_LEARNING, simulate_data


@pytest.mark.slow
def test_hierarchical_fit_matches_quadrature_and_reduces_error():
    logits = np.random.default_rng(0).normal(-1, 0.7, 120)
    data = simulate_data(Q_LEARNING, 120, 60, values={"rate": stats.logistic.cdf(logits)})
    result = jl.fit(Q_LEARNING, data, "rate", hierarchical=True)
    grid = np.linspace(-7, 5, 121)
    likelihoods = np.exp([jl.log_likelihood(rules.QLearning(rate, 1), data) for rate in stats.logistic.cdf(grid)])
    optimum = optimize.minimize(
        lambda x: -np.log(0.1 * stats.norm.pdf(grid, *x) @ likelihoods).sum(), [-1, 0.7], bounds=[(-3, 1), (0.1, 2)]
    )
    row = result.population.loc["rate"]
    assert [stats.logistic.ppf(row["median"]), row["sd"]] == pytest.approx(optimum.x, abs=0.03)
    assert result.log_likelihood == pytest.approx(-optimum.fun, abs=0.3) and result.n_parameters == 2
    errors = [
        (fit.table["rate"] - stats.logistic.cdf(logits)).std()
        for fit in (result, jl.fit(Q_LEARNING, data, "rate", "subject"))
    ]
    assert errors[0] < 0.8 * errors[1]
