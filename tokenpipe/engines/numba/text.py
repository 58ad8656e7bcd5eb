"""Getting text into the arrays that kernels read."""

from collections.abc import Sequence

import numpy as np

from tokenpipe.core.checks import check_text
from tokenpipe.core.errors import row_error
from tokenpipe.core.forks import cached_property
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import check_utf8
from tokenpipe.core.validation import check_bytes, validate_offsets
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import SLACK, ArrayRagged, Arrays, arrays
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block
from tokenpipe.engines.numba.segments import MOST_BYTES
from tokenpipe.engines.numba.strings import STR, open_strings, write_utf8
from tokenpipe.engines.numba.utf8 import continues, is_valid
from tokenpipe.jit.compiler import kernel
from tokenpipe.jit.intrinsics import copy, low_bits, lowest_bit
from tokenpipe.jit.support import why_no_kernels

MEASURED_AT_ONCE = 1 << 20  # characters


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
                check_text(self._texts[row], row)
        return values, offsets


def pack(texts: Sequence[str], device: object = None) -> Ragged:
    rows = tuple(texts)  # which no other thread can change, and which keeps the strings alive
    strings, bounds = np.empty((len(rows), 3), np.int64), np.empty(len(rows) + 1, np.int64)
    if open_strings(id(rows), STR, strings, bounds):
        if bounds.item(-1) > MOST_BYTES:  # the bounds allow for the worst case, so these rows may still fit
            for row in np.flatnonzero(np.diff(bounds) > MOST_BYTES).tolist():
                _check_size(row, _utf8_size(rows[row]))
        return Strings(rows, strings, bounds)
    return _copied(Ragged.from_texts(list(rows)))  # which takes a subclass of `str`, and names a bad row


def validate_text(text: Ragged, device: object) -> Ragged:
    check_bytes(text)
    if text.values.numel() > MOST_BYTES:
        sizes = validate_offsets(text).lengths()
        _check_size(int(sizes.argmax()), int(sizes.max()))
    # The copy is what is checked, so nothing that happens to the original can mislead a kernel.
    own = _copied(validate_offsets(text))
    if not are_text(*own.arrays):
        check_utf8(own)
    return own


def _check_size(row: int, size: int) -> None:
    """The kernels check this too, but only once the text has been copied."""
    if size > MOST_BYTES:
        raise row_error(row, f" has {size:,} bytes, and a row can have up to 4 GiB of text. Split it.")


def _utf8_size(text: str) -> int:
    if text.isascii():
        return len(text)
    parts = (text[start : start + MEASURED_AT_ONCE] for start in range(0, len(text), MEASURED_AT_ONCE))
    return sum(len(part.encode(errors="replace")) for part in parts)


def split_lines(block: bytearray) -> Ragged:
    """From lines that each end in a newline, and then SLACK zeros, to rows. May raise UnicodeDecodeError."""
    if why_no_kernels():
        return Ragged.from_texts(block.decode().split("\n")[:-1])
    values, offsets = memory.empty(len(block), np.uint8), memory.empty(len(block), np.int64)
    offsets = offsets[: _copy_lines(np.frombuffer(block, np.uint8), len(block) - SLACK, values, offsets) + 1].copy()
    if not are_text(values, offsets):
        block.decode()
    return ArrayRagged(values, offsets)


def padded(block: bytes) -> np.ndarray:
    """A copy with SLACK zeros after it."""
    data = memory.empty(len(block) + SLACK, np.uint8)
    data[: len(block)], data[len(block) :] = np.frombuffer(block, np.uint8), 0
    return data


@kernel
def _copy_lines(block: np.ndarray, size: int, values: np.ndarray, offsets: np.ndarray) -> int:
    count = offsets[0] = 0
    for base in range(0, size, BLOCK):
        newlines = equal(load_block(block, base), ord("\n")) & low_bits(size - base)
        while newlines:
            offsets[count + 1] = base + lowest_bit(newlines) - count
            copy(values, offsets[count], block, offsets[count] + count, offsets[count + 1] - offsets[count])
            newlines, count = newlines & (newlines - 1), count + 1
    return count


@kernel
def are_text(values: np.ndarray, offsets: np.ndarray) -> bool:
    end = offsets[len(offsets) - 1]
    valid = is_valid(values, offsets[0], end)
    for start in offsets:
        valid &= start == end or not continues(values, start)
    return valid


def _copied(text: Ragged) -> ArrayRagged:
    values, offsets = arrays(text)
    return ArrayRagged(np.concatenate([values, np.zeros(SLACK, np.uint8)]), offsets.copy())
