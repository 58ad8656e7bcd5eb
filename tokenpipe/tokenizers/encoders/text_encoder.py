"""The row encoder for text. Eager calls go through a plan, and scripted ones through the definitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.checks import check_flag
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import first_set, keep
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import CPU, work_device
from tokenpipe.core.validation import validate_text
from tokenpipe.engines.choice import choose_engine, forced_engine, load_before_fork
from tokenpipe.engines.plan import Declined, Plan, compiled
from tokenpipe.inputs.ids import read_ids
from tokenpipe.inputs.kinds import IDS, SIGNALS, TEXTS, WORDS, Column, as_column
from tokenpipe.inputs.texts import Text, on_one_device, one_row, read_text
from tokenpipe.inputs.words import refuse_texts_as_words, with_spaces
from tokenpipe.layout import ragged_ops
from tokenpipe.layout.alignment import Alignment, Spans, align, character_spans, describe_unknown, of_words, offset_keys
from tokenpipe.layout.batch import Matrices, Rows, plain_rows, to_batch
from tokenpipe.layout.joining import joined_texts, split_at_join
from tokenpipe.layout.layout import Layout, need, with_overrides
from tokenpipe.layout.options import Overrides, has_windows
from tokenpipe.layout.repeats import without_ends
from tokenpipe.layout.template import closing_of, opening_of
from tokenpipe.stages.models.identifiers import Identifiers
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.models.wordpiece import WordPiece
from tokenpipe.stages.stage import Tokens
from tokenpipe.tokenizers.encoders.heads import encode_heads, has_long_row
from tokenpipe.tokenizers.encoders.row_encoder import RowEncoder
from tokenpipe.tokenizers.encoders.special_tokens import Spellings
from tokenpipe.tokenizers.encoders.tables import Tables
from tokenpipe.tokenizers.spec import Spec, Target

MOST_PLANS = 256
OWN_OPTIONS = Overrides()
_WITH_OFFSETS = Overrides(return_offsets=True)
_IMMUTABLE = (type(None), int, str, torch.dtype, np.generic)


class Encoded(NamedTuple):
    """One text of each row."""

    ids: Ragged
    alignment: Optional[Alignment]  # if offsets were asked for, and it did not come as ids


class TextEncoder(RowEncoder):
    __jit_ignored_attributes__: ClassVar[list[str]] = ["spec", "tables", "spellings", "_plans", "_variants"]

    __constants__: ClassVar[list[str]] = ["meets_unknown", "drops_unknown", "may_repeat_bos"]

    layout: Layout
    opening: list[int]
    closing: list[int]
    silent_ids: list[int]
    target: Target

    def __init__(self, spec: Spec, tables: Tables) -> None:
        super().__init__(spec.layout(), tables)
        self.spec = spec
        self.pipeline, self.sampling, self.trimmer = tables.pipeline, tables.sampling, tables.trimmer
        self.meets_unknown, self.drops_unknown = tables.meets_unknown, spec.vocabulary.on_unknown == "drop"
        self.parses_special = spec.vocabulary.parse_special_tokens
        self.spellings = None if spec.options.parse_special_tokens is False else Spellings(spec)
        self.collapses_as_speech = spec.steps.collapses_as_speech
        # The ids of these models do not show white space, so two texts are whole words on each side of their join.
        self.joins_texts = not isinstance(spec.steps.model, WordLevel | WordPiece | Identifiers)
        # What the template puts around a text, unless that is only ordinary words.
        single, special = self.layout.templates.single, set(spec.vocabulary.special_ids.values())
        self.opening, self.closing = (
            ids if special & {*ids} else [] for ids in (opening_of(single), closing_of(single))
        )
        self.may_repeat_bos = self.parses_special and self.opening == [self.layout.special.bos]
        # What CTC decoding drops. An unknown token stands for something that was said.
        roles = self.layout.special
        silent = set() if self.collapses_as_speech else special - ({roles.unk} - {roles.eos})
        self.silent_ids = sorted(each for each in {roles.blank, roles.pad, *silent} if each is not None)
        self.target = spec.target()
        self._plans, self._variants = dict[Any, Any](), dict[Any, TextEncoder]()
        load_before_fork(self)

    def read(
        self,
        texts: list[str],
        pairs: Optional[list[str]],
        given: Overrides,
        device: torch.device,
        for_collator: bool,
        training: bool = False,
    ) -> Rows:
        """In eager mode the rows may be any `Column` of texts or words, and for a collator also one of ids.

        A single text that is over `max_length` stays so, but may lose tokens that truncation would drop.
        In `training`, a tokenizer that samples its subwords does so.
        """
        if not torch.jit.is_scripting():
            return self._read_columns(as_column(texts), pairs, given, device, for_collator, training)
        device = work_device(device)
        pair = None if pairs is None else Ragged.from_texts(pairs).to(device)
        return self._read_sound(Ragged.from_texts(texts).to(device), pair, given, training)

    def read_bytes(
        self, text: Ragged, pair: Optional[Ragged], given: Overrides, device: torch.device, training: bool
    ) -> Rows:
        if not torch.jit.is_scripting():
            return self.read(text, pair, given, device, False, training)  # type: ignore[arg-type]
        return self._read_sound(
            validate_text(text, device), None if pair is None else validate_text(pair, device), given, training
        )

    def read_joined(
        self, texts: list[str], pairs: list[str], given: Overrides, device: torch.device, training: bool
    ) -> Rows:
        """`read` for a collator, where each pair has the ids of its two texts written as one."""
        if not self.joins_texts:
            return self.read(texts, pairs, given, device, True, training)
        if not torch.jit.is_scripting():
            return self._read_joined_columns(as_column(texts), as_column(pairs), given, device, training)
        first, second = Ragged.from_texts(texts), Ragged.from_texts(pairs)
        alignment = self._encode(joined_texts(first, second).to(work_device(device)), True, training).alignment
        assert alignment is not None
        first, second = split_at_join(alignment, first)
        return plain_rows(first, second, with_overrides(self.layout, given))

    def parsing(self, parses: bool | None) -> "TextEncoder":
        """Eager only: the encoder for a call that gives `parse_special_tokens`."""
        if parses is None or check_flag("parse_special_tokens", parses) is self.spec.options.parse_special_tokens:
            return self
        if parses not in self._variants:
            options, tables = replace(self.spec.options, parse_special_tokens=bool(parses)), self.tables
            spec = Spec(self.spec.vocab, options, self.spec.vocabulary)
            if parses != self.parses_special:
                tables = tables.with_other_parsing = tables.with_other_parsing or Tables(spec)
            self._variants[parses] = TextEncoder(spec, tables)
        return self._variants[parses]

    def for_chats(self) -> "TextEncoder":
        """Eager only: see `Tables.for_chats`."""
        if "chats" not in self._variants:
            self._variants["chats"] = TextEncoder(self.spec, self.tables.for_chats)
        return self._variants["chats"]

    def may_hold_special(self, texts: list[str], pairs: Optional[list[str]]) -> bool:
        """Whether `read` can find special tokens in these rows: ids may have them, and texts only if asked."""
        if not torch.jit.is_scripting():
            kinds = as_column(texts).kind, None if pairs is None else as_column(pairs).kind
            return self.parses_special or IDS in kinds
        return self.parses_special

    def decode(self, ids: Ragged, skip_special_tokens: bool, collapse: bool) -> list[str]:
        if not collapse:
            return self._spell(ids, skip_special_tokens)
        ids = ragged_ops.merge_repeats(ids)
        silent = torch.tensor(self.silent_ids, dtype=torch.int64, device=ids.values.device)
        texts = self._spell(keep(ids, ~torch.isin(ids.values.long(), silent)), skip_special_tokens)
        return [text.strip(" ") for text in texts] if self.collapses_as_speech else texts

    def _spell(self, ids: Ragged, skips: bool) -> list[str]:
        if not torch.jit.is_scripting():
            decoder = self.tables.decoder_on(choose_engine())
            if decoder is not None:
                return decoder(ids, skips)
        text = self.decoder(ids.to(work_device(ids.values.device)), skips)
        bounds: list[int] = text.offsets.tolist()
        return [utf8.to_string(text.values[bounds[row] : bounds[row + 1]]) for row in range(len(text))]

    def trim(self, ids: Ragged, skip_invalid_ids: bool, stop_at_eos: bool) -> Ragged:
        """What `decode` is to see of a model's output, or of labels."""
        if stop_at_eos:
            special = self.layout.special
            eos = special.eos
            if eos is None:
                eos = need(special.sep if special.edge is None else special.edge, "eos", "stop_at_eos")
            opens_too = special.eos is None and special.edge is not None
            ids = ragged_ops.cut_at(ids, eos, int(opens_too or eos in opening_of(self.layout.templates.single)))
        return self.decoder.without_invalid(ids) if skip_invalid_ids else ids

    def align(self, text: Text) -> Alignment:
        """By the definitions."""
        return self._aligned(self.tokens(text), text)

    def _aligned(self, tokens: Tokens, text: Text) -> Alignment:
        groups = text.groups
        spans = character_spans(tokens, text.rows)
        if self.trimmer is not None:
            starts, ends = self.trimmer(text.rows.values, tokens.ids, spans.starts, spans.ends, spans.row_starts)
            spans = Spans(starts, ends, spans.row_starts)
        alignment = align(tokens, spans)
        return alignment if groups is None else of_words(alignment, groups)

    def tokens(self, text: Text) -> Tokens:
        """By the definitions, with the origin of each token, and before `on_unknown` is applied."""
        if not torch.jit.is_scripting():  # noqa: SIM102
            if text.groups is not None:
                return self.tables.pipeline_for(text, self.pipeline)(text.rows, True)
        return self.pipeline(text.rows, True)

    def plan(self, engine: Any, given: Overrides, training: bool = False) -> Plan:
        pipeline = (training and self.tables.sampling) or self.tables.pipeline
        key = engine, given, pipeline, *map(type, given)
        try:
            return self._plans[key]
        except (KeyError, TypeError):  # an option may be unhashable. Building the plan checks it
            pass
        return self._keep(key, Plan(engine, pipeline, with_overrides(self.layout, given)))

    def fused(
        self,
        given: tuple[Any, ...],
        matrices_of: Callable[..., Matrices | None],
        for_collator: bool = False,
        *settings: Any,
    ) -> Callable[..., Any]:
        """The plan for `matrices_of(layout, *settings)` on the CPU. It returns None where `read` is needed."""
        key = forced_engine(), given, given == OWN_OPTIONS or tuple(map(type, given)), matrices_of, settings
        try:
            return self._plans[key]
        except (KeyError, TypeError):
            pass
        plan = self.plan(choose_engine(), Overrides(*given))
        needs_steps = (self.meets_unknown and self.drops_unknown) or has_windows(plan.layout.options)
        matrices = None if needs_steps else matrices_of(plan.layout, *settings)
        aligns = matrices is not None and matrices.options.return_offsets
        aligner = self.tables.aligner_on(plan.engine, self.tables.pipeline) if aligns else None
        declined = Declined(self.meets_unknown)
        if self.spellings is not None and (for_collator or self.may_repeat_bos or not self.parses_special):
            with_mask = bool(self.spellings.mask) and not (for_collator or self.parses_special)
            declined = Declined(self.meets_unknown, self.spellings.table, with_mask)
        return self._keep(key, plan.fused(aligner, matrices, declined))

    def ids(self, text: Text) -> Ragged:
        """Eager only: the tokens of a text that `read_text` has made, with nothing added."""
        if text.groups is None:
            self._check_spellings(text.rows, False)
        return self._run(self.plan(choose_engine(text.rows), OWN_OPTIONS), text)

    def empty_row(self, given: Overrides, with_second: bool) -> Rows:
        return self.read([""], [""] if with_second else None, given, CPU, False)

    def load_kernels(self) -> None:
        rows = self.empty_row(Overrides(add_special_tokens=False, spaces=0, return_offsets=False), False)
        if rows.layout.special.pad is not None:
            to_batch(rows)

    def _keep(self, key: tuple[Any, ...], plan: Any) -> Any:
        """A key has the options and their types: 8.0 and True are errors as counts, yet equal 8 and 1."""
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        if all(isinstance(value, _IMMUTABLE) for value in key[1]):  # a tensor, for one, may be changed in place
            self._plans[key] = plan
        return plan

    def _read_columns(
        self, first: Column, pairs: Any, given: Overrides, device: torch.device, takes_ids: bool, training: bool
    ) -> Rows:
        second = None if pairs is None else as_column(pairs)
        if second is not None:
            first, second = on_one_device(first, second)
        plan = self.plan(choose_engine(first.rows), given, training)
        try:
            encoded = self._encode_column(plan, first, device, takes_ids, second is None)
        except TypeError:  # looked for only now, so that other batches pay nothing
            if not (takes_ids and isinstance(first.rows, list | tuple) and {*map(type, first.rows)} == {str, Tensor}):
                raise
            encoded = self._encode_column(plan, self._as_ids(first.rows, plan, device), device, True, False)
        other = None if second is None else self._encode_column(plan, second, device, takes_ids, False)
        return self._rows(encoded, other, plan.layout)

    def _as_ids(self, rows: Any, plan: Plan, device: torch.device) -> Column:
        """Of texts among rows of ids, as a `Mixture` of files and token files gives."""
        texts = Column([row if isinstance(row, str) else "" for row in rows])
        encoded = self._encode_column(plan, texts, device, True, False).ids.tolist()
        return Column([new if isinstance(row, str) else row for row, new in zip(rows, encoded, strict=True)])

    def _read_joined_columns(
        self, first: Column, second: Column, given: Overrides, device: torch.device, training: bool
    ) -> Rows:
        if first.kind != TEXTS or second.kind != TEXTS:
            return self._read_columns(first, second, given, device, True, training)
        first, second = on_one_device(first, second)
        engine = choose_engine(first.rows)
        prompts, completions = (self._checked_text(side.rows, device, engine, False).rows for side in (first, second))
        text = read_text(joined_texts(prompts, completions), device, engine)
        alignment = self._encode_text(self.plan(engine, _WITH_OFFSETS, training), text).alignment
        assert alignment is not None
        return plain_rows(*split_at_join(alignment, prompts), self.plan(engine, given).layout)

    def _read_sound(self, text: Ragged, pair: Optional[Ragged], given: Overrides, training: bool) -> Rows:
        layout = with_overrides(self.layout, given)
        # TorchScript copies the pipeline to each place that calls it, and its first calls take longer with each copy.
        sides = [
            self._encode(rows, layout.options.return_offsets, training)
            for rows in ([text] if pair is None else [text, pair])
        ]
        return self._rows(sides[0], None if pair is None else sides[1], layout)

    def _encode(self, rows: Ragged, aligns: bool, training: bool) -> Encoded:
        text, tokens = Text(rows, None), self._tokens(rows, aligns, training)
        ids = Ragged(tokens.ids, tokens.offsets)
        if self.meets_unknown:
            ids = self._without_unknown(ids, text)
        return Encoded(ids, self._aligned(tokens, text) if aligns else None)

    def _tokens(self, rows: Ragged, aligns: bool, training: bool) -> Tokens:
        if self.sampling is not None:  # noqa: SIM102 (TorchScript leaves out only what a plain test rules out)
            if training:
                return self.sampling(rows, aligns)
        return self.pipeline(rows, aligns)

    def _encode_column(
        self, plan: Plan, column: Column, device: torch.device, for_collator: bool, is_alone: bool
    ) -> Encoded:
        rows, options = column.rows, plan.layout.options
        if for_collator and column.kind in (IDS, SIGNALS):
            ids = read_ids(rows)
            self.decoder.check(ids)
            return Encoded(plan.engine.adopt(ids), None)
        if column.kind == WORDS:
            return self._encode_words(plan, rows, device, not for_collator)
        text = self._checked_text(rows, device, plan.engine, not for_collator)
        if is_alone and has_long_row(rows, options) and self.tables.stops_at_word_ends:
            return encode_heads(lambda heads: self._encode_text(plan, read_text(heads, device)), rows, options)
        return self._encode_text(plan, text)

    def _checked_text(self, rows: Any, device: torch.device, engine: Any, with_mask: bool) -> Text:
        text = read_text(rows, device, engine)
        if not isinstance(rows, Ragged):
            self._check_spellings(rows, with_mask)
        elif forced_engine() != "triton":  # which never waits for the device to look at bytes
            self._check_spellings(text.rows, with_mask)
        return text

    def _check_spellings(self, rows: Any, with_mask: bool) -> None:
        if self.spellings is not None and not self.parses_special:
            self.spellings.check(rows, with_mask)

    def _encode_words(self, plan: Plan, rows: Any, device: torch.device, with_mask: bool) -> Encoded:
        text = read_text(rows, device, plan.engine)
        joined = list(map(" ".join, rows))
        refuse_texts_as_words(rows, joined, self.spec.vocab)
        self._check_spellings(joined, with_mask)
        if not self.tables.needs_space_before_words:
            return self._encode_text(plan, text)
        spaced = with_spaces(rows)
        ids, alignment = self._encode_text(plan, read_text(spaced, device, plan.engine))
        if alignment is not None:  # spans count in the words as they were given
            added = torch.tensor([new is not row for new, row in zip(spaced, rows, strict=True)], device=CPU)
            shifts = added.to(alignment.spans.device).long().repeat_interleave(ids.lengths())
            alignment = alignment._replace(spans=(alignment.spans - shifts[:, None]).clamp(min=0))
        return Encoded(ids, alignment)

    def _encode_text(self, plan: Plan, text: Text) -> Encoded:
        if not plan.layout.options.return_offsets:
            return Encoded(self._run(plan, text), None)
        pipeline = self.tables.pipeline_for(text, plan.pipeline)
        aligner = self.tables.aligner_on(plan.engine, pipeline)
        alignment = aligner and aligner(text.rows)
        if alignment is None:
            tokens = pipeline(text.rows, True)
            ids = plan.engine.adopt(Ragged(tokens.ids, tokens.offsets))
            return Encoded(self._of_rows(ids, text), self._aligned(tokens, text))
        alignment = alignment if text.groups is None else of_words(alignment, text.groups)
        return Encoded(alignment.ids, alignment)

    def _run(self, plan: Plan, text: Text) -> Ragged:
        encode = (
            plan.encode if text.groups is None else compiled(plan.engine, self.tables.pipeline_for(text, plan.pipeline))
        )
        return self._of_rows(encode(text.rows), text)

    def _of_rows(self, ids: Ragged, text: Text) -> Ragged:
        """From the ids that a pipeline gives."""
        ids = ids if text.groups is None else ragged_ops.regroup(ids, text.groups)
        return self._without_unknown(ids, text) if self.meets_unknown else ids

    def _without_unknown(self, ids: Ragged, text: Text) -> Ragged:
        if self.drops_unknown:
            return ragged_ops.drop_negative(ids)
        if not torch.jit.is_scripting():
            return ragged_ops.refuse_negative(ids, partial(self._refuse_unknown, ids, text))
        self._refuse_unknown(ids, text)
        return ids

    def _refuse_unknown(self, ids: Ragged, text: Text) -> None:
        if ragged_ops.holds_negative(ids):
            row = utf8.row_of(first_set(ids.values < 0), ids.offsets)
            alone = one_row(text, row)  # finding the token takes the definition, and far more memory
            refuse_row(row, describe_unknown(self.tokens(alone), alone.rows))

    def _rows(self, first: Encoded, second: Optional[Encoded], layout: Layout) -> Rows:
        rows = plain_rows(first.ids, None if second is None else second.ids, layout)
        if second is not None:
            ragged_ops.check_pairs(first.ids, second.ids)
        alignment = first.alignment
        if alignment is not None:
            rows.per_token.extend(offset_keys(alignment, None if second is None else second.alignment))
        if self.may_repeat_bos:  # noqa: SIM102
            if layout.options.add_special_tokens:
                return without_ends(rows, self.opening, self.opening[:0], False)
        return rows
