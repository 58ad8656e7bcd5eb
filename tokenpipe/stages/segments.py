"""What every stage before the model takes and returns: stretches of text that no stage looks across.

At first each row is one segment. A normalizer rewrites the bytes of segments, and a pre-tokenizer splits them.
An added token leaves the text altogether and becomes an anchor, so that no later stage has to know of it.

Offsets come from the origins. Each byte stands for one character of the original text, and its origin is the position
of any byte of that. A byte that stands for no text, at the very start of a segment, has `~position` instead.
"""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import arange_like, expand, extend, marks, merge_at, offsets_of, positions, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.stages.stage import Stage, Tokens, only_ids


class Settled(NamedTuple):
    """For each anchor: ROW, the id of an added token, or NO_TOKEN; and on request the span of that token."""

    ids: Tensor
    firsts: Tensor
    lasts: Tensor


class Segments(NamedTuple):
    values: Tensor  # UTF-8. Segment i is `values[starts[i]:ends[i]]`
    starts: Tensor
    ends: Tensor
    anchors: Tensor  # for each row's start, each added token, and the end: how many segments come before it
    settled: Optional[Settled]  # None while all anchors are rows
    origins: Optional[Tensor]  # on request: one for each byte
    row_starts: Tensor  # in the original text
    may_be_empty: bool  # False after a split, which leaves no empty segment


class Pieces(NamedTuple):
    """Spans of a text, and the offsets of those that each of its segments has."""

    starts: Tensor
    ends: Tensor
    offsets: Tensor


def position_of(origins: Tensor) -> Tensor:
    return torch.maximum(origins, -1 - origins)


def segments_of(text: Ragged, with_origins: bool) -> Segments:
    origins: Optional[Tensor] = arange_like(text.values) if with_origins else None
    starts, ends = text.offsets[:-1], text.offsets[1:]
    return Segments(text.values, starts, ends, arange_like(text.offsets), None, origins, starts, True)


def text_of(segments: Segments) -> Ragged:
    """Segments without gaps, as the rows of a text."""
    return Ragged(segments.values, extend(segments.starts, 0, 1, segments.values.size(0)))


def rewritten(segments: Segments, text: Ragged, sources: Tensor) -> Segments:
    """The segments with new bytes. `sources` are their origins in the old bytes."""
    origins = segments.origins
    if origins is not None:
        origins = origins[position_of(sources)]
        origins = torch.where(sources < 0, -1 - position_of(origins), origins)
    _, _, _, anchors, settled, _, row_starts, _ = segments
    return Segments(text.values, text.offsets[:-1], text.offsets[1:], anchors, settled, origins, row_starts, True)


def split_into(segments: Segments, pieces: Pieces) -> Segments:
    values, _, _, anchors, settled, origins, row_starts, _ = segments
    return Segments(values, pieces.starts, pieces.ends, pieces.offsets[anchors], settled, origins, row_starts, False)


def cut_at(segments: Segments, cuts: Tensor) -> Pieces:
    """Segments without gaps, cut at these positions too."""
    bounds, size = text_of(segments).offsets, segments.values.size(0)
    opens = marks(torch.cat([bounds, cuts]), size + 1)[:-1]
    edges = extend(positions(opens), 0, 1, size)
    return Pieces(edges[:-1], edges[1:], offsets_of(opens)[bounds])


class CloseGaps(Stage):
    """Remove the bytes between segments. A pipeline does this wherever a further stage follows."""

    def forward(self, segments: Segments) -> Segments:
        numbers, ranks, offsets = expand(segments.ends - segments.starts)
        sources = segments.starts[numbers] + ranks
        return rewritten(segments, Ragged(segments.values[sources], offsets), sources)


def tokens_of_rows(segments: Segments, tokens: Tokens) -> Tokens:
    """From the tokens of each segment to those of each row, with the added tokens in their places."""
    before, settled, origins = tokens.offsets[segments.anchors], segments.settled, segments.origins
    if origins is not None:
        tokens = Tokens(tokens.ids, tokens.offsets, origins[tokens.firsts], origins[tokens.lasts], tokens.opens_word)
    if settled is None:
        return Tokens(tokens.ids, before, tokens.firsts, tokens.lasts, tokens.opens_word)
    return _with_added_tokens(tokens, before, settled, origins is not None)


@not_inlined
def _with_added_tokens(tokens: Tokens, before: Tensor, settled: Settled, with_spans: bool) -> Tokens:
    """`before` counts the tokens before each anchor."""
    is_token = settled.ids >= 0
    added = positions(is_token)
    added_at = before[added] + arange_like(added)
    shifts = sum_into(torch.ones_like(added), before[added], tokens.ids.size(0) + 1).cumsum(0)[:-1]
    token_at = arange_like(tokens.ids) + shifts
    all_ids = merge_at(tokens.ids, token_at, settled.ids[added], added_at)
    offsets = (before + offsets_of(is_token)[:-1])[positions(settled.ids == ids.ROW)]
    if not with_spans:
        return only_ids(all_ids, offsets)
    firsts = merge_at(tokens.firsts, token_at, settled.firsts[added], added_at)
    lasts = merge_at(tokens.lasts, token_at, settled.lasts[added], added_at)
    return Tokens(all_ids, offsets, firsts, lasts, merge_at(tokens.opens_word, token_at, is_token[added], added_at))


@not_inlined
def with_dropped_words(tokens: Tokens, segments: Segments, offsets: Tensor) -> Tokens:
    """A piece without tokens still has a number. `tokens` are by row, and `offsets` by segment."""
    dropped = positions((offsets[1:] == offsets[:-1]) & (segments.ends > segments.starts))
    anchors, settled, count = segments.anchors, segments.settled, offsets.size(0)
    kinds = torch.full_like(anchors, ids.ROW) if settled is None else settled.ids
    following = offsets[dropped] + sum_into((kinds >= 0).long(), anchors, count).cumsum(0)[dropped]
    row_ends = tokens.offsets[sum_into((kinds == ids.ROW).long(), anchors, count).cumsum(0)[dropped]]
    skipped = sum_into((following < row_ends).long(), following, tokens.ids.size(0) + 1)[:-1]
    return Tokens(tokens.ids, tokens.offsets, tokens.firsts, tokens.lasts, tokens.opens_word.long() + skipped)
