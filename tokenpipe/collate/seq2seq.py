"""From one text to another, for an encoder and a decoder."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator, check_tokenizer
from tokenpipe.collate.next_token import shifted
from tokenpipe.collate.repeats import without_repeats
from tokenpipe.core.checks import check_count
from tokenpipe.layout.batch import padded_ids, to_batch
from tokenpipe.layout.layout import Layout, SpecialIds, closing_id, opening_id, own_opening
from tokenpipe.layout.options import overrides, refuse_windows
from tokenpipe.layout.padding import wrap_and_pad
from tokenpipe.layout.rows import check_pairs
from tokenpipe.layout.template import around, wrap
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

    def __init__(
        self,
        source_tok: Tokenizer,
        target_tok: Tokenizer | None = None,
        *,
        max_target_length: int | None = None,
        decoder_start_id: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(source_tok, **options)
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

    def _needs_pairs(self) -> bool:
        return True

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        sources, targets = self._both(rows, pairs)
        for_targets = overrides(
            self.max_target_length,
            self.padding,
            self.pad_to_multiple_of,
            "right",
            self.truncation,
            self.dtype,
            return_offsets=False,
        )
        source, target_encoder = self._read(sources, None, device), self.target_tokenizer.row_encoder
        target = target_encoder.read(targets, None, for_targets, device, True)
        opening, closing = self._decoder_opening(target.layout), closing_id(target.layout.special)
        if not torch.jit.is_scripting():
            target_encoder.misreadings.check_ends(targets)
        if target_encoder.may_hold_special(targets, None):
            target = without_repeats(target, around(opening, [closing], False, False))
        ids, layout = target.first, target.layout
        check_pairs(source.first, ids)

        refuse_windows(source.layout.options)
        batch = to_batch(source)
        inputs, labels = shifted(opening, closing)
        decoder = padded_ids(wrap(ids, None, inputs, layout.options), layout)
        batch["decoder_input_ids"], batch["decoder_attention_mask"] = decoder["input_ids"], decoder["attention_mask"]
        batch["labels"] = wrap_and_pad(ids, None, labels, layout.options, self.ignore_index, torch.int64)[0]
        return batch


def _check_start(special: SpecialIds) -> None:
    """Without an opening token, some decoders start with eos and others, as T5's, with pad."""
    if special.edge is None and special.bos is None and special.cls is None and special.pad != closing_id(special):
        raise ValueError(
            f"The target's tokenizer has no edge, bos or cls token, so the decoder could start with its closing token "
            f"or with pad. Pass decoder_start_id={closing_id(special)} for the first; for a pretrained model, pass "
            "decoder_start_id=model.config.decoder_start_token_id."
        )
