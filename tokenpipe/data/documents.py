"""The documents of a stream: what the user may pass as its source, and the order in which a worker reads them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from random import Random
from typing import Any

from torch.utils.data import IterableDataset
from torch.utils.data._utils import worker

from tokenpipe.readers import read_texts
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import are_paths
from tokenpipe.readers.paths import list_paths
from tokenpipe.readers.source import Span


def spans_of(source: Any, field: Field) -> list[Span]:
    """One span for each file, or a single span for any other source."""
    if isinstance(source, str | os.PathLike) or (isinstance(source, list | tuple) and source and are_paths(source)):
        return [Span(read_texts(path, field)) for path in list_paths(source)]
    if field is not None:
        raise ValueError("field= picks the text in files. For rows that are dicts, give it to the collator.")
    if hasattr(source, "columns"):  # iterating a table gives its columns' names
        raise TypeError('Give a stream one column of a table, or its rows, as from table.to_dict("records").')
    reads = isinstance(source, Iterable) or hasattr(source, "__getitem__") or callable(source)
    if not reads or isinstance(source, bytes | Mapping):
        raise TypeError(f"A stream reads files, an iterable, or a function that gives one, not {source!r:.60}.")
    return [Span(source)]


def read_documents(spans: list[Span], buffer_size: int, random: Random) -> Iterator[Any]:
    """One pass. With a buffer, the spans and their documents are shuffled."""
    if buffer_size == 0:
        return chain.from_iterable(map(_read_span, spans))
    return _shuffled(chain.from_iterable(map(_read_span, random.sample(spans, len(spans)))), buffer_size, random)


def _read_span(span: Span) -> Iterator[Any]:
    source = span.source() if callable(span.source) and not isinstance(span.source, Iterable) else span.source
    return islice(_unsharded(source) if isinstance(source, IterableDataset) else source, span.start, None, span.step)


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
