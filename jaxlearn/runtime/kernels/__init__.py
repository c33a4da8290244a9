"""The engines that run generated kernels: `cuda` on an NVIDIA GPU, and `host` on the CPU, for tests."""
