"""Cut long rows into windows, which are those of `tokenizers`' overflow and in its order.

Each text of a row keeps some number of tokens in a window. Where both texts are cut, each part of one meets each
part of the other. Without an overlap there is only the first window, which is how one text alone is truncated.
"""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import arange_like, expand, fails, first_set, offsets_of, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced, traced_width
from tokenpipe.layout.options import CallOptions, row_limit
from tokenpipe.layout.template import Template, added_count, longest_first, text_room


class Windows(NamedTuple):
    rows: Tensor  # the row that each is from
    first: Ragged  # the places of its tokens among those of all first texts
    second: Ragged


def find_windows(
    first: Ragged, second: Optional[Ragged], template: Template, options: CallOptions, from_left: bool
) -> Windows:
    a_offsets = first.offsets
    b_offsets = torch.zeros_like(a_offsets) if second is None else second.offsets
    a, b = a_offsets[1:] - a_offsets[:-1], b_offsets[1:] - b_offsets[:-1]
    a_kept, b_kept = _kept(a, b, template, options)
    overlap = options.overlap
    rows, a_part, b_part = arange_like(a), torch.zeros_like(a), torch.zeros_like(a)
    a_step, b_step = a_kept, b_kept
    if overlap is not None:
        a_step, b_step = (a_kept - overlap).clamp(min=1), (b_kept - overlap).clamp(min=1)
        a_count, b_count = (a - a_kept + a_step - 1) // a_step + 1, (b - b_kept + b_step - 1) // b_step + 1
        rows, ranks = _numbered(a_count * b_count, a_kept + b_kept, options.max_batch_tokens)
        if second is not None and template.items.index(ids.SECOND) < template.items.index(ids.FIRST):
            b_part, a_part = _parts(ranks, b_count[rows], a_count[rows])
        else:
            a_part, b_part = _parts(ranks, a_count[rows], b_count[rows])
    return Windows(
        rows,
        _places(a_offsets, rows, a_part * a_step[rows], a_kept[rows], from_left),
        _places(b_offsets, rows, b_part * b_step[rows], b_kept[rows], from_left),
    )


def _kept(a: Tensor, b: Tensor, template: Template, options: CallOptions) -> tuple[Tensor, Tensor]:
    """How many tokens of each text a window holds. A text that is cut must keep more than the overlap."""
    limit, overlap = row_limit(options), options.overlap
    room, least = text_room(template, limit), 1 if overlap is None else overlap + 1
    beside = "" if overlap is None else f" and overlap={overlap}"
    if room < least:
        raise ValueError(
            f"max_length={limit} has no room for text beside {added_count(template)} special tokens{beside}."
        )
    a_kept, b_kept = longest_first(a, b, room)
    if options.truncation == "only_first":
        a_kept, b_kept = torch.minimum(a, room - b), b
    elif options.truncation == "only_second":
        a_kept, b_kept = a, torch.minimum(b, room - a)
    stuck = ((a_kept < a) & (a_kept < least)) | ((b_kept < b) & (b_kept < least))
    if fails(stuck, f"A row has no room for the text that is cut, within max_length={limit}{beside}."):
        row = first_set(stuck)
        refuse_row(
            row,
            f" has texts of {int(a[row])} and {int(b[row])} tokens, and max_length={limit} has room for "
            f'{room}. With truncation="{options.truncation}"{beside}, a text that is cut must keep at least {least}. '
            "Raise max_length, or shorten the other text.",
        )
    return torch.where(stuck, a, a_kept), torch.where(stuck, b, b_kept)  # a runtime may come to the assertion later


def _numbered(counts: Tensor, sizes: Tensor, most_tokens: int) -> tuple[Tensor, Tensor]:
    """The row of each window, and its rank there."""
    is_over = (counts.double() * sizes.double()).sum() > most_tokens
    problem = f"The windows are over max_batch_tokens={most_tokens}."
    if fails(is_over, problem):
        raise ValueError(problem + " Lower overlap, use fewer rows, or raise max_batch_tokens.")
    offsets = offsets_of(torch.where(is_over, torch.ones_like(counts), counts))
    rows = row_indices(offsets, _traced_count(offsets[-1]) if is_traced() else int(offsets[-1]))
    return rows, arange_like(rows) - offsets.gather(0, rows)


@torch.jit.unused
def _traced_count(count: Tensor) -> int:
    if type(count) is Tensor:  # torch.compile runs one real row, to learn the form of a batch
        return int(count)
    return traced_width(count, 1 << 62)  # a model's code asks about the number of its rows too


def _parts(ranks: Tensor, outer: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
    """Which part of each text a window has. After the first window, those with the outer text's first part are last."""
    places = torch.where(ranks == 0, ranks, ranks + inner - 1)
    places = torch.where(places < outer * inner, places, places - outer * inner + 1)
    return places // inner, places % inner


def _places(offsets: Tensor, rows: Tensor, skipped: Tensor, kept: Tensor, from_left: bool) -> Ragged:
    starts, ends = offsets[rows], offsets[rows + 1]
    sizes = torch.minimum(kept, ends - starts - skipped)
    windows, ranks, bounds = expand(sizes)
    return Ragged((ends - skipped - sizes if from_left else starts + skipped)[windows] + ranks, bounds)
