"""Pad rows of ids to a matrix."""

from typing import Optional

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, extend, fails, row_count, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import is_traced, traced_width
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.template import Template, wrap


@has_kernels
def wrap_and_pad(
    first: Ragged, second: Optional[Ragged], template: Template, options: CallOptions, value: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """One operation, so that a kernel can write the rows straight into the matrix."""
    return pad(wrap(first, second, template, options), options, value, dtype)


@has_kernels
@not_inlined
def pad(rows: Ragged, options: CallOptions, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The rows as a matrix filled up with `value`, and the mask of what is not padding."""
    lengths, left, count = rows.lengths(), options.padding_side == "left", row_count(rows)
    size = rows.values.size(0)
    if not is_traced() and count == 1 and checked_width(rows, size, options) == size:  # as a server gets them
        return rows.values.to(dtype, copy=True)[None], torch.ones([1, size], dtype=torch.bool, device=lengths.device)
    longest = extend(lengths, 0, 1).max()
    width = _traced_width(longest, count, options) if is_traced() else checked_width(rows, int(longest), options)
    columns, shifts = torch.arange(width, device=lengths.device), arange_like(lengths) * width - rows.offsets[:-1]
    mask = columns >= (width - lengths)[:, None] if left else columns < lengths[:, None]
    shifts = shifts + width - lengths if left else shifts
    # masked_scatter would take fewer operations, but onnxruntime runs it more slowly on a large batch.
    at = arange_like(rows.values) + shifts[row_indices(rows.offsets, rows.values.size(0))]
    matrix = at.new_full([count * width], value).to(dtype).scatter(0, at, rows.values.to(dtype))
    return matrix.view(count, width), mask


def pad_like(values: Tensor, mask: Tensor, fill: int) -> Tensor:
    """The values in order where `mask` is set, and `fill` elsewhere. They may have further dimensions."""
    values = values.to(mask.device)
    filler = values.new_full([1] + list(values.shape[1:]), fill)  # noqa: RUF005
    return torch.cat([filler, values])[mask.flatten().long().cumsum(0).view_as(mask) * mask]


def padded_width(longest: int, options: CallOptions) -> int:
    width, max_length, multiple = longest, options.max_length, options.pad_to_multiple_of
    if max_length is not None and options.padding == "max_length":
        width = max(width, max_length)
    return width if multiple is None else (width + multiple - 1) // multiple * multiple


def checked_width(rows: Ragged, longest: int, options: CallOptions) -> int:
    width, count = padded_width(longest, options), len(rows)
    if width > options.max_batch_tokens // max(count, 1):
        raise ValueError(too_large(count, width, int(extend(rows.lengths(), 0, 1).argmax()), longest, options))
    return width


def too_large(count: int, width: int, longest_row: int, longest: int, options: CallOptions) -> str:
    return (
        f"A batch of {count} rows by {width} tokens is over max_batch_tokens={options.max_batch_tokens}. "
        f"The longest is row {longest_row}, with {longest} tokens. "
        "Set a max_length that cuts it, use fewer rows, or raise max_batch_tokens."
    )


@torch.jit.unused
def _traced_width(longest: Tensor, count: int, options: CallOptions) -> int:
    """`checked_width` in tensors."""
    max_length, multiple = options.max_length, options.pad_to_multiple_of
    most = row_limit(options)
    width = longest.clamp(min=max_length) if max_length is not None and options.padding == "max_length" else longest
    if multiple is not None:
        width, most = (width + multiple - 1) // multiple * multiple, (most + multiple - 1) // multiple * multiple
    is_over = width * count > options.max_batch_tokens
    fails(is_over, f"The batch is over max_batch_tokens={options.max_batch_tokens}.")
    if options.padding == "max_length" and options.truncation != "none":
        return most
    return traced_width(width * ~is_over, most)  # a runtime may come to the assertion only later
