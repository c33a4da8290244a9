"""The log-likelihood of observed choices, and its gradient."""
