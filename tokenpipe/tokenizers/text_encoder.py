"""The row encoder for text. Eager calls go through a plan, and scripted ones through the definitions."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Optional

import numpy as np
import torch

from tokenpipe.core import utf8
from tokenpipe.core.checks import check_flag
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import first_set, keep
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.core.validation import validate_text
from tokenpipe.engines.choice import choose_engine, forced_engine, load_before_fork
from tokenpipe.engines.plan import Plan, compiled
from tokenpipe.layout.alignment import Alignment, Spans, align, character_spans, describe_unknown, of_words, offset_keys
from tokenpipe.layout.batch import Matrices, Rows, plain_rows, to_batch
from tokenpipe.layout.layout import Layout, need, with_overrides
from tokenpipe.layout.options import Overrides, has_windows, overrides
from tokenpipe.layout.rows import (
    check_pairs,
    cut_at,
    drop_negative,
    holds_negative,
    merge_repeats,
    refuse_negative,
    regroup,
)
from tokenpipe.layout.template import closing_of, opening_of
from tokenpipe.stages.stage import Tokens
from tokenpipe.tokenizers.device import CPU
from tokenpipe.tokenizers.heads import encode_heads, has_long_row
from tokenpipe.tokenizers.misreadings import Misreadings
from tokenpipe.tokenizers.row_encoder import RowEncoder
from tokenpipe.tokenizers.rows import Text, holds_ids, mixes_text_and_ids, one_row, read_ids, read_text
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.tables import Tables

MOST_PLANS = 256
OWN_OPTIONS = overrides()
_IMMUTABLE = (type(None), int, str, torch.dtype, np.generic)


class Encoded(NamedTuple):
    """One text of each row."""

    ids: Ragged
    alignment: Optional[Alignment]  # if offsets were asked for, and it did not come as ids


class TextEncoder(RowEncoder):
    __jit_ignored_attributes__: ClassVar[list[str]] = ["spec", "tables", "misreadings", "_plans", "_variants"]

    layout: Layout

    def __init__(self, spec: Spec, tables: Tables) -> None:
        super().__init__(spec.layout(), tables.decoder)
        self.spec, self.tables = spec, tables
        self.pipeline, self.trimmer = tables.pipeline, tables.trimmer
        self.meets_unknown, self.drops_unknown = tables.meets_unknown, spec.vocabulary.on_unknown == "drop"
        self.parses_special = spec.vocabulary.parse_special_tokens
        self._plans, self.misreadings = dict[Any, Any](), Misreadings(spec, tables)
        self.collapses_as_speech = spec.steps.collapses_as_speech
        self._variants: dict[str, TextEncoder] = {}
        load_before_fork(self)

    def read(
        self, texts: list[str], pairs: Optional[list[str]], given: Overrides, device: torch.device, takes_ids: bool
    ) -> Rows:
        """Eager, the rows may also be a `Ragged` or lists of words, and with `takes_ids` ids.

        A single text that is over `max_length` stays so, but may lose tokens that truncation would drop.
        """
        if not torch.jit.is_scripting():
            return self._read_any(texts, pairs, given, device, takes_ids)
        device = work_device(device)
        pair = None if pairs is None else Ragged.from_texts(pairs).to(device)
        return self._read_sound(Ragged.from_texts(texts).to(device), pair, given)

    def read_bytes(self, text: Ragged, pair: Optional[Ragged], given: Overrides, device: torch.device) -> Rows:
        if not torch.jit.is_scripting():
            return self.read(text, pair, given, device, False)  # type: ignore[arg-type]
        return self._read_sound(
            validate_text(text, device), None if pair is None else validate_text(pair, device), given
        )

    def parsing(self, parses: bool | None) -> "TextEncoder":
        """Eager only: the encoder for a call that gives `parse_special_tokens`."""
        if parses is None or check_flag("parse_special_tokens", parses) == self.parses_special:
            return self
        if "parsing" not in self._variants:
            spec = Spec(self.spec.vocab, replace(self.spec.options, parse_special_tokens=parses))
            self.tables.with_other_parsing = self.tables.with_other_parsing or Tables(spec)
            self._variants["parsing"] = TextEncoder(spec, self.tables.with_other_parsing)
        return self._variants["parsing"]

    def for_chats(self) -> "TextEncoder":
        """Eager only: see `Tables.for_chats`."""
        if "chats" not in self._variants:
            encoder = self._variants["chats"] = TextEncoder(self.spec, self.tables.for_chats)
            encoder.misreadings.batches_to_check = 0
        return self._variants["chats"]

    def may_hold_special(self, texts: list[str], pairs: Optional[list[str]]) -> bool:
        """Whether `read` can find special tokens in these rows: ids may have them, and texts only if asked."""
        if not torch.jit.is_scripting():
            return self.parses_special or holds_ids(texts) or (pairs is not None and holds_ids(pairs))
        return self.parses_special

    def decode(self, ids: Ragged, skip_special_tokens: bool, collapse: bool) -> list[str]:
        if not collapse:
            return self._spell(ids, skip_special_tokens)
        ids = merge_repeats(ids)
        if not self.collapses_as_speech:
            return self._spell(ids, True)
        for silent in [self.layout.special.blank, self.layout.special.pad]:
            if silent is not None:
                ids = keep(ids, ids.values != silent)
        return [text.strip(" ") for text in self._spell(ids, skip_special_tokens)]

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
            ids = cut_at(ids, eos, int(opens_too or eos in opening_of(self.layout.templates.single)))
        return self.decoder.without_invalid(ids) if skip_invalid_ids else ids

    def align(self, text: Text) -> Alignment:
        """By the definitions."""
        tokens, groups = self.tokens(text), text.groups
        spans = character_spans(tokens, text.rows)
        if self.trimmer is not None:
            starts, ends = self.trimmer(text.rows.values, tokens.ids, spans.starts, spans.ends, spans.row_starts)
            spans = Spans(starts, ends, spans.row_starts)
        return align(tokens, spans) if groups is None else of_words(align(tokens, spans), groups)

    def tokens(self, text: Text) -> Tokens:
        """By the definitions, with the origin of each token, and before `on_unknown` is applied."""
        if not torch.jit.is_scripting():  # noqa: SIM102
            if text.groups is not None:
                return self.tables.word_pipeline(text.rows, True)
        return self.pipeline(text.rows, True)

    def plan(self, engine: Any, given: Overrides) -> Plan:
        key = given, type(given[0]), type(given[2]), type(given[7]), type(given[11]), engine
        try:
            return self._plans[key]
        except (KeyError, TypeError):  # an option may be unhashable. Building the plan checks it
            pass
        return self._keep(key, Plan(engine, self.tables.pipeline, with_overrides(self.layout, given)))

    def fused(
        self, given: Overrides, matrices_of: Callable[..., Matrices | None], *settings: Any
    ) -> Callable[..., Any]:
        """The plan for `matrices_of(layout, *settings)` on the CPU. It returns None where `read` is needed."""
        key = (
            given,
            type(given[0]),
            type(given[2]),
            type(given[7]),
            type(given[11]),
            forced_engine(),
            matrices_of,
            settings,
        )
        try:
            return self._plans[key]
        except (KeyError, TypeError):
            pass
        plan = self.plan(choose_engine(), given)
        needs_steps = (self.meets_unknown and self.drops_unknown) or has_windows(plan.layout.options)
        matrices = None if needs_steps else matrices_of(plan.layout, *settings)
        aligns = matrices is not None and matrices.options.return_offsets
        aligner = self.tables.aligner_on(plan.engine, self.tables.pipeline) if aligns else None
        run = plan.fused(aligner, matrices, self.meets_unknown)
        if self.misreadings.batches_to_check:
            run = self.misreadings.checking(run, when_done=partial(self._keep, key, run))
        return self._keep(key, run)

    def ids(self, text: Text) -> Ragged:
        """Eager only: the tokens of a text that `read_text` has made, with nothing added."""
        if self.misreadings.batches_to_check:
            self.misreadings.check_text(text.rows)
        return self._run(self.plan(choose_engine(text.rows), OWN_OPTIONS), text)

    def empty_row(self, given: Overrides, with_second: bool) -> Rows:
        return self.read([""], [""] if with_second else None, given, CPU, False)

    def load_kernels(self) -> None:
        rows = self.empty_row(overrides(add_special_tokens=False, spaces=0, return_offsets=False), False)
        if rows.layout.special.pad is not None:
            to_batch(rows)

    def _keep(self, key: tuple[Any, ...], plan: Any) -> Any:
        """A key has the options, and the types of the four counts: 8.0 and True are errors, yet equal 8 and 1."""
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        if all(isinstance(value, _IMMUTABLE) for value in key[0]):  # a tensor, for one, may be changed in place
            self._plans[key] = plan
        return plan

    def _read_any(self, texts: Any, pairs: Any, given: Overrides, device: torch.device, takes_ids: bool) -> Rows:
        plan = self.plan(choose_engine(texts), given)
        encode = partial(self._encode_any, plan, device=device, takes_ids=takes_ids)
        try:
            if pairs is None and has_long_row(texts, plan.layout.options) and self.tables.stops_at_word_ends:
                return self._rows(encode_heads(encode, texts, plan.layout.options), None, plan.layout)
            return self._rows(encode(texts), None if pairs is None else encode(pairs), plan.layout)
        except TypeError:  # looked for only now, so that other batches pay nothing
            if not (takes_ids and mixes_text_and_ids(texts)):
                raise
        encoded = encode([row if isinstance(row, str) else "" for row in texts]).ids.tolist()
        ids = [new if isinstance(row, str) else row for row, new in zip(texts, encoded, strict=True)]
        return self._read_any(ids, pairs, given, device, True)

    def _read_sound(self, text: Ragged, pair: Optional[Ragged], given: Overrides) -> Rows:
        layout = with_overrides(self.layout, given)
        first = self._encode(text, layout.options.return_offsets)
        return self._rows(first, None if pair is None else self._encode(pair, layout.options.return_offsets), layout)

    def _encode(self, rows: Ragged, aligns: bool) -> Encoded:
        text, tokens = Text(rows, None), self.pipeline(rows, False)
        ids = Ragged(tokens.ids, tokens.offsets)
        ids = self._without_unknown(ids, text) if self.meets_unknown else ids
        return Encoded(ids, self.align(text) if aligns else None)

    def _encode_any(self, plan: Plan, rows: Any, device: torch.device, takes_ids: bool) -> Encoded:
        if takes_ids and holds_ids(rows):
            ids = read_ids(rows)
            self.decoder.check(ids)
            _warn_if_wrapped(ids, self.layout)
            return Encoded(plan.engine.adopt(ids), None)
        text = read_text(rows, device, plan.engine)
        if text.groups is not None:
            self.misreadings.check_words(rows)
        if self.misreadings.batches_to_check:
            self.misreadings.check_text(text.rows)
        if not plan.layout.options.return_offsets:
            return Encoded(self._run(plan, text), None)
        pipeline = self.tables.pipeline if text.groups is None else self.tables.word_pipeline
        aligner = self.tables.aligner_on(plan.engine, pipeline)
        alignment = aligner and aligner(text.rows)
        if alignment is None:
            return Encoded(self._run(plan, text), self.align(text))
        alignment = alignment if text.groups is None else of_words(alignment, text.groups)
        return Encoded(alignment.ids, alignment)

    def _run(self, plan: Plan, text: Text) -> Ragged:
        if text.groups is None:
            ids = plan.encode(text.rows)
        else:
            ids = regroup(compiled(plan.engine, self.tables.word_pipeline)(text.rows), text.groups)
        return self._without_unknown(ids, text) if self.meets_unknown else ids

    def _without_unknown(self, ids: Ragged, text: Text) -> Ragged:
        if self.drops_unknown:
            return drop_negative(ids)
        if not torch.jit.is_scripting():
            return refuse_negative(ids, partial(self._refuse_unknown, ids, text))
        self._refuse_unknown(ids, text)
        return ids

    def _refuse_unknown(self, ids: Ragged, text: Text) -> None:
        if holds_negative(ids):
            row = utf8.row_of(first_set(ids.values < 0), ids.offsets)
            alone = one_row(text, row)  # finding the token takes the definition, and far more memory
            refuse_row(row, describe_unknown(self.tokens(alone), alone.rows))

    def _rows(self, first: Encoded, second: Optional[Encoded], layout: Layout) -> Rows:
        rows = plain_rows(first.ids, None if second is None else second.ids, layout)
        if second is not None:
            check_pairs(first.ids, second.ids)
        alignment = first.alignment
        if alignment is not None:
            rows.per_token.extend(offset_keys(alignment, None if second is None else second.alignment))
        return rows


def _warn_if_wrapped(ids: Ragged, layout: Layout) -> None:
    """Ids that were saved ahead of training usually have their special tokens, and may get them twice."""
    opening, closing = opening_of(layout.templates.single), closing_of(layout.templates.single)
    if not (opening or closing) or not len(ids):
        return
    first = ids.values[: ids.offsets[1]].tolist()
    if first[: len(opening)] == opening and first[len(first) - len(closing) :] == closing:
        warnings.warn(
            "These rows of ids have their special tokens already, and a collator adds its own. "
            "Encode them with add_special_tokens=False.",
            stacklevel=2,
        )
