"""The user's cache, and entries in it that only save time."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tokenpipe"


def keep_arrays(name: str, version: str, arrays: list[np.ndarray]) -> None:
    """If the cache can be written. It needs no lock, since a reader checks all that it reads."""
    with suppress(OSError, RuntimeError):  # the second, if the user has no home
        (path := cache_folder() / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for array in [np.array([len(arrays), _checksum(arrays, version)], np.int64), *arrays]:
                np.save(file, array, allow_pickle=False)


def kept_arrays(name: str, version: str) -> list[np.ndarray]:
    """None of them if the entry is missing, damaged or of another version."""
    with suppress(Exception), (cache_folder() / name).open("rb") as file:  # a damaged header can raise anything
        count, checksum = np.lib.format.read_array(file)
        arrays = [np.lib.format.read_array(file) for _ in range(count)]
        if _checksum(arrays, version) == checksum:
            return arrays
    return []


def _checksum(arrays: list[np.ndarray], version: str) -> int:
    checksum = zlib.crc32(repr([version, *((array.dtype.str, array.shape) for array in arrays)]).encode())
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    return checksum
