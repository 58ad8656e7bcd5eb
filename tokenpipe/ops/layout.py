"""From rows of ids to a matrix: `wrap` adds special tokens and truncates, and `pad` lines the rows up."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.ops.engine import has_kernel
from tokenpipe.ops.indexing import arange_like, expand, extend, fails, first_set, offsets_of, owners, row_count
from tokenpipe.ops.tracing import is_traced, traced_width
from tokenpipe.ragged import Ragged


class Template(NamedTuple):
    """The ids around a row: opening, first text, middle, second text, closing. Only a pair has a middle."""

    opening: list[int]
    middle: list[int]
    closing: list[int]
    survives: bool = True  # truncation makes room for these ids; otherwise it cuts them like any other


class Layout(NamedTuple):
    """The options that shape a batch."""

    max_length: Optional[int] = None
    padding: str = "longest"
    pad_to_multiple_of: Optional[int] = None
    padding_side: str = "right"
    truncation: str = "right"
    dtype: torch.dtype = torch.int64
    max_batch_tokens: int = 1 << 28


def check_layout(layout: Layout, vocab_size: int) -> None:
    check_choice("padding", layout.padding, ["longest", "max_length"])
    check_choice("padding_side", layout.padding_side, ["right", "left"])
    check_choice("truncation", layout.truncation, ["right", "left", "error", "none"])
    if layout.padding == "max_length" and layout.max_length is None:
        raise ValueError('padding="max_length" needs a max_length.')
    dtypes = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    if layout.dtype not in dtypes:
        raise TypeError("dtype must be torch.int64, torch.int32, torch.int16, torch.uint8 or torch.int8.")
    if vocab_size > (1 << [7, 8, 15, 31, 62][dtypes.index(layout.dtype)]):
        raise ValueError(f"This dtype cannot hold the ids up to {vocab_size - 1}. Choose a wider one.")


def check_choice(name: str, value: str, choices: list[str]) -> None:
    if value not in choices:
        listed = '", "'.join(choices)
        raise ValueError(f'{name} must be one of "{listed}", not "{value}".')


def check_count(name: str, value: int, least: int) -> int:
    """The value as a plain int."""
    if not torch.jit.is_scripting():
        value = _whole_number(name, value)
    if value < least or value >= (1 << 62):
        raise ValueError(f"{name} must be at least {least}, and below 2**62, not {value}.")
    return value


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    return operator.index(value)


def row_limit(layout: Layout) -> int:
    max_length = layout.max_length
    return max_length if max_length is not None and layout.truncation != "none" else 1 << 62


def wrap(first: Ragged, second: Optional[Ragged], template: Template, layout: Layout) -> Ragged:
    """Put each row, or pair of rows, into the template, and cut it to `max_length`."""
    opening, middle, closing, survives = template
    extra = len(opening) + len(closing) + (0 if second is None else len(middle))
    limit = row_limit(layout)
    if limit < 1 << 62:
        if survives and extra > limit:
            raise ValueError(f"max_length={limit} has no room for the {extra} special tokens of a row.")
        if layout.truncation == "error":
            first = _refuse_long_rows(first, second, extra, limit)
    elif extra == 0 and second is None:
        return first

    if second is None and len(middle) > 0:
        template = Template(opening, middle[:0], closing, survives)
    return _wrap(first, second, template, limit, layout.truncation == "left")


@has_kernel
def _refuse_long_rows(first: Ragged, second: Optional[Ragged], extra: int, limit: int) -> Ragged:
    """Returns `first`, since an engine may send the check along with it."""
    check_lengths((first.lengths() if second is None else first.lengths() + second.lengths()) + extra, limit)
    return first


def check_lengths(lengths: Tensor, limit: int) -> None:
    if fails(lengths > limit, f"A row has more than max_length={limit} tokens."):
        row = first_set(lengths > limit)
        raise ValueError(
            f"Row {row} has {int(lengths[row])} tokens, more than max_length={limit}. "
            'Raise max_length, or let it be cut with truncation="right" or "left".'
        )


@has_kernel
def _wrap(first: Ragged, second: Optional[Ragged], template: Template, limit: int, from_left: bool) -> Ragged:
    """A row is five spans of one pool of values. Shorten the spans, then gather them."""
    if second is None:
        second = Ragged(first.values[:0], torch.zeros_like(first.offsets))
    opening, middle, closing = len(template.opening), len(template.middle), len(template.closing)
    extra = opening + middle + closing
    specials = first.values.new_zeros([0]).long()
    if extra > 0:
        specials = torch.tensor(template.opening + template.middle + template.closing, device=specials.device)
    pool = torch.cat([specials, first.values.long(), second.values.long()])

    a, b = first.lengths(), second.lengths()
    zero = torch.zeros_like(a)
    a_starts, b_starts = first.offsets[:-1] + extra, second.offsets[:-1] + extra + first.values.size(0)
    starts = torch.stack([zero, a_starts, zero + opening, b_starts, zero + opening + middle], 1)
    sizes = torch.stack([zero + opening, a, zero + middle, b, zero + closing], 1)

    if template.survives:
        # The longer text gives way first. An odd token goes to it, or to the second of two alike.
        room = limit - extra
        a_kept = torch.minimum(a, torch.maximum(room - b, (room + (a > b).long()) >> 1))
        kept = torch.stack([zero + opening, a_kept, zero + middle, torch.minimum(b, room - a_kept), zero + closing], 1)
    else:
        ends = sizes.cumsum(1)
        ahead = ends[:, -1:] - ends if from_left else ends - sizes
        kept = torch.minimum(sizes, (limit - ahead).clamp(min=0))
    if from_left:
        starts = starts + sizes - kept

    spans, ranks, offsets = expand(kept.flatten())
    return Ragged(pool[starts.flatten()[spans] + ranks], offsets[arange_like(first.offsets) * 5])


@has_kernel
def pad(rows: Ragged, layout: Layout, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The rows as a matrix filled up with `value`, and the mask of what is not padding."""
    lengths, left = rows.lengths(), layout.padding_side == "left"
    longest = extend(lengths, 0, 1).max()
    width = _traced_width(longest, rows, layout) if is_traced() else padded_width(rows, len(rows), int(longest), layout)
    pads = (width - lengths) * int(left)
    columns = torch.arange(width, device=lengths.device)[None, :]
    mask = columns >= pads[:, None] if left else columns < lengths[:, None]
    shifts = arange_like(lengths) * width + pads - rows.offsets[:-1]
    at = arange_like(rows.values) + shifts[owners(rows.offsets, rows.values.size(0))]
    matrix = at.new_full([row_count(rows) * width], value).to(dtype).scatter(0, at, rows.values.to(dtype))
    return matrix.view(row_count(rows), width), mask


@torch.jit.unused
def _traced_width(longest: Tensor, rows: Ragged, layout: Layout) -> int:
    """`padded_width` in tensors."""
    max_length, multiple = layout.max_length, layout.pad_to_multiple_of
    most = row_limit(layout)
    width = longest.clamp(min=max_length) if max_length is not None and layout.padding == "max_length" else longest
    if multiple is not None:
        width, most = (width + multiple - 1) // multiple * multiple, (most + multiple - 1) // multiple * multiple
    too_large = width * row_count(rows) > layout.max_batch_tokens
    fails(too_large, f"The batch is over max_batch_tokens={layout.max_batch_tokens}.")
    if layout.padding == "max_length" and layout.truncation != "none":
        return most
    return traced_width(width * ~too_large, most)  # a runtime may come to the assertion only later


def padded_width(rows: Ragged, count: int, longest: int, layout: Layout) -> int:
    width, max_length, multiple = longest, layout.max_length, layout.pad_to_multiple_of
    if max_length is not None and layout.padding == "max_length":
        width = max(width, max_length)
    if multiple is not None:
        width = (width + multiple - 1) // multiple * multiple
    if width > layout.max_batch_tokens // max(count, 1):
        raise ValueError(
            f"A batch of {count} rows by {width} tokens is over max_batch_tokens={layout.max_batch_tokens}. "
            f"The longest is row {int(extend(rows.lengths(), 0, 1).argmax())}, with {longest} tokens. "
            "Set a max_length that cuts it, use fewer rows, or raise max_batch_tokens."
        )
    return width


def keep(rows: Ragged, mask: Tensor) -> Ragged:
    """The rows with only the values where `mask` is set."""
    return Ragged(rows.values[mask], offsets_of(mask)[rows.offsets])


@has_kernel
def holds_negative(rows: Ragged) -> bool:
    return fails(rows.values < 0, "A token is not in the vocabulary (or is a special token).")


@has_kernel
def drop_negative(rows: Ragged) -> Ragged:
    return keep(rows, rows.values >= 0) if is_traced() or holds_negative(rows) else rows


@has_kernel
def refuse_negative(rows: Ragged, refuse: Callable[[], None]) -> Ragged:
    """Eager only. `refuse` raises if a value is negative, and an engine may put that off until the rows are read."""
    refuse()
    return rows


@has_kernel
def filled(rows: Ragged, value: int) -> Ragged:
    return Ragged(torch.full_like(rows.values, value, dtype=torch.int32), rows.offsets)


@has_kernel
def regroup(rows: Ragged, groups: Tensor) -> Ragged:
    """Join the rows from each of the offsets in `groups` to the next."""
    return Ragged(rows.values, rows.offsets[groups])


@has_kernel
def holds_more(first: Ragged, second: Optional[Ragged], most: int) -> bool:
    """Whether there are more values than that in both together."""
    size = first.offsets[-1] if second is None else first.offsets[-1] + second.offsets[-1]
    return fails(size > most, "The rows are over max_batch_tokens before they are cut.")


@has_kernel
def interleave(rows: Ragged, value: int, count: int) -> Ragged:
    """Put `value` so many times before, between and after the values of each row."""
    size = rows.values.size(0)
    at = arange_like(rows.values) * (count + 1) + (owners(rows.offsets, size) + 1) * count
    values = at.new_full([size * (count + 1) + row_count(rows) * count], value).scatter(0, at, rows.values.long())
    return Ragged(values, rows.offsets * (count + 1) + arange_like(rows.offsets) * count)
