"""Stream a string column of a Parquet file, or its rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenpipe.core.extras import require
from tokenpipe.core.files import damaged
from tokenpipe.core.storage.urls import is_url
from tokenpipe.core.transfer import CPU
from tokenpipe.inputs.arrow import holds_strings, rows_of
from tokenpipe.inputs.texts import Text, read_text
from tokenpipe.readers.fields import Field, Fields, choose_field
from tokenpipe.readers.source import RowSource, Span

BATCH_BYTES = 1 << 20
MAX_ROWS = 4096  # in a batch: a dictionary-encoded column can be far larger than its stated size


class ParquetFile(RowSource):
    """Its spans are ranges of row groups."""

    accepted_options = ("field",)

    def __iter__(self) -> Iterator[str]:
        return self.texts()

    def texts(self, groups: range | None = None) -> Iterator[str]:
        column = self._column()
        groups = groups or range(len(column.group_sizes))
        for strings in column.batches(groups.start, groups.stop):
            yield from strings.to_pylist()

    def group_sizes(self) -> list[int]:
        return [group.total_byte_size for group in _Table(self.path).groups]

    def rows(self, fields: Fields | None, groups: range | None = None) -> Iterator[dict[str, Any]]:
        table = _Table(self.path)
        names = {
            key: choose_field(table.schema.names, field, str(self.path), option="fields")
            for key, field in (fields or {name: name for name in table.schema.names}).items()
        }
        sizes = [group.total_byte_size for group in table.groups]
        for batch, _ in table.read(list(dict.fromkeys(names.values())), groups or range(len(sizes)), sizes):
            for values in zip(*(batch.column(name).to_pylist() for name in names.values()), strict=True):
                yield dict(zip(names, values, strict=True))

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
        return f"row {sum(_Table(self.path).group_rows[: span.start]) + row}"

    def _column(self) -> "_Column":
        return _Column(self.path, self.options.field)


class _Table:
    def __init__(self, path: Path) -> None:
        self._pyarrow, self._path = require("pyarrow", "parquet"), path
        try:
            self._file = require("pyarrow.parquet", "parquet").ParquetFile(
                path.open("rb") if is_url(path) else path,
                buffer_size=BATCH_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        except ConnectionError:
            raise
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a Parquet file, or is cut short ({error}).") from None
        self.schema, metadata = self._file.schema_arrow, self._file.metadata
        self.groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self.group_rows: list[int] = [group.num_rows for group in self.groups]

    def read(self, names: list[str], groups: range, sizes: list[int]) -> Iterator[tuple[Any, int]]:
        """Arrow batches of these columns, each with its first row's number. `sizes` are their bytes in each group."""
        row = sum(self.group_rows[: groups.start])
        for group in groups:
            size = min(BATCH_BYTES * self.group_rows[group] // max(sizes[group], 1) + 1, MAX_ROWS)
            try:
                for batch in self._file.iter_batches(size, [group], names, use_threads=False):
                    batch.validate(full=True)
                    yield batch, row
                    row += len(batch)
            except (OSError, self._pyarrow.ArrowException) as error:
                raise damaged(self._path, f"{row} rows", error) from None


class _Column(_Table):
    def __init__(self, path: Path, field: Field) -> None:
        super().__init__(path)
        schema, metadata = self.schema, self._file.metadata
        is_only_column = field is None and len(schema.names) == 1
        self._name = schema.names[0] if is_only_column else choose_field(schema.names, field, str(path))
        if not holds_strings(kind := schema.field(self._name).type):
            raise ValueError(f"{path}: the column {self._name!r} holds {kind}, not strings. Pass another as field=.")
        # The field b of a struct a has the same path as a column named a.b, and Arrow reads both.
        leaves = [at for at in range(metadata.num_columns) if metadata.schema.column(at).path == self._name]
        self.group_sizes = [sum(group.column(at).total_uncompressed_size for at in leaves) for group in self.groups]

    def batches(self, start: int, end: int) -> Iterator[Any]:
        """Arrow arrays of the strings in these row groups."""
        for batch, row in self.read([self._name], range(start, end), self.group_sizes):
            strings = batch.column(self._name)
            if strings.null_count:
                raise ValueError(
                    f"{self._path}, row {row + strings.is_null().index(True).as_py()}: "
                    "the text must be a string, not null. Repair or remove that row."
                )
            yield strings
