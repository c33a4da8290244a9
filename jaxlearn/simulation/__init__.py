"""Monte Carlo simulation of a model's runs."""
