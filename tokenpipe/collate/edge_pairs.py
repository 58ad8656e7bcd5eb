"""Next-token prediction, with one edge token for both ends of a row."""

from typing import Any

import torch

from tokenpipe.collate.next_token import Documents, NextToken, shifted
from tokenpipe.layout.layout import Layout, closing_id, opening_id
from tokenpipe.layout.template import Template, around, wrap
from tokenpipe.tokenizers.base import Tokenizer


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
        _templates(self._layout())

    @staticmethod
    def _templates(layout: Layout) -> tuple[Template, Template]:
        return _templates(layout)

    def _template(self, layout: Layout, paired: bool) -> Template:
        return around([opening_id(layout.special)], [closing_id(layout.special)], paired, False)

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> Documents:
        texts, seconds = self._unzip(rows, pairs)
        if seconds is not None:
            raise TypeError("EdgePairs takes one text a row. For prompts and completions, use CausalLM.")
        ids, _, layout, _, _ = self._read_bare(texts, None, device)
        (inputs, targets), options = _templates(layout), layout.options
        return Documents(wrap(ids, None, inputs, options), wrap(ids, None, targets, options), layout)


def _templates(layout: Layout) -> tuple[Template, Template]:
    return shifted([opening_id(layout.special)], closing_id(layout.special))
