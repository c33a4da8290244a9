"""Figures of fits: learning curves, likelihood profiles, comparisons and recovery."""

from jaxlearn.plot.fits.curves import curve_fit, learning_curves
from jaxlearn.plot.fits.estimates import comparison, confusion, profile, recovery

__all__ = ["comparison", "confusion", "curve_fit", "learning_curves", "profile", "recovery"]
