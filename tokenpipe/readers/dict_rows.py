"""Stream rows, as dicts, from JSON, tables, Parquet, CoNLL and parallel files."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.core.storage.urls import StorageOptions, matching
from tokenpipe.readers.fields import Fields, as_fields
from tokenpipe.readers.kinds import open_file
from tokenpipe.readers.parallel import parallel_readers
from tokenpipe.readers.source import FileReader, ReadOptions, RowSource, checked
from tokenpipe.readers.tables import CsvFile


def read_rows(
    path: StrPath | tuple[StrPath, StrPath] | Mapping[str, StrPath],
    fields: Iterable[str] | Mapping[str, str | int] | None = None,
    *,
    encoding: str | None = None,
    format: str | None = None,
    storage_options: StorageOptions = None,
) -> Iterable[dict[str, Any]]:
    """The rows of a .csv, .tsv, .json, .jsonl or .parquet file as dicts, read as you iterate, and afresh on every pass.

    `fields` lists the names to keep, or maps new names to those in the file. For a table without a header, it maps
    them to column numbers from 0: `{"label": 0, "text": 2}`. The cells of .csv and .tsv stay strings.

    A row of CoNLL or CoNLL-U is a sentence, with lists as "text" and "label". A row of SQuAD's file is a question.
    A pair of paths are parallel text files, whose lines become "source" and "target". A dict gives them other names.

    The other arguments are as for `read_texts`. A `TextStream` takes the result, or a list of them, as files.
    """
    if isinstance(path, tuple | list | Mapping):
        if fields is not None:
            raise TypeError('Parallel files take no fields. Name them in a dict: {"de": "train.de", "en": "train.en"}.')
        return checked(parallel_readers(path, ReadOptions(encoding=encoding, format=format), storage_options))
    chosen = None if fields is None else as_fields(fields)
    return checked([_Rows(file, chosen, encoding, format) for file in matching(path, storage_options)])


@dataclass(frozen=True)
class _Rows(FileReader):
    path: Path
    fields: Fields | None
    encoding: str | None
    format: str | None
    gives_rows = True

    def source(self) -> RowSource:
        source = open_file(self.path, ReadOptions(encoding=self.encoding, format=self.format))
        if not isinstance(source, RowSource):
            raise ValueError(
                f'{self.path} has no fields. If it is a table, name its format, as in format="tsv" or "conll". '
                "Or else use read_texts, read_sequences or CellDataset."
            )
        return source

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.source().rows(self.fields)

    def locate(self, row: int) -> str:
        if isinstance(source := self.source(), CsvFile):  # its header is found by the fields
            return f"{self.path}, {source.line_of(row, list(self.fields.values()) if self.fields else None)}"
        return super().locate(row)

    def settings(self) -> Any:
        return ["rows", self.fields, self.encoding, self.format]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(read_rows, encoding=self.encoding, format=self.format), (self.path, self.fields)
