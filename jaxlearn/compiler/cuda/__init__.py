"""Generate one CUDA C++ kernel from a JAX function for one thread. The source also compiles for the host."""
