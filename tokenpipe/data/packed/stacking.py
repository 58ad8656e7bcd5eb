"""Rows that give the model's batch when a loader or a trainer stacks them.

Some entries of a batch are not a stack of rows: `use_cache`, FlashAttention's lengths, a dict of masks. In a row, a
`ForBatch` stands for each of those.
"""

from collections import UserDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # PyTorch's docs name it as the way to extend

from tokenpipe.collate.attention import Attention, with_attention
from tokenpipe.collate.collator import Collator
from tokenpipe.core.forks import cached_property

_SAME_ROW = Tensor.to, Tensor.cuda, Tensor.cpu, Tensor.pin_memory, Tensor.clone, Tensor.unsqueeze, Tensor.__getitem__


class ForBatch(Tensor):
    """A row's positions, with -1 on padding. `torch.stack` gives the entry of those rows' batch."""

    entry: tuple[str, Any, bool]  # its key, the collator's `attention`, and whether that is causal

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.stack:
            key, attention, causal = arguments[0][0].entry
            positions = torch.stack([row.as_subclass(Tensor) for row in arguments[0]])
            batch = {"position_ids": positions.clamp(min=0), "attention_mask": positions >= 0}
            return with_attention(batch, Attention(*attention), causal)[key]
        result = super().__torch_function__(function, types, arguments, options)
        if not isinstance(result, cls):
            return result
        if function not in _SAME_ROW:
            return result.as_subclass(Tensor)
        vars(result).update(vars(arguments[0]))
        return result

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __bool__(self) -> bool:
        """For `use_cache`, if one row is made a batch in another way."""
        return False


class Batch:
    def __init__(self, collator: Collator, packed: dict[str, Tensor]) -> None:
        self.collator, self.packed, self.delivered = collator, packed, collator.delivered(packed.copy())

    def row(self, number: int) -> dict[str, Tensor]:
        return {
            key: value[number] if isinstance(value, Tensor) and value.dim() > 1 else self._for_batch(key, number)
            for key, value in self.delivered.items()
        }

    def _for_batch(self, key: str, number: int) -> ForBatch:
        positions = self.packed["position_ids"][number].where(self.packed["attention_mask"][number], -1)
        row = (torch.zeros_like(positions) if key == "use_cache" else positions).as_subclass(ForBatch)
        row.entry = key, self.collator.attention, self.collator.causal
        return row


class LoaderRow(UserDict[str, Any]):
    """A row that is taken out of its batch only if someone looks at it. Trainer drops keys of a real dict."""

    def __init__(self, batch: Batch, number: int) -> None:
        self.batch, self.number = batch, number

    @cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return self.batch.row(self.number)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)

    def copy(self) -> Any:
        return self.data.copy()

    __copy__ = copy


def _collate(rows: Sequence[Any], **_: Any) -> Any:
    batch = rows[0].batch
    for number, row in enumerate(rows):
        if type(row) is not LoaderRow or row.batch is not batch or row.number != number or "data" in vars(row):
            break
    else:
        if len(rows) == len(batch.packed["input_ids"]):
            return batch.delivered
    return default_collate([dict(row) for row in rows])


default_collate_fn_map[LoaderRow] = _collate
