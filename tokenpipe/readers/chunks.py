"""A file in chunks that a stream can seek to and share out. Of JSON Lines, only the lines that it keeps are parsed."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, filterfalse, islice
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

from tokenpipe.readers.json_files import JsonLinesFile, row_of, text_of
from tokenpipe.readers.lines import LineFile, normalize_newlines
from tokenpipe.readers.parquet import ParquetFile
from tokenpipe.readers.source import FileReader

_PARSED_LINES = 512  # at a time


class Chunk(NamedTuple):
    read: Callable[[], Iterator[Any]]  # an item for each document
    size: int  # in bytes
    parse: Callable[[Iterator[Any]], Iterator[Any]] = iter  # from any of those items to their documents


def chunks_of(reader: Any, size: int) -> list[Chunk]:
    """Of about `size` bytes, if the file can be split. That follows from its content, and not from where it is."""
    source, total = reader.source(), reader.path.stat().st_size
    if isinstance(source, ParquetFile) and total > size:
        read = partial(source.rows, reader.fields) if reader.gives_rows else source.texts
        return [Chunk(partial(read, range(at, at + 1)), each) for at, each in enumerate(source.group_sizes())]
    if not isinstance(source, LineFile) or source.splits_after_blank:
        return [Chunk(reader.__iter__, total)]
    is_json = isinstance(source, JsonLinesFile)
    parse: Any = partial(_parsed, reader) if is_json else iter
    if total <= size or not source.can_seek():
        return [Chunk(lambda: filter(str.strip, source.lines()) if is_json else iter(reader), total, parse)]
    ranges = [(start, min(start + size, total)) for start in range(0, total, size)]
    return [Chunk(partial(_lines, reader, start, end, is_json), end - start, parse) for start, end in ranges]


def _lines(reader: FileReader, start: int, end: int, skips_blank: bool) -> Iterator[str]:
    """Those that begin in this range of bytes."""
    with reader.path.open("rb") as file:
        data = file.read(end - file.seek(max(start - 1, 0)))
        data = data.partition(b"\n")[2] if start else data.removeprefix(BOM_UTF8)
        data += file.readline() if data and not data.endswith(b"\n") else b""
    try:
        lines = normalize_newlines(data).decode().split("\n")
    except UnicodeDecodeError as error:
        _raise_with_line(reader, error)
    return filter(str.strip, lines) if skips_blank else iter(lines if lines[-1] else lines[:-1])


def _parsed(reader: FileReader, lines: Iterator[str]) -> Iterator[Any]:
    return chain.from_iterable(map(partial(_documents, reader), iter(lambda: list(islice(lines, _PARSED_LINES)), [])))


def _documents(reader: Any, lines: list[str]) -> list[Any]:
    try:
        values = []
        with suppress(ValueError):  # one call is quicker. The zeros show that each line is one whole value
            values = json.loads(f"[{',0,'.join(lines)}]")
        is_sound = len(values) == 2 * len(lines) - 1 and values[1::2].count(0) == len(lines) - 1
        values = values[::2] if is_sound else [json.loads(line.rstrip()) for line in lines]
        if reader.gives_rows:
            return [row_of(value, reader.fields, "") for value in values]
        with suppress(LookupError, TypeError, UnicodeEncodeError):
            texts = list(map(itemgetter(reader.field), values)) if isinstance(reader.field, str) else values
            "".join(filterfalse(str.isascii, texts)).encode()  # JSON can spell half of a surrogate pair
            return texts
        return [text_of(value, reader.field, "") for value in values]
    except (ValueError, RecursionError) as error:
        _raise_with_line(reader, error)


def _raise_with_line(reader: FileReader, error: Exception) -> NoReturn:
    """To read the file from its start fails too, and names the line."""
    for _ in reader:
        pass
    raise ValueError(f"{reader.path} changed while it was being read.") from error
