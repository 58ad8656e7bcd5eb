"""Small operations on rows of ids."""

from collections.abc import Callable
from typing import Optional

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, expand, extend, fails, keep, marks, offsets_of, row_count, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced


@has_kernels
def rows_like(model: Ragged, values: Tensor, offsets: Tensor) -> Ragged:
    """New rows, on the engine that `model` is on."""
    return Ragged(values, offsets)


@has_kernels
def storage(rows: Ragged) -> Tensor:
    """The values, and after them any unused room that an engine would have to wait for its device to measure."""
    return rows.values


@has_kernels
def copied(rows: Ragged, dtype: torch.dtype) -> Ragged:
    """Plain rows for a user to keep, with no spare memory behind them."""
    return Ragged(rows.values.to(dtype, copy=True), rows.offsets)


@has_kernels
def holds_negative(rows: Ragged) -> bool:
    return fails(rows.values < 0, "A token is not in the vocabulary (or is a special token).")


@has_kernels
def drop_negative(rows: Ragged) -> Ragged:
    if not is_traced() and not holds_negative(rows):
        return rows
    kept = keep(rows, rows.values >= 0)
    return rows_like(rows, kept.values, kept.offsets)


@has_kernels
def refuse_negative(rows: Ragged, refuse: Callable[[], None]) -> Ragged:
    """Eager only. `refuse` raises if a value is negative, and an engine may defer that until the rows are read."""
    refuse()
    return rows


@has_kernels
def filled(rows: Ragged, value: int) -> Ragged:
    return rows_like(rows, torch.full_like(rows.values, value, dtype=torch.int32), rows.offsets)


@has_kernels
def regroup(rows: Ragged, groups: Tensor) -> Ragged:
    """Join the rows from each of the offsets in `groups` to the next."""
    return rows_like(rows, rows.values, rows.offsets[groups])


@has_kernels
def holds_more(first: Ragged, second: Optional[Ragged], most: int) -> bool:
    """Whether there are more than `most` values in both together."""
    size = first.offsets[-1] if second is None else first.offsets[-1] + second.offsets[-1]
    return fails(size > most, "The rows are over max_batch_tokens before they are cut.")


@has_kernels
def interleave(rows: Ragged, value: int, count: int) -> Ragged:
    """Put `value` `count` times before, between and after the values of each row."""
    size = rows.values.size(0)
    at = arange_like(rows.values) * (count + 1) + (row_indices(rows.offsets, size) + 1) * count
    values = at.new_full([size * (count + 1) + row_count(rows) * count], value).scatter(0, at, rows.values.long())
    return Ragged(values, rows.offsets * (count + 1) + arange_like(rows.offsets) * count)


def merge_repeats(rows: Ragged) -> Ragged:
    opens_row = marks(rows.offsets, rows.values.size(0) + 1)[:-1]
    return keep(rows, opens_row | (rows.values != extend(rows.values, 1, 0)[:-1]))


def shorten(rows: Ragged, lengths: Tensor) -> Ragged:
    lengths = lengths.to(rows.offsets.device)
    if lengths.dim() != 1 or lengths.size(0) != len(rows) or fails((lengths < 0) | (lengths > rows.lengths())):
        raise ValueError(f"lengths must hold one number for each of the {len(rows)} rows, from 0 to its size.")
    numbers, ranks, _ = expand(rows.lengths())
    return keep(rows, ranks < lengths[numbers])


def cut_at(rows: Ragged, value: int, skipped: int) -> Ragged:
    """Each row up to where it first has `value`, not counting its first `skipped` places."""
    numbers, ranks, _ = expand(rows.lengths())
    found = offsets_of((rows.values == value) & (ranks >= skipped))
    return keep(rows, found[1:] == found[rows.offsets][numbers])


def check_pairs(first: Ragged, second: Ragged) -> None:
    if row_count(first) != row_count(second):
        raise ValueError(f"There are {len(first)} texts but {len(second)} pairs.")
