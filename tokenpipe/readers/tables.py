"""Stream a column or the rows of a .csv or .tsv file, however its header and separator are laid out."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, ClassVar

from tokenpipe.inputs.columns import matching_names
from tokenpipe.readers.conll import looks_like_conll
from tokenpipe.readers.fields import Field, Fields, choose_field, format_names
from tokenpipe.readers.source import RowSource, Span

Row = tuple[int, list[str]]  # the line where it starts, and its cells

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the usual one first
_HEAD_LINES = 20  # how far down a table's header may be
_COMPARED_ROWS = 1000  # with the first, to tell whether that is a header
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:/ -]*(?:[eE][+-]?\d+)?%?")  # or a date
_NOT_A_NAME = re.compile(r".{100}|.*[.!?。]$|[ACGTUN]{8,}$|.*://|[\[{]", re.DOTALL)
_USUAL_NAME = re.compile(r"(\w+[ _]){0,2}(text|label|sentence|id|name|question|answer|prompt|sequence)s?\d?", re.I)
_USUAL_LABEL = re.compile(
    r"pos(itive)?|neg(ative)?|neu(tral)?|spam|ham|true|false|yes|no|good|bad|real|fake|O|[BI]-.+", re.I
)
_MOST_CELL_LINES = 100_000  # in a .tsv file, where a quote may never be closed
_MOST_TITLES = 3  # above a header whose names are not known
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


class CsvFile(RowSource):
    accepted_options = ("field", "encoding")
    ending: ClassVar[str] = ".csv"

    def __iter__(self) -> Iterator[str]:
        columns, rows = self._open([self.options.field], "field")
        for _, cells in rows:
            yield cells[columns[0]]

    def rows(self, fields: Fields | None) -> Iterator[dict[str, Any]]:
        if fields is None:
            keyed, rows = self._open_all()
        else:
            columns, rows = self._open(list(fields.values()), "fields")
            keyed = dict(zip(fields, columns, strict=False))  # an empty file has no columns
        for _, cells in rows:
            yield {key: cells[column] for key, column in keyed.items()}

    def line_of(self, row: int, fields: Sequence[Field] | None) -> str:
        rows = (self._open_all() if fields is None else self._open(fields, "fields"))[1]
        return f"line {next(islice(rows, row, None))[0]}"

    def locate(self, span: Span, row: int) -> str:
        return self.line_of(row, [self.options.field])

    def _open(self, fields: Sequence[Field], option: str) -> tuple[list[int], Iterator[Row]]:
        """The columns of these fields, which are all names or all numbers, and the rows of data."""
        path, (head, lines) = self.path, self._head()
        if numbers := [field for field in fields if isinstance(field, int)]:
            separator, skipped = _find_separator(head, max(numbers), path, self.ending), 0
        else:
            separator, skipped = _find_header(head, fields[0], path, self.ending, option)
        rows = _checked_rows(chain(head[skipped:], lines), separator, path, self.ending, skipped + 1)
        if (first := next(rows, None)) is None:
            return [], rows
        line, cells = first
        if not numbers:
            advice = " If the file has no header, pass a column number, counting from 0."
            names = [choose_field(cells, field, f"{path}, line {line}", advice, option) for field in fields]
            return list(map(cells.index, names)), rows
        if max(numbers) >= len(cells):
            raise ValueError(
                f"{path}, line {line} has no column {max(numbers)}, only 0 to {len(cells) - 1}. "
                "Choose one of those or, if that line is a title, remove it."
            )
        return numbers, chain([first], rows)

    def _open_all(self) -> tuple[dict[str, int], Iterator[Row]]:
        """The column of each name in the header, and the rows of data. A column without a name is left out."""
        head, lines = self._head()
        separator, skipped = _find_any_header(head, self.ending)
        rows = _checked_rows(chain(head[skipped:], lines), separator, self.path, self.ending, skipped + 1)
        if not (first := list(islice(rows, _COMPARED_ROWS))):
            return {}, rows
        (line, header), *below = first
        names = [cell.strip() for cell in header]
        keyed = {name: column for column, name in enumerate(names) if name}
        advice = 'If it has no header, number its columns, as in fields={"label": 0, "text": 1}.'
        if repeated := [name for column, name in enumerate(names) if keyed.get(name, column) != column]:
            raise ValueError(f"{self.path}, line {line} names {repeated[0]!r:.60} twice. Rename one. {advice}")
        if _looks_like_data(names, [cells for _, cells in below]):
            raise ValueError(
                f"{self.path}: line {line} looks like a row, and not like a header: {format_names(names)}. "
                f'{advice} If it is the header, list the names in fields=. For a word a line, pass format="conll".'
            )
        for at, name in enumerate(names):
            if at and not name and below and all(row[at] for _, row in below):  # pandas' index, the first, has no name
                raise ValueError(
                    f"{self.path}: line {line} is read as the header, but gives column {at} no name. "
                    "Name it in the file, or list the names that you need in fields=."
                )
        return keyed, chain(below, rows)

    def _head(self) -> tuple[list[str], Iterator[str]]:
        """The first lines, and the rest."""
        csv.field_size_limit(2**31 - 1)  # the default refuses a document of 128 KiB
        lines, ahead = tee(self.lines(keep_cr=True))  # in a quoted cell it is text
        if self.options.format is None and looks_like_conll(ahead):
            raise ValueError(
                f"{self.path} looks like CoNLL: it has a word on each line, and blank lines between sentences. To read "
                'the sentences, pass format="conll". To read a table with a row for each line, pass format="tsv".'
            )
        return list(islice(lines, _HEAD_LINES)), lines


class TsvFile(CsvFile):
    ending = ".tsv"


def _looks_like_data(names: list[str], below: list[list[str]]) -> bool:
    if names == list(map(str, range(len(names)))):  # as pandas writes columns that have no names
        return False
    columns = {name: [cells[at].strip() for cells in below] for at, name in enumerate(names) if name}
    if any(_is_surely_name(name, list(filter(None, cells))) for name, cells in columns.items()):
        return False
    return any(
        _NUMBER.fullmatch(name)
        or _NOT_A_NAME.match(name)
        or name.casefold() in map(str.casefold, cells)
        or (cells and all(map(_USUAL_LABEL.fullmatch, [name, *cells])))
        or (" " in name and 2 * sum(" " in cell for cell in cells) > len(cells))
        for name, cells in columns.items()
    )


def _is_surely_name(name: str, cells: list[str]) -> bool:
    is_above_numbers = bool(cells) and all(map(_NUMBER.fullmatch, cells)) and not _NUMBER.fullmatch(name)
    return is_above_numbers or (bool(_USUAL_NAME.fullmatch(name)) and name not in cells)


def _find_any_header(head: list[str], ending: str) -> tuple[str, int]:
    """`_find_header` with no name to look for: the first line, or the first after titles of one cell."""
    separators = _SEPARATORS[ending]
    filled = [at for at, line in enumerate(head) if line.strip(f"{separators} \r\n")]
    if not filled:
        return separators[0], 0
    for above in filled[: _MOST_TITLES + 1]:
        # In a lone column of a .tsv file, commas are text, and the header is no title above them.
        tried = "\t" if ending == ".tsv" and above > filled[0] else separators
        widths = {separator: _even_width(head[above:], separator, ending) for separator in tried}
        separator = max(widths, key=widths.__getitem__)
        if widths[separator] > 1 and _count_filled(head[above], separator) > 1:
            return _header_at(head, above, separator)
        if any(_count_filled(head[above], separator) > 1 for separator in separators):  # not a title
            break
    line = head[filled[0]]  # a lone column; or uneven rows, which are reported when they are read
    separator = max(separators, key=lambda separator: len(_split(line, separator)))
    return _header_at(head, filled[0], separator)


def _even_width(lines: list[str], separator: str, ending: str) -> int:
    """The number of cells, if there are at least two rows and all have that many; or else 0."""
    quoting = csv.QUOTE_NONE if separator == "\t" and ending == ".tsv" else csv.QUOTE_MINIMAL
    lines = [line.replace("\0", " ") for line in lines]
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows = [cells for cells in reader if any(map(str.strip, cells))]
    if len(rows) < 2:
        return 0
    *widths, last = map(len, rows)
    may_be_cut = rows[-1][-1].endswith(("\n", "\r"))  # the lines end inside a quoted cell
    return widths[0] if len(set(widths)) == 1 and (last == widths[0] or (may_be_cut and last < widths[0])) else 0


def _find_header(head: list[str], field: Field, path: Path, ending: str, option: str) -> tuple[str, int]:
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
    _check_lines_above(head[:above], head[above], separator, field, path, option)
    return _header_at(head, above, separator)


def _header_at(head: list[str], above: int, separator: str) -> tuple[str, int]:
    line = head[above]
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


def _check_lines_above(lines: list[str], header: str, separator: str, field: Field, path: Path, option: str) -> None:
    """If the header lacks the field, a data row may match it by chance. One line above an exact match is a title."""
    width = _count_filled(header, separator)
    fewest = 2 if field in _split(header, separator) else 1
    if width > 1 and len(lines) >= fewest and all(_count_filled(line, separator) == width for line in lines):
        raise ValueError(
            f"{path}, line {len(lines) + 1} names {field!r}, but the lines above it look like rows of the table. "
            f"If it is the header, remove them. "
            f"If not, pass {option}= one of {format_names(_split(lines[0], separator))}."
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
                    'Add a header and pass its name as field; or, for whole lines, pass format="txt".'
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
        advice = "A text that holds a tab or a line break must be in double quotes."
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
    """Corpora leave quotes unescaped, and under CSV's rules one would swallow rows. But pandas follows those rules.

    So they count only where they give a row that fits the table, and the lines by themselves would not.
    """
    unread, ahead, width = iter(lines), deque[str](), 0
    while line := ahead.popleft() if ahead else next(unread, ""):
        start, cells, first_line = first_line, line.rstrip("\r\n").split("\t"), first_line + 1
        if '"' in line and any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in cells):
            quoted, more = _quoted_row(line, ahead, unread)
            widths = {text.count("\t") + 1 for text in [line, *islice(ahead, more)] if text.strip()}
            are_rows = widths == {len(quoted)} != {1} and '""' not in line  # each line fits, and nothing is escaped
            if quoted and len(quoted) == (width or len(quoted)) and not are_rows:
                for _ in range(more):
                    ahead.popleft()
                width, first_line = len(quoted), first_line + more
                yield start, quoted
                continue
        if cells != [""]:
            width = width or len(cells)
            yield start, list(map(unquoted, cells))


def _quoted_row(line: str, ahead: deque[str], unread: Iterator[str]) -> tuple[list[str], int]:
    """The cells under CSV's rules, if any, and how many more lines they take. What is read is kept in `ahead`."""

    def following() -> Iterator[str]:
        yield from ahead
        for text in islice(unread, _MOST_CELL_LINES):
            ahead.append(text)
            yield text

    reader = csv.reader(chain([line], following()), delimiter="\t", strict=True)
    try:
        return next(reader), reader.line_num - 1
    except csv.Error:
        return [], 0


def unquoted(cell: str) -> str:
    """Only a cell that is quoted as a whole, as spreadsheets and R do it, loses its quotes."""
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
