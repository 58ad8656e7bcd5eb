"""Attention masks for a batch, named by who takes them.

A token attends within its document, and a pad to itself alone, so no query is ever fully masked. Documents begin
where `position_ids` restart. `decoder=True` takes the decoder's side of a `Seq2Seq` batch.
"""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.core.indexing import as_size, extend, fails, offsets_of, positions
from tokenpipe.core.tracing import is_traced

__all__ = ["additive", "flex", "key_padding", "sdpa", "transformer", "varlen"]


def key_padding(batch: dict[str, Tensor], decoder: bool = False) -> Tensor:
    """Rows x length, True on padding: a `key_padding_mask`. A row without tokens keeps its first key.

    For packed rows, or for a causal model with left padding, use `transformer`.
    """
    real, opens = _real_and_opening(batch, decoder)
    problem = "A key padding mask cannot keep packed documents apart. Use tp.masks.transformer instead."
    if not decoder and "position_ids" in batch and fails(opens.sum(1) > 1, problem):
        raise ValueError(problem)
    return ~(real | _first_of_empty_rows(real))


def transformer(batch: dict[str, Tensor], heads: int, causal: bool = False, decoder: bool = False) -> Tensor:
    """(Rows * heads) x length x length, True where attention is barred: for `nn.Transformer` and its parts.

    It covers the padding too, so pass no key padding mask beside it.
    """
    return (~sdpa(batch, causal, decoder)).expand(-1, heads, -1, -1).flatten(0, 1)


def sdpa(batch: dict[str, Tensor], causal: bool = False, decoder: bool = False) -> Tensor:
    """Rows x 1 x length x length, True where attention is allowed: for `F.scaled_dot_product_attention`."""
    documents = _documents(batch, decoder)
    if not torch.jit.is_scripting():
        _check_memory(documents, 2)
    allowed = documents[:, None, :, None] == documents[:, None, None, :]
    return allowed.tril() if causal else allowed


def additive(
    batch: dict[str, Tensor], causal: bool = False, dtype: torch.dtype = torch.float32, decoder: bool = False
) -> Tensor:
    """Rows x 1 x length x length, 0 or minus infinity: an `attention_mask` for transformers, in the model's dtype."""
    if not torch.jit.is_scripting():
        _check_memory(_documents(batch, decoder), dtype.itemsize + 1)
    allowed = sdpa(batch, causal, decoder)
    return torch.full_like(allowed, float("-inf"), dtype=dtype).masked_fill_(allowed, 0)


def flex(batch: dict[str, Tensor], causal: bool = False, decoder: bool = False) -> Any:
    """A `block_mask` for `flex_attention`."""
    from torch.nn.attention.flex_attention import create_block_mask  # slow to import

    documents = _documents(batch, decoder)
    rows, length = documents.shape
    padded = torch.nn.functional.pad(documents, [0, -length % 128])  # a kernel asks about whole blocks

    def allowed(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        same = padded[row, query] == padded[row, key]
        return same & (key <= query) if causal else same

    return create_block_mask(allowed, rows, None, length, length, device=documents.device)


def varlen(batch: dict[str, Tensor], decoder: bool = False) -> tuple[Tensor, int]:
    """The int32 cumulative lengths of the documents in `states[attention_mask]`, and the longest.

    If the batch has no mask, they cover `states.flatten(0, 1)`, and the padding of a row counts as one document.
    """
    real, opens = _real_and_opening(batch, decoder)
    if not decoder and "attention_mask" not in batch:  # padding is the positions at a row's end that never count up
        is_padding = (~opens).flip(1).cumsum(1).flip(1) == 0
        opens = opens & (is_padding.cumsum(1) <= 1)
    starts = positions((opens | _first_of_empty_rows(real)).flatten())
    bounds = offsets_of(real.flatten())[extend(starts, 0, 1, real.numel())]
    return bounds.int(), as_size(extend(bounds[1:] - bounds[:-1], 0, 1).max())


def _real_and_opening(batch: dict[str, Tensor], decoder: bool) -> tuple[Tensor, Tensor]:
    """Which tokens are not padding, and which of those open a document."""
    if isinstance(batch, Tensor):
        raise TypeError('A mask is made from the whole batch, or from {"attention_mask": tensor}.')
    name = "decoder_attention_mask" if decoder else "attention_mask"
    has_positions = not decoder and "position_ids" in batch
    if name not in batch and not has_positions:
        raise ValueError(f"This batch has no {name}.")
    real = batch[name] != 0 if name in batch else torch.ones_like(batch["position_ids"], dtype=torch.bool)
    if real.dim() != 2:
        raise ValueError(f"The {name} must be rows x length, as a tokenizer gives it, not {list(real.shape)}.")
    opens = real.cumsum(1) == 1
    if has_positions:
        opens = opens | (batch["position_ids"] != batch["position_ids"].roll(1, 1) + 1)
    return real, real & opens


def _documents(batch: dict[str, Tensor], decoder: bool) -> Tensor:
    """For each token its document's number from 1, and for each pad a negative one of its own."""
    real, opens = _real_and_opening(batch, decoder)
    return torch.where(real, opens.cumsum(1), -(~real).cumsum(1))


def _first_of_empty_rows(real: Tensor) -> Tensor:
    return (torch.arange(real.size(1), device=real.device) == 0) & (real.sum(1, keepdim=True) == 0)


def _check_memory(documents: Tensor, cell_bytes: int) -> None:
    if is_traced() or (size := documents.numel() * documents.size(1) * cell_bytes) < 1 << 28:
        return
    try:
        documents.new_empty([size], dtype=torch.uint8)
    except RuntimeError:
        rows, length = documents.shape
        raise ValueError(
            f"A square mask for {rows} rows of {length} tokens takes {size / 1e9:,.1f} GB, which cannot be allocated. "
            "Use fewer or shorter rows. Or use a form without such a mask: model= in a packing collator, "
            "tp.masks.flex or tp.masks.varlen."
        ) from None
