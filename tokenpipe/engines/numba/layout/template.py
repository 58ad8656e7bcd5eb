"""The kernels of `layout.template` and `layout.padding`. One function writes a row, for both."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ids import FIRST, SECOND
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import NUMPY_TYPES, ArrayRagged, Arrays, arrays
from tokenpipe.engines.numba.threads import for_ranges, thread_count
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import copy, fill
from tokenpipe.layout import padding
from tokenpipe.layout.batch import PerToken, Rows, padded_values
from tokenpipe.layout.layout import template_of
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.template import Template, added_count, adding, check_room, fill_template, text_room

CELLS_WORTH_A_THREAD = 1 << 18
PAIR = np.dtype(np.complex128)  # moves two int64 as one item, and its 0 is both of theirs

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
    values = memory.empty(most, np.promote_types(a[0].dtype, b[0].dtype))
    _write_rows(a, b, frame, values, offsets)
    return ArrayRagged(values, offsets)


@kernel_of(padding.wrap_and_pad, ArrayRagged)
def _wrap_and_pad(
    first: Ragged, second: Ragged | None, template: Template, options: CallOptions, value: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    check_room(first, second, template, options)
    return _tensors(first, second, _frame_under(options, template), options, value, dtype)


@kernel_of(padding.pad, ArrayRagged)
def _pad(rows: Ragged, options: CallOptions, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return _tensors(rows, None, _frame(1 << 62, False, True, FIRST), options, value, dtype)


@kernel_of(padded_values, ArrayRagged)
def _padded_values(first: ArrayRagged, rows: Rows, per_token: PerToken, mask: Tensor) -> Tensor:
    _, values, value = per_token
    options, are_pairs = rows.layout.options, values.shape[1:] == (2,) and value == 0
    if options.spaces or values.dtype != torch.int64 or not values.is_cpu or not (are_pairs or values.dim() == 1):
        return padded_values.__wrapped__(first, rows, per_token, mask)  # type: ignore[attr-defined]
    items = values.contiguous().view(-1).numpy().view(PAIR if are_pairs else np.int64)
    a = items, first.arrays[1]
    b = a if rows.second is None else (items[a[1].item(-1) :], arrays(rows.second)[1])
    frame = _frame_under(options, adding(template_of(rows.layout, rows.second is not None), value))
    matrix = _matrices(a, b, frame, options, value, items.dtype)[0]
    return torch.from_numpy(matrix.view(np.int64).reshape(*matrix.shape, *values.shape[1:]))


def _frame_under(options: CallOptions, template: Template) -> np.ndarray:
    return frame_of(template, row_limit(options), options.truncation == "left")


def _tensors(
    first: Ragged, second: Ragged | None, frame: np.ndarray, options: CallOptions, value: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    a = arrays(first)
    matrix, mask = _matrices(a, a if second is None else arrays(second), frame, options, value, NUMPY_TYPES[dtype])
    return torch.from_numpy(matrix), torch.from_numpy(mask)


def _matrices(a: Arrays, b: Arrays, frame: np.ndarray, options: CallOptions, value: int, dtype: np.dtype) -> Arrays:
    longest, row = longest_row(a[1], b[1], frame)
    count, width, left = len(a[1]) - 1, padding.padded_width(longest, options), options.padding_side == "left"
    if count * width > options.max_batch_tokens or width > options.max_batch_tokens:
        raise ValueError(padding.too_large(count, width, row, longest, options))
    matrix, mask = memory.matrix((count, width), dtype), memory.matrix((count, width), np.bool_)

    def write(start: int, end: int) -> None:
        write_matrix(a[0], a[1][start:], b[0], b[1][start:], frame, value, left, matrix[start:end], mask[start:end])

    for_ranges(write, count, thread_count(count * width, CELLS_WORTH_A_THREAD))
    return matrix, mask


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
    return find_longest_row(a_offsets, b_offsets, frame)


@inline
def find_longest_row(a_offsets: np.ndarray, b_offsets: np.ndarray, frame: np.ndarray) -> tuple[int, int]:
    """The greatest length, and the first row that has it."""
    longest = found = 0
    for row in range(len(a_offsets) - 1):
        length = min(_kept(a_offsets, b_offsets, row, frame)[2], frame[LIMIT])
        if length > longest:
            longest, found = length, row
    return longest, found


@inline
def _write_row(first: Arrays, second: Arrays, row: int, frame: np.ndarray, target: np.ndarray, at_end: bool) -> int:
    """Write at the start of `target`, or at its end. Returns the row's length."""
    (a, a_offsets), (b, b_offsets) = first, second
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
def _write_rows(a: Arrays, b: Arrays, frame: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> None:
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        target = values[offsets[row] :]
        offsets[row + 1] = offsets[row] + _write_row(a, b, row, frame, target, np.bool_(False))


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
        length = _write_row((a, a_offsets), (b, b_offsets), row, frame, matrix[row], left)
        tokens_at, padding_at = (width - length, 0) if left else (0, length)
        fill(matrix[row], padding_at, width - length, value)
        fill(mask[row], tokens_at, length, True)
        fill(mask[row], padding_at, width - length, False)
