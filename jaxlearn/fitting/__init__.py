"""Fit learning rules to observed choices, and compare them."""
