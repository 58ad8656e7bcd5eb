"""Rows of ids in any form, as a `Ragged` of int64."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.validation import validate_offsets
from tokenpipe.engines.choice import choose_engine
from tokenpipe.inputs.columns import as_rows


def read_ids(rows: Any) -> Ragged:
    """Rows of int64 ids, from a Ragged, a matrix, or lists, arrays or tensors of integers."""
    if isinstance(rows, Ragged):
        rows = validate_offsets(rows)
        return Ragged(torch.from_numpy(_id_array(rows.values, "The Ragged")), rows.offsets.cpu())
    pack_ids = getattr(choose_engine(), "pack_ids", None)
    if pack_ids and (packed := pack_ids(rows)) is not None:
        return packed
    rows = rows.cpu() if isinstance(rows, Tensor) else rows
    if isinstance(rows, Tensor | np.ndarray) and rows.ndim == 2 and rows.shape[0] and rows.shape[1]:
        _id_array(rows[0], "Row 0")
        offsets = np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1]
        return Ragged(torch.from_numpy(np.array(np.asarray(rows), np.int64).ravel()), torch.from_numpy(offsets))
    arrays = [_id_array(row, f"Row {number}") for number, row in enumerate(as_rows(rows))]
    return Ragged(torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *arrays])), offsets_of_rows(arrays))


def read_row_of_ids(ids: Any) -> Ragged:
    """One row, which may be a single id."""
    if type(ids) is int or getattr(ids, "ndim", 1) == 0:
        ids = [ids] if type(ids) is int else ids.reshape(1)
    return read_ids([ids])


def _id_array(row: Any, place: str) -> np.ndarray:
    try:
        array = np.asarray(row.cpu() if isinstance(row, Tensor) else row)
        if array.ndim == 1 and (array.size == 0 or array.dtype.kind in "iu"):
            return array.astype(np.int64, copy=False)
    except (TypeError, ValueError, RuntimeError):
        pass
    is_chat = isinstance(row, list | np.ndarray) and getattr(row, "ndim", 1) == 1 and isinstance(row[0], Mapping)
    raise TypeError(f"{place} is not a flat list of integers: {row!r:.60}" + ". For messages, use tp.Chat." * is_chat)


def offsets_of_rows(rows: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.fromiter(accumulate(map(len, rows), initial=0), np.int64))


def read_lengths(lengths: Any) -> Tensor:
    return torch.from_numpy(_id_array(lengths, "lengths"))


def read_values(rows: Any, ids: Ragged, name: str) -> Ragged:
    """A number for each of the `ids`: as int64, or as float32 if any is a float. A Ragged is taken as it is."""
    if isinstance(rows, Ragged):
        return rows
    arrays = for_each_row(partial(_numbers, name), rows)
    if len(arrays) != len(ids):
        raise ValueError(f"There are {len(ids)} rows, but {len(arrays)} of {name}.")
    for number, (array, count) in enumerate(zip(arrays, ids.lengths().tolist(), strict=True)):
        if len(array) != count:
            raise row_error(number, f" has {count} input_ids, but {len(array)} {name}.")
    values = np.concatenate([np.zeros(0, np.int64), *filter(len, arrays)])
    values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64, copy=False)
    return Ragged(torch.from_numpy(values).to(ids.offsets.device), ids.offsets)


def _numbers(name: str, row: Any) -> np.ndarray:
    array = np.asarray(row.cpu() if isinstance(row, Tensor) else row)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"its {name} must be a flat list of numbers, not {row!r:.60}")
    return array.astype(np.int64) if array.dtype.kind == "u" else array
