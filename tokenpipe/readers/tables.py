"""Stream a column of a .csv or .tsv file, however its header and separator are laid out."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from tokenpipe.core.files import read_lines
from tokenpipe.readers.fields import Field, choose_field, format_names, matching_names
from tokenpipe.readers.paths import ending_of
from tokenpipe.readers.source import TextSource

Row = tuple[int, list[str]]  # the line where it starts, and its cells

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the usual one first
_HEAD_LINES = 20  # how far down a table's header may be
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


class TableFile(TextSource):
    accepted_options = ("field",)

    def __iter__(self) -> Iterator[str]:
        return _read_column(self.path, self.options.field, ending_of(self.path))


def _read_column(path: Path, field: Field, ending: str) -> Iterator[str]:
    """The cells of one column. `ending` is ".csv" or ".tsv"."""
    csv.field_size_limit(2**31 - 1)  # the default refuses a document of 128 KiB
    lines = read_lines(path, keep_cr=True)  # in a quoted cell it is text
    head = list(islice(lines, _HEAD_LINES))
    if isinstance(field, int):
        separator, skipped = _find_separator(head, field, path, ending), 0
    else:
        separator, skipped = _find_header(head, field, path, ending)
    rows = _checked_rows(chain(head[skipped:], lines), separator, path, ending, skipped + 1)
    if (first := next(rows, None)) is None:
        return
    line, cells = first
    if isinstance(field, int):
        if field >= len(cells):
            raise ValueError(
                f"{path}, line {line} has no column {field}, only 0 to {len(cells) - 1}. "
                "Choose one of those or, if that line is a title, remove it."
            )
        column = field
        yield cells[column]
    else:
        advice = " If the file has no header, pass a column number, counting from 0."
        column = cells.index(choose_field(cells, field, f"{path}, line {line}", advice))
    for _, cells in rows:
        yield cells[column]


def _find_header(head: list[str], field: str | None, path: Path, ending: str) -> tuple[str, int]:
    """The separator ("," or ", ", say) of the line that names `field`, and the number of lines above it."""
    separators = _SEPARATORS[ending]
    candidates = ((at, found) for at, line in enumerate(head) if (found := _header_separator(line, field, separators)))
    above, separator = next(candidates, (0, ""))
    if not separator:
        first = next((line for line in head if line.strip()), "")
        return max(separators, key=first.count), 0  # so that the error lists the right names
    if _count_filled(head[above], separator) <= 1:  # perhaps a title that equals the field's name
        headers = ((at, found) for at, found in candidates if _starts_with_header(head[at:], found))
        above, separator = next(headers, (above, separator))
    line = head[above]
    _check_lines_above(head[:above], line, separator, field, path)
    if any(title.strip(f"{separators} \r\n") for title in head[:above]):
        warnings.warn(f"{path}: the header is on line {above + 1}, so the lines above it are skipped.", stacklevel=3)
    is_spaced = separator != "\t" and 0 < line.count(separator) == line.count(f"{separator} ")
    return f"{separator} " if is_spaced else separator, above


def _header_separator(line: str, field: Field, separators: str) -> str | None:
    """The separator that splits this line into the most cells, with `field` among them."""
    splits = {separator: cells for separator in separators if matching_names(cells := _split(line, separator), field)}
    return max(splits, key=lambda separator: len(splits[separator]), default=None)


def _count_filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in _split(line, separator))


def _starts_with_header(lines: list[str], separator: str) -> bool:
    header, *rows = (line for line in lines if line.strip())
    return _count_filled(header, separator) > 1 and bool(rows) and separator in rows[0]


def _check_lines_above(lines: list[str], header: str, separator: str, field: Field, path: Path) -> None:
    """If the header lacks the field, a data row may match it by chance. One line above an exact match is a title."""
    width = _count_filled(header, separator)
    fewest = 2 if field in _split(header, separator) else 1
    if width > 1 and len(lines) >= fewest and all(_count_filled(line, separator) == width for line in lines):
        raise ValueError(
            f"{path}, line {len(lines) + 1} names {field!r}, but the lines above it look like rows of the table. "
            f"If it is the header, remove them. If not, pass field= one of {format_names(_split(lines[0], separator))}."
        )


def _find_separator(head: list[str], column: int, path: Path, ending: str) -> str:
    """For a table without a header: the first separator that gives the first lines the same number of cells."""
    separators = _SEPARATORS[ending]
    usual = separators[0]
    lines = [line for line in head if line.strip()]
    for separator in separators:
        widths = {len(_split(line, separator)) for line in lines}
        if len(widths) == 1 and widths != {1}:
            if separator != usual and column == 0:
                raise ValueError(
                    f"{path}: cannot tell whether {separator!r} separates columns or is part of the text. "
                    "Add a header and pass its name as field; or, for whole lines, name the file .txt."
                )
            return separator
    return usual


def _split(line: str, separator: str) -> list[str]:
    """One line's cells, leniently: this is only to find out how a table is laid out."""
    return next(csv.reader([line.replace("\0", " ")], delimiter=separator, skipinitialspace=True))


def _checked_rows(lines: Iterable[str], separator: str, path: Path, ending: str, first_line: int) -> Iterator[Row]:
    """The rows that are not blank. Each must be as wide as the first, or its text may have been cut."""
    if separator == "\t" and ending == ".tsv":
        rows = _tsv_rows(lines, first_line)
        advice = "If quoted cells hold tabs or line breaks, name the file .csv."
    else:
        rows = _csv_rows(lines, separator, path, first_line)
        advice = f"A text that holds {separator[0]!r} must be in double quotes."
    width = 0
    for line, cells in rows:
        is_blank = not any(map(str.strip, cells))
        if is_blank and not len(cells) == width == 1:  # in a lone column, "" is an empty text
            continue
        if not width:
            first_line, width = line, len(cells)
        if len(cells) < width or any(cells[width:]):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            raise ValueError(
                f"{path}, line {line} has {count}, but line {first_line} has {width}. "
                f"Remove lines that are not rows of the table. {advice}"
            )
        yield line, cells


def _csv_rows(lines: Iterable[str], separator: str, path: Path, first_line: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator[0], skipinitialspace=separator.endswith(" "), strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: not valid CSV ({error}). "
            "A text that holds a double quote must be in double quotes, with its own doubled."
        ) from None


def _tsv_rows(lines: Iterable[str], first_line: int) -> Iterator[Row]:
    """A line is a row. Corpora leave quotes unescaped, and under CSV's rules one would swallow rows."""
    for number, line in enumerate(lines, first_line):
        if row := line.rstrip("\r\n"):
            yield number, [unquoted(cell) for cell in row.split("\t")]


def unquoted(cell: str) -> str:
    """Only a cell that is quoted as a whole, as spreadsheets and R do it, loses its quotes."""
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
