"""Stream texts from .txt, .json, .jsonl, .csv and .tsv files, compressed or not, and from Parquet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenpipe.core.files import COMPRESSIONS, StrPath
from tokenpipe.readers.fields import Field, check_field
from tokenpipe.readers.kinds import TEXT_KINDS, has_text_ending
from tokenpipe.readers.paths import ending_of
from tokenpipe.readers.source import ReadOptions


def read_texts(path: StrPath, field: Field = None) -> Iterable[str]:
    """The texts in a file, read as you iterate, and afresh on every pass.

    A .txt file gives every line; .json (a list) and .jsonl give strings, or the `field` of records.
    In .csv and .tsv, `field` is a name in the header, or a column number from 0 if there is no header.
    In .parquet (extra `parquet`), it names a column.
    """
    path = Path(path)
    check_field(field)
    path.stat()  # a mistyped name fails here, not later in a worker
    if not has_text_ending(path):
        raise ValueError(
            f"{path}: cannot tell the format. Give the file one of the endings {', '.join(TEXT_KINDS)}, "
            f"followed by one of {', '.join(COMPRESSIONS)} if it is compressed."
        )
    return _Texts(path, field)


@dataclass(frozen=True)
class _Texts:
    """Unlike a generator, this can be pickled for a worker, and is not empty in the second epoch."""

    path: Path
    field: Field

    def __iter__(self) -> Iterator[str]:
        return iter(TEXT_KINDS[ending_of(self.path)](self.path, ReadOptions(self.field)))

    def __reduce__(self) -> tuple[Any, ...]:
        return read_texts, (self.path, self.field)
