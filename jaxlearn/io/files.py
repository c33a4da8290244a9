"""Validate output paths, and write files atomically."""

import os
import shutil
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxlearn.core.errors import InputError

Writer = Callable[[Path], object]
"""A function that writes one file's content to its argument."""


def validate_output_path(path: str | os.PathLike, suffixes: Collection[str]) -> Path:
    """Return `path` with `~` expanded, if it is writable and has one of `suffixes`. Call before a long computation."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory.")
    for existing_path in filter(Path.exists, (path.parent, path)):
        if not os.access(existing_path, os.W_OK):
            raise InputError(f"Cannot write {path}: {existing_path} is read-only.")
    return path


def validate_output_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` cannot be created or written to. Call before a long computation."""
    directory = directory.expanduser()
    nearest_path = next(path for path in (directory, *directory.parents) if path.exists())
    if not (nearest_path.is_dir() and os.access(nearest_path, os.W_OK)):
        raise InputError(f"Cannot write to the directory {directory}: {nearest_path} is a file, or is read-only.")


def validate_distinct_outputs(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if an output is the same file as an input or another output, by name or through a link."""
    inputs = {get_file_identity(path): path for path in input_paths if path.expanduser().exists()}
    outputs: dict[Hashable, Path] = {}
    for path in output_paths:
        identity = get_file_identity(path)
        if identity in inputs:
            raise InputError(f"The output {path} would overwrite the input {inputs[identity]}. Choose another path.")
        if identity in outputs:
            raise InputError(f"The outputs {outputs[identity]} and {path} would overwrite each other. Rename one.")
        outputs[identity] = path


def get_file_identity(path: Path) -> Hashable:
    """The device and inode of an existing file; otherwise its resolved path, case-folded as on macOS and Windows."""
    resolved = Path(os.path.realpath(path.expanduser()))
    if not resolved.exists():
        return str(resolved).casefold()
    status = resolved.stat()
    return status.st_dev, status.st_ino


def write_files(writers: Mapping[Path, Writer | None]) -> list[Path]:
    """Write every file or none, then delete the paths whose writer is `None`. Returns the paths written."""
    active_writers = {path: writer for path, writer in writers.items() if writer is not None}
    with _stage_files(list(active_writers)) as temporary_paths:
        for (path, writer), temporary_path in zip(active_writers.items(), temporary_paths):
            with _report_write_error(path):
                writer(temporary_path)
    for path in writers.keys() - active_writers.keys():
        if path.is_file() and os.access(path, os.W_OK):
            path.unlink()
    return list(active_writers)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds. A failure leaves `path` unchanged."""
    with _stage_files([path]) as (temporary_path,), _report_write_error(path):
        yield temporary_path


@contextmanager
def create_directory_with_rollback(directory: Path) -> Iterator[None]:
    """Create `directory` and its parents. If the block fails, remove those of them that are new and still empty."""
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in new_directories:
                path.rmdir()
        raise


@contextmanager
def _stage_files(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`. They are renamed only after all have been flushed to disk."""
    temporary_paths = [
        path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}{path.suffix.lower()}") for path in paths
    ]
    try:
        yield temporary_paths
        for path, temporary_path in zip(paths, temporary_paths):
            with _report_write_error(path), temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
                if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
                    raise PermissionError("it is a directory, or is read-only")
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                shutil.copymode(path, temporary_path)
        for path, temporary_path in zip(paths, temporary_paths):
            with _report_write_error(path):
                temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def _report_write_error(path: Path) -> Iterator[None]:
    """Make an `OSError` name `path`, not the temporary file. Its type and `errno` are kept."""
    try:
        yield
    except OSError as error:
        user_error = type(error)(f"Cannot write {path}: {error.strerror or error}.")
        user_error.errno = error.errno
        raise user_error from None
