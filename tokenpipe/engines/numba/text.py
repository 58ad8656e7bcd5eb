"""Getting text into the arrays that kernels read."""

from collections.abc import Sequence

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import check_utf8
from tokenpipe.core.validation import check_bytes, validate_offsets
from tokenpipe.engines.numba.rows import SLACK, ArrayRagged, arrays
from tokenpipe.engines.numba.strings import STR, most_bytes, write_utf8


def pack(texts: Sequence[str], device: object = None) -> Ragged:
    rows = tuple(texts)  # which no other thread can change between the two kernels
    size = most_bytes(id(rows), len(rows), STR)
    if size >= 0:
        values, offsets = np.empty(size + SLACK, np.uint8), np.empty(len(rows) + 1, np.int64)
        if write_utf8(id(rows), STR, values, offsets):
            return ArrayRagged(values, offsets)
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
