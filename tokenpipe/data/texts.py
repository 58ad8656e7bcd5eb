"""Stream texts from .txt, .json, .jsonl, .csv and .tsv files, compressed or not, and from Parquet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenpipe.data.parquet import read_parquet
from tokenpipe.data.tables import Field, choose_field, listed, read_table
from tokenpipe.files import StrPath, parse_json, read_json, read_lines

_COMPRESSIONS = (".gz", ".bgz", ".bz2", ".xz", ".zst")


def read_texts(path: StrPath, field: Field = None) -> Iterable[str]:
    """The texts in a file, read as you iterate, and afresh on every pass.

    A .txt file gives every line; .json (a list) and .jsonl give strings, or the `field` of records.
    In .csv and .tsv, `field` is a name in the header, or a column number from 0 if there is no header.
    In .parquet (extra `parquet`), it names a column.
    """
    path = Path(path)
    if isinstance(field, bool) or not isinstance(field, str | int | None):
        raise TypeError(f"field is a name or a column number, not {type(field).__name__}.")
    if isinstance(field, int) and field < 0:
        raise ValueError(f"field={field} is not a column: they are numbered from 0.")
    path.stat()  # a mistyped name fails here, not later in a worker
    if not has_text_ending(path):
        raise ValueError(
            f"{path}: cannot tell the format. Give the file one of the endings {', '.join(_READERS)}, "
            f"followed by one of {', '.join(_COMPRESSIONS)} if it is compressed."
        )
    return _Texts(path, field)


@dataclass(frozen=True)
class _Texts:
    """Unlike a generator, this can be pickled for a worker, and is not empty in the second epoch."""

    path: Path
    field: Field

    def __iter__(self) -> Iterator[str]:
        return _READERS[format_of(self.path)](self.path, self.field)


def has_text_ending(path: Path) -> bool:
    return format_of(path) in _READERS


def format_of(path: Path) -> str:
    if path.suffix.lower() in _COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def _read_txt(path: Path, field: Field) -> Iterator[str]:
    if field is not None:
        raise ValueError(f"{path} is plain lines and has no field {field!r}. Leave field out.")
    return (line.removesuffix("\n") for line in read_lines(path))


def _read_json(path: Path, field: Field) -> Iterator[str]:
    records = read_json(path, unpack=True)
    if not isinstance(records, list):
        found = f"an object with the keys {listed(records)}" if isinstance(records, dict) else "one value"
        raise ValueError(f"{path} holds {found}. Save a list of strings or of records.")
    for number, record in enumerate(records):
        yield _text_of(record, field, f"{path}, row {number}")


def _read_jsonl(path: Path, field: Field) -> Iterator[str]:
    return texts_of_records(read_lines(path), path, field)


def texts_of_records(lines: Iterable[str], path: Path, field: Field, first_line: int = 1) -> Iterator[str]:
    """From lines of JSON."""
    for number, line in enumerate(lines, first_line):
        if line and not line.isspace():
            record = parse_json(line.rstrip(), path, number)
            yield _text_of(record, field, f"{path}, line {number}")


def _text_of(record: Any, field: Field, place: str) -> str:
    if isinstance(record, dict):
        text = record[field] if field in record else record[choose_field(list(record), field, place)]
    elif field is None:
        text = record
    else:
        raise ValueError(f"{place} is not a record, so it has no field {field!r}. For strings, leave field out.")
    if not isinstance(text, str):
        found = "null" if text is None else type(text).__name__
        raise ValueError(f"{place}: the text must be a string, not {found}. Repair or remove that row.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{place}: the text holds a lone surrogate. Repair or remove that row.") from None
    return text


_READERS: dict[str, Callable[[Path, Field], Iterator[str]]] = {
    ".txt": _read_txt,
    ".json": _read_json,
    ".jsonl": _read_jsonl,
    ".ndjson": _read_jsonl,
    ".csv": partial(read_table, ending=".csv"),
    ".tsv": partial(read_table, ending=".tsv"),
    ".parquet": read_parquet,
}
