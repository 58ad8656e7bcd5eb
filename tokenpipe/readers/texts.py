"""Stream texts from plain text, JSON, tables and sequences, compressed or not, and from Parquet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.core.storage.urls import StorageOptions, matching
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import open_file
from tokenpipe.readers.source import FileReader, ReadOptions, TextSource, checked


def read_texts(
    path: StrPath,
    field: Field = None,
    *,
    encoding: str | None = None,
    format: str | None = None,
    document: str | None = None,
    storage_options: StorageOptions = None,
) -> Iterable[str]:
    """The texts in a file, read as you iterate, and afresh on every pass.

    In a .txt file, a `document` is a "line" (the default), a "paragraph" or the whole "file".
    .json (a list) and .jsonl give strings, or the `field` of records. FASTA and FASTQ give sequences.
    In .csv and .tsv, `field` is a name in the header, or a column number from 0 if there is no header.
    In .parquet (extra `parquet`), it names a column.

    `format`, such as "txt" or "csv", takes the place of the file's ending. `encoding` is UTF-8 by default.
    `path` may be a pattern, and a URL of fsspec with its `storage_options`.
    """
    return checked([_Texts(file, field, encoding, format, document) for file in matching(path, storage_options)])


@dataclass(frozen=True)
class _Texts(FileReader):
    path: Path
    field: Field
    encoding: str | None = None
    format: str | None = None
    document: str | None = None

    def source(self) -> TextSource:
        source = open_file(self.path, ReadOptions(self.field, **self._given()))
        if not isinstance(source, TextSource):
            raise ValueError(f"{self.path} holds cells, not texts. Read it with tp.CellDataset.")
        return source

    def __iter__(self) -> Iterator[str]:
        return iter(self.source())

    def settings(self) -> Any:
        return [self.field, self._given()] if self._given() else self.field

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(read_texts, **self._given()), (self.path, self.field)

    def _given(self) -> dict[str, Any]:
        options = {"encoding": self.encoding, "format": self.format, "document": self.document}
        return {name: value for name, value in options.items() if value is not None}
