"""The user's cache, and entries in it that only save time."""

import json
import os
import zlib
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.files import replacing

# An entry is a header in JSON, its arrays, and a checksum. The header and each array fill whole pages.
PAGE = 4096
MOST_ENTRIES = 16  # in a folder. Beyond that, the oldest go


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tokenpipe"


def make_private(folder: Path) -> None:
    """Make a folder of the cache. Its entries tell what private files hold, so no other user may look into it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)


def keep_arrays(name: str, arrays: list[np.ndarray]) -> None:
    """If the cache can be written. A reader checks all that it maps, so this neither locks nor waits for the disk."""
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode().ljust(PAGE)
    parts: list[Any] = [header, *(part for array in arrays for part in [array.data, bytes(-array.nbytes % PAGE)])]
    checksum = zlib.crc32(name.encode())
    with suppress(OSError, RuntimeError):  # the second, if the user has no home
        make_private((path := cache_folder() / name).parent)
        with replacing(path, sync=False) as temporary:
            with temporary.open("wb") as file:
                for part in parts:
                    checksum = zlib.crc32(part, checksum)
                    file.write(part)
                file.write(checksum.to_bytes(4, "little"))
            if kept_arrays(name):  # another process was quicker. On NFS, to replace a mapped file can kill its readers
                raise FileExistsError
        for old in sorted(path.parent.glob("[!.]*"), key=os.path.getmtime)[:-MOST_ENTRIES]:
            old.unlink()


def kept_arrays(name: str) -> list[np.ndarray]:
    """Mapped, so that processes share them. None of them if the entry is missing or damaged."""
    try:
        entry = np.asarray(np.memmap(cache_folder() / name, np.uint8, "c"))
    except (OSError, RuntimeError, ValueError):  # the last, if it is empty
        return []
    if zlib.crc32(entry[:-4].data, zlib.crc32(name.encode())).to_bytes(4, "little") != entry[-4:].tobytes():
        return []
    arrays, start = [], PAGE
    for dtype, shape in json.loads(entry[:PAGE].tobytes()):
        arrays.append(array := np.frombuffer(entry.data, dtype, prod(shape), start).reshape(shape))
        start += array.nbytes + -array.nbytes % PAGE
    return arrays
