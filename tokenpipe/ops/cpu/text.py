"""Getting text into the arrays that kernels read."""

from collections.abc import Sequence

import numpy as np

from tokenpipe.ops.cpu.rows import SLACK, ArrayRagged, Arrays, text_arrays
from tokenpipe.ops.cpu.strings import most_bytes, write_utf8
from tokenpipe.ops.utf8 import check_utf8
from tokenpipe.ragged import Ragged

_STR = id(str)


def pack(texts: Sequence[str], device: object = None) -> Ragged:
    packed = pack_arrays(texts)
    return ArrayRagged(*packed) if packed else Ragged.from_texts(list(texts))  # which names a bad row


def pack_arrays(texts: Sequence[str]) -> Arrays | None:
    """None unless each row is exactly a `str`, without a lone surrogate."""
    rows = tuple(texts)  # which no other thread can change between the two kernels
    size = most_bytes(id(rows), len(rows), _STR)
    if size < 0:
        return None
    packed = np.empty(size + SLACK, np.uint8), np.empty(len(rows) + 1, np.int64)
    return packed if write_utf8(id(rows), _STR, *packed) else None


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
