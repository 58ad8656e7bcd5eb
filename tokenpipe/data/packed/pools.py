"""Pack a stream of documents, some hundreds of rows at a time.

A pool depends on nothing but where in the stream it begins. So a few numbers restore it, half-filled rows included.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate import CausalLM, Collator
from tokenpipe.collate.collator import samples_subwords
from tokenpipe.collate.conversations import renumbered
from tokenpipe.core.transfer import CPU
from tokenpipe.data.packed.digests import digest
from tokenpipe.data.packed.documents import (
    Arrays,
    Documents,
    Filler,
    Kinds,
    check_same_kinds,
    check_writer,
    finish_block,
    only_adds_ends,
    stored_documents,
)
from tokenpipe.data.packed.plans import Pieces, fitted
from tokenpipe.data.running_text import RunningText
from tokenpipe.data.sources import Cursor, Run, StreamSource
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.engines.numba import memory
from tokenpipe.formats.token_files import smallest_type
from tokenpipe.layout.draws import keys_from, own_seed
from tokenpipe.layout.packing import check_whole, packed_length

_OFFSETS = "offsets", "row_offsets"
_Finish = Callable[[list[Any]], tuple[Arrays, Kinds, bool]]  # also whether the documents stay whole


@dataclass(eq=False)
class Pool:
    cursor: Cursor
    documents: int  # after the cursor, and before the one that it begins in
    tokens: int  # of that one, which earlier pools took
    text: Documents
    plan: Pieces
    sizes: list[int]  # the tokens of each row


def packer_of(collator: Any) -> Collator | None:
    """The collator, if it packs."""
    return collator if isinstance(collator, Collator) and collator.pack else None


def packing_of(collator: Collator) -> str:
    """What a place in a packed stream depends on."""
    return f"{collator.pack} {packed_length(collator.layout())}"


def pools(
    collator: Collator, source: StreamSource | None, runs: Iterator[Run], start: tuple[Cursor, int, int], seed: int
) -> Iterator[Pool]:
    """The `runs` go on from `start`, with rows or with the items of `source`. Random draws follow from `seed`."""
    length, method, finish = packed_length(collator.layout()), collator.pack or "", _finisher(collator, source, seed)
    size = length * min(max((1 << 21) // length, 16), 256)  # a pool's last row may be short, so many; but not huge
    (cursor, documents, tokens), run = start, next(runs, None)
    waiting: list[Arrays] = []  # read, and not yet packed
    marks: deque[tuple[Cursor, int, int]] = deque()  # for each block of those: its cursor, its first and its end
    total, to_skip, block_size, are_whole, kinds = 0, tokens, 16, False, None
    while True:
        while total < size and run is not None:
            if not (block := list(islice(run.items, block_size))):
                run = next(runs, None)
                continue
            marks.append((run.cursor, run.first, run.first + len(block)))
            run = run._replace(first=run.first + len(block))
            more, their_kinds, is_whole = finish(block)
            check_same_kinds(kinds, their_kinds)
            count, kinds, are_whole = len(more["input_ids"]), their_kinds, are_whole or is_whole
            if is_whole and to_skip:  # an older state may stand inside a document that now stays whole
                to_skip = tokens = 0
            to_skip = min(to_skip, int(more["row_offsets"][1]))  # or count special tokens twice
            waiting.append(_after(more, to_skip, 0) if to_skip else more)
            total, to_skip = total + count - to_skip, 0
            block_size = min(4 * block_size, len(block) * size // (count + 1) + 1)
        if total == 0 or kinds is None:
            return

        arrays, cut = _joined(waiting), min(size, total)
        ends = arrays["row_offsets"][1:]
        last = int(ends.searchsorted(cut))
        if method == "best_fit" or are_whole:
            cut = int(ends[last])
            offsets = arrays["offsets"][: arrays["offsets"].searchsorted(cut) + 1]
            index = fitted(offsets[:-1], np.diff(offsets), length, method)
        else:
            starts = np.arange(0, cut, length)
            index = fitted(starts, np.minimum(cut - starts, length), length, method)
        sizes = np.add.reduceat(index["spans"][:, 1], index["offsets"][:-1]).tolist()
        yield Pool(cursor, documents, tokens, stored_documents(arrays, kinds, are_whole), Pieces(index), sizes)

        done = left = last + int(ends[last] == cut)
        tokens = cut - int(ends[done - 1]) if done else cut + tokens
        while left:  # the place is told by the last document that is done, so not by how far the stream has read
            cursor, first, end = marks.popleft()
            documents = min(first + left, end)
            left -= documents - first
            marks.extendleft([(cursor, documents, end)] * (documents < end))
        waiting, total = [_after(arrays, cut, done)], total - cut


def _finisher(collator: Collator, source: Any, seed: int) -> _Finish:
    """Texts and our token files skip the objective of a plain `CausalLM`: its ends are added as they are copied."""
    is_plain, files = type(collator) is CausalLM and only_adds_ends(collator), getattr(source, "rows", None)
    ends, text, id_type = collator.ends(collator.layout()), None, smallest_type(collator.tokenizer.vocab_size)
    if is_plain and isinstance(files, TokenDataset) and files._is_ours() and files._length is None:
        check_writer(files, collator)
        text = RunningText(files, *ends)

    def copied(text: RunningText, spans: np.ndarray, offsets: np.ndarray) -> tuple[Arrays, Kinds, bool]:
        text.copy(spans, ids := memory.empty(int(offsets[-1]), id_type))
        return (
            {"input_ids": ids} | dict.fromkeys(_OFFSETS, offsets),
            {"labels": ("int64", collator.ignore_index)},
            False,
        )

    def finish(block: list[Any]) -> tuple[Arrays, Kinds, bool]:
        if text is not None:
            spans = text.spans_of(np.fromiter(block, np.int64, len(block)))
            return copied(text, spans, np.append(spans[:, 2], spans[-1, 1] + spans[-1, 2]))
        block = block if source is None else source.rows_of(block)
        if is_plain and set(map(type, block)) == {str}:
            read = RunningText(collator.read(block).first.to(CPU), *ends)
            return copied(read, np.array([[0, len(read), 0]]), next(read.bounds()))
        with keys_from(seed):
            rows, arrays, kinds = finish_block(collator, block)
        check_whole(rows)
        return arrays, kinds, rows.whole is not None

    def finish_each(block: list[Any]) -> tuple[Arrays, Kinds, bool]:
        """A row's sampled subwords follow from the row, since a stream that is resumed reads other blocks."""
        finished = []
        for number, row in enumerate(block):
            with own_seed(int(digest([seed, row])[:15], 16)), renumbered(torch.tensor([number], device=CPU)):
                finished.append(finish([row]))
            check_same_kinds(finished[0][1], finished[-1][1])
        return _joined([each[0] for each in finished]), finished[0][1], any(each[2] for each in finished)

    return finish_each if text is None and samples_subwords(collator) else finish


def _after(arrays: Arrays, tokens: int, rows: int) -> Arrays:
    """Without the first so many tokens, in which so many rows end."""
    rest = {key: values[tokens:] for key, values in arrays.items()}
    rest["offsets"] = arrays["offsets"][arrays["offsets"].searchsorted(tokens, "right") - 1 :]
    rest["row_offsets"] = arrays["row_offsets"][rows:]
    return rest | {key: np.maximum(rest[key] - tokens, 0) for key in _OFFSETS}


def _joined(blocks: list[Arrays]) -> Arrays:
    """A block without labels has its ids for those."""
    joined = {
        key: np.concatenate([block[key] if key in block else np.zeros_like(block["input_ids"]) for block in blocks])
        for key in {key for block in blocks for key in block}.difference(_OFFSETS)
    }
    starts = np.cumsum([0] + [len(block["input_ids"]) for block in blocks])
    for key in _OFFSETS:
        joined[key] = np.concatenate([starts[:1], *(block[key][1:] + starts[at] for at, block in enumerate(blocks))])
    return joined


def gather(fill: Filler, rows: list[tuple[Pool, int]]) -> dict[str, Tensor]:
    """A batch of rows, each given by its pool and its number there."""
    parts, done = [], 0
    for pool, group in groupby(rows, itemgetter(0)):
        numbers = np.array(list(map(itemgetter(1), group)))
        parts.append((pool.text, pool.plan.spans(numbers, np.arange(done, done := done + len(numbers)) * fill.width)))
    return fill.collator.delivered(fill.collator.finish(fill(parts, len(rows))))
