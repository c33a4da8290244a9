"""The `Rule` and `Game` interfaces, parameter domains, input validation and display."""
