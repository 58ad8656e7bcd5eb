"""Getting text into the arrays that kernels read."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tokenpipe.core.checks import check_text
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import check_utf8
from tokenpipe.core.validation import check_bytes, validate_offsets
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.rows import SLACK, ArrayRagged, Arrays, arrays
from tokenpipe.engines.numba.strings import STR, open_strings, write_utf8


class Strings(ArrayRagged):
    """Python's strings, opened. Their UTF-8 is written by the thread that takes a share of them."""

    def __init__(self, texts: tuple[str, ...], strings: np.ndarray, bounds: np.ndarray) -> None:
        self._texts, self._strings, self._bounds = texts, strings, bounds

    @cached_property
    def arrays(self) -> Arrays:  # type: ignore[override]
        return self.share(0, len(self))

    @property
    def byte_bounds(self) -> np.ndarray:
        return self._bounds

    def share(self, start: int, end: int) -> Arrays:
        values = memory.empty(self._bounds.item(end) - self._bounds.item(start) + SLACK, np.uint8)
        offsets = np.empty(end - start + 1, np.int64)
        if not write_utf8(self._strings[start:end], values, offsets):
            for row in range(end):
                check_text(self._texts[row], f"Row {row}")
        return values, offsets


def pack(texts: Sequence[str], device: object = None) -> Ragged:
    rows = tuple(texts)  # which no other thread can change, and which keeps the strings alive
    strings, bounds = np.empty((len(rows), 3), np.int64), np.empty(len(rows) + 1, np.int64)
    if open_strings(id(rows), STR, strings, bounds):
        return Strings(rows, strings, bounds)
    return _copied(Ragged.from_texts(list(rows)))  # which takes a subclass of `str`, and names a bad row


def validate_text(text: Ragged, device: object) -> Ragged:
    check_bytes(text)
    # The copy is what is checked, so nothing that happens to the original can mislead a kernel.
    own = _copied(validate_offsets(text))
    values, offsets = own.arrays
    try:
        str(values[: offsets[-1]].data, "utf-8")
        sound = not ((values[offsets[offsets < offsets[-1]]] & 0xC0) == 0x80).any()
    except UnicodeDecodeError:
        sound = False
    if not sound:
        check_utf8(own)
    return own


def _copied(text: Ragged) -> ArrayRagged:
    values, offsets = arrays(text)
    return ArrayRagged(np.concatenate([values, np.zeros(SLACK, np.uint8)]), offsets.copy())
