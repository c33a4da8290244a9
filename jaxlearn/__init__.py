"""Simulate, analyse and fit reinforcement learning in games, on JAX."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
