"""Pack a stream of documents, some hundreds of rows at a time.

A pool depends on nothing but where in the stream it begins. So two numbers restore it, half-filled rows included.
"""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator
from tokenpipe.collate.padding import padded
from tokenpipe.core.indexing import extend, positions
from tokenpipe.core.transfer import CPU
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.draws import keys_from
from tokenpipe.layout.joining import concatenated, token_range
from tokenpipe.layout.packing import check_whole, pack, packed_length


class Pool(NamedTuple):
    documents: int  # before the one that it begins in
    tokens: int  # of that one, which earlier pools took
    rows: dict[str, Tensor]


def packer_of(collator: Any) -> Collator | None:
    """The collator, if it packs."""
    return collator if isinstance(collator, Collator) and collator.pack else None


def packing_of(collator: Collator) -> str:
    """What a place in a packed stream depends on."""
    return f"{collator.pack} {packed_length(collator.layout())}"


def pools(collator: Collator, stream: Iterator[Any], documents: int, tokens: int, seed: int) -> Iterator[Pool]:
    """`stream` stands at document number `documents`. The objective's random draws follow from `seed`."""
    length, method = packed_length(collator.layout()), collator.pack or ""
    size = length * min(max((1 << 21) // length, 16), 256)  # a pool's last row may be short, so many; but not huge
    waiting: list[Rows] = []  # read, and not yet packed
    ends, total = torch.zeros(0, dtype=torch.int64, device=CPU), 0  # of their documents
    to_skip, block_size = tokens, 16
    while True:
        while total < size and (block := list(islice(stream, block_size))):
            with keys_from(seed):
                more, their_ends = _documents(collator, block)
            count = int(their_ends[-1])
            if more.whole is not None and to_skip:  # an older state may stand inside a document that now stays whole
                to_skip = tokens = 0
            to_skip = min(to_skip, int(their_ends[0]))  # or count special tokens twice
            waiting.append(token_range(more, to_skip, count) if to_skip else more)
            ends, total = torch.cat([ends, their_ends + total - to_skip]), total + count - to_skip
            to_skip, block_size = 0, min(2 * block_size, len(block) * size // (2 * count + 1) + 1)
        if total == 0:
            return

        rows, cut = concatenated(waiting), min(size, total)
        last = int(torch.searchsorted(ends, cut))
        if method == "best_fit" or rows.whole is not None:
            cut = int(ends[last])
        done = last + int(ends[last] == cut)
        batch = padded("input_ids", pack(token_range(rows, 0, cut), method), collator.ignore_index, collator.causal)
        yield Pool(documents, tokens, collator.finish(batch))

        documents, tokens = documents + done, cut - int(ends[done - 1]) if done else cut + tokens
        waiting, ends, total = [token_range(rows, cut, total)], ends[done:] - cut, total - cut


def _documents(collator: Collator, block: list[Any]) -> tuple[Rows, Tensor]:
    """What the packer takes, and where each row of the block ends in it. A row may have made several windows."""
    rows = collator.documents(collator.examples(Columns(block)))
    check_whole(rows)
    ends, sources = rows.first.offsets[1:].cpu(), rows.per_row.get("row_index")
    ends = ends if sources is None else ends[positions(sources != extend(sources, 0, 1, -1)[1:]).cpu()]
    if len(ends) != len(block):
        raise ValueError("A stream can only pack an objective that makes one document of each row.")
    return rows, ends


def gather(collator: Collator, rows: list[tuple[Pool, int]]) -> dict[str, Tensor]:
    """A batch of rows, each given by its pool and its number there."""
    runs = [list(run) for _, run in groupby(rows, lambda row: id(row[0]))]
    picks = [(run[0][0].rows, torch.tensor([number for _, number in run], device=CPU)) for run in runs]
    return collator.delivered({key: torch.cat([pool[key][numbers] for pool, numbers in picks]) for key in picks[0][0]})
