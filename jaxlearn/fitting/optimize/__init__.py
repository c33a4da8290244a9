"""Multistart maximization of the log-likelihood."""
