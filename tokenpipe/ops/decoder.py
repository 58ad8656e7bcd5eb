"""From ids back to bytes. A token has one spelling at the start of a row, and one anywhere else."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from tokenpipe.ops.indexing import expand, extend, fails, first_set, marks
from tokenpipe.ops.layout import keep
from tokenpipe.ops.stage import Stage
from tokenpipe.ops.utf8 import row_of
from tokenpipe.ragged import Ragged, join_bytes
from tokenpipe.tables import token_kinds


class Decoder(Stage):
    def __init__(self, first: Sequence[bytes], later: Sequence[bytes], used: list[bool], special: list[bool]) -> None:
        """All four are by id."""
        spellings = first if later is first else [*first, *later]
        (pool, offsets), later_start = join_bytes(spellings), len(spellings) - len(first)
        kinds = token_kinds.build_kinds(pool, offsets[later_start:], np.array(special, bool))
        ordinary = np.flatnonzero(np.array(used, bool) & (kinds != token_kinds.SPECIAL)).astype(np.int32)
        super().__init__(
            pool, offsets, np.array([*used, False]), kinds, ordinary if len(ordinary) else np.zeros(1, np.int32)
        )
        self.later_start = later_start

    def forward(self, ids: Ragged, skip_special_tokens: bool) -> Ragged:
        pool, offsets = self.tables_beside(ids.values)[:2]
        self.check(ids)
        if skip_special_tokens:
            ids = keep(ids, ~self.is_special(ids.values))
        spellings = ids.values + self.later_start * ~_opens_row(ids)
        starts = offsets[spellings]
        tokens, ranks, token_offsets = expand(offsets[spellings + 1] - starts)
        return Ragged(pool[starts[tokens] + ranks], token_offsets[ids.offsets])

    def is_special(self, ids: Tensor) -> Tensor:
        return self.tables_beside(ids)[3][ids.long()] == token_kinds.SPECIAL

    def kinds_beside(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The kind of each id, and the ids that are not special."""
        tables = self.tables_beside(values)
        return tables[3], tables[4]

    def check(self, ids: Ragged) -> None:
        """Refuse an id that has no token."""
        used = self.tables_beside(ids.values)[2]
        size = used.size(0) - 1
        wrong = ~used[ids.values.clamp(-1, size)]
        if fails(wrong):
            position = first_set(wrong)
            value = int(ids.values[position])
            hint = " Leave out ignored positions first: ids[ids >= 0]." if value < 0 else ""
            raise ValueError(
                f"Row {row_of(position, ids.offsets)} has the id {value}, which no token has "
                f"(the vocabulary's size is {size}).{hint}"
            )


def merge_repeats(ids: Ragged) -> Ragged:
    return keep(ids, _opens_row(ids) | (ids.values != extend(ids.values, 1, 0)[:-1]))


def shorten(ids: Ragged, lengths: Tensor) -> Ragged:
    lengths = lengths.to(ids.offsets.device)
    if lengths.dim() != 1 or lengths.size(0) != len(ids) or fails((lengths < 0) | (lengths > ids.lengths())):
        raise ValueError(f"lengths must hold one number for each of the {len(ids)} rows, from 0 to its size.")
    rows, ranks, _ = expand(ids.lengths())
    return keep(ids, ranks < lengths[rows])


def _opens_row(ids: Ragged) -> Tensor:
    return marks(ids.offsets, ids.values.size(0) + 1)[:-1]
