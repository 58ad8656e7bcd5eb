"""How a packed batch tells a model where its documents are."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.collate import masks


class Attention(NamedTuple):
    mask: str = "padding"  # or "additive", or "none"
    dtype: torch.dtype = torch.float32  # of an additive mask
    first_position: int = 0  # RoBERTa counts from its pad id + 1
    window: int = 0  # an additive mask replaces the model's own. So layers that see only this far need a second one
    without_cache: bool = False  # a model looks for documents in `position_ids` only under `use_cache=False`
    with_lengths: bool = False  # FlashAttention takes the documents' cumulative lengths


def with_attention(batch: dict[str, Tensor], attention: Attention, causal: bool) -> dict[str, Tensor]:
    """`batch` has a padding mask, and `position_ids` that count from 0."""
    if attention.first_position > 0:
        batch["position_ids"] = batch["position_ids"] + attention.first_position
    if attention.with_lengths:
        bounds, longest = _flash_lengths(batch)
        batch.update({"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds.clone()})
        batch.update({"max_length_q": longest, "max_length_k": longest.clone()})
    if attention.without_cache:
        batch["use_cache"] = torch.tensor(False, device=batch["position_ids"].device)
    if attention.mask == "none":
        batch.pop("attention_mask")
    elif attention.mask == "additive":
        batch["attention_mask"] = masks.additive(batch, causal, attention.dtype)
        if attention.window > 0:
            if torch.jit.is_scripting():
                raise ValueError("This model takes a dict of two masks, which only an eager collator can give.")
            else:
                batch["attention_mask"] = _by_layer_type(batch["attention_mask"], attention.window)
    return batch


def _flash_lengths(batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """They cover every place of the batch, so the padding of a row is a document too."""
    real = batch["attention_mask"]
    counted = torch.where(real, batch["position_ids"], (~real).cumsum(1) - 1)
    bounds, longest = masks.varlen({"attention_mask": torch.ones_like(real), "position_ids": counted})
    return bounds, bounds.new_full([], longest)


def _by_layer_type(mask: Tensor, window: int) -> Any:
    places = torch.arange(mask.size(3), device=mask.device)
    is_far = (places[:, None] - places[None, :]).abs() > window
    return {"full_attention": mask, "sliding_attention": mask.masked_fill(is_far, float("-inf"))}
