"""Each kind of file as spans that can be read on their own, in any process, as batches of documents."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple, TypeVar

from tokenpipe.corpus import lines
from tokenpipe.data import CellDataset, read_sequences, read_texts
from tokenpipe.data.parquet import ParquetColumn
from tokenpipe.data.tables import Field
from tokenpipe.data.texts import format_of, has_text_ending, texts_of_records
from tokenpipe.files import not_utf8
from tokenpipe.tokenizers import arrow, fitting
from tokenpipe.tokenizers.device import CPU
from tokenpipe.tokenizers.rows import Text, read_text

Result = TypeVar("Result")
CELLS_IN_A_BATCH = 256
_SEQUENCE_ENDINGS = [".fa", ".fasta", ".fna", ".ffn", ".faa", ".fas", ".fq", ".fastq"]


class Span(NamedTuple):
    """In the file's own units: bytes, row groups or cells. An `end` of None is the whole file."""

    start: int
    end: int | None
    size: int  # in bytes, about


@dataclass(frozen=True)
class Source:
    """A file that can only be read from its start."""

    path: Path
    field: Field

    def spans(self, size: int) -> list[Span]:
        """All of the file, in parts of about `size` bytes if it can be cut."""
        return [Span(0, None, self.path.stat().st_size)]

    def batches(self, span: Span) -> Iterator[Any]:
        """Each is a `Text`."""
        return fitting.read_in_chunks(read_texts(self.path, self.field))

    def place(self, span: Span, row: int) -> str:
        """Of a span's document, for an error message."""
        return f"document {row} (counting from 0)"

    def map(self, function: Callable[[Any], Result], span: Span) -> Iterator[Result]:
        """`function` of each batch. An error about a row of the batch comes to name its place in the file."""
        done = 0
        for batch in self.batches(span):
            try:
                result = function(batch)
            except ValueError as error:
                row = re.match(r"Row (\d+)(.*)", str(error), re.DOTALL)
                problem = f", {self.place(span, done + int(row[1]))}{row[2]}" if row else f": {error}"
                raise ValueError(f"{self.path}{problem}") from None
            yield result
            done += len(batch.rows if isinstance(batch, Text) else batch)


class Sequences(Source):
    def batches(self, span: Span) -> Iterator[Any]:
        return fitting.read_in_chunks(sequence for _, sequence in read_sequences(self.path))


class Lines(Source):
    def spans(self, size: int) -> list[Span]:
        if not lines.is_plain(self.path):
            return super().spans(size)
        return [Span(start, end, end - start) for start, end in pairwise(lines.line_starts(self.path, size))]

    def batches(self, span: Span) -> Iterator[Any]:
        line = 1
        for block in lines.read_blocks(self.path, span.start, span.end):
            try:
                batch, count = self._parse(block, line)
            except ValueError:
                line += self._lines_before(span)
                try:
                    batch, count = self._parse(block, line)  # fails again, now naming the file's own line
                except UnicodeDecodeError as error:
                    raise not_utf8(self.path, line + block.count(b"\n", 0, error.start)) from None
            yield batch
            line += count

    def place(self, span: Span, row: int) -> str:
        return f"line {self._lines_before(span) + row + 1}"

    def _parse(self, block: bytes, first_line: int) -> tuple[Text, int]:
        """Its documents, and the number of its lines."""
        text = lines.text_of(block)
        return text, len(text.rows)

    def _lines_before(self, span: Span) -> int:
        """Only an error needs to know."""
        return sum(block.count(b"\n") for block in lines.read_blocks(self.path, 0, span.start))


class Records(Lines):
    def place(self, span: Span, row: int) -> str:
        blocks = lines.read_blocks(self.path, span.start, span.end)
        each = (line for block in blocks for line in block.decode().split("\n")[:-1])
        filled = (number for number, line in enumerate(each) if line.strip())
        return super().place(span, next(islice(filled, row, None)))

    def _parse(self, block: bytes, first_line: int) -> tuple[Text, int]:
        records = block.decode().split("\n")[:-1]
        return read_text(list(texts_of_records(records, self.path, self.field, first_line)), CPU), len(records)


class Parquet(Source):
    def spans(self, size: int) -> list[Span]:
        spans: list[Span] = []
        for group, more in enumerate(ParquetColumn(self.path, self.field).group_sizes):
            last = spans.pop() if spans and spans[-1].size + more <= size else Span(group, group, 0)
            spans.append(Span(last.start, group + 1, last.size + more))
        return spans

    def batches(self, span: Span) -> Iterator[Any]:
        for strings in ParquetColumn(self.path, self.field).batches(span.start, span.end or 0):
            yield read_text(arrow.rows_of(strings), CPU)

    def place(self, span: Span, row: int) -> str:
        return f"row {sum(ParquetColumn(self.path, self.field).group_rows[: span.start]) + row}"


@dataclass(frozen=True)
class CellFile(Source):
    layer: str | None
    genes: str | None

    def dataset(self) -> CellDataset:
        return CellDataset(self.path, self.layer, self.genes)

    def spans(self, size: int) -> list[Span]:
        count, total = len(self.dataset()), self.path.stat().st_size
        bounds = [*range(0, count, max(count * size // total, 1)), count]
        return [Span(start, end, total * (end - start) // count) for start, end in pairwise(bounds)]

    def batches(self, span: Span) -> Iterator[Any]:
        """The rows of a `CellDataset`."""
        dataset, cells = self.dataset(), range(span.start, span.end or 0)
        for start in range(0, len(cells), CELLS_IN_A_BATCH):
            yield dataset.__getitems__(cells[start : start + CELLS_IN_A_BATCH])


def source_of(path: Path, field: Field, layer: str | None, genes: str | None) -> Source:
    if not S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file. For a folder, name the files in it, as in {path / '*.txt'}.")
    ending = format_of(path)
    if field is not None and ending in [".txt", ".h5ad", *_SEQUENCE_ENDINGS]:
        raise ValueError(f"{path} has no fields, so none is {field!r}. Leave field out.")
    if ending == ".h5ad":
        return CellFile(path, None, layer, genes)
    if layer is not None or genes is not None:
        raise ValueError(f"layer and genes are for .h5ad files, and {path} is none. Leave them out.")
    if ending in _SEQUENCE_ENDINGS:
        return Sequences(path, None)
    if not has_text_ending(path):
        raise ValueError(
            f"{path}: cannot tell the format. Give the file one of the endings .txt, .json, .jsonl, .csv, .tsv, "
            ".parquet, .fasta, .fastq or .h5ad, followed by that of its compression, if any."
        )
    read_texts(path, field)  # checks the field
    return {".txt": Lines, ".jsonl": Records, ".ndjson": Records, ".parquet": Parquet}.get(ending, Source)(path, field)
