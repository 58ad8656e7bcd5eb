"""A tokenizer's steps as data, and the module that runs them. This is the one place that knows their order:

text -> added tokens -> normalizers -> normalized added tokens -> symbols -> pre-tokenizers -> model -> ids
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, ClassVar

import torch
from torch import nn

from tokenpipe.core.ids import FIRST, SECOND
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.stages.decoders.steps import Decoder
from tokenpipe.stages.segments import CloseGaps, segments_of, text_of, tokens_of_rows, with_dropped_words
from tokenpipe.stages.stage import Model, Stage, Step, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.literals import LSTRIP, RSTRIP, SINGLE_WORD, Literal

Item = tuple[int, int]  # an id, FIRST or SECOND; and its type id


@dataclass(frozen=True)
class TemplateProcessing:
    single: Sequence[Item] = ((FIRST, 0),)
    pair: Sequence[Item] = ((FIRST, 0), (SECOND, 1))
    types_pairs: bool = False  # whether pairs get token_type_ids unasked


@dataclass(frozen=True)
class Steps:
    """What a family returns. Two that are equal have the same tables."""

    model: Model
    normalizers: Sequence[Step] = ()
    pre_tokenizers: Sequence[Step] = ()
    decoders: Sequence[Decoder] = ()
    trim_offsets: str | None = None
    # If given, words that came already split get these normalizers instead, and no pre-tokenizers.
    word_normalizers: Sequence[Step] | None = None
    symbols: Sequence[str] = ()  # like added tokens, but found as they are spelled in the normalized text
    shows_words: bool = True  # whether decoded tokens tell where words begin
    collapses_as_speech: bool = False  # CTC decoding keeps special tokens and strips spaces, as wav2vec2's does
    template: TemplateProcessing = field(default=TemplateProcessing(), compare=False)


class Pipeline(nn.Module):
    __jit_ignored_attributes__: ClassVar[list[str]] = ["compiled"]

    def __init__(self, stages: Sequence[Stage], model: Stage) -> None:
        super().__init__()
        if stages and stages[-1].leaves_gaps and not model.takes_gaps:
            stages = [*stages, CloseGaps()]
        self.stages, self.model = nn.ModuleList(stages), model
        rewriting = list(dropwhile(lambda stage: isinstance(stage, AddedTokenMatcher), stages))
        self.needs_origins = any(stage.needs_origins for stage in rewriting[1:])
        self.compiled: dict[str, Any] = {}  # what each engine has made of it

    def forward(self, text: Ragged, with_origins: bool) -> Tokens:
        segments = segments_of(text, with_origins or self.needs_origins)
        for stage in self.stages:
            segments = stage(segments)
        of_segments = self.model(segments)
        tokens = tokens_of_rows(segments, of_segments)
        return with_dropped_words(tokens, segments, of_segments.offsets) if with_origins else tokens


def stages_before_model(steps: Steps, vocabulary: Vocabulary, after_added: Sequence[Step] = ()) -> list[Stage]:
    normalizers = _stages_of(steps.normalizers)
    splitters = _stages_of(steps.pre_tokenizers)
    if getattr(steps.model, "reads_bytes", False):
        del splitters[-1]  # the spelling in the byte alphabet
    matchers = [
        *_matcher(vocabulary, normalizers),
        *_stages_of(after_added),
        *_symbol_matcher(vocabulary, steps.symbols),
    ]
    return _without_gaps([*_matcher(vocabulary, None), *normalizers, *matchers, *splitters]) + steps.model.own_stages()


def normalize(steps: Steps, texts: list[str]) -> list[str]:
    return _normalize(_stages_of(steps.normalizers), texts)


def _stages_of(steps: Sequence[Step]) -> list[Stage]:
    return [stage for step in steps for stage in step.stages()]


def _without_gaps(stages: list[Stage]) -> list[Stage]:
    closed = [part for stage in stages[:-1] for part in ([stage, CloseGaps()] if stage.leaves_gaps else [stage])]
    return closed + stages[-1:]


def _matcher(vocabulary: Vocabulary, normalizers: list[Stage] | None) -> list[Stage]:
    """For the added tokens that are found in the raw text, or else for those that are found after `normalizers`."""
    tokens = [token for token in vocabulary.matched_tokens if token.normalized == (normalizers is not None)]
    texts = _normalize(normalizers or [], [token.content for token in tokens])
    flags = [LSTRIP * token.lstrip | RSTRIP * token.rstrip | SINGLE_WORD * token.single_word for token in tokens]
    literals = list(map(Literal, texts, vocabulary.vocab([token.content for token in tokens]), flags))
    return [AddedTokenMatcher(literals)] if literals else []


def _symbol_matcher(vocabulary: Vocabulary, symbols: Sequence[str]) -> list[Stage]:
    for symbol in symbols:
        if symbol not in vocabulary.vocab:
            raise ValueError(f"The user's symbol {symbol!r:.60} is not in the vocabulary. Add it, or leave it out.")
    return [AddedTokenMatcher([Literal(symbol, vocabulary.vocab[symbol], 0) for symbol in symbols])] if symbols else []


def _normalize(normalizers: list[Stage], texts: list[str]) -> list[str]:
    if not (normalizers and texts):
        return texts
    with torch.device("cpu"):
        segments = segments_of(Ragged.from_texts(texts), False)
        for stage in _without_gaps([*normalizers, CloseGaps()]):
            segments = stage(segments)
        return [bytes(row).decode() for row in text_of(segments).tolist()]
