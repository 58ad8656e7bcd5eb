"""Pack a stream of documents, some hundreds of rows at a time.

A pool depends on nothing but where in the stream it begins. So two numbers restore it, half-filled rows included.
"""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.collate.next_token import Documents, NextToken, packed_length
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.rows import rows_like
from tokenpipe.tokenizers.device import CPU, deliver


class Pool(NamedTuple):
    documents: int  # before the one that it begins in
    tokens: int  # of that one, which earlier pools took
    rows: dict[str, Tensor]


def packer_of(collator: Any) -> NextToken | None:
    """The collator, if it packs."""
    return collator if isinstance(collator, NextToken) and collator.pack else None


def packing_of(collator: NextToken) -> str:
    """What a place in a packed stream depends on."""
    return f"{collator.pack} {packed_length(collator._layout())}"


def pools(collator: NextToken, stream: Iterator[Any], documents: int, tokens: int) -> Iterator[Pool]:
    """`stream` stands at document number `documents`."""
    layout = collator._layout()
    length = packed_length(layout)
    size = length * min(max((1 << 21) // length, 16), 256)  # a pool's last row may be short, so many; but not huge
    inputs = answers = torch.zeros(0, dtype=torch.int64, device=CPU)
    ends = inputs  # of the documents that have been read and not yet packed
    to_skip, block_size = tokens, 16
    while True:
        while len(inputs) < size and (block := list(islice(stream, block_size))):
            more, their_answers, _ = collator._documents(block, None, CPU)
            ends = torch.cat([ends, more.offsets[1:] + len(inputs) - to_skip])
            inputs = torch.cat([inputs, more.values[to_skip:]])
            answers = torch.cat([answers, their_answers.values[to_skip:]])
            to_skip, block_size = 0, min(2 * block_size, len(block) * size // (2 * len(more.values) + 1) + 1)
        if len(inputs) == 0:
            return

        cut = min(size, len(inputs))
        last = int(torch.searchsorted(ends, cut))
        if collator.pack == "best_fit":
            cut = int(ends[last])
        whole = last + int(ends[last] == cut)
        offsets = torch.cat([ends.new_zeros(1), ends[:whole], ends.new_tensor([cut])])
        pooled = Documents(rows_like(more, inputs[:cut], offsets), Ragged(answers[:cut], offsets), layout)
        yield Pool(documents, tokens, collator._batch(pooled))

        documents, tokens = documents + whole, cut - int(offsets[-2]) + (0 if whole else tokens)
        inputs, answers, ends = inputs[cut:], answers[cut:], ends[whole:] - cut


def gather(collator: NextToken, rows: list[tuple[Pool, int]]) -> dict[str, Tensor]:
    """A batch of rows, each given by its pool and its number there."""
    runs = [list(run) for _, run in groupby(rows, lambda row: id(row[0]))]
    picks = [(run[0][0].rows, torch.tensor([number for _, number in run], device=CPU)) for run in runs]
    batch = {key: torch.cat([pool[key][numbers] for pool, numbers in picks]) for key in picks[0][0]}
    return deliver(batch, collator.tokenizer.output_device())
