"""Stream a string column of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenpipe.core.extras import require
from tokenpipe.core.files import damaged
from tokenpipe.readers.fields import Field, choose_field
from tokenpipe.readers.source import Span, TextSource
from tokenpipe.tokenizers.arrow import holds_strings, rows_of
from tokenpipe.tokenizers.device import CPU
from tokenpipe.tokenizers.rows import Text, read_text

BATCH_BYTES = 1 << 20
MAX_ROWS = 4096  # in a batch: a dictionary-encoded column can be far larger than its stated size


class ParquetFile(TextSource):
    """Its spans are ranges of row groups."""

    accepted_options = ("field",)

    def __iter__(self) -> Iterator[str]:
        column = self._column()
        for strings in column.batches(0, len(column.group_sizes)):
            yield from strings.to_pylist()

    def spans(self, size: int) -> list[Span]:
        spans: list[Span] = []
        for group, group_size in enumerate(self._column().group_sizes):
            last = spans.pop() if spans and spans[-1].size + group_size <= size else Span(self, group)
            spans.append(Span(self, last.start, end=group + 1, size=last.size + group_size))
        return spans

    def batches(self, span: Span) -> Iterator[Text]:
        for strings in self._column().batches(span.start, span.end or 0):
            yield read_text(rows_of(strings), CPU)

    def locate(self, span: Span, row: int) -> str:
        return f"row {sum(self._column().group_rows[: span.start]) + row}"

    def _column(self) -> "_Column":
        return _Column(self.path, self.options.field)


class _Column:
    def __init__(self, path: Path, field: Field) -> None:
        self._pyarrow, self._path = require("pyarrow", "parquet"), path
        try:
            self._file = require("pyarrow.parquet", "parquet").ParquetFile(
                path, buffer_size=BATCH_BYTES, pre_buffer=False
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a Parquet file, or is cut short ({error}).") from None
        schema, metadata = self._file.schema_arrow, self._file.metadata
        is_only_column = field is None and len(schema.names) == 1
        self._name = schema.names[0] if is_only_column else choose_field(schema.names, field, str(path))
        if not holds_strings(kind := schema.field(self._name).type):
            raise ValueError(f"{path}: the column {self._name!r} holds {kind}, not strings. Pass another as field=.")
        leaf = [metadata.schema.column(number).path for number in range(metadata.num_columns)].index(self._name)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self.group_rows: list[int] = [group.num_rows for group in groups]
        self.group_sizes: list[int] = [group.column(leaf).total_uncompressed_size for group in groups]

    def batches(self, start: int, end: int) -> Iterator[Any]:
        """Arrow arrays of the strings in these row groups."""
        row = sum(self.group_rows[:start])
        for group in range(start, end):
            size = min(BATCH_BYTES * self.group_rows[group] // max(self.group_sizes[group], 1) + 1, MAX_ROWS)
            try:
                for batch in self._file.iter_batches(size, [group], [self._name], use_threads=False):
                    strings = batch.column(0)
                    if strings.null_count:
                        raise ValueError(
                            f"{self._path}, row {row + strings.is_null().index(True).as_py()}: "
                            "the text must be a string, not null. Repair or remove that row."
                        )
                    strings.validate(full=True)
                    yield strings
                    row += len(strings)
            except (OSError, self._pyarrow.ArrowException) as error:
                raise damaged(self._path, f"{row} rows", error) from None
