"""What is built from a tokenizer's steps and vocabulary. It is kept while only other options change."""

import copy
from dataclasses import replace
from functools import partial
from random import SystemRandom
from string import ascii_lowercase
from typing import Any

import torch

from tokenpipe.core.forks import cached_property
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.plan import Engine, compiled
from tokenpipe.inputs.texts import Text
from tokenpipe.layout.alignment import Alignment, Spans, align, character_spans
from tokenpipe.stages.decoders.table import DecodingTable
from tokenpipe.stages.decoders.transducer import Transducer
from tokenpipe.stages.locality import stops_at_word_ends
from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.models.sizes import token_sizes
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.normalizers.replace import Replace
from tokenpipe.stages.pipeline import Pipeline, normalize, stages_before_model
from tokenpipe.stages.trimming import Trimmer
from tokenpipe.tokenizers.spec import Spec

# No text has it by chance or by design, and no normalizer changes it.
SEPARATOR = "".join(SystemRandom().choices(ascii_lowercase, k=16))


class Tables:
    def __init__(self, spec: Spec) -> None:
        self.steps, self.vocabulary = steps, vocabulary = spec.steps, spec.vocabulary
        self.pipeline = Pipeline(stages_before_model(steps, vocabulary), steps.model.stage(vocabulary))
        self.sampling = _sampling(self.pipeline, steps.model.sampler(self.pipeline.model))
        self.meets_unknown = vocabulary.on_unknown != "unk" and steps.model.meets_unknown(vocabulary)
        self._normalized = [token.content for token in spec.options.added_tokens if token.normalized]
        self.trimmer = Trimmer(vocabulary, steps.trim_offsets == "keep_prefix") if steps.trim_offsets else None
        self._aligners: dict[Any, Any] = {}
        self._decoders: dict[Any, Any] = {}
        self._transducers: dict[bool, Transducer] = {}
        self.with_other_parsing: Tables | None = None
        self.chat_markers: tuple[Any, Any] = None, None  # the templates that were last used, and a flag for each id

    def serve(self, spec: Spec) -> bool:
        return self.vocabulary is spec.vocabulary and self.steps == spec.steps

    def aligner_on(self, engine: Engine, pipeline: Pipeline) -> Any:
        """The engine's function from rows of text to their `Alignment`, if it has one for this pipeline."""
        if (engine, pipeline) not in self._aligners:
            sizes = token_sizes(self.steps.model, self.vocabulary)
            definition = partial(_aligned, pipeline, self.trimmer, self.vocabulary.on_unknown == "error")
            aligner = sizes and engine.compile_aligner(compiled(engine, pipeline), sizes, self.trimmer, definition)
            self._aligners[engine, pipeline] = aligner
        return self._aligners[engine, pipeline]

    def decoder_on(self, engine: Engine) -> Any:
        """The engine's function from rows of ids to strings, if it has one."""
        if engine not in self._decoders:
            self._decoders[engine] = engine.compile_decoder(self.decoder)
        return self._decoders[engine]

    def transducer(self, skip_special_tokens: bool) -> Transducer:
        """All streams share it, and so the transitions that it has worked out."""
        if skip_special_tokens not in self._transducers:
            self._transducers[skip_special_tokens] = Transducer(self.decoder, skip_special_tokens)
        return self._transducers[skip_special_tokens]

    @cached_property
    def decoder(self) -> DecodingTable:
        respelled = dict(zip(self._normalized, normalize(self.steps, self._normalized), strict=True))
        return DecodingTable(self.steps.decoders, self.vocabulary, respelled)

    @cached_property
    def stops_at_word_ends(self) -> bool:
        refuses = self.meets_unknown and self.vocabulary.on_unknown == "error"  # anywhere in a row
        return not refuses and stops_at_word_ends(self.pipeline, self.steps.model, self.vocabulary)

    @cached_property
    def needs_space_before_words(self) -> bool:
        """Whether a word's first subword holds the space before it, and the steps add none."""
        if not isinstance(self.steps.model, BPE | Unigram):
            return False
        with torch.device("cpu"):
            tokens = self.pipeline(Ragged.from_texts(["a", "a a"]), False)
        alone, twice = Ragged(tokens.ids, tokens.offsets).tolist()
        return twice != alone * 2

    def pipeline_for(self, text: Text, pipeline: Pipeline) -> Pipeline:
        """`pipeline`, or what takes its place for words that came already split."""
        return pipeline if text.groups is None else self._word_pipeline or pipeline

    @cached_property
    def _word_pipeline(self) -> Pipeline | None:
        if any(stage.reads_whole_rows for stage in self.pipeline.stages):
            raise TypeError('N-grams are made from whole texts, and not from lists of words. Pass " ".join(words).')
        if self.steps.word_normalizers is None:
            return None
        steps = replace(self.steps, normalizers=self.steps.word_normalizers, pre_tokenizers=())
        return Pipeline(stages_before_model(steps, self.vocabulary), self.pipeline.model)

    @cached_property
    def for_chats(self) -> "Tables":
        """Special tokens are found as added tokens, but not with a SEPARATOR inside, and never by the model."""
        vocabulary = replace(self.vocabulary, parse_special_tokens=True)
        stages = stages_before_model(self.steps, vocabulary, [Replace({"String": SEPARATOR}, "")])
        tables = copy.copy(self)
        tables.pipeline = Pipeline(stages, self.pipeline.model)
        tables.sampling = _sampling(tables.pipeline, self.sampling and self.sampling.model)
        return tables


def _sampling(pipeline: Pipeline, sampler: Any) -> Pipeline | None:
    return None if sampler is None else Pipeline(list(pipeline.stages), sampler)  # type: ignore[arg-type]


def _aligned(pipeline: Pipeline, trimmer: Trimmer | None, refuses_unknown: bool, text: Ragged) -> Alignment | None:
    """By the definitions. None if a token is refused, since only the caller knows the number of its row."""
    with torch.device("cpu"):
        tokens = pipeline(text, True)
        if refuses_unknown and bool((tokens.ids < 0).any()):
            return None
        spans = character_spans(tokens, text)
        if trimmer is not None:
            starts, ends = trimmer(text.values, tokens.ids, *spans)
            spans = Spans(starts, ends, spans.row_starts)
        return align(tokens, spans)
