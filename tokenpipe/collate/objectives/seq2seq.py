"""From one text to another, for an encoder and a decoder."""

from itertools import takewhile
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.collate.audio import audio_batch
from tokenpipe.collate.collator import Collator, check_tokenizer
from tokenpipe.collate.next_token import in_template, shifted
from tokenpipe.collate.stored_ids import check_origins, stored_targets
from tokenpipe.core.checks import check_count
from tokenpipe.core.ragged import Ragged
from tokenpipe.formats.model_files import WHISPER_START, decoder_start
from tokenpipe.inputs.columns import Columns, Field, matching_names
from tokenpipe.inputs.ids import read_ids
from tokenpipe.inputs.kinds import IDS, SIGNALS, Column
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import SpecialIds, closing_id, opening_id, own_opening
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.ragged_ops import check_pairs
from tokenpipe.layout.repeats import without_ends
from tokenpipe.layout.template import Template, around, closing_of, opening_of, wrap
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.timing import timestamp_ids

_USUAL_FIELDS = [("source", "target"), ("input_features", "labels"), ("input_features", "text")]


class Seq2Seq(Collator):
    """Collates (source, target) pairs. `labels` hold, at each position of the decoder, the token that follows.

    A pretrained model gets the labels and the decoder's start that transformers gives it. The tokenizer knows them from
    the model's folder; or pass `model`, a transformers model or its config. Otherwise the decoder starts with the
    target's opening token, or with `decoder_start_id`. Targets are cut to `max_target_length` and padded on the right.
    A source may also be audio features, as for Whisper. In dict rows, `field` is ("source", "target") by default.

    >>> import tokenpipe as tp
    >>> batch = Seq2Seq(tp.WordTokenizer.fit(["a b"]), tp.WordTokenizer.fit(["x y"]))([("a b", "y"), ("a", "x y")])
    >>> batch["decoder_input_ids"].tolist(), batch["labels"].tolist()
    ([[1, 4, 0], [1, 3, 4]], [[4, 1, -100], [3, 4, 1]])
    """

    packs = makes_windows = False
    needs_pairs = scripts = True

    def __init__(
        self,
        source_tok: Tokenizer,
        target_tok: Tokenizer | None = None,
        *,
        max_target_length: int | None = None,
        decoder_start_id: int | None = None,
        model: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(check_tokenizer(self, source_tok), **options)
        self.target_tokenizer = check_tokenizer(self, source_tok if target_tok is None else target_tok)
        length = self.max_length if max_target_length is None else max_target_length
        self.max_target_length = None if length is None else check_count("max_target_length", length, 1)
        self.decoder_start_id = (
            None if decoder_start_id is None else check_count("decoder_start_id", decoder_start_id, 0)
        )
        self.model_start = None if model is None else _start_of(model, decoder_start_id)
        encoder = self.target_tokenizer.row_encoder
        self._templates()
        if decoder_start_id is None and model is None and encoder.target.decoder_start is None:
            _check_start(encoder.layout.special)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"model_start": None} | state)  # which earlier releases lacked

    def _templates(self) -> tuple[Template, Template]:
        """For the decoder's inputs, and for the labels."""
        encoder, given = self.target_tokenizer.row_encoder, self.decoder_start_id
        start: Optional[int] = self.model_start
        layout, target = encoder.layout, encoder.target
        opening = own_opening(layout)
        if start is None:
            start = target.decoder_start
        if start is None:
            opening = [opening_id(layout.special)] if given is None else [given] + opening  # noqa: RUF005
            return shifted(opening, [closing_id(layout.special)])
        opening, closing = opening_of(target.template), closing_of(target.template)
        if len(closing) == 0:
            closing = [closing_id(layout.special)]
        if given is not None:
            start = given
        inputs = [closing[-1] if start < 0 else start] + opening  # noqa: RUF005
        return around(inputs, closing[:-1], False, True), around(opening, closing, False, True)

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these pairs. A scripted collator takes the sources and the targets as two lists."""
        if not torch.jit.is_scripting():
            return self.collate(Columns(rows, pairs))
        if pairs is None and len(rows) > 0:
            raise TypeError("Each row must be a pair: pass the targets as a second list.")
        return self.delivered(self.laid_out(self._with_targets(self.read(rows), rows if pairs is None else pairs)))

    def text_field(self, columns: Columns) -> Field:
        for pair in _USUAL_FIELDS if self.field is None and columns.pairs is None else []:
            if all(matching_names(columns.names, name) for name in pair):
                return pair
        return super().text_field(columns)

    def examples(self, columns: Columns) -> dict[str, Rows]:
        sources, targets = columns.texts(self.text_field(columns), True)
        check_origins(targets, self, self.target_tokenizer)
        if targets.kind == IDS:
            targets = stored_targets(targets, columns, self.target_tokenizer, self.ignore_index)
        if sources.kind != SIGNALS:
            return self._with_targets(self.read_field(columns, sources), targets)
        if len(sources) != len(targets):
            raise ValueError(f"There are {len(sources)} rows of audio, but {len(targets)} transcripts.")
        is_whisper = bool(timestamp_ids(self.target_tokenizer))
        return {"decoder_input_ids": self._whisper_rows(targets) if is_whisper else self._decoder_rows(targets)}

    def _whisper_rows(self, targets: Any) -> Rows:
        """The tokens before a transcript differ by row.

        Stored ids keep their own language and task. A transcript with timestamps loses `<|notimestamps|>`.
        """
        timestamps, start = timestamp_ids(self.target_tokenizer), self.target_tokenizer.vocab[WHISPER_START]

        def split(ids: list[int]) -> tuple[list[int], list[int]]:
            prefix = list(takewhile(range(start, timestamps.start).__contains__, ids))
            return prefix, ids[len(prefix) :]

        prefixes: list[list[int]] = [[]] * len(targets)
        if targets.kind == IDS:
            prefixes, transcripts = map(list, zip(*map(split, read_ids(targets.rows).tolist()), strict=True))
            targets = Column(read_ids(transcripts))
        rows = self._decoder_rows(targets)
        inputs, labels = rows.first.tolist(), Ragged(rows.per_token[-1].values, rows.first.offsets).tolist()
        for row, own in enumerate(prefixes):
            usual, transcript = split(labels[row])
            is_timed = any(token in timestamps for token in transcript)
            unwanted = (start, timestamps.start - 1) if is_timed else (start,)
            labels[row] = [token for token in own or usual if token not in unwanted] + transcript
            inputs[row] = inputs[row][:1] + labels[row][:-1]
        return self.labelled(rows, {"labels": labels}, inputs)  # type: ignore[arg-type, dict-item]

    def per_row(self, columns: Columns) -> dict[str, Tensor]:
        sources = columns.texts(self.text_field(columns), True)[0]
        if sources.kind != SIGNALS:
            return {}
        batch = audio_batch(self, columns, sources.rows, self.tokenizer.audio or {})
        return {key: value for key, value in batch.items() if key != "input_lengths"}

    def _with_targets(self, sources: Rows, texts: list[str]) -> dict[str, Rows]:
        decoder = self._decoder_rows(texts)
        check_pairs(sources.first, decoder.first)
        return {"input_ids": sources, "decoder_input_ids": decoder}

    def _decoder_rows(self, texts: list[str]) -> Rows:
        given = Overrides(
            self.max_target_length,
            self.padding,
            self.pad_to_multiple_of,
            "right",
            self.truncation,
            self.dtype,
            return_offsets=False,
            return_position_ids=False,
        )
        encoder = self.target_tokenizer.row_encoder
        if encoder.target.lacks_language:
            raise ValueError(
                "This tokenizer has language codes, and the target's language is not set. Set tok.tgt_lang to its "
                "code, or pass tgt_lang= to from_pretrained."
            )
        targets = encoder.read(texts, None, given, self.tokenizer.output_device(), True, self.samples())
        inputs, labels = self._templates()
        if encoder.may_hold_special(texts, None):
            targets = without_ends(targets, encoder.opening, encoder.closing, True)
            targets = without_ends(targets, opening_of(labels), closing_of(labels), True)
            targets = without_ends(targets, opening_of(inputs)[-1:], closing_of(labels), True)
        if labels.keeps_added:  # as in transformers, a target that is cut keeps its closing tokens
            options = targets.layout.options
            ids, values = wrap(targets.first, None, inputs, options), wrap(targets.first, None, labels, options)
            return self.labelled(targets, {"labels": values}, ids)
        return self.labelled(in_template(targets, inputs), {"labels": in_template(targets, labels).first})


def _start_of(model: Any, given: int | None) -> int:
    config = getattr(model, "config", model)
    if not hasattr(config, "to_dict"):
        raise TypeError(f"model must be a transformers model or its config, not {type(model).__name__}.")
    starts = [decoder_start(each.to_dict()) for each in [config, getattr(model, "generation_config", None)] if each]
    for start in [*starts, given]:
        if start is not None:
            return start
    raise ValueError("This model's config has no decoder_start_token_id. Set it there, or pass decoder_start_id=.")


def _check_start(special: SpecialIds) -> None:
    """Without an opening token, some decoders start with eos and others, as T5's, with pad."""
    if special.edge is None and special.bos is None and special.cls is None and special.pad != closing_id(special):
        raise ValueError(
            f"The target's tokenizer has no edge, bos or cls token, so the decoder could start with its closing token "
            f"or with pad. Pass decoder_start_id={closing_id(special)} for the first; for a pretrained model, pass "
            "model=model."
        )
