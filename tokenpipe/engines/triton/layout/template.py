"""The kernels of `tokenpipe.layout`. A lane makes one item of the result, so long rows cost no more than short ones."""

from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ids import FIRST, SECOND
from tokenpipe.core.indexing import arange_like, extend, offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.triton.buffered_ragged import BufferedRagged, Shape, buffered
from tokenpipe.engines.triton.jit import Block, Pointer, for_blocks, inline, kernel
from tokenpipe.engines.triton.scan import compact
from tokenpipe.engines.triton.spans import spans_of
from tokenpipe.layout import padding, ragged_ops, repeats
from tokenpipe.layout.batch import PerToken, Rows, padded_values
from tokenpipe.layout.layout import template_of
from tokenpipe.layout.options import CallOptions
from tokenpipe.layout.template import Template, adding, closing_of, fill_template, is_text, opening_of


@kernel_of(fill_template, BufferedRagged)
def wrap(first: Ragged, second: Ragged | None, template: Template, limit: int, from_left: bool) -> Ragged:
    a, paired = buffered(first), second is not None
    if list(filter(is_text, template.items)) != [FIRST, SECOND][: 1 + paired]:  # swapped or repeated texts
        return buffered(fill_template(Ragged(a.values, a.offsets), second, template, limit, from_left))
    opening, closing = opening_of(template), closing_of(template)
    middle = template.items[len(opening) + 1 : len(template.items) - len(closing) - 1]
    b = a if second is None else buffered(second)
    specials = _as_tensor(a.buffer.device, *opening, *middle, *closing)
    extra = len(specials)

    def wrapped() -> Shape:
        lengths = a.lengths() + b.lengths() if paired else a.lengths()
        bound = min(a.shape.bound + b.shape.bound * paired + extra, limit)
        return a.shape.followed_by(offsets_of((lengths + extra).clamp(max=limit)), bound, *b.shape.checks * paired)

    shape = a.shape.derive(("wrap", b.shape if paired else None, extra, limit), wrapped)
    most = min(len(a.buffer) + len(b.buffer) * paired + extra * len(a), shape.bound * len(a))
    dtype = torch.promote_types(torch.promote_types(a.buffer.dtype, b.buffer.dtype), specials.dtype)
    values = a.buffer.new_empty(most, dtype=dtype)
    sources = a.buffer, a.offsets, b.buffer, b.offsets, specials, len(opening), len(middle), extra
    for_blocks(_wrap, most, values, shape.offsets, len(a), *sources, limit, paired, template.keeps_added, from_left)
    return BufferedRagged(values, shape)


@cache
def _as_tensor(device: torch.device, *ids: int) -> Tensor:
    """Kept for good: the copy waits, and a CUDA graph holds on to the address."""
    return torch.tensor(ids, dtype=torch.int32, device=device)


@kernel
def _wrap(
    values: Pointer,
    offsets: Pointer,
    rows: int,
    first: Pointer,
    first_offsets: Pointer,
    second: Pointer,
    second_offsets: Pointer,
    specials: Pointer,
    opening: int,
    middle: int,
    extra: int,
    limit: tl.int64,
    PAIRED: tl.constexpr,
    KEEPS_ADDED: tl.constexpr,
    FROM_LEFT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, live, row, rank = _locate(offsets, rows, BLOCK)
    a_start, b_start = tl.load(first_offsets + row), tl.load(second_offsets + row)
    a, b = tl.load(first_offsets + row + 1) - a_start, tl.zeros_like(at)
    if PAIRED:
        b = tl.load(second_offsets + row + 1) - b_start
    if KEEPS_ADDED:
        room = limit - extra
        a_kept = tl.minimum(a, tl.maximum(room - b, (room + (a > b).to(tl.int64)) >> 1))
        b_kept = tl.minimum(b, room - a_kept)
        if FROM_LEFT:
            a_start, b_start = a_start + a - a_kept, b_start + b - b_kept
        a, b = a_kept, b_kept
    elif FROM_LEFT:
        rank += tl.maximum(a + b + extra - limit, 0)

    a_rank, b_rank = rank - opening, rank - opening - a - middle
    in_a, in_b = (a_rank >= 0) & (a_rank < a), (b_rank >= 0) & (b_rank < b)
    special = rank - tl.where(a_rank >= 0, a, 0) - tl.where(b_rank >= 0, b, 0)
    value = tl.load(specials + special, live & ~in_a & ~in_b, 0)
    value = tl.where(in_a, tl.load(first + a_start + a_rank, live & in_a, 0), value)
    value = tl.where(in_b, tl.load(second + b_start + b_rank, live & in_b, 0), value)
    tl.store(values + at, value, live)


@inline
def _locate(offsets: Pointer, rows: int, BLOCK: tl.constexpr) -> tuple[Block, Block, Block, Block]:
    """For each item of this program's block: its position, whether it exists, its row, and its rank there."""
    base = tl.program_id(0).to(tl.int64) * BLOCK
    at = base + tl.arange(0, BLOCK)
    lowest, highest = _row_of(offsets, base, 0, rows), _row_of(offsets, base + (BLOCK - 1), 0, rows)
    row = _row_of(offsets, at, lowest, highest - lowest + 1)
    return at, at < tl.load(offsets + rows), row, at - tl.load(offsets + row)


@inline
def _row_of(offsets: Pointer, at: Block, lowest: int, count: int) -> Block:
    """Of `count` rows from `lowest` on, the last that does not start after `at`."""
    row = lowest + tl.zeros_like(at)
    while count > 1:
        half = count // 2
        row = tl.where(tl.load(offsets + row + half) <= at, row + half, row)
        count -= half
    return row


@kernel_of(padding.pad, BufferedRagged)
def pad(rows: Ragged, options: CallOptions, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    rows, count = buffered(rows), len(rows)
    max_length = options.max_length if options.padding == "max_length" else None
    if max_length is not None and rows.shape.bound <= max_length and count * max_length <= options.max_batch_tokens:
        rows.shape.settle()
        longest = rows.shape.bound
    else:
        longest = rows.shape.sizes.longest
    size = count, padding.checked_width(rows, longest, options)
    matrix, mask = rows.buffer.new_empty(size, dtype=dtype), rows.buffer.new_empty(size, dtype=torch.bool)
    left = options.padding_side == "left"
    for_blocks(_pad, mask.numel(), rows.buffer, rows.offsets, *size, value, matrix, mask, left)
    return matrix, mask


@kernel
def _pad(
    values: Pointer,
    offsets: Pointer,
    rows: int,
    width: tl.int64,
    value: tl.int64,
    matrix: Pointer,
    mask: Pointer,
    LEFT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = cell // width
    rank, live = cell - row * width, row < rows
    start = tl.load(offsets + row, live, 0)
    length = tl.load(offsets + row + 1, live, 0) - start
    if LEFT:
        rank -= width - length
    real = live & (rank >= 0) & (rank < length)
    tl.store(matrix + cell, tl.where(real, tl.load(values + start + rank, real, 0), value), live)
    tl.store(mask + cell, real, live)


@kernel_of(padded_values, BufferedRagged)
def _padded_values(first: BufferedRagged, rows: Rows, per_token: PerToken, mask: Tensor) -> Tensor:
    _, values, value = per_token
    options, is_flat = rows.layout.options, values.dtype == torch.int64 and values.dim() == 1
    if options.spaces or rows.second is not None or not is_flat or values.device != mask.device:
        return padded_values.__wrapped__(first, rows, per_token, mask)  # type: ignore[attr-defined]
    template = adding(template_of(rows.layout, False), value)
    beside = BufferedRagged(values.contiguous(), first.shape)
    return padding.wrap_and_pad(beside, None, template, options, value, torch.int64)[0]


@kernel_of(ragged_ops.storage, BufferedRagged)
def storage(rows: BufferedRagged) -> Tensor:
    return rows.buffer


@kernel_of(ragged_ops.holds_more, BufferedRagged)
def holds_more(first: Ragged, second: Ragged | None, most: int) -> bool:
    """Waits only if the buffers are large enough for that."""
    both = [buffered(rows) for rows in (first, second) if rows is not None]
    return sum(rows.most for rows in both) > most and sum(len(rows.values) for rows in both) > most


@kernel_of(ragged_ops.interleave, BufferedRagged)
def interleave(rows: Ragged, value: int, count: int) -> Ragged:
    rows = buffered(rows)

    def spaced() -> Shape:
        offsets = rows.offsets * (count + 1) + arange_like(rows.offsets) * count
        return rows.shape.followed_by(offsets, rows.shape.bound * (count + 1) + count)

    shape = rows.shape.derive(("interleave", count), spaced)
    dtype = torch.promote_types(rows.buffer.dtype, torch.int32)
    values = rows.buffer.new_empty((rows.most * (count + 1) + count * len(rows)) * (len(rows) > 0), dtype=dtype)
    for_blocks(_interleave, len(values), values, shape.offsets, len(rows), rows.buffer, rows.offsets, value, count + 1)
    return BufferedRagged(values, shape)


@kernel
def _interleave(
    values: Pointer,
    offsets: Pointer,
    rows: int,
    source: Pointer,
    source_offsets: Pointer,
    value: int,
    stride: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    at, live, row, rank = _locate(offsets, rows, BLOCK)
    real = live & (rank % stride == stride - 1)
    found = tl.load(source + tl.load(source_offsets + row) + rank // stride, real, 0)
    tl.store(values + at, tl.where(real, found, value), live)


@kernel_of(ragged_ops.drop_negative, BufferedRagged)
def drop_negative(rows: Ragged) -> Ragged:
    rows = buffered(rows)
    values, offsets = compact(spans_of(rows.buffer, rows.offsets), rows.offsets, _is_id)
    return BufferedRagged(values, rows.shape.followed_by(offsets, rows.shape.bound))


@inline
def _is_id(values: Block) -> Block:
    return values >= 0


@kernel_of(repeats.trimmed, BufferedRagged)
def trimmed(rows: Ragged, opening: list[int], closing: list[int]) -> Ragged:
    rows = buffered(rows)
    heads, tails = repeats.repeated(Ragged(rows.buffer, rows.offsets), opening, closing)
    offsets, at = offsets_of(rows.lengths() - heads - tails), arange_like(rows.buffer)
    shifts = extend(rows.offsets[:-1] + heads - offsets[:-1], 0, 1)  # the last is for the unused end of the buffer
    values = rows.buffer[at + shifts[torch.searchsorted(offsets[1:], at, right=True)]]
    return BufferedRagged(values, rows.shape.followed_by(offsets, rows.shape.bound))


@kernel_of(ragged_ops.filled, BufferedRagged)
def filled(rows: Ragged, value: int) -> Ragged:
    rows = buffered(rows)
    return BufferedRagged(torch.full_like(rows.buffer, value, dtype=torch.int32), rows.shape)


@kernel_of(ragged_ops.regroup, BufferedRagged)
def regroup(rows: Ragged, groups: Tensor) -> Ragged:
    rows = buffered(rows)
    return BufferedRagged(rows.buffer, rows.shape.followed_by(rows.offsets[groups], len(rows.buffer)))


@kernel_of(ragged_ops.rows_like, BufferedRagged)
def rows_like(_: Ragged, values: Tensor, offsets: Tensor) -> Ragged:
    return buffered(Ragged(values, offsets))
