"""Add special tokens to each row of ids, and truncate it."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import arange_like, expand, fails, first_set
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.core.tracing import is_traced
from tokenpipe.layout.options import CallOptions, refuse_windows, row_limit


class Template(NamedTuple):
    """A row's items: the ids to add, with FIRST and SECOND where its texts go."""

    items: list[int]
    keeps_added: bool  # truncation makes room for the added ids; otherwise it cuts them like any other


def around(opening: list[int], closing: list[int], paired: bool, keeps_added: bool) -> Template:
    texts = [ids.FIRST, ids.SECOND] if paired else [ids.FIRST]
    return Template(opening + texts + closing, keeps_added)


def is_text(item: int) -> bool:
    return item <= ids.SECOND


def added_count(template: Template) -> int:
    return len(template.items) - template.items.count(ids.FIRST) - template.items.count(ids.SECOND)


def opening_of(template: Template) -> list[int]:
    """The ids before the first text."""
    return template.items[: [is_text(item) for item in template.items].index(True)]


def closing_of(template: Template) -> list[int]:
    """The ids after the last text."""
    return template.items[len(template.items) - [is_text(item) for item in template.items[::-1]].index(True) :]


def adding(template: Template, value: int) -> Template:
    """The same template with `value` in the place of each added id."""
    return Template([item if is_text(item) else value for item in template.items], template.keeps_added)


def wrap(first: Ragged, second: Optional[Ragged], template: Template, options: CallOptions) -> Ragged:
    """Put each row, or pair of rows, into the template, and truncate it to `max_length`."""
    limit = row_limit(options)
    if limit == 1 << 62 and len(template.items) == 1:
        return first
    first = check_room(first, second, template, options)
    return fill_template(first, second, template, limit, options.truncation == "left")


@not_inlined
def check_room(first: Ragged, second: Optional[Ragged], template: Template, options: CallOptions) -> Ragged:
    """Returns `first`, since an engine may send the check along with it."""
    limit = row_limit(options)
    if limit == 1 << 62:
        return first
    refuse_windows(options)  # whoever can make them has done so by now
    added = added_count(template)
    if template.keeps_added and added > limit:
        raise ValueError(f"max_length={limit} has no room for the {added} special tokens of a row.")
    return refuse_long_rows(first, second, added, limit) if options.truncation == "error" else first


@has_kernels
def refuse_long_rows(first: Ragged, second: Optional[Ragged], added: int, limit: int) -> Ragged:
    check_lengths((first.lengths() if second is None else first.lengths() + second.lengths()) + added, limit)
    return first


def check_lengths(lengths: Tensor, limit: int) -> None:
    if fails(lengths > limit, f"A row has more than max_length={limit} tokens."):
        row = first_set(lengths > limit)
        refuse_row(
            row,
            f" has {int(lengths[row])} tokens, more than max_length={limit}. "
            'Raise max_length, or let it be cut with truncation="right" or "left".',
        )


def text_room(template: Template, limit: int) -> int:
    """How many tokens a row's texts may have together. A text that the template repeats counts each time."""
    repeats = max(template.items.count(ids.FIRST), template.items.count(ids.SECOND))
    return (limit - added_count(template)) // repeats if template.keeps_added else 1 << 62


def longest_first(a: Tensor, b: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """What is kept of texts of these lengths. The longer keeps the odd token, as does the second of two alike."""
    a_kept = torch.minimum(a, torch.maximum(room - b, (room + (a > b).long()) >> 1))
    return a_kept, torch.minimum(b, room - a_kept)


@has_kernels
@not_inlined
def fill_template(first: Ragged, second: Optional[Ragged], template: Template, limit: int, from_left: bool) -> Ragged:
    """Each item of a row is a span of one pool of values. Shorten the spans, then gather them."""
    if second is None:
        second = Ragged(first.values[:0], torch.zeros_like(first.offsets))
    items = torch.tensor([0 if is_text(item) else item for item in template.items], device=first.values.device)
    if not is_traced() and len(first) == 1:  # as a server gets them
        parts = [
            first.values if item == ids.FIRST else second.values if item == ids.SECOND else items[place : place + 1]
            for place, item in enumerate(template.items)
        ]
        row = torch.cat(parts).long()
        if row.size(0) <= limit:
            return Ragged(row, torch.tensor([0, row.size(0)], device=row.device))
    pool = torch.cat([items, first.values.long(), second.values.long()])

    a_kept, b_kept = longest_first(first.lengths(), second.lengths(), text_room(template, limit))
    a_starts = (first.offsets[1:] - a_kept if from_left else first.offsets[:-1]) + len(template.items)
    b_starts = (second.offsets[1:] - b_kept if from_left else second.offsets[:-1]) + len(template.items)
    b_starts, one = b_starts + first.values.size(0), torch.ones_like(a_kept)
    starts = torch.stack(
        [
            a_starts if item == ids.FIRST else b_starts if item == ids.SECOND else one * place
            for place, item in enumerate(template.items)
        ],
        1,
    )
    sizes = torch.stack(
        [a_kept if item == ids.FIRST else b_kept if item == ids.SECOND else one for item in template.items], 1
    )

    if not template.keeps_added:
        ends = sizes.cumsum(1)
        ahead = ends[:, -1:] - ends if from_left else ends - sizes
        kept = torch.minimum(sizes, (limit - ahead).clamp(min=0))
        starts, sizes = starts + sizes - kept if from_left else starts, kept
    spans, ranks, offsets = expand(sizes.flatten())
    return Ragged(pool[starts.flatten()[spans] + ranks], offsets[arange_like(first.offsets) * len(template.items)])
