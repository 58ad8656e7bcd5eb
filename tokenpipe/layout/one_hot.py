"""Sequences as rows x length x 4: one position for each character, and one channel for each base."""

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import arange_like, first_set, keep, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.utf8 import opens_character
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.padding import pad


@has_kernels
def one_hot(text: Ragged, channels: Tensor, options: CallOptions, dtype: torch.dtype) -> Tensor:
    """`channels` has four flags for each byte that can open a character. None is set for the byte 0."""
    letters = keep(text, opens_character(text.values))
    lengths, limit = letters.lengths(), row_limit(options)
    check_lengths(lengths, options)
    row_of = row_indices(letters.offsets, letters.values.size(0))
    ranks = arange_like(row_of) - letters.offsets[row_of]
    kept = keep(letters, ranks >= lengths[row_of] - limit if options.truncation == "left" else ranks < limit)
    return channels.to(dtype)[pad(kept, options, 0, torch.int64)[0]]


def check_lengths(lengths: Tensor, options: CallOptions) -> None:
    limit = row_limit(options)
    if options.truncation == "error" and bool((lengths > limit).any()):
        row = first_set(lengths > limit)
        refuse_row(row, f" has {int(lengths[row])} bases, and max_length is {limit}. Raise that, or set a truncation.")
