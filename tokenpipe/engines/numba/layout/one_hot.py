"""The kernel of `layout.one_hot`. The four channels of a base are copied as one number."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import ArrayRagged, arrays
from tokenpipe.engines.numba.blocks import BLOCK, has, load_block
from tokenpipe.engines.numba.text import Strings
from tokenpipe.jit.compiler import kernel
from tokenpipe.jit.intrinsics import copy16, count_bits, low_bits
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
    if options.truncation == "error":
        check_lengths(torch.from_numpy(lengths), options)
    longest = min(int(lengths.max(initial=0)), row_limit(options))
    width = padded_width(longest, options)
    if width > options.max_batch_tokens // max(len(lengths), 1):
        raise ValueError(too_large(len(lengths), width, int(lengths.argmax()), longest, options))
    if width * len(lengths) == 0:
        return torch.zeros(len(lengths), width, 4, dtype=dtype, device="cpu")
    made = dtype if dtype.itemsize in _FOUR_ITEMS else torch.uint8
    table = _table(channels, made)
    matrix = memory.matrix((len(lengths), width), table.dtype)
    sides = options.truncation == "left", options.padding_side == "left"
    _fill(values, offsets, lengths, table, longest, *sides, matrix)
    result = torch.from_numpy(matrix.view(np.uint8).reshape(len(lengths), width, -1)).view(made)
    return result if made is dtype else result.to(dtype)


@lru_cache(maxsize=16)
def _table(channels: Tensor, dtype: torch.dtype) -> np.ndarray:
    return channels.cpu().to(dtype).view(torch.uint8).numpy().view(_FOUR_ITEMS[dtype.itemsize])[:, 0].copy()


@kernel
def _count_characters(values: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(lengths)):
        end = offsets[row + 1]
        count = end - offsets[row]
        for base in range(offsets[row], end, BLOCK):
            block = load_block(values, base)
            count -= count_bits(has(block, 0x80) & ~has(block, 0x40) & low_bits(end - base))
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
        is_ascii = len(text) == lengths[row]
        if is_ascii and table.itemsize == 16:  # Numba would move each half by itself
            for at in range(kept):
                copy16(bases, at, table, np.int64(text[np.uint64(skipped + at)]))
        elif is_ascii:
            for at in range(kept):
                bases[np.uint64(at)] = table[text[np.uint64(skipped + at)]]
        else:
            at = -skipped
            for byte in text:
                if (byte & 0xC0) != 0x80:
                    if 0 <= at < kept:
                        bases[at] = table[byte]
                    at += 1
