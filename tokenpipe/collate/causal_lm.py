"""Next-token prediction for transformers' models, which shift the labels themselves."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.labelled import bring_labels, own_documents
from tokenpipe.collate.next_token import Documents, NextToken
from tokenpipe.collate.packed_mask import mask_settings, with_mask
from tokenpipe.core.indexing import fails, first_set
from tokenpipe.layout.batch import position_ids
from tokenpipe.layout.layout import Layout, closing_id, own_opening
from tokenpipe.layout.rows import rows_like
from tokenpipe.layout.template import Template, around, opening_of, wrap
from tokenpipe.tokenizers.base import Tokenizer


class CausalLM(NextToken):
    """`labels` are the `input_ids`, unshifted. A document ends with eos, unless it was cut.

    Of a (prompt, completion) pair, only the completion is learnt. Dicts with their own `input_ids` and `labels` are
    taken as they are. With `pack`, say what keeps the documents of a row apart: `return_attention_mask="additive"`
    gives a mask of `mask_dtype` that does so in `model(**batch)`.

    >>> import tokenpipe as tp
    >>> batch = CausalLM(tp.WordTokenizer.fit(["a b c"]))([("a b", "c"), ("a", "b")])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[3, 4, 5, 1], [3, 4, 1, 0]], [[-100, -100, 5, 1], [-100, 4, 1, -100]])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        pack: str | None = None,
        return_attention_mask: bool | str | None = None,
        mask_dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, "labels", pack, **options)
        self._template(self._layout(), False)
        self.return_attention_mask, self.mask_dtype = mask_settings(return_attention_mask, mask_dtype, pack is not None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"mask_dtype": None} | state)  # which the first release lacked

    def _template(self, layout: Layout, paired: bool) -> Template:
        return _template(layout, paired)

    @staticmethod
    def _templates(layout: Layout) -> tuple[Template, Template] | None:
        options = layout.options
        needs_more = options.padding_side == "left" or options.return_position_ids or options.max_length == 1
        return None if needs_more else (_template(layout, False), _template(layout, False))

    def _documents(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> Documents:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if pairs is None and bring_labels(rows, self.field):
                return own_documents(rows, self.tokenizer.row_encoder.decoder, self._layout(), self.ignore_index)
        first, second, layout, _, _ = self._read_bare(rows, pairs, device)
        template, options = _template(layout, second is not None), layout.options
        inputs = wrap(first, second, template, options)
        if second is None:
            max_length = options.max_length
            if max_length is not None and max_length == 1 and options.truncation != "none":
                raise ValueError("max_length=1 leaves nothing to learn: a row's first token is never predicted.")
            return Documents(inputs, inputs, layout)

        prompts = rows_like(first, torch.full_like(first.values, self.ignore_index, dtype=torch.int64), first.offsets)
        opening = len(opening_of(template))
        unlearnt = Template([self.ignore_index] * opening + template.items[opening:], False)
        labels = wrap(prompts, second, unlearnt, options)
        is_cut = inputs.lengths() < first.lengths() + second.lengths() + len(template.items) - 2
        if options.truncation == "left":
            lost = is_cut & (inputs.lengths() < 2)
        else:
            lost = is_cut & (inputs.lengths() <= (first.lengths() + opening).clamp(min=1))
        if fails(lost, "A row has nothing to learn within max_length."):
            row = first_set(lost)
            raise ValueError(
                f"Row {row} has nothing to learn within max_length={options.max_length}: its prompt alone has "
                f'{int(first.lengths()[row])} tokens. Raise max_length, or cut prompts with truncation="left".'
            )
        return Documents(inputs, labels, layout)

    def _finished(self, batch: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
        if self.pack is None and (layout.options.padding_side == "left" or layout.options.return_position_ids):
            batch["position_ids"] = position_ids(batch["attention_mask"])
        if "position_ids" in batch:  # a first token would be predicted from padding, or from another document
            batch["labels"].masked_fill_(batch["position_ids"] == 0, self.ignore_index)
        return batch

    def _with_mask(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return with_mask(batch, self.return_attention_mask, self.mask_dtype)


def _template(layout: Layout, paired: bool) -> Template:
    opening = own_opening(layout)
    return around(opening, [closing_id(layout.special)] if layout.templates.add_eos else opening[:0], paired, False)
