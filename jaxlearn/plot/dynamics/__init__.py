"""Figures of the mean dynamics (the ODE) and its rest points."""

from jaxlearn.plot.dynamics.basins import basins
from jaxlearn.plot.dynamics.bifurcation import bifurcation
from jaxlearn.plot.dynamics.histogram import histogram
from jaxlearn.plot.dynamics.portrait import portrait

__all__ = ["basins", "bifurcation", "histogram", "portrait"]
