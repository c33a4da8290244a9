"""Studies that both simulate and fit: synthetic experiments, free simulation, recovery, and fits to averages."""
