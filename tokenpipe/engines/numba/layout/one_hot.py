"""The kernel of `layout.one_hot`. The four channels of a base are copied as one number."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import ArrayRagged, arrays
from tokenpipe.engines.numba.text import Strings
from tokenpipe.jit.compiler import kernel
from tokenpipe.layout.one_hot import check_lengths, one_hot
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.padding import padded_width, too_large

_FOUR_ITEMS = {1: np.uint32, 2: np.uint64, 4: np.complex128}  # by the bytes of one


@kernel_of(one_hot, ArrayRagged)
@kernel_of(one_hot, Strings)
def _one_hot(text: Ragged, channels: Tensor, options: CallOptions, dtype: torch.dtype) -> Tensor:
    values, offsets = arrays(text)
    lengths = np.empty(len(offsets) - 1, np.int64)
    _count_characters(values, offsets, lengths)
    check_lengths(torch.from_numpy(lengths), options)
    longest = min(int(lengths.max(initial=0)), row_limit(options))
    width = padded_width(longest, options)
    if width > options.max_batch_tokens // max(len(lengths), 1):
        raise ValueError(too_large(len(lengths), width, int(lengths.argmax()), longest, options))
    if width * len(lengths) == 0:
        return torch.zeros(len(lengths), width, 4, dtype=dtype, device="cpu")
    made = dtype if dtype.itemsize in _FOUR_ITEMS else torch.uint8
    table: np.ndarray = channels.cpu().to(made).view(torch.uint8).numpy().view(_FOUR_ITEMS[made.itemsize])[:, 0]
    matrix = memory.matrix((len(lengths), width), table.dtype)
    sides = options.truncation == "left", options.padding_side == "left"
    _fill(values, offsets, lengths, np.ascontiguousarray(table), longest, *sides, matrix)
    return torch.from_numpy(matrix.view(np.uint8)).view(made).view(len(lengths), width, 4).to(dtype)


@kernel
def _count_characters(values: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(lengths)):
        text, count = values[offsets[row] : offsets[row + 1]], 0
        for at in range(len(text)):
            count += (text[np.uint64(at)] & 0xC0) != 0x80
        lengths[row] = count


@kernel
def _fill(
    values: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    table: np.ndarray,
    longest: int,
    cuts_left: bool,
    pads_left: bool,
    matrix: np.ndarray,
) -> None:
    for row in range(len(lengths)):
        text, line, kept = values[offsets[row] : offsets[row + 1]], matrix[row], min(lengths[row], longest)
        skipped, first = (lengths[row] - kept) * cuts_left, (len(line) - kept) * pads_left
        padding, bases = line[:first] if pads_left else line[kept:], line[first : first + kept]
        for at in range(len(padding)):
            padding[np.uint64(at)] = table[0]
        if len(text) == lengths[row]:  # ASCII
            for at in range(kept):
                bases[np.uint64(at)] = table[text[np.uint64(skipped + at)]]
            continue
        at = -skipped
        for byte in text:
            if (byte & 0xC0) != 0x80:
                if 0 <= at < kept:
                    bases[at] = table[byte]
                at += 1
