"""Write figures to files."""

import io
import os
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.io.files import Writer, validate_output_path, write_files

DEFAULT_DPI = 200
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
TRUETYPE_FONT_TYPE = 42


def save(figure: Figure | Axes, path: str | os.PathLike, dpi: int = DEFAULT_DPI) -> None:
    """Write a figure as .png, .pdf or .svg. A PDF embeds TrueType fonts, since journals reject Type 3 fonts.

    Args:
        figure: A matplotlib Figure, or Axes in one.
        path: The output file, which is replaced atomically.
        dpi: The resolution of a PNG file and of rasterized artists, in dots per inch.
    """
    write_files({validate_output_path(path, FIGURE_SUFFIXES): build_figure_writer(figure, dpi)})


def build_figure_writer(figure: Figure | Axes, dpi: int) -> Writer:
    """Build a writer for `write_files`, which takes the format from the suffix of its path."""
    if not isinstance(figure, Figure | Axes):
        raise InputError(
            f"figure must be a matplotlib Figure or Axes, not {truncate_repr(figure)}. For results, use jaxlearn.save."
        )
    root_figure = figure.get_figure(root=True)

    def write_figure(path: Path) -> None:
        # Render in memory: after a failed write, the PDF backend's cleanup raises an error that masks the cause.
        buffer = io.BytesIO()
        assert root_figure is not None
        with rc_context({"pdf.fonttype": TRUETYPE_FONT_TYPE}):
            root_figure.savefig(buffer, format=path.suffix[1:], dpi=dpi)
        path.write_bytes(buffer.getvalue())

    return write_figure
