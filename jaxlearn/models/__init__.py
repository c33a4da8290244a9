"""Models of repeated play. Simulation, the drift and the likelihood all derive from a model's one round."""
