"""From one text to another, for an encoder and a decoder."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator, check_tokenizer
from tokenpipe.collate.next_token import shifted
from tokenpipe.ops.layout import check_count, pad
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.batching import check_pairs
from tokenpipe.tokenizers.request import override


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
        self._decoder_opening(), self.target_tokenizer._closing_id()

    def _decoder_opening(self) -> list[int]:
        start = self.decoder_start_id
        if start is None:
            return [self.target_tokenizer._opening_id()]
        return [start] + self.target_tokenizer._own_opening()  # noqa: RUF005

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        source, target, request = self.tokenizer, self.target_tokenizer, self._request()
        sources, targets = self._both(rows, pairs)
        source_ids, target_ids = source._row_ids(sources, device), target._row_ids(targets, device)
        check_pairs(source_ids, target_ids)
        batch = source._batch_of(source_ids, None, request)

        request = override(
            target._request,
            target.vocab_size,
            self.max_target_length,
            self.padding,
            self.pad_to_multiple_of,
            "right",
            self.truncation,
            self.dtype,
        )
        inputs, labels = shifted(target_ids, self._decoder_opening(), target._closing_id(), request.layout)
        decoder = target._pad(inputs, request)
        batch["decoder_input_ids"], batch["decoder_attention_mask"] = decoder["input_ids"], decoder["attention_mask"]
        batch["labels"] = pad(labels, request.layout, self.ignore_index, torch.int64)[0]
        return batch
