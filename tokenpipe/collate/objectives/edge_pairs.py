"""Next-token prediction, with one edge token for both ends of a row."""

from typing import Any

import torch

from tokenpipe.collate.collator import Collator
from tokenpipe.collate.next_token import in_template, shifted
from tokenpipe.layout.batch import Matrices, Matrix, Rows, input_ids
from tokenpipe.layout.layout import Layout, closing_id, opening_id
from tokenpipe.tokenizers.base import Tokenizer


class EdgePairs(Collator):
    """`input_ids` are the edge and the tokens; `targets` are the tokens and the edge.

    A row cut by `max_length` has not ended, so its last target is its true next token.
    With `overlap`, a long row becomes several windows, and each token is a target in only one of them.

    >>> import tokenpipe as tp
    >>> batch = EdgePairs(tp.WordTokenizer.fit(["a b c"]))(["a b c", "a"])
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[1, 3, 4, 5], [1, 3, 0, 0]], [[3, 4, 5, 1], [3, 1, -100, -100]])
    """

    causal = True

    def __init__(self, tokenizer: Tokenizer, *, pack: str | None = None, **options: Any) -> None:
        if options.get("model") is None and options.get("return_attention_mask") is None:
            options["return_attention_mask"] = True  # for tp.masks, since the model is the user's own
        super().__init__(tokenizer, pack=pack, **options)
        self.ends(self.layout())

    def ends(self, layout: Layout) -> tuple[list[int], list[int]]:
        return [opening_id(layout.special)], [closing_id(layout.special)]

    def objective(self, rows: Rows) -> dict[str, Rows]:
        if rows.second is not None:
            raise TypeError("EdgePairs takes one text a row. For prompts and completions, use CausalLM.")
        inputs, targets = shifted(*self.ends(rows.layout))
        return {"input_ids": self.labelled(in_template(rows, inputs), {"targets": in_template(rows, targets).first})}

    @staticmethod
    def matrices(layout: Layout, ignore_index: int) -> Matrices | None:
        inputs, targets = shifted([opening_id(layout.special)], [closing_id(layout.special)])
        each = [input_ids(layout, inputs), Matrix("targets", targets, ignore_index, torch.int64)]
        return None if layout.options.return_position_ids else Matrices(layout.options, each)
