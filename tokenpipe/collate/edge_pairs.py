"""Next-token prediction, with one edge token for both ends of a row."""

import operator
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.ops.layout import Template, pad, wrap
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.device import deliver


class EdgePairs(Collator):
    """`input_ids` are the edge and the tokens; `targets` are the tokens and the edge.

    A row cut by `max_length` has not ended, so its last target is its true next token.

    >>> import tokenpipe as tp
    >>> batch = EdgePairs(tp.WordTokenizer.fit(["a b c"]))(["a b c", "a"])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[1, 3, 4, 5], [1, 3, 0, 0]], [[3, 4, 5, 1], [3, 1, -100, -100]])
    """

    def __init__(self, tokenizer: Tokenizer, *, ignore_index: int = -100, **options: Any) -> None:
        super().__init__(tokenizer, **options)
        self.ignore_index = operator.index(ignore_index)
        self._opening_id(), self._closing_id()

    def forward(self, rows: list[str]) -> dict[str, Tensor]:
        tokenizer, request = self.tokenizer, self._request()
        layout, device = request.layout, tokenizer._device()
        ids = self._ids(rows, device)
        nothing: list[int] = []
        inputs = wrap(ids, None, Template([self._opening_id()], nothing, nothing, False), layout)
        targets = wrap(ids, None, Template(nothing, nothing, [self._closing_id()], False), layout)
        batch = tokenizer._pad(inputs, request)
        batch["targets"] = pad(targets, layout, self.ignore_index, torch.int64)[0]
        return deliver(batch, device)
