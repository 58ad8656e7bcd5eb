"""JSON files: one list, or one value a line. Each value is a string or a record."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tokenpipe.chat.tidy import is_message
from tokenpipe.core.files import parse_json
from tokenpipe.core.transfer import CPU
from tokenpipe.engines.numba.json_lines import read_field
from tokenpipe.inputs.texts import Text, read_text
from tokenpipe.readers.fields import Field, Fields, choose_field, format_names
from tokenpipe.readers.lines import LineFile, read_blocks
from tokenpipe.readers.source import RowSource, Span
from tokenpipe.readers.squad import is_squad, squad_rows

_Values = Iterator[tuple[Any, str]]  # each value, and where it is


class JsonFile(RowSource):
    accepted_options = ("field", "encoding")

    def __iter__(self) -> Iterator[str]:
        return (text_of(value, self.options.field, location) for value, location in self._values())

    def rows(self, fields: Fields | None) -> Iterator[dict[str, Any]]:
        return (row_of(value, fields, location) for value, location in self._values())

    def _values(self) -> _Values:
        """A .json file may hold one value a line too: `datasets` and pandas write it so."""
        lines, head = self.lines(), []
        for line in lines:
            head.append(line)
            if not line.isspace() and any(map(str.strip, head[:-1])):
                break
        if _is_json_lines([line for line in head if line.strip()]):
            yield from _line_values(self.path, chain(head, lines), 1)
            return
        records = parse_json("".join(chain(head, lines)), self.path)
        if is_squad(records):
            yield from squad_rows(records, self.path)
            return
        if not isinstance(records, list):
            found = f"an object with the keys {format_names(records)}" if isinstance(records, dict) else "one value"
            raise ValueError(f"{self.path} holds {found}. Save a list of strings or of records.")
        for number, record in enumerate(records):
            yield record, f"{self.path}, row {number}"


class JsonLinesFile(LineFile, RowSource):
    accepted_options = ("field", "encoding")

    def __iter__(self) -> Iterator[str]:
        return self._texts(self.lines(), 1)

    def rows(self, fields: Fields | None) -> Iterator[dict[str, Any]]:
        return (row_of(value, fields, location) for value, location in _line_values(self.path, self.lines(), 1))

    def locate(self, span: Span, row: int) -> str:
        blocks = read_blocks(self.path, span.start, span.end)
        lines = (line for block in blocks for line in block.decode().split("\n")[:-1])
        not_blank = (number for number, line in enumerate(lines if span.end else self.lines()) if line.strip())
        return super().locate(span, next(islice(not_blank, row, None)))

    def _parse(self, block: bytearray, first_line: int) -> tuple[Text, int]:
        if not isinstance(self.options.field, int) and (found := read_field(block, self.options.field)):
            return Text(found[0]), found[1]
        lines = block.decode().split("\n")[:-1]
        return read_text(list(self._texts(lines, first_line)), CPU), len(lines)

    def _texts(self, lines: Iterable[str], first_line: int) -> Iterator[str]:
        field = self.options.field
        return (text_of(value, field, location) for value, location in _line_values(self.path, lines, first_line))


def _line_values(path: Path, lines: Iterable[str], first_line: int) -> _Values:
    for number, line in enumerate(lines, first_line):
        if line and not line.isspace():
            yield parse_json(line.rstrip(), path, number), f"{path}, line {number}"


def _is_json_lines(first_two: list[str]) -> bool:
    """Whether the first line is a whole value that others follow, or a lone record that cannot be a table."""
    if not first_two or (len(first_two) == 1 and not first_two[0].lstrip().startswith("{")):
        return False
    try:
        first = json.loads(first_two[0])
    except (ValueError, RecursionError):
        return False
    if len(first_two) > 1 or "messages" in first or "conversations" in first:
        return True
    return not any(isinstance(item, list | dict) for item in first.values())


def row_of(value: Any, fields: Fields | None, location: str) -> dict[str, Any]:
    if isinstance(value, list):
        is_conversation = bool(value) and all(map(is_message, value))
        if is_conversation:
            value = {"messages": value}
        elif fields is not None:
            value = {str(number): item for number, item in enumerate(value)}
    if not isinstance(value, dict):
        advice = (
            'Name its items, as in fields={"text": 0}' if isinstance(value, list) else "For strings, use read_texts"
        )
        raise ValueError(f"{location} is not a record: {value!r:.60}. {advice}.")
    if fields is not None:
        value = {
            key: value[field if field in value else choose_field(list(value), field, location, option="fields")]
            for key, field in fields.items()
        }
    _check_strings(value, location)
    return value


def _check_strings(value: Any, location: str) -> None:
    """JSON can spell half of a surrogate pair, which is not text."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            _check_string(value, location)
        elif isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list) and value and not isinstance(value[0], int | float):
            waiting += value


def _check_string(text: str, location: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{location}: the text holds a lone surrogate. Repair or remove that row.") from None


def text_of(record: Any, field: Field, location: str) -> str:
    if isinstance(record, dict):
        text = record[field] if field in record else record[choose_field(list(record), field, location)]
    elif field is None:
        text = record
    else:
        raise ValueError(f"{location} is not a record, so it has no field {field!r}. For strings, leave field out.")
    if not isinstance(text, str):
        found = "null" if text is None else type(text).__name__
        raise ValueError(f"{location}: the text must be a string, not {found}. Repair or remove that row.")
    _check_string(text, location)
    return text
