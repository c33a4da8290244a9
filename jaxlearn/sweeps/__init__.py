"""Results over a grid of parameter values, computed in shards that can be stored and sent to workers."""
