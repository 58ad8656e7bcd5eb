"""Next-token prediction for transformers' models, which shift the labels themselves."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.next_token import NextToken
from tokenpipe.ops.indexing import fails, first_set
from tokenpipe.ops.layout import Template, wrap
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer


class CausalLM(NextToken):
    """`labels` are the `input_ids`, unshifted. A document ends with eos, unless it was cut.

    Of a (prompt, completion) pair, only the completion is learnt.

    >>> import tokenpipe as tp
    >>> batch = CausalLM(tp.WordTokenizer.fit(["a b c"]))([("a b", "c"), ("a", "b")])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[3, 4, 5, 1], [3, 4, 1, 0]], [[-100, -100, 5, 1], [-100, 4, 1, -100]])
    """

    def __init__(
        self, tokenizer: Tokenizer, *, pack: str | None = None, return_attention_mask: bool = True, **options: Any
    ) -> None:
        super().__init__(tokenizer, "labels", pack, **options)
        if pack is None and not return_attention_mask:
            raise ValueError("Only a packed batch can do without its attention_mask.")
        self.return_attention_mask = return_attention_mask
        self._template()

    def _template(self) -> Template:
        opening = self.tokenizer._own_opening()
        closing = [self.tokenizer._closing_id()] if self.tokenizer.add_eos else opening[:0]
        return Template(opening, opening[:0], closing, False)

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> tuple[Ragged, Ragged]:
        first, second = self._read(rows, pairs, device)
        template, layout = self._template(), self._document_layout()
        inputs = wrap(first, second, template, layout)
        if second is None:
            max_length = layout.max_length
            if max_length is not None and max_length == 1 and layout.truncation != "none":
                raise ValueError("max_length=1 leaves nothing to learn: a row's first token is never predicted.")
            return inputs, inputs

        prompts = Ragged(torch.full_like(first.values, self.ignore_index, dtype=torch.int64), first.offsets)
        ignored = [self.ignore_index] * len(template.opening)
        labels = wrap(prompts, second, Template(ignored, template.middle, template.closing, False), layout)
        whole = first.lengths() + second.lengths() + len(template.opening) + len(template.closing)
        if layout.truncation == "left":
            lost = (inputs.lengths() < whole) & (inputs.lengths() < 2)
        else:
            lost = (inputs.lengths() < whole) & (inputs.lengths() <= (first.lengths() + len(ignored)).clamp(min=1))
        if fails(lost, "A row has nothing to learn within max_length."):
            row = first_set(lost)
            raise ValueError(
                f"Row {row} has nothing to learn within max_length={layout.max_length}: its prompt alone has "
                f'{int(first.lengths()[row])} tokens. Raise max_length, or cut prompts with truncation="left".'
            )
        return inputs, labels

    def _finished(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.pack is None and self._request().layout.padding_side == "left":
            batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
        if "position_ids" in batch:  # a first token would be predicted from padding, or from another document
            batch["labels"].masked_fill_(batch["position_ids"] == 0, self.ignore_index)
        if not self.return_attention_mask:
            batch.pop("attention_mask")
        return batch
