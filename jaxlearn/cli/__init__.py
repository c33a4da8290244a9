"""The `jaxlearn` command."""

from jaxlearn.cli.app import main

__all__ = ["main"]
