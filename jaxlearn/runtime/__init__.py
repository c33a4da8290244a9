"""Batch planning, engines, the compilation cache, devices, threads, random bits and precision."""
