"""A directory of a sweep's completed shards, from which it can resume. docs/large-sweeps.md gives the format."""

import dataclasses
import hashlib
import itertools
import json
import logging
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.core.display import get_evenly_spaced_indices
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.io.files import write_atomically
from jaxlearn.io.results import save
from jaxlearn.runtime.fingerprint import cache_fingerprints
from jaxlearn.runtime.precision import PrecisionOption
from jaxlearn.sweeps.legacy import is_legacy, matches_output_fingerprint, upgrade_manifest
from jaxlearn.sweeps.manifest import Manifest, describe_program, describe_sweep
from jaxlearn.sweeps.revisions import count_revisions
from jaxlearn.sweeps.shards import Shard, ShardPlan, ShardResult, SweepMethod, Variable
from jaxlearn.sweeps.verification import is_reproducible

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
MANIFEST_FILENAME = "sweep.json"
RESULT_FILENAME = "result.nc"
SHARD_DIRECTORY_NAME = "pieces"
SHARD_METADATA_FILENAME = "notes.json"
STORED_PLAN_KEYS = ("points", "runs", "points_per_piece", "runs_per_piece")
"""The manifest's keys for the fields of `ShardPlan`, in order."""

CORRUPT_FILE_ERRORS = (OSError, ValueError, KeyError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile)
DATA_FILE_SUFFIXES = (".csv", ".nc", ".xlsx", ".tex", ".h5", ".hdf5", ".parquet", ".json")
MAX_VERIFIED_SHARDS = 8
USER_CODE_DIFFERENCE = "the code of a rule or of the game's formula"
LOGGER = logging.getLogger(__name__)


class Store:
    """Opens or creates `directory` for the sweep of `method`. Raises `InputError` if it holds a different sweep.

    Attributes:
        plan: The plan of the stored shards. It is `default_plan` only for a new store: an existing one may have been
            planned for another kind of device.
    """

    def __init__(
        self, directory: str | os.PathLike, method: SweepMethod, default_plan: ShardPlan, threads: int | None = None
    ) -> None:
        self.directory = _validate_directory(directory)
        self._outdated_attributes: dict[str, str] = {}  # Set if the store is from another revision, and so read-only.
        with cache_fingerprints():
            manifest = {
                "format": FORMAT_VERSION,
                "sweep": describe_sweep(method),
                "program": describe_program(method),
                "revisions": count_revisions(method),
                "pieces": dict(zip(STORED_PLAN_KEYS, dataclasses.astuple(default_plan))),
            }
        if (self.directory / MANIFEST_FILENAME).exists():
            self._open_existing(manifest, method, threads)
        elif (self.directory / RESULT_FILENAME).exists() or (self.directory / SHARD_DIRECTORY_NAME).exists():
            raise InputError(
                f"{self.directory} contains result files but no {MANIFEST_FILENAME} manifest. "
                "Pass another directory as out."
            )
        else:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._write_manifest(manifest)
        (self.directory / SHARD_DIRECTORY_NAME).mkdir(exist_ok=True)

    def read_shard(self, shard: Shard) -> ShardResult | None:
        """The stored result, or `None` if its file is missing, is corrupt, or belongs to another shard or sweep."""
        try:
            with self._get_shard_path(shard).open("rb") as file, zipfile.ZipFile(file) as archive:
                # zipfile verifies a member's checksum only when the whole member is read.
                metadata = json.loads(archive.read(SHARD_METADATA_FILENAME))
                if metadata["piece"] != [self._manifest_digest, shard.number]:
                    return None
                variables = {}
                for name, header in metadata["variables"].items():
                    values = np.frombuffer(archive.read(name), header["type"]).reshape(header["shape"])
                    variables[name] = Variable(tuple(header["axes"]), values)
        except CORRUPT_FILE_ERRORS:
            return None
        return ShardResult(variables, metadata["coordinates"], metadata.get("engine", "xla"))

    def has_shard(self, shard: Shard) -> bool:
        """Whether a valid result is stored. This reads the whole file."""
        return self.read_shard(shard) is not None

    def write_shard(self, shard: Shard, result: ShardResult) -> None:
        """Write `result` atomically."""
        if self._outdated_attributes:  # Such a store was complete when it was opened.
            raise self.make_changed_shard_error(shard)
        metadata = {
            "piece": [self._manifest_digest, shard.number],
            "engine": result.engine,
            "variables": {
                name: {"axes": axes, "type": values.dtype.str, "shape": values.shape}
                for name, (axes, values) in result.variables.items()
            },
            "coordinates": {name: np.asarray(values).tolist() for name, values in result.coordinates.items()},
        }
        with (
            write_atomically(self._get_shard_path(shard)) as temporary_path,
            zipfile.ZipFile(temporary_path, "w") as archive,
        ):
            archive.writestr(SHARD_METADATA_FILENAME, json.dumps(metadata))
            for name, variable in result.variables.items():
                archive.writestr(name, variable.values.tobytes())

    def save_dataset(self, dataset: "xr.Dataset") -> None:
        """Write `result.nc`. A dataset of another revision is marked `outdated` in place, and replaces no file."""
        dataset.attrs |= self._outdated_attributes
        if not (self._outdated_attributes and (self.directory / RESULT_FILENAME).exists()):
            save(dataset, self.directory / RESULT_FILENAME)

    def make_changed_shard_error(self, shard: Shard) -> OSError:
        return OSError(f"{self._get_shard_path(shard)} changed while the sweep ran. Run it again.")

    def _get_shard_path(self, shard: Shard) -> Path:
        return self.directory / SHARD_DIRECTORY_NAME / f"{shard.number:06d}.zip"

    def _adopt_manifest(self, manifest: Manifest) -> None:
        """Set `plan`, and the digest that ties each shard's file to this manifest."""
        self.plan = ShardPlan(*(manifest["pieces"][key] for key in STORED_PLAN_KEYS))
        hashed_entries = [manifest["sweep"], manifest["pieces"]]
        if manifest["revisions"]:  # Otherwise the digest must equal that of version 0.1.0, which had no revisions.
            hashed_entries.append(manifest["revisions"])
        self._manifest_digest = hashlib.sha256(json.dumps(hashed_entries, sort_keys=True).encode()).hexdigest()

    def _write_manifest(self, manifest: Manifest) -> None:
        with write_atomically(self.directory / MANIFEST_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        self._adopt_manifest(manifest)

    def _open_existing(self, expected: Manifest, method: SweepMethod, threads: int | None) -> None:
        """Compare the stored manifest with `expected`: the sweep's definition, the user's code, then the revisions."""
        try:
            stored = _read_manifest(self.directory)
            if stored["format"] != FORMAT_VERSION:
                raise InputError(
                    f"{self.directory} has format {stored['format']}; this jaxlearn reads format {FORMAT_VERSION}."
                )
            stored = upgrade_manifest(stored)
            self._adopt_manifest(stored)
            stored_digest = stored["program"]["digest"]
            program_differences = _find_differing_keys(stored["program"], expected["program"])
            revised_rules = _find_differing_keys(stored["revisions"], expected["revisions"])
            sweep_differences = _find_differing_keys(stored["sweep"], expected["sweep"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.directory / MANIFEST_FILENAME} is damaged, or is not a sweep's manifest. "
                "Pass another directory as out."
            ) from None

        ignored_keys = set()
        if revised_rules:  # A revision can change the automatic choice of precision.
            ignored_keys.add("precision")
        if "rounds" not in method.settings:  # The methods `equilibria` and `long_run` record no rounds.
            ignored_keys.add("recorded rounds")
        if sweep_differences := [key for key in sweep_differences if key not in ignored_keys]:
            raise self._make_mismatch_error(", ".join(sweep_differences))

        # Different digests prove an edit only within one environment, because a jaxpr depends on the version of JAX.
        has_digests = None not in (stored_digest, expected["program"]["digest"])
        is_unverified = not has_digests or "digest" in program_differences
        if is_unverified and has_digests and "environment" not in program_differences:
            raise self._make_mismatch_error(USER_CODE_DIFFERENCE)
        if is_unverified and is_legacy(stored) and not matches_output_fingerprint(method, stored):
            raise self._make_mismatch_error(USER_CODE_DIFFERENCE)

        if revised_rules:
            self._open_outdated(stored, expected, ", ".join(revised_rules))
        elif is_unverified:
            has_new_constants = stored["program"].get("constants") is not None and "constants" in program_differences
            self._verify_shards(method, threads, is_strict=has_new_constants)
            self._write_manifest(stored | {"program": expected["program"]})

    def _open_outdated(self, stored: Manifest, expected: Manifest, revised_rules: str) -> None:
        """Open a complete store of another revision read-only, or restart a partial one. Revisions are never mixed."""
        cause = f"{self.directory} was computed by a version of jaxlearn with different results for {revised_rules}."
        if all(map(self.has_shard, self.plan)):
            self._outdated_attributes = {"outdated": revised_rules}
            if "precision" in stored["sweep"]:
                self._outdated_attributes["precision"] = stored["sweep"]["precision"]
            LOGGER.warning("%s Returning the stored results. To recompute them, pass another directory as out.", cause)
        elif (self.directory / RESULT_FILENAME).exists():
            raise InputError(
                f"{cause} It lacks pieces, and resuming would replace its {RESULT_FILENAME}. Pass another directory."
            )
        else:
            self._write_manifest(expected)
            LOGGER.warning("%s It is incomplete, so all its pieces are computed again.", cause)

    def _verify_shards(self, method: SweepMethod, threads: int | None, is_strict: bool) -> None:
        """Recompute a sample of the stored shards, at distinct points, and raise `InputError` if they differ."""
        shards_by_points = itertools.groupby(filter(self.has_shard, self.plan), lambda shard: shard.points)
        candidates = [next(shards) for _, shards in shards_by_points]
        if not candidates:
            return
        sample = [candidates[index] for index in get_evenly_spaced_indices(len(candidates), MAX_VERIFIED_SHARDS)]
        stored_results = {shard: result for shard in sample if (result := self.read_shard(shard)) is not None}
        if not is_reproducible(method, self.plan, stored_results, threads, is_strict):
            raise self._make_mismatch_error(f"{USER_CODE_DIFFERENCE}, which does not reproduce the stored pieces")

    def _make_mismatch_error(self, difference: str) -> InputError:
        return InputError(
            f"{self.directory} holds a different sweep: it differs in {difference}. "
            "Pass another directory as out, or delete this one."
        )


def find_legacy_precision(directory: str | os.PathLike, method: SweepMethod) -> PrecisionOption | None:
    """The precision in which version 0.1.0 began the store in `directory`, if it differs from that of `method`.

    Otherwise `None`, also if the store's results are outdated anyway or its manifest is unreadable.
    """
    try:
        stored = _read_manifest(Path(directory).expanduser())
        precision = stored["sweep"]["precision"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    automatic_precision = method.settings["precision"]
    if not is_legacy(stored) or precision == automatic_precision or count_revisions(method):
        return None
    LOGGER.warning(
        "%s was begun in %s precision and keeps it. A new sweep would use %s.",
        directory,
        precision,
        automatic_precision,
    )
    return precision


def _validate_directory(directory: object) -> Path:
    if not isinstance(directory, str | os.PathLike):
        raise InputError(f"out must be the path of a directory, not {truncate_repr(directory)}.")
    path = Path(directory).expanduser()
    if path.is_file() or (path.suffix.lower() in DATA_FILE_SUFFIXES and not path.exists()):
        raise InputError(f"out must be a directory, not the file {path}. To write one file, use save.")
    return path


def _read_manifest(directory: Path) -> Manifest:
    return json.loads((directory / MANIFEST_FILENAME).read_text(encoding="utf-8"))


def _find_differing_keys(stored: dict[str, object], expected: dict[str, object]) -> list[str]:
    return [key for key in expected | stored if stored.get(key) != expected.get(key)]
