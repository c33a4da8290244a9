"""`python -m jaxlearn`."""

from jaxlearn.cli import main

main()
