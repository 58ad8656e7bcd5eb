"""Checks of rows that come from outside. Kernels check no bounds, so they must never see a malformed `Ragged`."""

import torch

from tokenpipe.core.indexing import fails
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.core.utf8 import check_utf8


def validate_offsets(rows: Ragged) -> Ragged:
    """The rows with int64 offsets on the device of their values, or an error if they are malformed."""
    rows.check_form()
    values, offsets = rows.values, rows.offsets
    problem = "The offsets of a Ragged must start at 0, never fall, and end at"
    falls = (offsets[1:] < offsets[:-1]).any()  # their differences could overflow
    wrong = (offsets[0] != 0) | (offsets[-1] != values.size(0)) | falls
    if fails(wrong, f"{problem} the number of its values."):
        raise ValueError(f"{problem} its {values.size(0)} values.")
    return Ragged(values, offsets.to(values.device, torch.int64))


def check_bytes(text: Ragged) -> None:
    if text.values.dtype != torch.uint8:
        raise TypeError("The values of a Ragged text must be its UTF-8 bytes, as uint8.")


def validate_text(text: Ragged, device: torch.device) -> Ragged:
    """The text where a batch for `device` is made, or an error unless it is well-formed UTF-8."""
    check_bytes(text)
    text = validate_offsets(text).to(work_device(device))
    check_utf8(text)
    return text
