"""Checksums, which tie a saved position to the data that it was saved with."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor


def checksum(value: Any, start: int = 0) -> int:
    """The same number in every process. An object that is not plain data counts only by its class."""
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        value = value.tolist()
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float}:  # a row of ids, in one step
            return checksum(str(list(value)), start)
        for item in value:
            start = checksum(item, start)
        value = len(value)
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
        value = value.tobytes()
    if not isinstance(value, bytes):
        text = str(value) if isinstance(value, str | int | float) else type(value).__name__
        value = text.encode(errors="surrogatepass")
    return zlib.crc32(b"\0", zlib.crc32(value, start))
