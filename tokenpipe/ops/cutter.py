"""Cut literals out of a text, and splice their ids into the tokens of what was left.

A row with n literals becomes n + 1 rows, so no later step looks across one. Of literals that overlap,
the leftmost wins, and of those the longest.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.ops import indexing, stage, utf8
from tokenpipe.ops.indexing import arange_like, extend, marks, offsets_of, owners, positions, sum_into
from tokenpipe.ops.lookup import LongestMatch, chunks_at_each_byte
from tokenpipe.ragged import Ragged
from tokenpipe.tables import literals


class Cuts(NamedTuple):
    ids: Tensor
    starts: Tensor
    ends: Tensor
    rows: Tensor
    offsets: Tensor  # of each row's literals
    sources: Tensor  # for each byte that is left, its old position


class Cutter(stage.Stage):
    def __init__(self, table: literals.LiteralSet) -> None:
        super().__init__(table.ids, table.flags, table.opens, table.neighbours)
        self.literals = table
        self.longest = LongestMatch(table.prefixes)

    def forward(self, text: Ragged) -> tuple[Ragged, Cuts]:
        size = text.values.size(0)
        ids, flags, _, neighbours = self.tables_beside(text.values)
        row_of_byte = owners(text.offsets, size)
        numbers, starts, ends = self._find(text, row_of_byte)
        if neighbours.size(0) > 0:
            kept, starts, ends = _apply_flags(text, starts, ends, flags[numbers], neighbours)
            numbers = numbers[kept]

        ones = torch.ones_like(starts)
        left = (sum_into(ones, starts, size + 1) - sum_into(ones, ends, size + 1)).cumsum(0)[:-1] == 0
        sources, left_before = positions(left), offsets_of(left)
        rows = row_of_byte[(ends - 1).clamp(min=0)]
        offsets = offsets_of(sum_into(ones, rows, indexing.row_count(text)))
        bounds = _interleave(
            left_before[text.offsets], arange_like(offsets) + offsets, left_before[starts], _gaps_after(rows)
        )
        return Ragged(text.values[sources], bounds), Cuts(ids[numbers].long(), starts, ends, rows, offsets, sources)

    def _find(self, text: Ragged, row_of_byte: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        opens = self.tables_beside(text.values)[2]
        starts = positions(opens[text.values.long()] != 0)
        room = text.offsets[row_of_byte[starts] + 1] - starts
        numbers, sizes = self.longest(chunks_at_each_byte(text.values), starts, room)
        matches = positions(numbers != stage.UNKNOWN)
        numbers, starts, ends = numbers[matches], starts[matches], (starts + sizes)[matches]
        following = offsets_of(marks(starts, text.values.size(0)))[ends]
        winners = positions(indexing.reachable(following, arange_like(starts) == 0))
        return numbers[winners], starts[winners], ends[winners]


def _apply_flags(
    text: Ragged, starts: Tensor, ends: Tensor, flags: Tensor, neighbours: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The literals that count where they stand, with their spans grown over the whitespace that they take."""
    kinds = extend(utf8.per_byte(neighbours, text.values), 0, 1)
    row_starts = marks(text.offsets, kinds.size(0))
    before = torch.where(row_starts[starts], 0, kinds[starts - 1])
    after = torch.where(row_starts[ends], 0, kinds[ends])
    in_word = (before == literals.WORD) | (after == literals.WORD)
    kept = positions(~in_word | ((flags & literals.SINGLE_WORD) == 0))

    run_starts, run_ends = indexing.run_bounds(kinds == literals.SPACE, row_starts)
    lstrip = ((flags & literals.LSTRIP) != 0) & (before == literals.SPACE)
    rstrip = ((flags & literals.RSTRIP) != 0) & (after == literals.SPACE)
    following = extend(starts[kept], 0, 1, text.values.size(0))[1:]
    new_ends = torch.minimum(torch.where(rstrip, run_ends[ends], ends)[kept], following)
    new_starts = torch.where(lstrip, run_starts[starts - 1], starts)[kept]
    return kept, torch.maximum(new_starts, extend(new_ends, 1, 0)[:-1]), new_ends


def splice(tokens: stage.Tokens, cuts: Cuts) -> stage.Tokens:
    """The tokens of the uncut text, from those of the rows that were left of it."""
    shown = cuts.ids != literals.NO_TOKEN
    shown_before, kept = offsets_of(shown), positions(shown)
    tokens_before = tokens.offsets[_gaps_after(cuts.rows)][kept]
    cut_at = tokens_before + arange_like(kept)
    shifts = sum_into(torch.ones_like(kept), tokens_before, tokens.ids.size(0) + 1).cumsum(0)[:-1]
    token_at = arange_like(tokens.ids) + shifts
    return stage.Tokens(
        ids=_interleave(tokens.ids, token_at, cuts.ids[kept], cut_at),
        offsets=tokens.offsets[arange_like(cuts.offsets) + cuts.offsets] + shown_before[cuts.offsets],
        firsts=_interleave(cuts.sources[tokens.firsts], token_at, cuts.starts[kept], cut_at),
        lasts=_interleave(cuts.sources[tokens.lasts], token_at, cuts.ends[kept] - 1, cut_at),
        opens_word=_interleave(tokens.opens_word, token_at, shown[kept], cut_at),
    )


def _gaps_after(rows: Tensor) -> Tensor:
    """For each literal, the new row that follows it."""
    return rows + arange_like(rows) + 1


def _interleave(first: Tensor, first_at: Tensor, second: Tensor, second_at: Tensor) -> Tensor:
    values = torch.cat([first, second])
    return values.scatter(0, torch.cat([first_at, second_at]), values)
