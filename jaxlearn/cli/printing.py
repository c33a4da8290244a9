"""Print to standard output."""

import json
import math
from collections.abc import Iterable
from pathlib import Path


def print_json(data: object) -> None:
    """Print strict JSON, with null for NaN and infinity."""
    print(json.dumps(_to_json_types(data), allow_nan=False))


def _to_json_types(data: object) -> object:
    if hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, dict):
        return {str(key): _to_json_types(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_to_json_types(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def print_written_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        print(f"Wrote {path}")
