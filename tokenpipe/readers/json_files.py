"""JSON files: one list (.json), or one value a line (.jsonl). Each value is a string or a record."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from tokenpipe.core.files import parse_json, read_json, read_lines
from tokenpipe.readers.fields import Field, choose_field, format_names
from tokenpipe.readers.lines import LineFile, read_blocks
from tokenpipe.readers.source import Span, TextSource
from tokenpipe.tokenizers.device import CPU
from tokenpipe.tokenizers.rows import Text, read_text


class JsonFile(TextSource):
    accepted_options = ("field",)

    def __iter__(self) -> Iterator[str]:
        records = read_json(self.path, unpack=True)
        if not isinstance(records, list):
            found = f"an object with the keys {format_names(records)}" if isinstance(records, dict) else "one value"
            raise ValueError(f"{self.path} holds {found}. Save a list of strings or of records.")
        for number, record in enumerate(records):
            yield _text_of(record, self.options.field, f"{self.path}, row {number}")


class JsonLinesFile(LineFile):
    accepted_options = ("field",)

    def __iter__(self) -> Iterator[str]:
        return self._texts(read_lines(self.path), 1)

    def locate(self, span: Span, row: int) -> str:
        blocks = read_blocks(self.path, span.start, span.end)
        lines = (line for block in blocks for line in block.decode().split("\n")[:-1])
        not_blank = (number for number, line in enumerate(lines) if line.strip())
        return super().locate(span, next(islice(not_blank, row, None)))

    def _parse(self, block: bytes, first_line: int) -> tuple[Text, int]:
        lines = block.decode().split("\n")[:-1]
        return read_text(list(self._texts(lines, first_line)), CPU), len(lines)

    def _texts(self, lines: Iterable[str], first_line: int) -> Iterator[str]:
        path, field = self.path, self.options.field
        for number, line in enumerate(lines, first_line):
            if line and not line.isspace():
                yield _text_of(parse_json(line.rstrip(), path, number), field, f"{path}, line {number}")


def _text_of(record: Any, field: Field, location: str) -> str:
    if isinstance(record, dict):
        text = record[field] if field in record else record[choose_field(list(record), field, location)]
    elif field is None:
        text = record
    else:
        raise ValueError(f"{location} is not a record, so it has no field {field!r}. For strings, leave field out.")
    if not isinstance(text, str):
        found = "null" if text is None else type(text).__name__
        raise ValueError(f"{location}: the text must be a string, not {found}. Repair or remove that row.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{location}: the text holds a lone surrogate. Repair or remove that row.") from None
    return text
