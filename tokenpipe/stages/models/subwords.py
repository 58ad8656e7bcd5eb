"""What the subword models share. Most pieces are one token and cost one lookup; only the hard ones are split."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import expand, positions, sum_into
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Tokens, only_ids


def combine(
    segments: Segments, whole: Tensor, subwords: Tensor, pieces: Tensor, firsts: Tensor, lasts: Tensor, spans: bool
) -> Tokens:
    """Each piece is the `subwords` that `pieces` assigns to it, or if there are none, its `whole` id."""
    starts, ends = segments.starts, segments.ends
    counts = sum_into(torch.ones_like(pieces), pieces, starts.size(0))
    words, ranks, offsets = expand(torch.maximum(counts, (ends > starts).long()))
    slots = positions(counts[words] > 0)
    ids = whole[words].scatter(0, slots, subwords)
    if not spans:
        return only_ids(ids, offsets)
    return Tokens(
        ids, offsets, starts[words].scatter(0, slots, firsts), (ends[words] - 1).scatter(0, slots, lasts), ranks == 0
    )
