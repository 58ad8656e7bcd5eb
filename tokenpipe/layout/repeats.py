"""A row may come with tokens that are going to be added to it: special tokens at its ends, or padding."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, extend, keep, offsets_of, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import surely_none
from tokenpipe.layout.batch import PerToken, Rows
from tokenpipe.layout.ragged_ops import rows_like


def without_ends(rows: Rows, opening: list[int], closing: list[int], of_each_text: bool) -> Rows:
    """Drop these ids where a row begins or ends with all of them. Of a pair, do so for each text or for the whole."""
    second, nothing = rows.second, opening[:0]
    if len(opening) + len(closing) == 0:
        return rows
    heads, tails = _repeated(rows.first, opening, closing if second is None or of_each_text else nothing)
    if second is None:
        return rows if surely_none(positions(heads + tails)) else kept_tokens(rows, _between(rows.first, heads, tails))
    more_heads, more_tails = _repeated(second, opening if of_each_text else nothing, closing)
    if surely_none(positions(heads + tails + more_heads + more_tails)):
        return rows
    return kept_tokens(rows, torch.cat([_between(rows.first, heads, tails), _between(second, more_heads, more_tails)]))


def without_padding(rows: Rows) -> Rows:
    """Eager only, for single rows of ids. Where eos is also the pad token, one that ends a text stays."""
    ids, special = rows.first, rows.layout.special
    if special.pad is None or rows.second is not None or len(ids.values) == 0:
        return rows
    ends = torch.cat([ids.offsets[:-1], ids.offsets[1:] - 1]).clamp(0, len(ids.values) - 1)
    if not (ids.values[ends] == special.pad).any():
        return rows
    numbers, before = expand(ids.lengths())[0], offsets_of(ids.values != special.pad)
    has_begun, has_ended = before[1:] > before[ids.offsets][numbers], before[:-1] == before[ids.offsets][numbers + 1]
    if special.pad in (special.eos, special.sep, special.edge):
        has_ended &= extend(ids.values, 1, 0, special.pad)[:-1] == special.pad
    if special.pad in (special.bos, special.cls, special.edge):
        has_begun |= extend(ids.values, 0, 1, special.pad)[1:] != special.pad
    return kept_tokens(rows, has_begun & ~has_ended)


def kept_tokens(rows: Rows, mask: Tensor) -> Rows:
    """`mask` has a value for each token of the first texts, followed by one for each of the second."""
    first, second, size = rows.first, rows.second, rows.first.values.size(0)
    first = _kept(first, mask[:size])
    second = None if second is None else _kept(second, mask[size:])
    per_token = [PerToken(each.key, each.values[mask], each.fill) for each in rows.per_token]
    return Rows(first, second, rows.layout, per_token, rows.per_row, rows.whole)


def _kept(ids: Ragged, mask: Tensor) -> Ragged:
    kept = keep(ids, mask)
    return rows_like(ids, kept.values, kept.offsets)


def _repeated(ids: Ragged, opening: list[int], closing: list[int]) -> tuple[Tensor, Tensor]:
    """How many ids to drop at the start of each row, and at its end."""
    values, lengths = extend(ids.values, 0, len(opening) + len(closing)), ids.lengths()
    opens = lengths >= len(opening)
    for place, token_id in enumerate(opening):
        opens = opens & (values[ids.offsets[:-1] + place] == token_id)
    heads = opens.long() * len(opening)
    closes = lengths - heads >= len(closing)
    for place, token_id in enumerate(closing):
        closes = closes & (values[(ids.offsets[1:] - len(closing)).clamp(min=0) + place] == token_id)
    return heads, closes.long() * len(closing)


def _between(ids: Ragged, heads: Tensor, tails: Tensor) -> Tensor:
    numbers = row_indices(ids.offsets, ids.values.size(0))
    places = arange_like(ids.values)
    return (places >= (ids.offsets[:-1] + heads)[numbers]) & (places < (ids.offsets[1:] - tails)[numbers])
