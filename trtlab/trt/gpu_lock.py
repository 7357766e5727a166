"""Sole use of a GPU among all trtlab processes, so that nothing disturbs a measurement."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trtlab.trt.driver import Device


@contextmanager
def sole_use(device: Device) -> Iterator[None]:
    name = f"trtlab-gpu-{device.bus.replace(':', '-').lower()}.lock"
    with FileLock(Path(tempfile.gettempdir(), name), mode=0o666).acquire(poll_interval=0.005):
        yield
