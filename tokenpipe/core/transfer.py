"""Where rows are worked on, and taking them there from the host."""

import torch

from tokenpipe.core.ragged import Ragged

CPU = torch.device("cpu")
ALIGNMENT = 16  # bytes; kernels are compiled anew for values that start elsewhere


def work_device(device: torch.device) -> torch.device:
    """Where a batch for `device` is made: on CUDA, or else on the CPU, to be copied afterwards.

    The definitions need exact int64 and float64 arithmetic, which Apple's MPS, for one, does not have.
    """
    return device if device.type == "cuda" else torch.device("cpu")


def upload(rows: Ragged, device: torch.device) -> Ragged:
    """The rows on `device`. From the host to CUDA that is one copy, from pinned memory, and nobody waits for it."""
    values, offsets = rows.values, rows.offsets
    if device.type != "cuda" or not (values.is_cpu and offsets.is_cpu) or values.dim() != 1 or offsets.dim() != 1:
        return rows.to(device)
    if values.is_pinned() and offsets.is_pinned():  # by a DataLoader; to join them now would cost more than a copy
        return rows.to(device, non_blocking=True)
    joined = torch.empty(_values_start(rows) + values.nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
    staged = _laid_over(joined, rows)
    staged.values.copy_(values)
    staged.offsets.copy_(offsets)
    return _laid_over(joined.to(device, non_blocking=True), rows)


def _values_start(rows: Ragged) -> int:
    return rows.offsets.nbytes + -rows.offsets.nbytes % ALIGNMENT


def _laid_over(joined: torch.Tensor, rows: Ragged) -> Ragged:
    """Two views of these bytes, with the sizes and dtypes that the rows have."""
    offsets = joined[: rows.offsets.nbytes].view(rows.offsets.dtype)
    return Ragged(joined[_values_start(rows) :].view(rows.values.dtype), offsets)
