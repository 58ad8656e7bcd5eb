"""Rows from two reads as one, and one text as two."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, keep, offsets_of, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.alignment import Alignment
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.ragged_ops import check_pairs, rows_like
from tokenpipe.layout.template import around, fill_template


def concatenated(parts: Sequence[Rows]) -> Rows:
    """Eager only: finished rows with the same values, one part after the other."""
    first = parts[0]
    if len({tuple(each.key for each in part.per_token) for part in parts}) > 1:
        raise ValueError("These rows do not all have the same fields for their tokens. Give all rows one form.")
    offsets = offsets_of(torch.cat([part.first.lengths() for part in parts]))
    ids = rows_like(first.first, torch.cat([part.first.values for part in parts]), offsets)
    columns = zip(*(part.per_token for part in parts), strict=True)
    per_token = [column[0]._replace(values=torch.cat([each.values for each in column])) for column in columns]
    flags = [part.first.lengths() < 0 if part.whole is None else part.whole for part in parts]
    whole = None if all(part.whole is None for part in parts) else torch.cat(flags)
    return Rows(ids, None, first.layout, per_token, {}, whole)


def joined_texts(first: Ragged, second: Ragged) -> Ragged:
    """The bytes of each first text, followed by those of the second."""
    check_pairs(first, second)
    nothing: list[int] = []
    pair = around(nothing, nothing, True, False)
    text = fill_template(Ragged(first.values, first.offsets), second, pair, 1 << 62, False)
    return Ragged(text.values.to(torch.uint8), text.offsets)


def split_at_join(tokens: Alignment, first: Ragged) -> tuple[Ragged, Ragged]:
    """The ids of `joined_texts` for each of the two texts. A token that spans the join belongs to the second."""
    ids = tokens.ids
    bounds = offsets_of(utf8.opens_character(first.values))[first.offsets].to(ids.offsets.device)
    numbers = row_indices(ids.offsets, ids.values.size(0))
    sizes = (bounds[1:] - bounds[:-1])[numbers]
    is_first = _leading((tokens.spans[:, 1] <= sizes) & (sizes > 0), ids.offsets, numbers)
    firsts, seconds = keep(ids, is_first), keep(ids, ~is_first)
    return rows_like(ids, firsts.values, firsts.offsets), rows_like(ids, seconds.values, seconds.offsets)


def _leading(mask: Tensor, offsets: Tensor, numbers: Tensor) -> Tensor:
    """As many at the start of each row as the mask has there."""
    before = offsets_of(mask)[offsets]
    return arange_like(mask) < (offsets[:-1] + before[1:] - before[:-1])[numbers]
