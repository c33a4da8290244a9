"""Recomputed shards may differ from stored ones by rounding, and by the runs that diverge because of it."""

from types import SimpleNamespace

import numpy as np
import pytest

from jaxlearn.sweeps.shards import Shard, ShardPlan, ShardResult, Variable
from jaxlearn.sweeps.verification import is_reproducible
from tests.examples import make_dilemma

PLAN = ShardPlan(8, 4096, 8, 4096)
SHARD = Shard(0, range(8), range(4096))


def summarize_runs(values):
    moments = {"count": np.full(8, 4096), "mean": values.mean(1), "squares": values.var(1) * 4096}
    return ShardResult(
        {name: Variable(("round", "column"), array[:, None, None]) for name, array in moments.items()}, {}
    )


def flip_runs(values):
    values = values.copy()
    values[:3, :5] = 1 - values[:3, :5]
    return values


@pytest.mark.parametrize(
    ("precision", "is_strict", "perturb", "expected"),
    [
        ("single", False, lambda values: values + 1e-6, True),
        ("single", False, lambda values: values + 1e-4, True),
        ("single", True, lambda values: values + 1e-4, False),
        ("single", True, flip_runs, True),
        ("single", False, flip_runs, True),
        ("double", False, flip_runs, False),
        ("single", False, lambda values: values + 0.004, False),
        ("single", False, lambda values: values + 0.1 * (np.arange(8) == 3)[:, None], False),
    ],
)
def test_is_reproducible_for_each_perturbation_accepts_rounding_and_rejects_shifts(
    precision, is_strict, perturb, expected
):
    values = np.random.default_rng(0).random((8, 4096))
    method = SimpleNamespace(
        model=make_dilemma(),
        times=np.array([1000]),
        settings={"method": "simulate", "precision": precision},
        compute_shards=lambda *arguments: [(SHARD, summarize_runs(perturb(values)))],
    )
    assert is_reproducible(method, PLAN, {SHARD: summarize_runs(values)}, None, is_strict) is expected
