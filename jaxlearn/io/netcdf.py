"""Write netCDF files. HDF5 crashes the process when a write fails, so errors are deferred until it has finished."""

import io
import sys
from collections.abc import Buffer, Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


def write_netcdf(dataset: "xr.Dataset", groups: dict[str, "xr.Dataset"], path: Path) -> None:
    """Write `dataset` as the root group, and each table in `groups` as a child group named by its key."""
    import xarray as xr

    # A group must not share a dimension with the root, or it would have to share its coordinates.
    children = {name: group.rename(index=f"{name}_row") for name, group in groups.items()}
    content = xr.DataTree.from_dict({"/": dataset, **children}) if groups else dataset
    # With a Dask client open, xarray would send the stream to the cluster as the name of a lock.
    dask = sys.modules.get("dask")
    local_scheduler = nullcontext() if dask is None else dask.config.set(scheduler="synchronous")
    with local_scheduler, path.open("w+b", buffering=0) as file:
        stream = DeferredErrorStream(file)
        content.to_netcdf(stream, engine="h5netcdf")
    if stream.error is not None:
        raise stream.error


class DeferredErrorStream(io.RawIOBase):
    """A stream whose writes never fail. After the first `OSError`, kept in `error`, it continues in memory."""

    def __init__(self, file: io.FileIO) -> None:
        self._target: io.FileIO | io.BytesIO = file
        self.error: OSError | None = None

    def write(self, data: Buffer) -> int:
        view = memoryview(data).cast("B")
        remaining = view
        while remaining:
            written_count = self._run_deferring_error(lambda part=remaining: self._target.write(part))
            remaining = remaining[written_count:]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        return self._run_deferring_error(lambda: self._target.truncate(size))

    def readinto(self, buffer: Buffer) -> int:
        return self._target.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._target.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _run_deferring_error(self, operation: Callable[..., int]) -> int:
        """Run `operation`. If it raises `OSError`, copy the file into memory and retry there."""
        try:
            return operation()
        except OSError as error:
            self.error = error.with_traceback(None)  # Its frames refer to buffers that HDF5 will free.
        position = self._target.tell()
        self._target.seek(0)
        self._target = io.BytesIO(self._target.read())
        self._target.seek(position)
        return operation()
