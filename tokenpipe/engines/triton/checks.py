"""The checks on input. Each leaves its verdict on the device, as a `DeferredCheck`."""

from collections.abc import Callable
from functools import partial

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import upload
from tokenpipe.core.utf8 import check_utf8
from tokenpipe.core.validation import check_bytes, validate_offsets
from tokenpipe.engines.triton import jit
from tokenpipe.engines.triton.buffered_ragged import BufferedRagged, DeferredCheck, Shape, buffered
from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, block_positions, for_blocks, inline, kernel
from tokenpipe.engines.triton.scan import block_starts
from tokenpipe.engines.triton.spans import check_capacity
from tokenpipe.engines.triton.utf8 import byte_at, continues
from tokenpipe.layout.ragged_ops import refuse_negative
from tokenpipe.layout.template import check_lengths, refuse_long_rows


def validate_text(text: Ragged, device: torch.device) -> Ragged:
    """Unless the text is sound, its offsets are clamped to 0: no other kernel ever sees a byte of it."""
    jit.check_device(device)
    check_bytes(text)
    text.check_form()
    check_capacity(max(len(text.values), len(text.offsets)))
    moved = upload(text, device)
    values, offsets = moved.values.contiguous(), moved.offsets.long().contiguous()
    faults = values.new_zeros(1, dtype=torch.int32)
    for_blocks(_check_offsets, len(offsets), values, len(values), offsets, len(text), faults)
    for_blocks(_check_utf8, len(values) + 1, values, len(values), faults)
    wrong = faults[0] != 0
    check = DeferredCheck(
        wrong, "A Ragged text has bad offsets or invalid UTF-8.", lambda: check_utf8(validate_offsets(text))
    )
    return BufferedRagged(values, Shape(offsets * ~wrong, len(values), (check,), text.values.device != device))


@kernel
def _check_offsets(
    values: Pointer, size: int, offsets: Pointer, rows: int, faults: Pointer, BLOCK: tl.constexpr
) -> None:
    row = block_positions(BLOCK)
    start, end = tl.load(offsets + row, row <= rows, 0), tl.load(offsets + row + 1, row < rows, 0)
    wrong = ((row == 0) & (start != 0)) | ((row == rows) & (start != size)) | ((row < rows) & (end < start))
    if any_lane(wrong | continues(byte_at(values, start, (start >= 0) & (start < size)))):
        tl.atomic_or(faults, 1)


@kernel
def _check_utf8(values: Pointer, size: int, faults: Pointer, BLOCK: tl.constexpr) -> None:
    """The end reads as a NUL, which shows up a last character that is cut short."""
    at = block_positions(BLOCK)
    byte, previous = byte_at(values, at, at < size), _byte_before(values, size, at, 1)
    due = (previous >= 0xC0) | (_byte_before(values, size, at, 2) >= 0xE0) | (_byte_before(values, size, at, 3) >= 0xF0)
    overlong = ((byte & 0xFE) == 0xC0) | ((previous == 0xE0) & (byte < 0xA0)) | ((previous == 0xF0) & (byte < 0x90))
    no_character = (byte > 0xF4) | ((previous == 0xF4) & (byte > 0x8F)) | ((previous == 0xED) & (byte > 0x9F))
    if any_lane((due ^ continues(byte)) | overlong | no_character):
        tl.atomic_or(faults, 1)


@inline
def _byte_before(values: Pointer, size: int, at: Block, back: int) -> Block:
    return byte_at(values, at - back, (at >= back) & (at <= size))


@kernel_of(refuse_negative, BufferedRagged)
def _refuse_negative(ids: Ragged, refuse: Callable[[], None]) -> Ragged:
    ids = buffered(ids)
    wrong = block_starts(ids.buffer, ids.offsets[-1:].int(), _is_negative)[-1] != 0
    check = DeferredCheck(wrong, 'A row has a token that is not in the vocabulary, and on_unknown="error".', refuse)
    return BufferedRagged(ids.buffer, ids.shape.followed_by(ids.offsets, ids.shape.bound, check))


@inline
def _is_negative(ids: Block) -> Block:
    return ids < 0


@kernel_of(refuse_long_rows, BufferedRagged)
def _refuse_long_rows(first: Ragged, second: Ragged | None, extra: int, limit: int) -> Ragged:
    first, other = buffered(first), None if second is None else buffered(second).shape

    def checked_shape() -> Shape:
        lengths: Tensor = first.lengths() + extra + (0 if other is None else other.offsets.diff())
        explain = partial(check_lengths, lengths, limit)
        check = DeferredCheck(
            (lengths > limit).any(), 'A row is longer than max_length, and truncation="error".', explain
        )
        return first.shape.followed_by(first.offsets, first.shape.bound, check)

    return BufferedRagged(first.buffer, first.shape.derive(("refuse", other, extra, limit), checked_shape))
