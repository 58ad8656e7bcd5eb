"""A reader's share of a corpus, and the order in which it reads that."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset
from torch.utils.data._utils import worker

from tokenpipe.data.tables import Field
from tokenpipe.data.texts import has_text_ending, read_texts

Source = Iterable[Any] | Callable[[], Iterable[Any]]


class Part(NamedTuple):
    """Every `step`th document of a source, from `start` on."""

    source: Source
    start: int = 0
    step: int = 1


def parts_of(source: Any, field: Field) -> list[Part]:
    """One part a file, or one for anything else."""
    if isinstance(source, str | os.PathLike):
        source = [Path(source)]
    if isinstance(source, list | tuple) and source and _are_paths(source):
        return [Part(read_texts(path, field)) for path in source]
    if field is not None:
        raise ValueError("field= picks the text in files. For rows that are dicts, give it to the collator.")
    if hasattr(source, "columns"):  # iterating a table gives its columns' names
        raise TypeError('Give a stream one column of a table, or its rows, as from table.to_dict("records").')
    reads = isinstance(source, Iterable) or hasattr(source, "__getitem__") or callable(source)
    if not reads or isinstance(source, bytes | Mapping):
        raise TypeError(f"A stream reads files, an iterable, or a function that gives one, not {source!r:.60}.")
    return [Part(source)]


def _are_paths(items: Sequence[Any]) -> bool:
    """A first file that exists settles it, so that one misspelled path does not turn them all into documents."""
    first = items[0]
    exists = isinstance(first, str | os.PathLike) and has_text_ending(Path(first)) and os.path.isfile(first)
    return exists or all(map(_names_a_file, items))


def _names_a_file(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return has_text_ending(Path(item)) or os.path.isfile(item)


def share(parts: list[Part], index: int, count: int) -> list[Part]:
    """Parts are dealt whole as far as they go round. Of the others, each reader takes every `count`th document."""
    dealt = len(parts) - len(parts) % count
    split = [Part(source, start + index * step, step * count) for source, start, step in parts[dealt:]]
    return parts[index:dealt:count] + split


def documents(parts: list[Part], buffer_size: int, random: Random) -> Iterator[Any]:
    """One pass. With a buffer, the parts and their documents are shuffled."""
    if buffer_size == 0:
        return chain.from_iterable(map(_read, parts))
    return _shuffled(chain.from_iterable(map(_read, random.sample(parts, len(parts)))), buffer_size, random)


def _read(part: Part) -> Iterator[Any]:
    source = part.source() if callable(part.source) and not isinstance(part.source, Iterable) else part.source
    return islice(_unsharded(source) if isinstance(source, IterableDataset) else source, part.start, None, part.step)


def _unsharded(dataset: Iterable[Any]) -> Iterator[Any]:
    """Some datasets shard themselves when they find that they are in a worker. Sharded twice, they would lose rows."""
    rows = chain.from_iterable([dataset])  # calls `iter` at the first row
    while True:
        info, worker._worker_info = worker._worker_info, None
        try:
            block = list(islice(rows, 64))
        finally:
            worker._worker_info = info
        if not block:
            return
        yield from block


def _shuffled(items: Iterator[Any], buffer_size: int, random: Random) -> Iterator[Any]:
    buffer = list(islice(items, buffer_size))
    for item in items:
        slot = int(random.random() * buffer_size)
        yield buffer[slot]
        buffer[slot] = item
    random.shuffle(buffer)
    yield from buffer
