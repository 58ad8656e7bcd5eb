"""Where each token came from: its characters and its word."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import first_set, offsets_of, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.layout.batch import PerToken
from tokenpipe.layout.ragged_ops import regroup
from tokenpipe.stages.segments import position_of
from tokenpipe.stages.stage import Tokens


class Alignment(NamedTuple):
    ids: Ragged
    spans: Tensor  # a start and an end for each, in characters of its row, or of its word where the text came split
    words: Tensor


class Spans(NamedTuple):
    """For each token, in characters of the whole text."""

    starts: Tensor
    ends: Tensor
    row_starts: Tensor


@not_inlined
def character_spans(tokens: Tokens, text: Ragged) -> Spans:
    characters = utf8.character_numbers(text.values)
    rows = row_indices(tokens.offsets, tokens.ids.size(0))
    starts, ends = characters[position_of(tokens.firsts)], characters[position_of(tokens.lasts)] + (tokens.lasts >= 0)
    return Spans(starts, ends, characters[text.offsets][rows])


@not_inlined
def align(tokens: Tokens, spans: Spans) -> Alignment:
    """Tokens that are still unknown are left out."""
    rows, opened = row_indices(tokens.offsets, tokens.ids.size(0)), offsets_of(tokens.opens_word)
    pairs = torch.stack([spans.starts - spans.row_starts, spans.ends - spans.row_starts], 1)
    words, known = opened[1:] - 1 - opened[tokens.offsets][rows], tokens.ids >= 0
    return Alignment(Ragged(tokens.ids[known], offsets_of(known)[tokens.offsets]), pairs[known], words[known])


@not_inlined
def of_words(alignment: Alignment, groups: Tensor) -> Alignment:
    """From that of each word to that of the rows, which `groups` are the offsets of."""
    offsets = alignment.ids.offsets
    words = row_indices(offsets, alignment.words.size(0))
    words = words - groups[row_indices(groups, offsets.size(0) - 1)[words]]
    return Alignment(regroup(alignment.ids, groups), alignment.spans, words)


def offset_keys(first: Alignment, second: Optional[Alignment]) -> list[PerToken]:
    """What `return_offsets` adds to a batch."""
    spans = first.spans if second is None else torch.cat([first.spans, second.spans])
    words = first.words if second is None else torch.cat([first.words, second.words])
    return [PerToken("offset_mapping", spans, 0), PerToken("word_ids", words, -1)]


def describe_unknown(tokens: Tokens, text: Ragged) -> str:
    """The problem of a row, for its first unknown token."""
    index = first_set(tokens.ids < 0)
    start, end = int(position_of(tokens.firsts[index])), int(position_of(tokens.lasts[index])) + 1
    inside = ~utf8.opens_character(text.values)
    while bool(inside[start]):
        start -= 1
    while end < inside.size(0) and bool(inside[end]):
        end += 1
    token = utf8.to_string(text.values[start : min(end, start + 200)])
    return (
        f" has the token '{token}', which is not in the vocabulary (or is a special token). "
        'Add it, or choose on_unknown="drop", or "unk" with an unk_token.'
    )
