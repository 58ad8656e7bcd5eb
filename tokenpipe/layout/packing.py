"""Lay documents side by side in rows of one length. All work is per piece of a document, apart from one copy."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import (
    arange_like,
    as_size,
    expand,
    extend,
    fails,
    first_set,
    offsets_of,
    positions,
    reachable,
    row_indices,
    sum_into,
)
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced
from tokenpipe.layout.batch import PerToken, Rows, plain_rows
from tokenpipe.layout.layout import Layout, template_of, with_overrides
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.ragged_ops import rows_like
from tokenpipe.layout.template import added_count


class Packing(NamedTuple):
    starts: Optional[Tensor]  # where each piece is among all tokens. None if the pieces keep their order
    sizes: Tensor
    offsets: Tensor  # of the packed rows


def packed_length(layout: Layout) -> int:
    length = layout.options.max_length
    if length is None:
        raise ValueError("pack= needs a max_length: the length of the rows to fill.")
    return length


def pack(documents: Rows, method: str) -> Rows:
    """`documents` are finished. The packed rows have all their values, and `position_ids` that restart at each."""
    ids, length = documents.first, packed_length(documents.layout)
    check_whole(documents)
    if method == "best_fit":
        starts, sizes, offsets = _best_fit(ids, length)
    else:
        starts, sizes, offsets = _concatenate(ids, length) if documents.whole is None else _next_fit(ids, length)
    full = Overrides(padding="max_length", padding_side="right", truncation="right", return_position_ids=False)
    values = ids.values if starts is None else gather_spans(ids, ids.values, starts, sizes)
    rows = plain_rows(rows_like(ids, values, offsets), None, with_overrides(documents.layout, full))
    for each in documents.per_token:
        values = each.values if starts is None else gather_spans(ids, each.values, starts, sizes)
        rows.per_token.append(PerToken(each.key, values, each.fill))
    ranks = gather_spans(ids, torch.arange(length, device=sizes.device), torch.zeros_like(sizes), sizes)
    rows.per_token.append(PerToken("position_ids", ranks, 0))
    return rows


def check_whole(documents: Rows) -> None:
    whole, length = documents.whole, packed_length(documents.layout)
    if whole is not None:
        lengths = documents.first.lengths()
        if fails(whole & (lengths > length), f"A row that cannot be split has more than max_length={length} tokens."):
            row = first_set(whole & (lengths > length))
            refuse_row(
                row,
                f" has {int(lengths[row])} tokens, more than max_length={length}, and to split it would part an answer "
                'from its prompt. Raise max_length, or let the collator cut it with truncation="right" or "left".',
            )


def check_pairs_fit(rows: Rows) -> None:
    """The windows of a pair join each part of one text with each part of the other, so they would repeat tokens."""
    second, length = rows.second, packed_length(rows.layout)
    if second is not None:
        is_long = rows.first.lengths() + second.lengths() + added_count(template_of(rows.layout, True)) > length
        if fails(is_long, f"A pair has more than max_length={length} tokens."):
            refuse_row(
                first_set(is_long),
                f" is a pair of more than max_length={length} tokens, and a pair is never split between packed rows. "
                'Raise max_length, or let the collator cut it with truncation="right" or "left".',
            )


@has_kernels
def gather_spans(model: Ragged, values: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """These spans of `values`, end to end. `model` only picks the engine."""
    spans, ranks, _ = expand(sizes)
    return values[starts[spans] + ranks]


def _pieces(documents: Ragged, length: int, phases: Tensor) -> tuple[Tensor, Tensor]:
    """The starts and sizes of the pieces, if each document begins so far into a row and is split where rows end."""
    lengths = documents.lengths()
    sources, numbers, _ = expand((lengths + phases + length - 1) // length * (lengths > 0))
    firsts, ends = documents.offsets[sources], documents.offsets[sources + 1]
    row_starts = firsts - phases[sources] + numbers * length
    starts = torch.maximum(firsts, row_starts)
    return starts, torch.minimum(ends, row_starts + length) - starts


def _concatenate(documents: Ragged, length: int) -> Packing:
    """In their order, split wherever a row ends."""
    total = documents.offsets[-1]
    rows = torch.arange(as_size((total + length - 1) // length) + 1, device=total.device)
    sizes = _pieces(documents, length, documents.offsets[:-1] % length)[1]
    return Packing(None, sizes, torch.minimum(rows * length, total))


def _next_fit(documents: Ragged, length: int) -> Packing:
    """In their order, each in a new row if the last has no room. Only what is over `length` is split."""
    sizes = _pieces(documents, length, torch.zeros_like(documents.offsets[1:]))[1]
    bounds, total = offsets_of(sizes), documents.values.size(0)
    piece_at = row_indices(bounds, total + 1)
    opens = reachable(piece_at[(bounds[:-1] + length).clamp(max=total)], arange_like(sizes) == 0)
    return Packing(None, sizes, bounds[positions(extend(opens, 0, 1, 1))])


def _best_fit(documents: Ragged, length: int) -> Packing:
    """From the longest piece down, each into the fullest row that has room. Only what is over `length` is split."""
    if is_traced():
        raise ValueError('pack="best_fit" runs a loop in Python, which only TorchScript can keep. Use pack="concat".')
    starts, sizes = _pieces(documents, length, torch.zeros_like(documents.offsets[1:]))
    sizes, order = sizes.sort(stable=True, descending=True)
    falling: list[int] = sizes.tolist()
    rows, by_row = torch.tensor(_choose_rows(falling, length), dtype=torch.int64, device=sizes.device).sort(stable=True)
    filled = sum_into(sizes[by_row], rows, as_size(extend(rows, 1, 0, -1)[-1] + 1))
    return Packing(starts[order[by_row]], sizes[by_row], offsets_of(filled))


def _choose_rows(falling: list[int], length: int) -> list[int]:
    """As the sizes fall, a row that comes to have room enough has less than all that had: so those are a stack."""
    chosen: list[int] = []
    room: list[int] = []
    roomy: list[int] = []
    waiting: dict[int, list[int]] = {}  # the other rows, by their room
    last_size = 0
    for size in falling:
        for enough in range(last_size - 1, size - 1, -1):
            if enough in waiting:
                roomy += waiting.pop(enough)
        last_size = size
        if len(roomy) == 0:
            roomy.append(len(room))
            room.append(length)
        row = roomy[-1]
        chosen.append(row)
        room[row] -= size
        if room[row] < size:
            if room[row] in waiting:
                waiting[room[row]].append(roomy.pop())
            else:
                waiting[room[row]] = [roomy.pop()]
    return chosen
