"""Stream a column of a .csv or .tsv file, however its header and separator are laid out."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from tokenpipe.files import read_lines

Field = str | int | None
Row = tuple[int, list[str]]  # the line where it starts, and its cells

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the usual one first
_HEAD_LINES = 20  # how far down a table's header may be
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


def read_table(path: Path, field: Field, ending: str) -> Iterator[str]:
    """The cells of one column. `ending` is ".csv" or ".tsv"."""
    csv.field_size_limit(2**31 - 1)  # the default refuses a document of 128 KiB
    lines = read_lines(path)
    head = list(islice(lines, _HEAD_LINES))
    if isinstance(field, int):
        separator, titles = _find_separator(head, field, path, ending), 0
    else:
        separator, titles = _find_header(head, field, path, ending)
    rows = _even_rows(chain(head[titles:], lines), separator, path, ending, titles + 1)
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


def _matches(names: list[str], field: Field) -> list[str]:
    """The names that are `field`; failing that, those that differ only in case or surrounding space."""
    if field is None:
        return []
    field = str(field)  # records have no columns to count, and on the command line a name may be digits
    exact = [name for name in names if name == field]
    return exact or [name for name in names if name.strip().casefold() == field.strip().casefold()]


def choose_field(names: list[str], field: Field, place: str, advice: str = "") -> str:
    """The one name that `field` means, among a header's or a record's."""
    match _matches(names, field):
        case [name]:
            return name
        case []:
            problem = "say which field holds the text" if field is None else f"there is no field {field!r}"
            raise ValueError(f"{place}: {problem}. Pass field= one of {listed(names)}.{advice}")
        case several:
            raise ValueError(f"{place}: {field!r} could be any of {listed(several)}. Rename all but one.")


def listed(names: Iterable[str]) -> str:
    """Names as an error message shows them."""
    return str([name if len(name) <= 60 else f"{name[:60]}..." for name in names])


def _find_header(head: list[str], field: str | None, path: Path, ending: str) -> tuple[str, int]:
    """The separator ("," or ", ", say) of the line that names `field`, and the number of lines above it."""
    separators = _SEPARATORS[ending]
    naming = ((above, found) for above, line in enumerate(head) if (found := _naming(line, field, separators)))
    above, separator = next(naming, (0, ""))
    if not separator:
        first = next((line for line in head if line.strip()), "")
        return max(separators, key=first.count), 0  # so that the error lists the right names
    if _filled(head[above], separator) <= 1:  # perhaps a title that spells the field's name, above the real header
        headers = ((at, found) for at, found in naming if _heads_columns(head[at:], found))
        above, separator = next(headers, (above, separator))
    line = head[above]
    _refuse_rows_above(head[:above], line, separator, field, path)
    if any(title.strip(f"{separators} \n") for title in head[:above]):
        warnings.warn(f"{path}: the header is on line {above + 1}, so the lines above it are skipped.", stacklevel=3)
    is_spaced = separator != "\t" and 0 < line.count(separator) == line.count(f"{separator} ")
    return f"{separator} " if is_spaced else separator, above


def _naming(line: str, field: Field, separators: str) -> str | None:
    """The separator that cuts the most cells out of this line, with `field` among them."""
    splits = {separator: cells for separator in separators if _matches(cells := _split(line, separator), field)}
    return max(splits, key=lambda separator: len(splits[separator]), default=None)


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in _split(line, separator))


def _heads_columns(lines: list[str], separator: str) -> bool:
    header, *rows = (line for line in lines if line.strip())
    return _filled(header, separator) > 1 and bool(rows) and separator in rows[0]


def _refuse_rows_above(lines: list[str], header: str, separator: str, field: Field, path: Path) -> None:
    """Where the field is missing, a row may happen to spell it. One full line above the exact name is a title."""
    width = _filled(header, separator)
    fewest = 2 if field in _split(header, separator) else 1
    if width > 1 and len(lines) >= fewest and all(_filled(line, separator) == width for line in lines):
        raise ValueError(
            f"{path}, line {len(lines) + 1} names {field!r}, but the lines above it look like rows of the table. "
            f"If it is the header, remove them. If not, pass field= one of {listed(_split(lines[0], separator))}."
        )


def _find_separator(head: list[str], column: int, path: Path, ending: str) -> str:
    """With no header to go by: the first separator that cuts the opening lines evenly."""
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


def _even_rows(lines: Iterable[str], separator: str, path: Path, ending: str, first_line: int) -> Iterator[Row]:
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
        if line != "\n":
            yield number, [_unquoted(cell) for cell in line.removesuffix("\n").split("\t")]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
