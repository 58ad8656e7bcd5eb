"""Where each token came from: its characters and its word."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import first_set, offsets_of, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import PerToken
from tokenpipe.stages.segments import position_of
from tokenpipe.stages.stage import Tokens


class Alignment(NamedTuple):
    ids: Tensor
    starts: Tensor  # in characters of its row, or of its word where the text came split
    ends: Tensor
    words: Tensor
    offsets: Tensor


class Spans(NamedTuple):
    """For each token, in characters of the whole text."""

    starts: Tensor
    ends: Tensor
    row_starts: Tensor


def character_spans(tokens: Tokens, text: Ragged) -> Spans:
    characters = utf8.character_numbers(text.values)
    rows = row_indices(tokens.offsets, tokens.ids.size(0))
    starts, ends = characters[position_of(tokens.firsts)], characters[position_of(tokens.lasts)] + (tokens.lasts >= 0)
    return Spans(starts, ends, characters[text.offsets][rows])


def align(tokens: Tokens, spans: Spans, groups: Optional[Tensor]) -> Alignment:
    """Tokens that are still unknown are left out."""
    rows = row_indices(tokens.offsets, tokens.ids.size(0))
    starts, ends = spans.starts - spans.row_starts, spans.ends - spans.row_starts
    if groups is None:
        opened = offsets_of(tokens.opens_word)
        words, offsets = opened[1:] - 1 - opened[tokens.offsets][rows], tokens.offsets
    else:
        words, offsets = rows - groups[row_indices(groups, tokens.offsets.size(0) - 1)[rows]], tokens.offsets[groups]
    known = tokens.ids >= 0
    return Alignment(tokens.ids[known], starts[known], ends[known], words[known], offsets_of(known)[offsets])


def offset_keys(alignments: list[Alignment]) -> list[PerToken]:
    """What `return_offsets` adds to a batch, from the alignment of each text of the rows."""
    spans = torch.cat([torch.stack([side.starts, side.ends], 1) for side in alignments])
    words = torch.cat([side.words for side in alignments])
    return [PerToken("offset_mapping", spans, 0), PerToken("word_ids", words, -1)]


def describe_unknown(tokens: Tokens, text: Ragged, row: int) -> str:
    """The message for the first unknown token."""
    index = first_set(tokens.ids < 0)
    start, end = int(position_of(tokens.firsts[index])), int(position_of(tokens.lasts[index])) + 1
    inside = ~utf8.opens_character(text.values)
    while bool(inside[start]):
        start -= 1
    while end < inside.size(0) and bool(inside[end]):
        end += 1
    token = utf8.to_string(text.values[start : min(end, start + 200)])
    return (
        f"Row {row} has the token '{token}', which is not in the vocabulary (or is a special token). "
        'Add it, or choose on_unknown="drop", or "unk" with an unk_token.'
    )
