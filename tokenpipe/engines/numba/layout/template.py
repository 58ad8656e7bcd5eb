"""The kernels of `layout.template` and `layout.padding`. One function writes a row, for both."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ids import FIRST, SECOND
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.intrinsics import copy, fill
from tokenpipe.engines.numba.jit import inline, kernel
from tokenpipe.engines.numba.rows import ArrayRagged, arrays
from tokenpipe.engines.numba.threads import for_spans, thread_count
from tokenpipe.layout import padding
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.template import Template, added_count, check_room, fill_template, text_room

CELLS_WORTH_A_THREAD = 1 << 19
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in ["bool", "int8", "uint8", "int16", "int32", "int64"]}

# A frame is a template and its truncation in one array: these numbers, and then the items.
LIMIT, FROM_LEFT, ROOM, ADDED, FIRSTS, SECONDS, ITEMS = range(7)


def frame_of(template: Template, limit: int, from_left: bool) -> np.ndarray:
    return _frame(limit, from_left, template.keeps_added, *template.items)


@lru_cache(maxsize=1024)
def _frame(limit: int, from_left: bool, keeps_added: bool, *items: int) -> np.ndarray:
    template = Template(list(items), keeps_added)
    counts = added_count(template), items.count(FIRST), items.count(SECOND)
    return np.array([limit, from_left, text_room(template, limit), *counts, *items], np.int64)


@kernel_of(fill_template, ArrayRagged)
def _fill_template(first: Ragged, second: Ragged | None, template: Template, limit: int, from_left: bool) -> Ragged:
    a = arrays(first)
    b = a if second is None else arrays(second)
    frame, offsets = frame_of(template, limit, from_left), np.empty(len(a[1]), np.int64)
    most = frame.item(FIRSTS) * a[1].item(-1) + frame.item(SECONDS) * b[1].item(-1) + frame.item(ADDED) * len(offsets)
    values = np.empty(most, np.promote_types(a[0].dtype, b[0].dtype))
    _write_rows(*a, *b, frame, values, offsets)
    return ArrayRagged(values, offsets)


@kernel_of(padding.wrap_and_pad, ArrayRagged)
def _wrap_and_pad(
    first: Ragged, second: Ragged | None, template: Template, options: CallOptions, value: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    check_room(first, second, template, options)
    frame = frame_of(template, row_limit(options), options.truncation == "left")
    return _matrix(first, second, frame, options, value, dtype)


@kernel_of(padding.pad, ArrayRagged)
def _pad(rows: Ragged, options: CallOptions, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return _matrix(rows, None, _frame(1 << 62, False, True, FIRST), options, value, dtype)


def _matrix(
    first: Ragged, second: Ragged | None, frame: np.ndarray, options: CallOptions, value: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    a, a_offsets = arrays(first)
    b, b_offsets = (a, a_offsets) if second is None else arrays(second)
    longest, row = longest_row(a_offsets, b_offsets, frame)
    count, width, left = len(a_offsets) - 1, padding.padded_width(longest, options), options.padding_side == "left"
    if count * width > options.max_batch_tokens or width > options.max_batch_tokens:
        raise ValueError(padding.too_large(count, width, row, longest, options))
    matrix, mask = np.empty((count, width), NUMPY_TYPES[dtype]), np.empty((count, width), np.bool_)
    if count * width < 2 * CELLS_WORTH_A_THREAD or (threads := thread_count(count * width, CELLS_WORTH_A_THREAD)) == 1:
        write_matrix(a, a_offsets, b, b_offsets, frame, value, left, matrix, mask)
    else:

        def write(start: int, end: int) -> None:
            rows = a, a_offsets[start:], b, b_offsets[start:]
            write_matrix(*rows, frame, value, left, matrix[start:end], mask[start:end])

        for_spans(write, [count * share // threads for share in range(threads + 1)])
    return torch.from_numpy(matrix), torch.from_numpy(mask)


@inline
def _kept(a_offsets: np.ndarray, b_offsets: np.ndarray, row: int, frame: np.ndarray) -> tuple[int, int, int]:
    """What `longest_first` keeps of each text, and the row's length then, which may still be over the limit."""
    a, b = a_offsets[row + 1] - a_offsets[row], (b_offsets[row + 1] - b_offsets[row]) * (frame[SECONDS] > 0)
    room = frame[ROOM]
    a = min(a, max(room - b, (room + (a > b)) >> 1))
    b = min(b, room - a)
    return a, b, frame[ADDED] + frame[FIRSTS] * a + frame[SECONDS] * b


@kernel
def longest_row(a_offsets: np.ndarray, b_offsets: np.ndarray, frame: np.ndarray) -> tuple[int, int]:
    """The greatest length, and the first row that has it."""
    longest = found = 0
    for row in range(len(a_offsets) - 1):
        length = min(_kept(a_offsets, b_offsets, row, frame)[2], frame[LIMIT])
        if length > longest:
            longest, found = length, row
    return longest, found


@inline
def _write_row(
    a: np.ndarray,
    a_offsets: np.ndarray,
    b: np.ndarray,
    b_offsets: np.ndarray,
    row: int,
    frame: np.ndarray,
    target: np.ndarray,
    at_end: bool,
) -> int:
    """Write at the start of `target`, or at its end. Returns the row's length."""
    a_size, b_size, whole = _kept(a_offsets, b_offsets, row, frame)
    a_start = a_offsets[row + 1] - a_size if frame[FROM_LEFT] else a_offsets[row]
    b_start = b_offsets[row + 1] - b_size if frame[FROM_LEFT] else b_offsets[row]
    length = min(whole, frame[LIMIT])
    low = (len(target) - length) * at_end
    at = low - (whole - length) * frame[FROM_LEFT]
    for place in range(ITEMS, len(frame)):
        item = frame[place]
        size = a_size if item == FIRST else b_size if item == SECOND else 1
        begin, end = max(at, low), min(at + size, low + length)
        if begin < end and item == FIRST:
            copy(target, begin, a, a_start + begin - at, end - begin)
        elif begin < end and item == SECOND:
            copy(target, begin, b, b_start + begin - at, end - begin)
        elif begin < end:
            target[begin] = item
        at += size
    return length


@kernel
def _write_rows(
    a: np.ndarray,
    a_offsets: np.ndarray,
    b: np.ndarray,
    b_offsets: np.ndarray,
    frame: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
) -> None:
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        target = values[offsets[row] :]
        offsets[row + 1] = offsets[row] + _write_row(a, a_offsets, b, b_offsets, row, frame, target, np.bool_(False))


@kernel
def write_matrix(
    a: np.ndarray,
    a_offsets: np.ndarray,
    b: np.ndarray,
    b_offsets: np.ndarray,
    frame: np.ndarray,
    value: int,
    left: bool,
    matrix: np.ndarray,
    mask: np.ndarray,
) -> None:
    rows, width = matrix.shape
    for row in range(rows):
        length = _write_row(a, a_offsets, b, b_offsets, row, frame, matrix[row], left)
        tokens_at, padding_at = (width - length, 0) if left else (0, length)
        fill(matrix[row], padding_at, width - length, value)
        fill(mask[row], tokens_at, length, True)
        fill(mask[row], padding_at, width - length, False)
