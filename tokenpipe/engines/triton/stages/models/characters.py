"""The kernels of `stages.models.characters` and `stages.models.kmers`."""

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Pointer, block_positions, for_blocks, kernel
from tokenpipe.engines.triton.scan import places, select
from tokenpipe.engines.triton.spans import Spans, is_first, per_item, step
from tokenpipe.engines.triton.utf8 import byte_at, continues, read_at, width_of
from tokenpipe.stages.models.characters import CharacterLookup
from tokenpipe.stages.models.kmers import KmerLookup
from tokenpipe.tables import alphabets


def tokenize_characters(model: CharacterLookup, text: Spans, dtype: torch.dtype) -> Tensor:
    slots = per_item(text, dtype)
    for_blocks(_characters, len(slots), text, model.tables_on_device(slots)[0], slots)
    return slots


@kernel
def _characters(text: Spans, table: Pointer, slots: Pointer, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    leads = live & ~continues(byte_at(text.data, at, live))
    tl.store(slots + at, tl.where(leads, read_at(table, text.data, at, leads), ids.NO_TOKEN), live)


def tokenize_kmers(model: KmerLookup, text: Spans) -> Tensor:
    """Single characters, and over them the k-mers. A base finds its stretch by counting the marks before it."""
    slots, marks = tokenize_characters(model.characters, text, torch.int32), per_item(text, torch.int8)
    digits, kmer_ids = model.tables_on_device(slots)
    for_blocks(_mark_stretches, len(slots), text, digits, marks)
    stretches, starts = select(marks, text.size)
    for_blocks(_kmers, len(slots), text, digits, kmer_ids, marks, starts, stretches.positions, slots, model.k)
    return slots


@kernel
def _mark_stretches(text: Spans, digits: Pointer, marks: Pointer, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    first = is_first(text, at, live)
    base = tl.load(digits + byte_at(text.data, at, live)) < alphabets.OTHER
    after_base = tl.load(digits + byte_at(text.data, at - 1, live & ~first)) < alphabets.OTHER
    tl.store(marks + at, first | (base ^ after_base), live)


@kernel
def _kmers(
    text: Spans,
    digits: Pointer,
    kmer_ids: Pointer,
    marks: Pointer,
    starts: Pointer,
    bounds: Pointer,
    slots: Pointer,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    marked = tl.load(marks + at, live, 0)
    stretch_end = bounds + places(starts, marked) + marked
    phase = (at - tl.load(stretch_end - 1, live, 0)) % K
    digit = tl.load(digits + byte_at(text.data, at, live))
    base, fused = live & (digit < alphabets.OTHER), live & (digit == alphabets.FUSED) & ~is_first(text, at, live)
    goes_on = fused & (tl.load(digits + byte_at(text.data, at - 1, fused)) == alphabets.FUSED)
    whole = base & (at - phase + K <= tl.load(stretch_end, live, 0))
    opens, number = whole & (phase == 0), tl.zeros_like(at)
    for index in tl.static_range(K):
        number = number * 4 + tl.load(digits + byte_at(text.data, at + index, opens), opens, 0)
    tl.store(
        slots + at,
        tl.load(kmer_ids + number, opens, ids.NO_TOKEN),
        whole | goes_on | (live & (digit == alphabets.SKIPPED)),
    )


def tokenize_overlapping_kmers(model: KmerLookup, text: Spans) -> Tensor:
    slots = per_item(text, torch.int32)
    for_blocks(_overlapping_kmers, len(slots), text, *model.tables_on_device(slots), model.unknown_id, slots, model.k)
    return slots


@kernel
def _overlapping_kmers(
    text: Spans,
    digits: Pointer,
    kmer_ids: Pointer,
    unknown_id: int,
    slots: Pointer,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    whole = live & ~continues(byte_at(text.data, at, live))
    all_bases, number, ahead = whole, tl.zeros_like(at), at
    for index in tl.static_range(K):
        byte = byte_at(text.data, ahead, whole)
        digit = tl.load(digits + byte)
        whole &= digit != alphabets.SEPARATOR
        all_bases, number = all_bases & (digit < alphabets.OTHER), number * 4 + (digit & 3)
        if index < K - 1:
            ahead, whole = step(text, ahead + width_of(byte) - 1, whole, 1)
    found = tl.where(all_bases, tl.load(kmer_ids + number, whole & all_bases, 0), unknown_id)
    tl.store(slots + at, tl.where(whole, found, ids.NO_TOKEN), live)
