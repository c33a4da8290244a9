"""Compiled kernels on disk, in the user's cache directory.

A file is named by the SHA-256 digest of everything that determines it, and starts with the digest of its contents.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

MAX_FILE_COUNT = 1024
DIGEST_SIZE = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("jaxlearn") / "kernels"


def compile_with_disk_cache(key_parts: Sequence[str], compile_binary: Callable[[], bytes]) -> bytes:
    """The cached binary for `key_parts`, or else `compile_binary()`. An unusable cache costs only time."""
    directory = get_cache_directory()
    if not _prepare_private_directory(directory):
        return compile_binary()
    path = directory / hashlib.sha256("\0".join(key_parts).encode()).hexdigest()
    with suppress(OSError):
        contents = path.read_bytes()
        if hashlib.sha256(contents[DIGEST_SIZE:]).digest() == contents[:DIGEST_SIZE]:
            path.touch()
            return contents[DIGEST_SIZE:]
    binary = compile_binary()
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
        file.write(hashlib.sha256(binary).digest() + binary)
        file.close()
        Path(file.name).replace(path)
        for stale_path in sorted(directory.iterdir(), key=os.path.getmtime)[:-MAX_FILE_COUNT]:
            stale_path.unlink()
    return binary


def _prepare_private_directory(directory: Path) -> bool:
    """Create `directory`, and return whether only this user can write to it. The cache holds executable code."""
    try:
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.stat()
    except OSError:
        return False
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
