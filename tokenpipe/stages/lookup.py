"""Find spans of a text in a lexicon, at a cost per 8 bytes of the spans; and pairs of ids in a table of merges."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import arange_like, expand, extend, max_into, min_into, positions, sum_into
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import surely_none
from tokenpipe.core.utf8 import read_paged
from tokenpipe.stages.stage import Stage
from tokenpipe.tables import lexicon, merges
from tokenpipe.tables.prefixes import Prefixes, slot_of_four


def chunks_at_each_byte(values: Tensor) -> Tensor:
    """The 8 bytes from each position on, as a little-endian int64."""
    chunks = extend(values, 0, 8).long()
    for size in [1, 2, 4]:
        chunks = chunks[:-size] + chunks[size:] * (1 << (8 * size))
    return chunks


def _leading_bytes(chunks: Tensor, sizes: Tensor) -> Tensor:
    """So many bytes of each chunk, up to all 8."""
    keep = torch.tensor([(1 << (8 * size)) - 1 for size in range(8)] + [-1], device=chunks.device)
    return chunks & keep.gather(0, sizes.clamp(max=8))


def _chunks_of(text_chunks: Tensor, starts: Tensor, sizes: Tensor, spans: Tensor, indices: Tensor) -> Tensor:
    chunks = text_chunks.gather(0, starts.gather(0, spans) + 8 * indices)
    return _leading_bytes(chunks, sizes.gather(0, spans) - 8 * indices)


def hashes_of(text_chunks: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """As in a lexicon whose seed is 1."""
    spans, indices, _ = expand((sizes + 7) >> 3)
    mixed = lexicon.mix(_chunks_of(text_chunks, starts, sizes, spans, indices), indices, 1)
    return sizes + sum_into(mixed, spans, sizes.size(0))


@not_inlined
def earlier_equals(text_chunks: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """For each span, the first one with the same bytes. Where that lost its slot to another, the span itself."""
    spans, indices, offsets = expand((sizes + 7) >> 3)
    chunks = _chunks_of(text_chunks, starts, sizes, spans, indices)
    here, slot_count = arange_like(sizes), 4 * sizes.size(0) + 1
    hashes = sum_into(lexicon.mix(chunks, indices, 1), spans, sizes.size(0))
    slots = ((hashes >> 32) & 0x7FFFFFFF) % torch.full_like(hashes, slot_count)
    firsts = min_into(here, slots, slot_count, 1 << 62)[slots]
    firsts = torch.where(sizes[firsts] == sizes, firsts, here)
    mismatches = sum_into((chunks != chunks[offsets[firsts][spans] + indices]).long(), spans, sizes.size(0))
    return torch.where(mismatches == 0, firsts, here)


class Lookup(Stage):
    def __init__(self, table: lexicon.Lexicon) -> None:
        super().__init__(table.buckets, table.hashes, table.ids, table.sizes, table.starts, table.chunks)
        self.lexicon = table
        self.seed, self.depth, self.longest = table.seed, table.depth, table.longest

    def forward(self, text_chunks: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
        """The id of each span, or UNKNOWN. `text_chunks` is from `chunks_at_each_byte`."""
        return _look_up(self.tables_on_device(starts), self.seed, self.depth, self.longest, text_chunks, starts, sizes)


@not_inlined
def _look_up(
    tables: list[Tensor], seed: int, depth: int, longest: int, text_chunks: Tensor, starts: Tensor, sizes: Tensor
) -> Tensor:
    buckets, hashes, known_ids, known_sizes, known_starts, known_chunks = tables
    spans, indices, _ = expand(((sizes + 7) >> 3) * (sizes <= longest))
    chunks = _chunks_of(text_chunks, starts, sizes, spans, indices)
    wanted = sizes + sum_into(lexicon.mix(chunks, indices, seed), spans, sizes.size(0))

    bucket = (wanted >> lexicon.BUCKET_SHIFT) & (buckets.size(0) - 2)
    entries = buckets.gather(0, bucket).long()
    has_more = buckets.gather(0, bucket + 1) - entries > 1
    deeper = positions((hashes.gather(0, entries) != wanted) & has_more)  # few are
    if not surely_none(deeper):
        first, probes = entries[deeper], torch.arange(depth, device=starts.device)
        is_found = hashes[first[:, None] + probes] == wanted[deeper][:, None]
        entries = entries.scatter(0, deeper, first + (is_found * probes).amax(1))

    expected_at = (known_starts.gather(0, entries).gather(0, spans) + indices).clamp(0, known_chunks.size(0) - 1)
    mismatches = sum_into((chunks != known_chunks.gather(0, expected_at)).long(), spans, sizes.size(0))
    proved = (known_sizes.gather(0, entries) == sizes) & (mismatches == 0)
    return torch.where(proved, known_ids.gather(0, entries).long(), ids.UNKNOWN)


class Sieve(Stage):
    """Rules out most spans that a lexicon lacks, by their size and first chunk, at a fraction of a lookup's cost."""

    def __init__(self, table: lexicon.Lexicon) -> None:
        passes = np.zeros(8 << len(table.ids).bit_length(), bool)
        passes[_sieve_slot(table.chunks[table.starts], table.sizes, len(passes))] = True  # type: ignore[arg-type]
        super().__init__(passes)

    def forward(self, openings: Tensor, sizes: Tensor) -> Tensor:
        passes = self.tables_on_device(sizes)[0]
        return passes.gather(0, _sieve_slot(_leading_bytes(openings, sizes), sizes, passes.size(0)))


def _sieve_slot(chunks: Tensor, sizes: Tensor, count: int) -> Tensor:
    return ((chunks * 0x2545F4914F6CDD1D >> 40) + sizes) & (count - 1)


class LongestMatch(Stage):
    def __init__(self, table: Prefixes) -> None:
        super().__init__(table.longest, table.longest_by_four)
        self.prefixes = table
        self.lookup = Lookup(table.lexicon)

    def most_bytes(self, text_chunks: Tensor, starts: Tensor) -> Tensor:
        """For each start, the largest size that is worth trying."""
        by_two, by_four = self.tables_on_device(starts)
        openings = text_chunks[starts]
        longest = read_paged(by_two, (openings & 255) * 256 + ((openings >> 8) & 255))
        tighter = by_four[slot_of_four(openings)].long()
        return torch.where(tighter < 255, torch.minimum(longest, tighter), longest)

    def forward(self, text_chunks: Tensor, starts: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        """The id and size of the longest string at each start that fits its room; or UNKNOWN and 0."""
        searches, ranks, _ = expand(torch.minimum(self.most_bytes(text_chunks, starts), room))
        found = self.lookup(text_chunks, starts[searches], ranks + 1)
        best = max_into(
            torch.where(found == ids.UNKNOWN, 0, (ranks + 1) * (1 << 32) + found + 1), searches, room.size(0), 0
        )
        return (best & 0xFFFFFFFF) - 1, best >> 32


def ranks_of_pairs(slots: Tensor, shift: int, depth: int, left: Tensor, right: Tensor, at_once: bool = False) -> Tensor:
    """NO_MERGE for a pair that the table lacks, or that has a negative id.

    `at_once` reads all the slots where a pair can be. That is slower, but takes fewer operations to export.
    """
    pairs = torch.where((left < 0) | (right < 0), -2, left * (1 << merges.ID_BITS) + right)
    first, probes = merges.first_slot(pairs, shift), torch.arange(depth, device=pairs.device)
    if at_once:
        return _rank_in(slots[first[:, None] + probes], pairs[:, None]).amin(1)
    found = slots.gather(0, first)
    crowded = positions((found >= 0) & (pairs >= 0) & ((found >> merges.ID_BITS) != pairs))  # the others are done
    others = slots[first[crowded][:, None] + probes]
    return _rank_in(found, pairs).scatter(0, crowded, _rank_in(others, pairs[crowded][:, None]).amin(1))


def _rank_in(slots: Tensor, pairs: Tensor) -> Tensor:
    return torch.where((slots >> merges.ID_BITS) == pairs, slots & merges.NO_MERGE, merges.NO_MERGE)
