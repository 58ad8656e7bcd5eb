"""A track of values along a genome, from a bigWig file. pyBigWig reads it."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.extras import require
from tokenpipe.core.files import StrPath

_SIGNATURE = (0x888FFC26).to_bytes(4, "little")
_FIRST_WITH_END_MARK = 4  # the version of the format from which the signature also ends a file


class BigWig:
    """Each process that uses it opens the file for itself."""

    def __init__(self, path: StrPath, lengths: dict[str, int] | None = None) -> None:
        """Given the `lengths` that its sequences must have, the file is opened only on first use."""
        self.path, self.lengths, self._pid = Path(path).absolute(), lengths or {}, 0
        if lengths is None:
            self._open()

    def values(self, name: str, start: int, end: int) -> np.ndarray:
        """One float32 for each base. It is NaN where the file has none, as past either end of the sequence."""
        if self._pid != os.getpid():  # a forked handle shares its position with the parent's
            self._open()
        values = np.full(end - start, np.nan, np.float32)
        first, last = max(start, 0), min(end, self.lengths.get(name, 0))
        if first < last:
            try:
                values[first - start : last - start] = self._file.values(name, first, last, **self._as_array)
            except RuntimeError as error:
                raise self._damaged(error) from None
        return values

    def _open(self) -> None:
        library = require("pyBigWig", "bio")
        with self.path.open("rb") as raw:  # the library does not notice a cut until it reads there, and may then crash
            head = raw.read(6)
            if not head.startswith(_SIGNATURE):
                raise ValueError(
                    f"{self.path} is not a bigWig file. If it is compressed, decompress it. If it is bedGraph or WIG, "
                    "convert it with bedGraphToBigWig or wigToBigWig."
                )
            raw.seek(-len(_SIGNATURE), os.SEEK_END)
            if len(head) < 6 or (head[4] >= _FIRST_WITH_END_MARK and raw.read() != _SIGNATURE):
                raise self._damaged("it lacks its end marker")
        try:
            file: Any = library.open(str(self.path))
        except RuntimeError as error:
            raise self._damaged(error) from None
        if self.lengths and file.chroms() != self.lengths:
            raise ValueError(f"{self.path} has changed since it was opened. Make the dataset again.")
        self._as_array = {"numpy": True} if library.numpy else {}  # it may have been built without NumPy
        self._file, self.lengths, self._pid = file, file.chroms(), os.getpid()

    def _damaged(self, reason: object) -> ValueError:
        return ValueError(f"{self.path} is damaged or cut short ({reason}). Fetch or write it again.")
