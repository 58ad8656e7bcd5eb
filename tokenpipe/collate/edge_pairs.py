"""Next-token prediction, with one edge token for both ends of a row."""

from typing import Any

import torch

from tokenpipe.collate.next_token import NextToken, shifted
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer


class EdgePairs(NextToken):
    """`input_ids` are the edge and the tokens; `targets` are the tokens and the edge.

    A row cut by `max_length` has not ended, so its last target is its true next token.

    >>> import tokenpipe as tp
    >>> batch = EdgePairs(tp.WordTokenizer.fit(["a b c"]))(["a b c", "a"])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[1, 3, 4, 5], [1, 3, 0, 0]], [[3, 4, 5, 1], [3, 1, -100, -100]])
    """

    def __init__(self, tokenizer: Tokenizer, *, pack: str | None = None, **options: Any) -> None:
        super().__init__(tokenizer, "targets", pack, **options)
        tokenizer._opening_id(), tokenizer._closing_id()

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> tuple[Ragged, Ragged]:
        texts, seconds = self._unzip(rows, pairs)
        if seconds is not None:
            raise TypeError("EdgePairs takes one text a row. For prompts and completions, use CausalLM.")
        ids = self.tokenizer._row_ids(texts, device)
        return shifted(ids, [self.tokenizer._opening_id()], self.tokenizer._closing_id(), self._document_layout())
