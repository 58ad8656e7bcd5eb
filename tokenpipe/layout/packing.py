"""Lay documents side by side in rows of one length. A document that does not fit is split into pieces."""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, as_size, expand, extend, marks, offsets_of, positions, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced


class Packing(NamedTuple):
    sources: Tensor  # for each slot that is filled, the position of its token among those of all documents
    ranks: Tensor  # and that within its piece
    offsets: Tensor  # of the rows


def concatenate(documents: Ragged, length: int) -> Packing:
    """In their order, cut wherever a row ends."""
    here = arange_like(documents.values)
    total = here.size(0)
    opens = marks(documents.offsets, total + 1)[:-1] | (here % length == 0)
    rows = as_size((documents.offsets[-1] + length - 1) // length)
    offsets = torch.minimum(torch.arange(rows + 1, device=here.device) * length, documents.offsets[-1])
    return Packing(here, here - positions(opens)[opens.cumsum(0) - 1], offsets)


def best_fit(documents: Ragged, length: int) -> Packing:
    """From the longest piece down, each into the fullest row that has room. Only what is over `length` is split."""
    if is_traced():
        raise ValueError('pack="best_fit" runs a loop in Python, which only TorchScript can keep. Use pack="concat".')
    sources, numbers, _ = expand((documents.lengths() + length - 1) // length)
    starts = documents.offsets[sources] + numbers * length
    sizes, order = (documents.offsets[sources + 1] - starts).clamp(max=length).sort(stable=True, descending=True)
    falling: list[int] = sizes.tolist()
    rows, by_row = torch.tensor(_choose_rows(falling, length), dtype=torch.int64, device=sizes.device).sort(stable=True)
    pieces, ranks, _ = expand(sizes[by_row])
    filled = sum_into(sizes[by_row], rows, as_size(extend(rows, 1, 0, -1)[-1] + 1))
    return Packing(starts[order[by_row]][pieces] + ranks, ranks, offsets_of(filled))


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
