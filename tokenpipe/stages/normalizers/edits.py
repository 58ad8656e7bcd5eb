"""Replace a few spans of a text, for normalizers that leave most of it alone.

`tokenizers` does not align such a text by where its characters came from. It gives each new character a weight,
which is how many old ones it uses up, and counts these off from the segment's start. One of weight 0 stands for the
last that was used up. To give its offsets, so do we.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import as_size, offsets_of, positions, row_indices, sum_into
from tokenpipe.core.ragged import Ragged


class Edits(NamedTuple):
    """Spans in their order, of which none is empty; and the new bytes of each."""

    starts: Tensor
    ends: Tensor
    values: Tensor
    offsets: Tensor


def edited(text: Ragged, edits: Edits) -> tuple[Ragged, Tensor]:
    """The new text, and where each of its bytes is among the old bytes followed by those of the edits."""
    size, counts = text.values.size(0), edits.offsets[1:] - edits.offsets[:-1]
    growths = counts - (edits.ends - edits.starts)
    grown = offsets_of(growths)
    offsets = text.offsets + sum_into(growths, edits.ends, size + 1).cumsum(0)[text.offsets]

    # From one byte to the next, the position goes up by one. It jumps into each edit's bytes, and back.
    places = edits.starts + grown[:-1]
    jumps = torch.cat([size + edits.offsets[:-1] - edits.starts, edits.ends - size - edits.offsets[1:]])
    steps = places.new_ones([as_size(offsets[-1]) + 1]).scatter_add(0, torch.cat([places, places + counts]), jumps)
    picks = steps.cumsum(0)[:-1] - 1
    return Ragged(torch.cat([text.values, edits.values])[picks], offsets), picks


def weights_after(text: Ragged, picks: Tensor, weights: Tensor) -> Tensor:
    """For each new byte, from the `weights` of the edits' bytes. A character has its weight on its first byte."""
    return torch.cat([utf8.opens_character(text.values).long(), weights])[picks]


def sources_by_weight(old: Ragged, new: Ragged, weights: Tensor) -> Tensor:
    old_opens, new_opens = utf8.opens_character(old.values), utf8.opens_character(new.values)
    firsts = positions(new_opens)
    used, segments = offsets_of(weights), row_indices(new.offsets, weights.size(0))[firsts]
    before_segment = offsets_of(old_opens)[old.offsets] - used[new.offsets]
    numbers = before_segment[segments] + used[firsts] - (weights[firsts] == 0).long()
    return positions(old_opens)[numbers][new_opens.cumsum(0) - 1]
