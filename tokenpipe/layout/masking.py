"""Choose the tokens that a masked language model has to restore, and hide them.

A row is cut into units of `span` tokens or words, from a random phase, and each unit is chosen or not as a whole.
Every draw is a hash of the row's key and a position. So a row's mask depends on nothing but the row and its key.
"""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, extend, min_into, offsets_of, row_count, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.tables import lexicon, token_kinds


class Masking(NamedTuple):
    """The three shares are out of 2**30."""

    chosen: int
    masked: int  # of the chosen units
    changed: int  # masked, or else replaced at random
    span: int
    whole_words: bool
    mask_id: int
    ignore_index: int


def draw(key: Tensor, position: Tensor, purpose: int) -> Tensor:
    """30 random bits. Serves int64 tensors and scalars alike."""
    return (lexicon.mix(key, position * 4 + purpose, 0) >> 33) & 0x3FFFFFFF


def keys_of(rows: Ragged) -> Tensor:
    """For draws that follow from nothing but a row's ids."""
    row_of = row_indices(rows.offsets, rows.values.size(0))
    ranks = arange_like(row_of) - rows.offsets[row_of]
    return sum_into(lexicon.mix(rows.values.long(), ranks, 0), row_of, row_count(rows))


@has_kernels
def hide(rows: Ragged, keys: Optional[Tensor], kinds: Tensor, ordinary: Tensor, how: Masking) -> tuple[Ragged, Ragged]:
    """The inputs and the labels. Without `keys`, a row's ids are its key. `ordinary` are the ids to draw from."""
    ids = rows.values.long()
    row_of = row_indices(rows.offsets, ids.size(0))
    ranks = arange_like(ids) - rows.offsets[row_of]
    key = (keys_of(rows) if keys is None else keys)[row_of]
    kind = kinds[ids].long()

    words = ranks
    if how.whole_words:
        joins = ((kind & token_kinds.JOINS_PREVIOUS) != 0) & ((extend(kind, 1, 0)[:-1] & token_kinds.JOINS_NEXT) != 0)
        opened = offsets_of(~joins | (ranks == 0))
        words = opened[1:] - 1 - opened[rows.offsets][row_of]
    units = (words + draw(key, torch.zeros_like(ranks), 0) % how.span) // how.span

    # The unit with the lowest draw is chosen in any case.
    draws = torch.where((kind & token_kinds.SPECIAL) != 0, 1 << 30, draw(key, units, 1))
    lowest = min_into(draws, row_of, row_count(rows), (1 << 30) - 1)[row_of]
    chosen = (draws < how.chosen) | (draws == lowest)
    fate = draw(key, units, 2)
    stand_ins = ordinary[draw(key, ranks, 3) % ordinary.size(0)].long()
    inputs = torch.where(chosen & (fate < how.changed), torch.where(fate < how.masked, how.mask_id, stand_ins), ids)
    return Ragged(inputs, rows.offsets), Ragged(torch.where(chosen, ids, how.ignore_index), rows.offsets)
