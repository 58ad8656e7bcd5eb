"""Getting text into the arrays that kernels read."""

from collections.abc import Sequence

import numpy as np

from tokenpipe.ops.cpu.rows import SLACK, ArrayRagged, text_arrays
from tokenpipe.ops.cpu.strings import most_bytes, write_utf8
from tokenpipe.ops.utf8 import check_utf8
from tokenpipe.ragged import Ragged

_STR = id(str)


def pack(texts: Sequence[str], device: object = None) -> Ragged:
    rows = tuple(texts)  # which no other thread can change between the two kernels
    size = most_bytes(id(rows), len(rows), _STR)
    if size >= 0:
        values, offsets = np.empty(size + SLACK, np.uint8), np.empty(len(rows) + 1, np.int64)
        if write_utf8(id(rows), _STR, values, offsets):
            return ArrayRagged(values, offsets)
    return Ragged.from_texts(list(rows))  # takes subclasses of str, and names a bad row


def admit(text: Ragged, device: object) -> Ragged:
    # The copy is what is checked, so nothing that happens to the original can mislead a kernel.
    values, offsets = text_arrays(text)
    own = ArrayRagged(values, offsets.copy())
    try:
        str(values[: offsets[-1]].data, "utf-8")
        sound = not ((values[offsets[offsets < offsets[-1]]] & 0xC0) == 0x80).any()
    except UnicodeDecodeError:
        sound = False
    if not sound:
        check_utf8(own)
    return own
