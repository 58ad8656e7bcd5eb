"""The fields that `keep=` passes on. Each holds one value for its "row", or one for each "token"."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.ids import read_values
from tokenpipe.layout.batch import PerToken, Rows
from tokenpipe.layout.layout import template_of
from tokenpipe.layout.options import row_limit
from tokenpipe.layout.template import added_count

Kept = dict[str, str | None]


def kept_fields(keep: str | Iterable[str] | Mapping[str, Any]) -> Kept:
    """None where the user did not say what a field holds. Then it is the row's, unless it looks like the tokens'."""
    fields = dict(keep) if isinstance(keep, Mapping) else dict.fromkeys([keep] if isinstance(keep, str) else keep)
    for name, kind in fields.items():
        if kind not in (None, "row", "token"):
            raise ValueError(f'keep= maps a field to "row" or "token", not {name!r} to {kind!r:.60}.')
    return fields


def with_kept_tokens(rows: Rows, columns: Columns, keep: Kept) -> Rows:
    """The values of a pair are those of its first text, followed by those of its second."""
    for name in (name for name, kind in keep.items() if kind == "token"):
        first, second = rows.first, rows.second
        both = first if second is None else Ragged(first.values, first.offsets + second.offsets)
        values = read_values(columns.field(name, "keep"), both, name).values
        if second is not None:
            sizes = torch.stack([first.lengths(), second.lengths()], 1).flatten()
            is_first = (torch.arange(len(sizes), device=sizes.device) % 2 == 0).repeat_interleave(sizes)
            values = torch.cat([values[is_first], values[~is_first]])
        rows = rows._replace(per_token=[*rows.per_token, PerToken(name, values, 0)])
    return rows


def kept_values(name: str, values: list[Any]) -> Any:
    """Numbers and arrays of them as a tensor, and all else as a list."""
    if not values or not _is_numeric(values[0]):
        return values
    if {*map(type, values)} <= {int, float, bool}:
        return _tensor(values)
    tensors: list[Tensor] = []
    for number, value in enumerate(values):
        if not _is_numeric(value):
            raise TypeError(f"The field {name!r} holds numbers in row 0, but {value!r:.60} in row {number}.")
        tensors.append(value if isinstance(value, Tensor) else _tensor(value))
        if tensors[-1].shape != tensors[0].shape:
            raise ValueError(
                f"The field {name!r} has the shape {tuple(tensors[0].shape)} in row 0, but {tuple(tensors[-1].shape)} "
                f'in row {number}. If it holds a value for each token, pass keep={{{name!r}: "token"}}.'
            )
    if len({each.dtype for each in tensors}) > 1 and {*map(type, values)} <= {list, tuple, int, float, bool}:
        return _tensor(values)  # to stack them would round whole numbers to float32
    return torch.stack(tensors)


def refuse_token_values(name: str, values: Any, batch: dict[str, Tensor], columns: Columns, collator: Any) -> None:
    """If a field has as many values as the rows have tokens, and those were cut or moved, it is out of line."""
    if isinstance(values, Tensor) and values.dim() in (2, 3) and "attention_mask" in batch:
        mask = batch["attention_mask"]
        if mask.numel() > 0 and _were_moved(values.size(1), mask.cpu(), columns, collator):
            raise row_error(
                0,
                f" has as many values in {name!r} as it has tokens, and the tokens were cut or moved by padding. "
                f'To cut and pad the values with them, pass keep={{{name!r}: "token"}}. To keep the values as they '
                f'are, pass keep={{{name!r}: "row"}}.',
            )


def _were_moved(size: int, mask: Tensor, columns: Columns, collator: Any) -> bool:
    """Whether rows of `size` tokens stand elsewhere in the batch than in the columns."""
    if "attention_mask" in columns and all(len(row) == size for row in columns["attention_mask"]):
        return mask.tolist() != [list(map(bool, row)) for row in columns["attention_mask"]]
    layout, is_shifted = collator.layout(), not mask[:, 0].all()
    limit = row_limit(layout.options)
    if is_shifted and size == mask.size(1):
        return True
    if is_shifted or (mask.size(1) >= limit and 2 * size > limit):
        with suppress(TypeError, ValueError):  # the rows are not texts
            whole = collator.overrides()._replace(truncation="none", overlap=None)
            rows = collator.encode(*columns.texts(collator.text_field(columns)), whole)
            counts = rows.first.lengths() + (0 if rows.second is None else rows.second.lengths())
            added = max(added_count(template_of(layout, rows.second is not None)), sum(map(len, collator.ends(layout))))
            is_cut = bool((counts + added > limit).any())
            return (is_shifted or is_cut) and any(bool((counts + more == size).all()) for more in (0, added))
    return False


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_numeric(value[0])
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float | complex | Tensor)


def _tensor(value: Any) -> Tensor:
    """Python's floats become float32, unless that loses digits before the third decimal, as of a timestamp."""
    tensor = torch.as_tensor(value, device="cpu")
    if tensor.dtype == torch.float32 and not isinstance(value, np.ndarray | np.generic):
        exact = torch.as_tensor(value, dtype=torch.float64, device="cpu")
        if ((exact.abs() >= 1 << 24) & exact.isfinite() | ((exact - tensor).abs() > 1e-3)).any():
            return exact
    return tensor
