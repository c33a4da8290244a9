"""Standard errors, confidence intervals and hierarchical models."""
