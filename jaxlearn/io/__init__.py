"""File input and output.

`games/` and `choices/` parse a user's games and observed choices, from the grid of text cells that `cells` reads.
`results` saves results through the format writers in `tables` and `netcdf`, atomically by way of `files`.

pandas, xarray and the Excel libraries are imported inside functions, so that a command that needs none starts quickly.
"""
