"""Passes over jaxprs: hoisting, scalarization, factorization, CUDA source generation, and workarounds for XLA."""
