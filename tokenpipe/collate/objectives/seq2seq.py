"""From one text to another, for an encoder and a decoder."""

from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator, check_tokenizer
from tokenpipe.collate.next_token import in_template, shifted
from tokenpipe.collate.stored_ids import check_origins
from tokenpipe.core.checks import check_count
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import Layout, SpecialIds, closing_id, opening_id, own_opening
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.repeats import without_ends
from tokenpipe.layout.rows import check_pairs
from tokenpipe.tokenizers.base import Tokenizer


class Seq2Seq(Collator):
    """Collates (source, target) pairs. `labels` hold, at each position of the decoder, the token that follows.

    The decoder starts with the target's opening token; or with `decoder_start_id`, and then what its tokenizer opens
    a row with, as BART does. Targets are cut to `max_target_length` and padded on the right.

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
        **options: Any,
    ) -> None:
        super().__init__(check_tokenizer(self, source_tok), **options)
        self.target_tokenizer = check_tokenizer(self, source_tok if target_tok is None else target_tok)
        length = self.max_length if max_target_length is None else max_target_length
        self.max_target_length = None if length is None else check_count("max_target_length", length, 1)
        self.decoder_start_id = (
            None if decoder_start_id is None else check_count("decoder_start_id", decoder_start_id, 0)
        )
        layout = self.target_tokenizer.row_encoder.layout
        closing_id(layout.special)
        self._decoder_opening(layout)
        if decoder_start_id is None:
            _check_start(layout.special)

    def _decoder_opening(self, layout: Layout) -> list[int]:
        start = self.decoder_start_id
        return [opening_id(layout.special)] if start is None else [start] + own_opening(layout)  # noqa: RUF005

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these pairs. A scripted collator takes the sources and the targets as two lists."""
        if not torch.jit.is_scripting():
            return self.collate(Columns(rows, pairs))
        if pairs is None and len(rows) > 0:
            raise TypeError("Each row must be a pair: pass the targets as a second list.")
        return self.delivered(self.laid_out(self._with_targets(self.read(rows), rows if pairs is None else pairs)))

    def examples(self, columns: Columns) -> dict[str, Rows]:
        sources, targets = columns.texts(self.text_field(columns), True)
        check_origins(targets, self, self.target_tokenizer)
        return self._with_targets(self.read_field(columns, sources), targets)

    def _with_targets(self, sources: Rows, texts: list[str]) -> dict[str, Rows]:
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
        targets = encoder.read(texts, None, given, self.tokenizer.output_device(), True)
        check_pairs(sources.first, targets.first)
        opening, closing = self._decoder_opening(targets.layout), [closing_id(targets.layout.special)]
        if encoder.may_hold_special(texts, None):
            targets = without_ends(
                without_ends(targets, encoder.opening, encoder.closing, True), opening[-1:], closing, True
            )
        inputs, labels = shifted(opening, closing)
        decoder = self.labelled(in_template(targets, inputs), {"labels": in_template(targets, labels).first})
        return {"input_ids": sources, "decoder_input_ids": decoder}


def _check_start(special: SpecialIds) -> None:
    """Without an opening token, some decoders start with eos and others, as T5's, with pad."""
    if special.edge is None and special.bos is None and special.cls is None and special.pad != closing_id(special):
        raise ValueError(
            f"The target's tokenizer has no edge, bos or cls token, so the decoder could start with its closing token "
            f"or with pad. Pass decoder_start_id={closing_id(special)} for the first; for a pretrained model, pass "
            "decoder_start_id=model.config.decoder_start_token_id."
        )
