"""Getting text in: from Python's strings, or as bytes from outside, which kernels must not trust."""

import torch

from tokenpipe.ops.engine import has_kernel
from tokenpipe.ops.indexing import fails
from tokenpipe.ops.utf8 import check_utf8
from tokenpipe.ragged import Ragged


@has_kernel
def pack(texts: list[str], device: torch.device) -> Ragged:
    """The strings' bytes, where they are best worked on: on `device`, unless CPU kernels will take them."""
    return Ragged.from_texts(texts).to(device)


def admit(text: Ragged, device: torch.device) -> Ragged:
    """`pack` for text that is bytes already."""
    if text.values.dtype != torch.uint8:
        raise TypeError("The values of a Ragged text must be its UTF-8 bytes, as uint8.")
    return _check_and_admit(text, device)


@has_kernel
def _check_and_admit(text: Ragged, device: torch.device) -> Ragged:
    return _admit(checked(text), device)


@has_kernel
def _admit(text: Ragged, device: torch.device) -> Ragged:
    text = text.to(device)
    check_utf8(text)
    return text


def check_form(rows: Ragged) -> None:
    """What can be told without reading the tensors."""
    values, offsets = rows.values, rows.offsets
    if offsets.dtype != torch.int64 and offsets.dtype != torch.int32:
        raise TypeError("The offsets of a Ragged must be int64 or int32.")
    if values.dim() != 1 or offsets.dim() != 1 or offsets.size(0) == 0:
        raise ValueError("A Ragged is one flat tensor of values, and one of offsets with rows + 1 entries.")


def checked(rows: Ragged) -> Ragged:
    """The rows with int64 offsets beside their values, or an error if they are malformed."""
    check_form(rows)
    values, offsets = rows.values, rows.offsets
    problem = "The offsets of a Ragged must start at 0, never fall, and end at"
    falls = (offsets[1:] < offsets[:-1]).any()  # their differences could wrap round
    wrong = (offsets[0] != 0) | (offsets[-1] != values.size(0)) | falls
    if fails(wrong, f"{problem} the number of its values."):
        raise ValueError(f"{problem} its {values.size(0)} values.")
    return Ragged(values, offsets.to(values.device, torch.int64))
