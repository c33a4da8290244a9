"""Configure JAX's persistent compilation cache for the command."""

import os
import platform
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

CACHE_WARNING_PATTERN = re.compile(
    r"Error (?:reading|writing) persistent compilation cache entry for '(?P<name>[^']+)'"
)


def enable_compilation_cache() -> None:
    """Let a repeated command reuse compiled code. The cache is executable, so only its owner may access it."""
    # JAX reads these variables on import, so this must run before JAX is imported.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        root_directory = platformdirs.user_cache_path("jaxlearn")
        try:
            root_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # The home directory may be read-only. The command works without a cache.
        cache_directory = root_directory / platform.node()  # A cluster's nodes share a home, but may differ in CPU.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
        _delete_entries_on_error(cache_directory)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _delete_entries_on_error(cache_directory: Path) -> None:
    """Handle JAX's cache warnings by deleting the entries of the function that they name.

    A failed write, as on a full disk, leaves a truncated entry. JAX never replaces it, and would warn in every run.
    """
    show_warning: Callable[..., None] = warnings.showwarning

    def handle_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
        if not (match := CACHE_WARNING_PATTERN.match(str(message))):
            return show_warning(message, *args, **kwargs)
        for path in cache_directory.glob(f"{match['name']}*"):
            with suppress(OSError):
                path.unlink()
        return None

    warnings.filterwarnings("always", CACHE_WARNING_PATTERN.pattern)
    warnings.showwarning = handle_warning
