"""Take added tokens out of the text, and make anchors of them.

A segment with n of them becomes n + 1 segments, so no later stage looks across one. Of those that overlap, the
leftmost wins, and of those the longest.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokenpipe.core import ids, indexing, utf8
from tokenpipe.core.indexing import arange_like, extend, marks, merge_at, offsets_of, positions, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.doubling import DoublingMatch
from tokenpipe.stages.lookup import LongestMatch, chunks_at_each_byte
from tokenpipe.stages.segments import Segments, Settled, text_of
from tokenpipe.stages.stage import Stage
from tokenpipe.tables import literals

SHORT_TOKEN = 32  # bytes. Up to here it takes fewer operations to try each size than to search by doubling


class AddedTokenMatcher(Stage):
    def __init__(self, tokens: Sequence[literals.Literal]) -> None:
        table = literals.build_literals(tokens)
        super().__init__(table.ids, table.flags, table.opens, table.neighbours)
        self.literals = table
        self.longest = LongestMatch(table.prefixes)
        self.doubling = DoublingMatch(table.doubling) if table.prefixes.lexicon.longest > SHORT_TOKEN else None

    def forward(self, segments: Segments) -> Segments:
        text, size = text_of(segments), segments.values.size(0)
        token_ids, flags, _, neighbours = self.tables_on_device(text.values)
        segment_of_byte = row_indices(text.offsets, size)
        numbers, starts, ends = self._find(text, segment_of_byte)
        if neighbours.size(0) > 0:
            kept, starts, ends = _apply_flags(text, starts, ends, flags[numbers], neighbours)
            numbers = numbers[kept]

        ones, here = torch.ones_like(starts), arange_like(starts)
        left = (sum_into(ones, starts, size + 1) - sum_into(ones, ends, size + 1)).cumsum(0)[:-1] == 0
        sources, left_before = positions(left), offsets_of(left)
        homes = segment_of_byte[(ends - 1).clamp(min=0)]
        found_before = offsets_of(sum_into(ones, homes, segments.starts.size(0)))
        old_places, new_places = arange_like(found_before) + found_before, homes + here + 1
        bounds = merge_at(left_before[text.offsets], old_places, left_before[starts], new_places)

        old = segments.anchors
        old_at = arange_like(old) + found_before[old]
        new_at = here + sum_into(torch.ones_like(old), old, found_before.size(0)).cumsum(0)[homes]
        settled, origins = segments.settled, segments.origins
        if settled is None:
            settled = Settled(torch.full_like(old, ids.ROW), old, old)
        firsts, lasts = settled.firsts, settled.lasts
        if origins is not None:
            firsts = merge_at(firsts, old_at, origins[starts], new_at)
            lasts = merge_at(lasts, old_at, origins[ends - 1], new_at)
            origins = origins[sources]
        settled = Settled(merge_at(settled.ids, old_at, token_ids[numbers].long(), new_at), firsts, lasts)
        anchors = merge_at(old_places[old], old_at, new_places, new_at)
        return Segments(
            text.values[sources], bounds[:-1], bounds[1:], anchors, settled, origins, segments.row_starts, True
        )

    def _find(self, text: Ragged, segment_of_byte: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        opens = self.tables_on_device(text.values)[2]
        starts = positions(opens[text.values.long()] != 0)
        room = text.offsets[segment_of_byte[starts] + 1] - starts
        chunks = chunks_at_each_byte(text.values)
        if self.doubling is None:
            numbers, sizes = self.longest(chunks, starts, room)
        else:
            room = torch.minimum(room, self.longest.most_bytes(chunks, starts))
            likely = positions(room > 0)
            starts = starts[likely]
            numbers, sizes = self.doubling(text.values, starts, room[likely])
        matches = positions(numbers != ids.UNKNOWN)
        numbers, starts, ends = numbers[matches], starts[matches], (starts + sizes)[matches]
        following = offsets_of(marks(starts, text.values.size(0)))[ends]
        winners = positions(indexing.reachable(following, arange_like(starts) == 0))
        return numbers[winners], starts[winners], ends[winners]


def _apply_flags(
    text: Ragged, starts: Tensor, ends: Tensor, flags: Tensor, neighbours: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The literals that count where they stand, with their spans grown over the whitespace that they take."""
    kinds = extend(utf8.per_byte(neighbours, text.values), 0, 1)
    edges = marks(text.offsets, kinds.size(0))
    before = torch.where(edges[starts], 0, kinds[starts - 1])
    after = torch.where(edges[ends], 0, kinds[ends])
    in_word = (before == literals.WORD) | (after == literals.WORD)
    kept = positions(~in_word | ((flags & literals.SINGLE_WORD) == 0))

    run_starts, run_ends = indexing.run_bounds(kinds == literals.SPACE, edges)
    lstrip = ((flags & literals.LSTRIP) != 0) & (before == literals.SPACE)
    rstrip = ((flags & literals.RSTRIP) != 0) & (after == literals.SPACE)
    following = extend(starts[kept], 0, 1, text.values.size(0))[1:]
    new_ends = torch.minimum(torch.where(rstrip, run_ends[ends], ends)[kept], following)
    new_starts = torch.where(lstrip, run_starts[starts - 1], starts)[kept]
    return kept, torch.maximum(new_starts, extend(new_ends, 1, 0)[:-1]), new_ends
