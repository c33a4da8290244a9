"""Expected motion: the drift and covariance of a round, the ODE, its Gaussian band, and replicator dynamics."""
