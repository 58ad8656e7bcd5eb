"""For each model in `tokenpipe.ops`, a function from the arrays of a text to those of its ids."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import numpy as np

from tokenpipe.ops.bpe import BPE
from tokenpipe.ops.characters import Characters
from tokenpipe.ops.cpu.bpe import tokenize_bpe
from tokenpipe.ops.cpu.characters import tokenize_characters, tokenize_kmers, tokenize_overlapping_kmers
from tokenpipe.ops.cpu.identifiers import tokenize_identifiers
from tokenpipe.ops.cpu.jit import Kernel
from tokenpipe.ops.cpu.memo import MOST_ENTRIES, Memo, new_memo
from tokenpipe.ops.cpu.pattern import add_prefix_space, split_by_pattern
from tokenpipe.ops.cpu.rows import SLACK, Arrays
from tokenpipe.ops.cpu.splitter import Pieces, split
from tokenpipe.ops.cpu.wordpiece import tokenize_wordpieces
from tokenpipe.ops.cpu.words import tokenize_words
from tokenpipe.ops.identifiers import Identifiers
from tokenpipe.ops.kmers import Kmers
from tokenpipe.ops.wordpiece import WordPiece
from tokenpipe.ops.words import Words
from tokenpipe.tables.lexicon import Lexicon, build_lexicon
from tokenpipe.tables.patterns import pattern_classes

ModelKernel = Callable[[np.ndarray, np.ndarray], Arrays]
Spans = tuple[np.ndarray, np.ndarray, np.ndarray]  # values, starts, ends


@singledispatch
def kernel_for(model: Any) -> ModelKernel:
    raise NotImplementedError(f"{type(model).__name__} has no CPU kernel.")


@kernel_for.register
def _(model: Words) -> ModelKernel:
    tables = model.lookup.lexicon, model.unknown_id
    return _by_pieces(partial(split, model.splitter.classes), tokenize_words, tables, _spans(model.lookup.lexicon))


@kernel_for.register
def _(model: WordPiece) -> ModelKernel:
    tables = model.first.prefixes, model.later.prefixes, model.most_characters, model.unknown_id
    return _by_pieces(
        partial(split, model.splitter.classes), tokenize_wordpieces, tables, _spans(model.first.prefixes.lexicon)
    )


@kernel_for.register
def _(model: Identifiers) -> ModelKernel:
    whole, pieces = model.lookup.lexicon, model.pieces
    by_pieces = pieces.first.prefixes, pieces.later.prefixes, pieces.most_characters, pieces.unknown_id
    tables = (whole, model.unknown_id), by_pieces
    return _by_pieces(partial(split, pieces.splitter.classes), tokenize_identifiers, tables, _spans(whole))


@kernel_for.register
def _(model: BPE) -> ModelKernel:
    digits, prefix_space = model.digits.classes if model.digits else None, model.add_prefix_space
    by_pattern = partial(split_by_pattern, pattern_classes(), model.pattern.most_digits)
    whole = build_lexicon(model.whole)
    tables = model.merges, whole if model.ignore_merges else build_lexicon({})
    by_pieces = _by_pieces(by_pattern, tokenize_bpe, tables, _spans(whole))

    def run(values: np.ndarray, offsets: np.ndarray) -> Arrays:
        if digits:
            starts, _, rows = split(digits, values, offsets)
            offsets = np.append(starts[: rows[-1]], offsets[-1])
        if prefix_space:
            values, offsets = add_prefix_space(values, offsets)
        ids, offsets = by_pieces(values, offsets)
        return ids, offsets[rows] if digits else offsets

    return run


@kernel_for.register
def _(model: Characters) -> ModelKernel:
    # A byte an id where that holds them all: a long sequence is bound by memory.
    return _by_characters(tokenize_characters, model.alphabet, np.int8 if model.vocab_size <= 128 else np.int32)


@kernel_for.register
def _(model: Kmers) -> ModelKernel:
    if model.overlapping:
        return _by_characters(tokenize_overlapping_kmers, (*model.kmers, model.unknown_id, model.k), np.int32)
    return _by_characters(tokenize_kmers, (*model.kmers, model.characters.alphabet.of_code, model.k), np.int32)


def _by_characters(tokenize: Kernel, tables: Any, dtype: type) -> ModelKernel:
    def run(values: np.ndarray, offsets: np.ndarray) -> Arrays:
        ids: Arrays = np.empty(offsets.item(-1) + SLACK, dtype), np.empty(len(offsets), np.int64)
        tokenize(*tables, values, offsets, *ids)
        return ids

    return run


def _by_pieces(split: Callable[..., Pieces], tokenize: Kernel, tables: Any, likely: Spans) -> ModelKernel:
    # A call takes a memo out and puts it back. So no two threads share one, nor does a fork catch one half written.
    idle_memos: list[Memo] = []

    def primed_memo() -> Memo:
        memo, (values, starts, ends) = new_memo(), likely
        pieces = np.pad(starts, (0, 1)), ends, np.array([0, len(starts)])
        tokenize(tables, memo, values, pieces, np.empty(len(values), np.int32))
        return memo

    def run(values: np.ndarray, offsets: np.ndarray) -> Arrays:
        pieces = split(values, offsets)
        ids = np.empty(len(pieces[0]), np.int32)
        try:
            memo = idle_memos.pop()
        except IndexError:
            memo = primed_memo()
        tokenize(tables, memo, values, pieces, ids)
        idle_memos.append(memo)
        return ids, pieces[2]

    return run


def _spans(lexicon: Lexicon) -> Spans:
    """The strings of the lowest ids, which are mostly the commonest."""
    entries = np.argsort(lexicon.ids)[lexicon.depth :][: MOST_ENTRIES // 2]
    starts = lexicon.starts[entries].astype(np.uint32) * np.uint32(8)
    return np.pad(lexicon.chunks.view(np.uint8), (0, SLACK)), starts, starts + lexicon.sizes[entries].astype(np.uint32)
