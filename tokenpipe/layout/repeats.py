"""A row may come with tokens that are going to be added to it: special tokens at its ends, or padding."""

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, expand, extend, keep, offsets_of, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import surely_none
from tokenpipe.layout.batch import PerToken, Rows
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.ragged_ops import rows_like
from tokenpipe.layout.template import closing_of, opening_of


def without_ends(rows: Rows, opening: list[int], closing: list[int], of_each_text: bool) -> Rows:
    """Drop these ids where a row begins or ends with all of them. Of a pair, do so for each text or for the whole."""
    second, nothing = rows.second, opening[:0]
    if len(opening) + len(closing) == 0:
        return rows
    first_closing, second_opening = closing, opening
    if second is not None and not of_each_text:
        first_closing, second_opening = nothing, nothing
    if len(rows.per_token) == 0:
        second = None if second is None else trimmed(second, second_opening, closing)
        first = trimmed(rows.first, opening, first_closing)
        return Rows(first, second, rows.layout, rows.per_token, rows.per_row, rows.whole)
    masks = [_between(rows.first, repeated(rows.first, opening, first_closing))]
    if second is not None:
        masks.append(_between(second, repeated(second, second_opening, closing)))
    return kept_tokens(rows, torch.cat(masks))


@has_kernels
def trimmed(ids: Ragged, opening: list[int], closing: list[int]) -> Ragged:
    ends = repeated(ids, opening, closing)
    return ids if surely_none(positions(ends[0] + ends[1])) else _kept(ids, _between(ids, ends))


def is_not_padding(ids: Ragged, layout: Layout, padded_sides: list[str]) -> Tensor:
    """Eager only: False for the pad tokens at these ends of the rows. Where eos is also the pad token, one stays.

    At another end they may be meant, as Qwen's ends documents. There they go only if the row has its template's token.
    """
    values, special, pad = ids.values, layout.special, layout.special.pad
    if pad is None or not (values == pad).any():
        return torch.ones_like(values, dtype=torch.bool)
    numbers, before = expand(ids.lengths())[0], offsets_of(values != pad)
    has_begun, has_ended = before[1:] > before[ids.offsets][numbers], before[:-1] == before[ids.offsets][numbers + 1]

    def row_has(tokens: list[int]) -> Tensor:
        return (offsets_of(torch.isin(values, values.new_tensor(tokens)))[ids.offsets].diff() > 0)[numbers]

    is_blank = ~has_begun & has_ended
    if pad in (special.eos, special.sep, special.edge):
        has_ended &= extend(values, 1, 0, pad)[:-1] == pad
    elif "right" not in padded_sides:
        has_ended &= row_has(closing_of(layout.templates.single))
    if pad in (special.bos, special.cls, special.edge):
        has_begun |= extend(values, 0, 1, pad)[1:] != pad
    if "left" not in padded_sides:
        has_begun |= ~row_has(opening_of(layout.templates.single))
    return (has_begun & ~has_ended) | (is_blank & (not padded_sides))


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


def repeated(ids: Ragged, opening: list[int], closing: list[int]) -> tuple[Tensor, Tensor]:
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


def _between(ids: Ragged, ends: tuple[Tensor, Tensor]) -> Tensor:
    heads, tails = ends
    numbers = row_indices(ids.offsets, ids.values.size(0))
    places = arange_like(ids.values)
    return (places >= (ids.offsets[:-1] + heads)[numbers]) & (places < (ids.offsets[1:] - tails)[numbers])
