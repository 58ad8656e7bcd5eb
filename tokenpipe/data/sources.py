"""The documents of a stream: what a source must offer, the sources that there are, and the order of a pass."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice, pairwise
from random import Random
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from tokenpipe.data.checksums import checksum
from tokenpipe.data.order import permuted
from tokenpipe.data.sharding import Part, Reader, shard
from tokenpipe.data.tokens import TokenDataset, are_token_files
from tokenpipe.readers import read_texts
from tokenpipe.readers.chunks import chunks_of
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import are_paths
from tokenpipe.readers.paths import list_paths
from tokenpipe.readers.source import FileReader, FileReaders

HEAD = 16  # the documents at the start of a pass that are compared
_SAMPLED_BYTES = 4096
_SAMPLED_ROWS = 2000
_GZIP_HEADER = 10  # bytes, which hold the time of writing
_CHUNK_BYTES, _LEAST_CHUNK_BYTES = 1 << 20, 1 << 14
_CHUNKS_PER_READER, _MOST_CHUNKS = 16, 1 << 14  # so a small corpus has smaller chunks, and a huge one larger ones
_CHUNK_ROWS = 1 << 16

Cursor = tuple[int, int]  # one of a reader's parts, and a document in it


class Run(NamedTuple):
    """Documents that follow each other in a pass, and can be found again from their cursor."""

    cursor: Cursor
    items: Iterator[Any]  # which `rows_of` turns into rows
    first: int = 0  # how many of them were skipped


class Pass(NamedTuple):
    """One reader's pass over its share of a source."""

    reader: Reader
    steps: int | None  # the batches of an epoch, if the pass is repeated to fill them
    shuffle_buffer: int
    random: Random
    text_field: str | None = None  # where the collator looks for the text in a dict, if it is one of ours


class StreamSource(ABC):
    """What a `TextStream` reads. The stream does the rest: packing, batches, epochs and resuming.

    To add a kind of source, subclass this and return it from `open_source`.
    """

    parts = 1  # how many files; a state records it
    can_repeat = True

    @abstractmethod
    def documents(self, one_pass: Pass) -> Iterator[Any]:
        """The reader's rows for the collator. All readers together get each row once; `read_parts` does that.

        They may depend on nothing but the data and `one_pass`, since a stream may read the pass again.
        """

    def chunks(self, readers: int, shuffle_buffer: int) -> list[Part] | None:
        """If it can seek: small parts, which take the place of `documents` except under the states of old releases."""
        return None

    def rows_of(self, items: list[Any]) -> list[Any]:
        """From some items of the `chunks`."""
        return items

    def sample(self) -> int:
        """With `chunks`: a checksum of a few rows, if `checksum` does not look at any."""
        return 0

    @abstractmethod
    def checksum(self) -> int:
        """A number that changes with the data and its order, but not with the machine. It must be cheap."""

    @abstractmethod
    def arguments(self) -> tuple[Any, Field]:
        """What `open_source` needs to make this source again. A pickled stream holds these."""

    def head(self) -> int:
        """A checksum of the first rows that this process finds, if they may differ from one worker to the next."""
        return 0


def names_files(source: Any, format: str | None = None) -> bool:
    return isinstance(source, str | os.PathLike) or bool(
        isinstance(source, list | tuple) and source and are_paths(source, any_ending=format is not None)
    )


def names_token_files(source: Any, format: str | None = None, storage_options: Any = None, **_: Any) -> bool:
    return format is None and names_files(source) and are_token_files(list_paths(source, storage_options)[0])


def file_readers(source: Any, field: Field = None, **how: Any) -> list[FileReader] | None:
    """None if the source is not files. `field` and `how` are the options of `read_texts`, for paths."""
    if names_token_files(source, **how):
        raise ValueError(f"These are token files. Open them with tp.TokenDataset({source!r:.200}, tokenizer=tok).")
    if names_files(source, how.get("format")):
        source = [read_texts(path, field, **how) for path in list_paths(source, how.get("storage_options"))]
    elif field is not None:
        raise ValueError("field= picks the text in files. For rows that are dicts, give it to the collator.")
    elif given := [name for name, value in how.items() if value is not None]:
        raise ValueError(f"{given[0]}= is for a source that is paths. Give it to read_texts or read_rows.")
    items = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(item, FileReader | FileReaders) for item in items):
        return None
    return [reader for item in items for reader in getattr(item, "readers", [item])]


def open_source(source: Any, field: Field = None, **how: Any) -> StreamSource:
    if hasattr(source, "_stream_source"):  # a CellDataset; or a Mixture, which opens its own sources with this
        return source._stream_source(field, **how)
    readers = file_readers(source, field, **how)
    return RowsInPython(checked_rows(source)) if readers is None else _Files(readers)


def checked_rows(source: Any) -> Any:
    if hasattr(source, "columns"):  # iterating a table gives its columns' names
        raise TypeError('Give one column of a table, or its rows, as from table.to_dict("records").')
    reads = isinstance(source, Iterable) or hasattr(source, "__getitem__") or callable(source)
    if not reads or isinstance(source, bytes | Mapping):
        raise TypeError(f"A source is files, an iterable, or a function that gives one, not {source!r:.60}.")
    return source


def sample_in_memory(source: Any) -> int | None:
    """A checksum of a list of rows or a `datasets.Dataset`. Nothing in these tells that they were split by rank."""
    if is_from_datasets(source, "Dataset"):
        return checksum([len(source), source.with_format(None)[:HEAD]])
    return RowsInPython(source).checksum() if isinstance(source, list | tuple) else None


def read_parts(parts: list[Part], one_pass: Pass) -> Iterator[Any]:
    """The reader's share. With a shuffle buffer, the parts and their documents are shuffled."""
    reader, steps, buffer_size, random, _ = one_pass
    parts = shard(parts, reader, steps)
    if buffer_size == 0:
        return chain.from_iterable(part.read() for part in parts)
    documents = chain.from_iterable(part.read() for part in random.sample(parts, len(parts)))
    return _shuffled(documents, buffer_size, random)


def read_runs(parts: list[Part], one_pass: Pass, cursor: Cursor) -> Iterator[Run]:
    """The reader's share from the cursor on. To shuffle, the parts are shuffled, and then each buffer of documents."""
    reader, steps, buffer_size, random, _ = one_pass
    parts, key = shard(parts, reader, steps, _CHUNK_BYTES), random.getrandbits(63)
    parts = random.sample(parts, len(parts)) if buffer_size else parts
    first, skipped = cursor
    buffer: list[Any] = []

    def shuffled() -> Run:
        return Run(cursor, map(buffer.__getitem__, permuted(np.arange(len(buffer)), len(buffer), key, cursor).tolist()))

    for number, part in enumerate(parts[first:], first):
        if number + 1 < len(parts) and (fetch_ahead := parts[number + 1].fetch_ahead):
            fetch_ahead()
        items = part.parse(islice(part.read(), skipped, None))
        if not buffer_size:
            yield Run((number, skipped), items)
        while buffer_size and (more := list(islice(items, buffer_size - len(buffer)))):
            buffer += more
            skipped += len(more)
            if len(buffer) == buffer_size:
                yield shuffled()
                buffer, cursor = [], (number, skipped)
        skipped = 0
    if buffer:
        yield shuffled()


class _Files(StreamSource):
    def __init__(self, readers: Iterable[Any]) -> None:
        self.readers: list[FileReader] = list(readers)
        self.files = [Part(reader.__iter__, reader.path.stat().st_size) for reader in self.readers]
        self.parts = len(self.files)
        self._chunks: dict[int, list[Part]] = {}  # by the number of readers

    def documents(self, one_pass: Pass) -> Iterator[Any]:
        return read_parts(self.files, one_pass)

    def chunks(self, readers: int, shuffle_buffer: int) -> list[Part]:
        if readers not in self._chunks:
            total = int(sum(file.size for file in self.files))
            size = min(max(total // (_CHUNKS_PER_READER * readers), _LEAST_CHUNK_BYTES), _CHUNK_BYTES)
            size = max(size, total // _MOST_CHUNKS) if total > _CHUNK_BYTES else _CHUNK_BYTES
            self._chunks[readers] = [Part(*chunk) for reader in self.readers for chunk in chunks_of(reader, size)]
        return self._chunks[readers]

    def checksum(self) -> int:
        """Of sizes, and first and last bytes. Names and dates change when a corpus is copied."""
        total = 0
        for settings, _ in groupby(reader.settings() for reader in self.readers):
            total = checksum(settings, total)
        paths = [reader.path for reader in self.readers]
        for path in (
            path for path in paths if path.is_file()
        ):  # reading from a named pipe would take its documents away
            with path.open("rb") as file:
                size, start = path.stat().st_size, _GZIP_HEADER if path.suffix == ".gz" else 0
                for offset in start, max(start, size - _SAMPLED_BYTES):
                    file.seek(offset)
                    total = checksum([size, file.read(_SAMPLED_BYTES)], total)
        return total

    def arguments(self) -> tuple[Any, Field]:
        return self.readers, None


class RowsInPython(StreamSource):
    """An iterable, or a function that gives one."""

    def __init__(self, rows: Any) -> None:
        self.rows, self.was_read, self.can_repeat = rows, False, not isinstance(rows, Iterator)

    def documents(self, one_pass: Pass) -> Iterator[Any]:
        if not self.can_repeat and (self.was_read or get_worker_info() is not None):
            raise ValueError(
                "An iterator can be read only once, and not by workers. Give TextStream a function that makes it."
            )
        self.was_read = True
        rows, reader = self._made(), one_pass.reader
        if is_from_datasets(rows):
            rows, reader = rows if reader.workers == 1 else _all_rows(rows), _for_split(rows, reader)
        return read_parts([Part(partial(iter, rows))], one_pass._replace(reader=reader))

    def chunks(self, readers: int, shuffle_buffer: int) -> list[Part] | None:
        """Their items are the rows' numbers. Those of token files end with their shards, so that few are fetched."""
        rows = self.rows
        if not isinstance(rows, list | tuple | TokenDataset) and not is_from_datasets(rows, "Dataset"):
            return None
        if not isinstance(rows, TokenDataset) or rows._length is not None or rows._is_bare():
            return [Part(numbers.__iter__) for numbers in _ranges(0, len(rows))]
        row_bytes = 4 * rows._tokens[-1] / max(len(rows), 1)  # as text
        return [
            Part(numbers.__iter__, len(numbers) * row_bytes, iter, partial(rows._fetch_ahead, [shard]))
            for shard, (first, last) in enumerate(pairwise(rows._documents))
            for numbers in _ranges(first, last)
        ]

    def rows_of(self, items: list[Any]) -> list[Any]:
        return self.rows.__getitems__(items) if hasattr(self.rows, "__getitems__") else [self.rows[at] for at in items]

    def sample(self) -> int:
        return checksum(self.rows_of(list(range(min(HEAD, len(self.rows)))))) if len(self.rows) else 0

    def head(self) -> int:
        is_indexed = hasattr(self.rows, "__getitem__") and not isinstance(self.rows, IterableDataset)
        if is_indexed or not self.can_repeat or is_from_datasets(rows := self._made()):
            return 0
        return checksum(list(islice(rows, HEAD)))

    def _made(self) -> Any:
        return self.rows() if callable(self.rows) and not isinstance(self.rows, Iterable) else self.rows

    def checksum(self) -> int:
        if isinstance(self.rows, list | tuple):
            return checksum([len(self.rows), self.rows[:: len(self.rows) // _SAMPLED_ROWS + 1]])
        with suppress(TypeError, NotImplementedError):
            return len(self.rows)
        return 0

    def arguments(self) -> tuple[Any, Field]:
        return self.rows, None


def _ranges(start: int, end: int) -> list[range]:
    return [range(first, min(first + _CHUNK_ROWS, end)) for first in range(start, end, _CHUNK_ROWS)]


def is_from_datasets(rows: Any, name: str = "IterableDataset") -> bool:
    return isinstance(rows, getattr(sys.modules.get("datasets"), name, ()))


def _all_rows(dataset: Any) -> Iterator[Any]:
    """In a worker, iteration would give only some of its shards, and perhaps none."""
    for batch in dataset.iter(1):
        yield {name: values[0] for name, values in batch.items()} if isinstance(batch, Mapping) else batch


def _for_split(dataset: Any, reader: Reader) -> Reader:
    """After `split_dataset_by_node`, the rows are this rank's own already. No public attribute tells of that."""
    split = getattr(dataset, "_distributed", None)
    if split is None or split.world_size == 1 or reader.world_size == 1:
        return reader
    if split.world_size != reader.world_size:
        raise ValueError(
            f"This dataset was split among {split.world_size} ranks, but the stream has {reader.world_size}. "
            "Leave out split_dataset_by_node: a TextStream gives each rank its own rows."
        )
    return reader._replace(rank=0, world_size=1)


def _shuffled(items: Iterator[Any], buffer_size: int, random: Random) -> Iterator[Any]:
    buffer = list(islice(items, buffer_size))
    for item in items:
        slot = int(random.random() * buffer_size)
        yield buffer[slot]
        buffer[slot] = item
    random.shuffle(buffer)
    yield from buffer
