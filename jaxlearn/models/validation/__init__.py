"""Validation of a model's constructor arguments, and of the values that its rules return."""
