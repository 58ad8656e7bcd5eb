"""Rows that are dicts: picking the text, and passing other fields on."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.cells.matrices import GENE_IDS
from tokenpipe.core.ragged import Ragged
from tokenpipe.tokenizers.device import moved_to


def are_records(rows: Any) -> bool:
    return not isinstance(rows, Ragged) and len(rows) > 0 and isinstance(rows[0], Mapping)


def pick_field(rows: Any, field: str | Sequence[str] | None) -> Any:
    """Of rows that are dicts, the named field: by default their only one, or "text"."""
    if not are_records(rows):
        return rows
    if field is None:
        if "text" not in rows[0] and GENE_IDS in rows[0]:
            raise TypeError(
                "These rows are cells. In the place of the tokenizer, pass tok.for_genes(dataset.gene_ids)."
            )
        field = next(iter(rows[0])) if len(rows[0]) == 1 else "text"
    if isinstance(field, str):
        return column(rows, field, "field")
    return list(zip(*(column(rows, name, "field") for name in field), strict=True))


def column(rows: Sequence[Any], name: str, option: str | None) -> list[Any]:
    """The values of one field. `option` is the argument that named it, if one did."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} is not a dict, so it has no field {name!r}: {row!r:.60}")
        if name not in row:
            raise ValueError(
                f"Row {number} has no field {name!r}. "
                + (f"Choose from {list(row)} with {option}=. " if row and option else f"Its fields are {list(row)}. ")
                + "With transformers' Trainer, set remove_unused_columns=False, or it drops the fields first."
            )
    return [row[name] for row in rows]


def with_kept(batch: dict[str, Any], rows: Any, names: Sequence[str], device: torch.device) -> dict[str, Any]:
    """The batch with these fields of its rows: numbers and arrays of them as a tensor, all else as a list."""
    has_windows = bool(names) and "row_index" in batch  # and not a field of that name
    for name in names:
        if name in batch:
            raise ValueError(f"keep= names {name!r}, which the collator makes itself. Rename that field.")
        if isinstance(rows, Ragged):
            raise TypeError("keep= takes fields of rows that are dicts, and a Ragged has none.")
        values: Any = column(rows, name, "keep")
        values = _stacked(values, name) if values and _is_numeric(values[0]) else values
        if has_windows:  # each window has those of its row
            numbers = batch["row_index"].tolist()
            values = values[numbers] if isinstance(values, Tensor) else [values[number] for number in numbers]
        batch[name] = moved_to(values, device) if isinstance(values, Tensor) else values
    return batch


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_numeric(value[0])
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, Number | Tensor)


def _stacked(values: list[Any], name: str) -> Tensor:
    tensors: list[Tensor] = []
    for number, value in enumerate(values):
        if not _is_numeric(value):
            raise TypeError(f"The field {name!r} holds numbers in row 0, but {value!r:.60} in row {number}.")
        tensors.append(torch.as_tensor(value, device=value.device if isinstance(value, Tensor) else "cpu"))
        if tensors[-1].shape != tensors[0].shape:
            shapes = [tuple(tensor.shape) for tensor in (tensors[0], tensors[-1])]
            raise ValueError(f"The field {name!r} has the shape {shapes[0]} in row 0, but {shapes[1]} in row {number}.")
    return torch.stack(tensors)
