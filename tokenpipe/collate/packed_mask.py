"""The `attention_mask` of a packed batch, for any collator that feeds transformers' decoders."""

import warnings
from typing import Optional

import torch
from torch import Tensor

from tokenpipe.collate import masks


def mask_settings(form: bool | str | None, dtype: torch.dtype | None, packs: bool) -> tuple[bool, torch.dtype | None]:
    """The arguments of `with_mask`, from a collator's `return_attention_mask` and `mask_dtype`."""
    if form not in (None, True, False, "additive"):
        raise ValueError(f'return_attention_mask must be True, False or "additive", not {form!r:.60}.')
    if not packs and form not in (None, True):
        raise ValueError(
            f"return_attention_mask={form!r} needs pack=. Only a packed batch can do without the usual mask."
        )
    if form == "additive":
        if dtype not in (None, torch.float32, torch.bfloat16, torch.float16, torch.float64):
            raise TypeError(f"mask_dtype must be the model's floating type, such as torch.bfloat16, not {dtype!r:.60}.")
        return True, dtype or torch.float32
    if dtype is not None:
        raise ValueError('mask_dtype= needs return_attention_mask="additive".')
    if packs and form is None:
        warnings.warn(
            "In model(**batch), and so in Trainer, packed documents will attend to each other. To keep them apart, "
            'pass return_attention_mask="additive". If you make the mask yourself with tp.masks, pass '
            "return_attention_mask=True.",
            stacklevel=3,
        )
    return form is None or bool(form), None


def with_mask(batch: dict[str, Tensor], has_mask: bool, additive_dtype: Optional[torch.dtype]) -> dict[str, Tensor]:
    """The batch with its padding mask, with a causal one that keeps its documents apart, or with none."""
    if not has_mask:
        batch.pop("attention_mask")
    elif additive_dtype is not None:
        batch["attention_mask"] = masks.additive(batch, causal=True, dtype=additive_dtype)
    return batch
