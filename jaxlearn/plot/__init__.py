"""Figures. Each function draws on the Axes `ax`, or on a new figure if `ax` is `None`, and returns the Axes."""

from jaxlearn.plot.dynamics import basins, bifurcation, histogram, portrait
from jaxlearn.plot.files import save
from jaxlearn.plot.fits import comparison, confusion, curve_fit, learning_curves, profile, recovery
from jaxlearn.plot.long_run import absorption_map, lock_in_times, stationary_law
from jaxlearn.plot.runs import paths
from jaxlearn.plot.style import COLOURS
from jaxlearn.plot.sweeps import curves, heat_map

__all__ = [
    "COLOURS",
    "absorption_map",
    "basins",
    "bifurcation",
    "comparison",
    "confusion",
    "curve_fit",
    "curves",
    "heat_map",
    "histogram",
    "learning_curves",
    "lock_in_times",
    "paths",
    "portrait",
    "profile",
    "recovery",
    "save",
    "stationary_law",
]
