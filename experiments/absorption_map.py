"""The probability that stag hunters end up cooperating, over their starts, beside the ODE's basins."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

RATES = (0.5, 0.125, 0.03125)


def run(quick: bool) -> tuple[Figure, dict]:
    resolution, basin_resolution = (8, 12) if quick else (50, 200)
    model = jl.Match(jl.games.stag_hunt(), jl.rules.BushMosteller(rate=0.125, aspiration=0.5))
    figure = Figure(figsize=(9.4, 8.2), layout="constrained")
    *panels, basin_ax = figure.subplots(2, 2, gridspec_kw={"wspace": 0.08}).flat

    centers = (np.arange(basin_resolution) + 0.5) / basin_resolution
    starts = [np.stack([axis.ravel(), 1 - axis.ravel()], 1) for axis in np.meshgrid(centers, centers)]
    final_probabilities = jl.solve(model, 2000, at=[2000], starts=starts).policy[0][:, 0, 0]
    basin = final_probabilities.reshape(basin_resolution, basin_resolution).round()
    basin_ax.pcolormesh(centers, centers, basin, vmin=0, vmax=1, cmap="viridis", rasterized=True)
    basin_ax.text(0.75, 0.8, "tends to (C, C)", ha="center")
    basin_ax.text(0.25, 0.15, "tends to (D, D)", ha="center", color="white")

    tables = []
    for rate, ax in zip(RATES, panels):
        jl.plot.absorption_map(model.replace(rate=rate), ("C", "C"), resolution=resolution, ax=ax)
        probabilities = np.asarray(ax.collections[0].get_array()).ravel()
        x, y = (axis.ravel() for axis in np.meshgrid(*[(np.arange(resolution) + 0.5) / resolution] * 2))
        tables.append(pd.DataFrame({"rate": rate, "0.start": x, "1.start": y, "cooperation": probabilities}))
        ax.contour(centers, centers, basin, [0.5], colors="white", linewidths=1.2)
        ax.set_title(f"Rate 1/{1 / rate:g}")
    basin_ax.set(xlabel=panels[0].get_xlabel(), ylabel=panels[0].get_ylabel(), aspect="equal", title="The ODE's basins")
    figure.suptitle("Stag hunt, aspiration 0.5. The white line parts the ODE's basins.")
    return figure, {"absorption_map": pd.concat(tables, ignore_index=True)}


if __name__ == "__main__":
    jl.experiment(__file__).save()
