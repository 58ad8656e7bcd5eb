"""Stream a string column of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenpipe.data.tables import Field, choose_field
from tokenpipe.extras import require
from tokenpipe.files import damaged
from tokenpipe.tokenizers.arrow import holds_strings

BATCH_BYTES = 1 << 20
MOST_ROWS = 4096  # in a batch: a column that repeats itself is far larger than its stated size


def read_parquet(path: Path, field: Field) -> Iterator[str]:
    column = ParquetColumn(path, field)
    for strings in column.batches(0, len(column.group_sizes)):
        yield from strings.to_pylist()


class ParquetColumn:
    def __init__(self, path: Path, field: Field) -> None:
        self._pyarrow, self._path = require("pyarrow", "parquet"), path
        try:
            self._file = require("pyarrow.parquet", "parquet").ParquetFile(
                path, buffer_size=BATCH_BYTES, pre_buffer=False
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a Parquet file, or is cut short ({error}).") from None
        schema, metadata = self._file.schema_arrow, self._file.metadata
        is_lone = field is None and len(schema.names) == 1
        self._name = schema.names[0] if is_lone else choose_field(schema.names, field, str(path))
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
            size = min(BATCH_BYTES * self.group_rows[group] // max(self.group_sizes[group], 1) + 1, MOST_ROWS)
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
