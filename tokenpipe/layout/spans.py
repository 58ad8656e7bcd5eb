"""Replace spans of each row by sentinels, as T5 does. Every draw is a hash of the row's key and a position."""

import torch
from torch import Tensor

from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import expand, fails, first_set, keep, marks, offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.masking import draw


def span_counts(lengths: Tensor, density: float, mean_span: float) -> tuple[Tensor, Tensor]:
    """How many tokens each row hides, and in how many spans. At least one token is hidden, and one stays."""
    hidden = torch.minimum((lengths.double() * density).round().long().clamp(min=1), (lengths - 1).clamp(min=0))
    spans = (hidden.double() / mean_span).round().long().clamp(min=1)
    return hidden, torch.minimum(torch.minimum(spans, hidden), lengths - hidden + 1)


def corrupt(rows: Ragged, keys: Tensor, sentinels: Tensor, density: float, mean_span: float) -> tuple[Ragged, Ragged]:
    """The inputs, with a sentinel for each span, and the labels: each sentinel, followed by its span."""
    ids, lengths = rows.values, rows.lengths()
    hidden, spans = span_counts(lengths, density, mean_span)
    if fails(spans > sentinels.size(0), "A row needs more sentinels than there are."):
        row = first_set(spans > sentinels.size(0))
        refuse_row(
            row,
            f" has {int(lengths[row])} tokens, and so {int(spans[row])} spans, but there are only "
            f"{sentinels.size(0)} sentinels. Set a max_length that cuts it, or raise mean_span.",
        )

    # Cut the hidden tokens into spans, and give each span a gap of its own among the tokens that stay.
    row_of, ranks, opens = _choose(hidden, spans, keys, 0, True)
    _, gaps, is_taken = _choose(lengths - hidden + 1, spans, keys, 1, False)
    span_of = opens.cumsum(0) - 1
    at = rows.offsets[row_of] + gaps[is_taken][span_of] + ranks
    markers = sentinels[span_of - offsets_of(spans)[row_of]]

    stays = ~marks(at, ids.size(0)) | marks(at[opens], ids.size(0))
    inputs = keep(Ragged(ids.scatter(0, at, markers), rows.offsets), stays)
    sources, places, _ = expand(opens.long() + 1)
    labels = torch.where(opens[sources] & (places == 0), markers[sources], ids[at[sources]])
    return inputs, Ragged(labels, offsets_of(hidden + spans))


def _choose(
    sizes: Tensor, counts: Tensor, keys: Tensor, purpose: int, with_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Of each row's `sizes` items, choose `counts` at random. Returns each item's row and rank, and that mask."""
    row_of, ranks, offsets = expand(sizes)
    draws = draw(keys[row_of], ranks, purpose) >> 10
    if with_first:
        draws = draws * (ranks > 0)
    # No two are equal, and each row has a range of its own. So one sort shuffles all rows.
    order = (offsets[row_of] * (1 << 20) + draws * sizes[row_of] + ranks).argsort()
    return row_of, ranks, ranks.scatter(0, order, ranks) < counts[row_of]
