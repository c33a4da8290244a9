from . import games, plot, rules
from .core.choices import Choices
from .core.domains import NONNEGATIVE, POSITIVE, REAL, SIMPLEX, UNIT, Interval
from .core.errors import InputError
from .core.game import Game
from .core.rule import Observation, Rule, Seat, param
from .core.stochastic_game import StochasticGame
from .core.version import __version__
from .equilibrium.equilibria import equilibria
from .equilibrium.nash import find_nash
from .equilibrium.nash_result import NashEquilibria, NashEquilibrium
from .equilibrium.qre import QreBranch, trace_qre
from .equilibrium.result import Equilibria, Equilibrium
from .fitting.comparison import compare
from .fitting.estimate import fit
from .fitting.likelihood.log_likelihood import log_likelihood
from .fitting.result import Fit
from .io.choices import read_choices
from .io.games import read_game, write_game
from .io.results import save
from .markov.result import LongRun
from .markov.solve import long_run
from .models.match import Match
from .models.paths import Paths
from .models.population import Population
from .ode.flow import Flow
from .ode.lyapunov import compute_lyapunov
from .ode.moments import covariance, drift
from .ode.replicator import replicator
from .ode.solve import solve
from .plot.experiment_runner import Experiment, experiment
from .simulation.limit_cycles import LimitCycles, find_limit_cycles
from .simulation.simulate import simulate
from .simulation.stopping import Stable
from .studies.averages import CurveFit, fit_ode
from .studies.free_simulation import simulate_fitted
from .studies.recovery import Recovery, recover_models, recover_parameters
from .studies.subjects import simulate_choices
from .sweeps.passage import FirstPassage
from .sweeps.sweep import sweep
from .testing.check import check_rule
from .theory.forces import Forces, forces
from .theory.lock_in import LockIn, lock_in_probability
from .theory.policy_evaluation import evaluate_policy
from .theory.verdict import Verdict, verdict

__all__ = [
    "NONNEGATIVE",
    "POSITIVE",
    "REAL",
    "SIMPLEX",
    "UNIT",
    "Choices",
    "CurveFit",
    "Equilibria",
    "Equilibrium",
    "Experiment",
    "FirstPassage",
    "Fit",
    "Flow",
    "Forces",
    "Game",
    "InputError",
    "Interval",
    "LimitCycles",
    "LockIn",
    "LongRun",
    "Match",
    "NashEquilibria",
    "NashEquilibrium",
    "Observation",
    "Paths",
    "Population",
    "QreBranch",
    "Recovery",
    "Rule",
    "Seat",
    "Stable",
    "StochasticGame",
    "Verdict",
    "__version__",
    "check_rule",
    "compare",
    "compute_lyapunov",
    "covariance",
    "drift",
    "equilibria",
    "evaluate_policy",
    "experiment",
    "find_limit_cycles",
    "find_nash",
    "fit",
    "fit_ode",
    "forces",
    "games",
    "lock_in_probability",
    "log_likelihood",
    "long_run",
    "param",
    "plot",
    "read_choices",
    "read_game",
    "recover_models",
    "recover_parameters",
    "replicator",
    "rules",
    "save",
    "simulate",
    "simulate_choices",
    "simulate_fitted",
    "solve",
    "sweep",
    "trace_qre",
    "verdict",
    "write_game",
]
