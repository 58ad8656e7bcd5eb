"""For each model in `tokenpipe.ops`, a function from a text to its slots.

No token is shorter than a byte. So a model has a slot for each byte, which holds an id or NO_TOKEN, and it puts the
ids of a piece into that piece's slots without knowing how many came before. The text is returned too, as it may change.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tokenpipe.ops.bpe import BPE
from tokenpipe.ops.characters import Characters
from tokenpipe.ops.cuda.bpe import tokenize_bpe
from tokenpipe.ops.cuda.characters import tokenize_characters, tokenize_kmers, tokenize_overlapping_kmers
from tokenpipe.ops.cuda.lookup import lexicon_of
from tokenpipe.ops.cuda.pattern import add_prefix_space
from tokenpipe.ops.cuda.splitter import split
from tokenpipe.ops.cuda.text import Text
from tokenpipe.ops.cuda.wordpiece import tokenize_wordpieces
from tokenpipe.ops.cuda.words import look_up
from tokenpipe.ops.identifiers import Identifiers
from tokenpipe.ops.kmers import Kmers
from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.ops.wordpiece import WordPiece
from tokenpipe.ops.words import Words

Slotted = tuple[Text, Tensor]


def _words(model: Words, text: Text) -> Slotted:
    marks = split(model.splitter, text.spans)
    return text, look_up(lexicon_of(model.lookup, marks), text.spans, marks, model.unknown_id).slots


def _wordpiece(model: WordPiece, text: Text) -> Slotted:
    return text, tokenize_wordpieces(model, text.spans)


def _identifiers(model: Identifiers, text: Text) -> Slotted:
    marks, pieces = split(model.pieces.splitter, text.spans), tokenize_wordpieces(model.pieces, text.spans)
    whole = look_up(lexicon_of(model.lookup, marks), text.spans, marks, model.unknown_id).slots
    return text, torch.where(pieces == UNKNOWN, whole, pieces)


def _bpe(model: BPE, text: Text) -> Slotted:
    if model.digits:
        text = text._replace(spans=text.spans._replace(firsts=split(model.digits, text.spans)))
    if model.add_prefix_space:
        text = add_prefix_space(text)
    return text, tokenize_bpe(model, text.spans)


def _characters(model: Characters, text: Text) -> Slotted:
    # A byte an id where that holds them all: a long sequence is bound by memory.
    return text, tokenize_characters(model, text.spans, torch.int8 if model.vocab_size <= 128 else torch.int32)


def _kmers(model: Kmers, text: Text) -> Slotted:
    return text, (tokenize_overlapping_kmers if model.overlapping else tokenize_kmers)(model, text.spans)


KERNELS: dict[type, Callable[[Any, Text], Slotted]] = {
    Words: _words,
    WordPiece: _wordpiece,
    Identifiers: _identifiers,
    BPE: _bpe,
    Characters: _characters,
    Kmers: _kmers,
}
