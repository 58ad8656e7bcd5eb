"""For each stage a function from segments to segments, and for each model one from spans to slots.

No token is shorter than a byte. So a model has a slot for each byte, which holds an id or NO_TOKEN, and it puts the
ids of a piece into that piece's slots without knowing how many came before.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.triton.segments import Segments, split_at
from tokenpipe.engines.triton.spans import Spans
from tokenpipe.engines.triton.stages.added_tokens import match
from tokenpipe.engines.triton.stages.lookup import lexicon_of
from tokenpipe.engines.triton.stages.models.bpe import tokenize_bpe
from tokenpipe.engines.triton.stages.models.characters import (
    tokenize_characters,
    tokenize_kmers,
    tokenize_overlapping_kmers,
)
from tokenpipe.engines.triton.stages.models.word_level import look_up
from tokenpipe.engines.triton.stages.models.wordpiece import tokenize_wordpieces
from tokenpipe.engines.triton.stages.normalizers.character_map import normalize
from tokenpipe.engines.triton.stages.pre_tokenizers.classes import split
from tokenpipe.engines.triton.stages.pre_tokenizers.pattern import add_prefix_space, split_by_pattern
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.models.bpe import BytePairs
from tokenpipe.stages.models.characters import CharacterLookup
from tokenpipe.stages.models.identifiers import PiecesOrWhole
from tokenpipe.stages.models.kmers import KmerLookup
from tokenpipe.stages.models.word_level import WordLookup
from tokenpipe.stages.models.wordpiece import LongestPieces
from tokenpipe.stages.normalizers.character_map import CharacterMap
from tokenpipe.stages.pre_tokenizers.byte_level import PrefixSpace
from tokenpipe.stages.pre_tokenizers.classes import ClassSplitter
from tokenpipe.stages.pre_tokenizers.split import Pattern

STAGES: dict[type, Callable[[Any, Segments], Segments]] = {
    AddedTokenMatcher: match,
    CharacterMap: normalize,
    PrefixSpace: lambda stage, segments: add_prefix_space(segments),
    ClassSplitter: lambda stage, segments: split_at(segments, split(stage, segments.spans)),
    Pattern: lambda stage, segments: split_at(segments, split_by_pattern(stage, segments.spans)),
}


def _words(model: WordLookup | PiecesOrWhole, text: Spans) -> Tensor:
    return look_up(lexicon_of(model.lookup, text.data), text, model.unknown_id).slots


def _identifiers(model: PiecesOrWhole, text: Spans) -> Tensor:
    pieces = tokenize_wordpieces(model.pieces, text)
    return torch.where(pieces == UNKNOWN, _words(model, text), pieces)


def _characters(model: CharacterLookup, text: Spans) -> Tensor:
    # A byte for each id, where that is enough: a long sequence is bound by memory.
    return tokenize_characters(model, text, torch.int8 if model.vocab_size <= 128 else torch.int32)


MODELS: dict[type, Callable[[Any, Spans], Tensor]] = {
    WordLookup: _words,
    LongestPieces: tokenize_wordpieces,
    PiecesOrWhole: _identifiers,
    BytePairs: tokenize_bpe,
    CharacterLookup: _characters,
    KmerLookup: lambda model, text: (tokenize_overlapping_kmers if model.overlapping else tokenize_kmers)(model, text),
}
