"""Regions of a genome from a BED file, or from rows in memory."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from tokenpipe.core.files import StrPath, read_lines
from tokenpipe.readers.genome import Chromosomes
from tokenpipe.readers.tables import unquoted

_SEPARATORS = "\t ,;|"  # the format's two, then those that spreadsheets write
_STRANDS = {"+": "+", "-": "-", ".": ".", "*": ".", "": "."}
_FLOAT = re.compile(r"(\d+(?:\.\d*)?)(?:([eE])\+?\d{1,2})?")
_START_HEADINGS = ("start", "chromstart")
# The names that bioframe, PyRanges, GenomicRanges and UCSC give the columns of a table.
_HEADINGS = [("chrom", "chromosome", "chr", "seqnames"), _START_HEADINGS, ("end", "chromend", "stop")]


class Region(NamedTuple):
    """A range of a sequence, counted from 0, with the end excluded. "." means no strand."""

    name: str
    start: int
    end: int
    strand: str = "."
    fields: tuple[Any, ...] = ()


def read_regions(source: Any, chosen: Chromosomes, columns: Sequence[int | str] = ()) -> Iterator[Region]:
    """Those on the `chosen` sequences, from a file, a table or rows. `fields` are their cells in these `columns`."""
    if isinstance(source, str | os.PathLike):
        rows = _rows_of_file(source)
    elif hasattr(source, "columns") and hasattr(source, "to_dict"):  # pandas
        rows = _rows_in_memory(source.to_dict("records"))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        rows = _rows_in_memory(source)
    else:
        raise TypeError(f"bed must be a path, a DataFrame, or rows of (name, start, end), not {source!r:.60}.")
    for location, cells, named in rows:
        if chosen.has(cells[0], location):
            yield _region(cells, named, chosen.lengths, columns, location)


Row = tuple[str, list[Any], Mapping[Any, Any] | None]  # its location, its cells as in BED, and perhaps its own dict


def _rows_in_memory(rows: Iterable[Any]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        location, named = f"Region {number}", row._asdict() if hasattr(row, "_asdict") else row
        by_name = {str(key).lower().lstrip("#"): named[key] for key in named} if isinstance(named, Mapping) else {}
        cells = [next((by_name[name] for name in names if name in by_name), None) for names in _HEADINGS]
        if any(cell is None for cell in cells):
            is_row = isinstance(row, Iterable) and not isinstance(row, str)
            cells = list(named.values() if by_name else row) if is_row else []
            named = named if "strand" in by_name else None
        if len(cells) < 3 or not all(isinstance(at, Real) and float(at) >= 0 and at % 1 == 0 for at in cells[1:3]):
            raise ValueError(f"{location}: {row!r:.80} is not a name, a start and an end in whole numbers from 0 up.")
        if named is None and len(cells) == 4 and isinstance(cells[3], str) and cells[3] in _STRANDS:
            cells += [None, cells[3]]  # as `GenomeWindows.coordinates` gives it
        yield location, [str(cells[0]), *cells[1:]] if named is None else _as_in_bed(cells, by_name), named


def _as_in_bed(cells: list[Any], by_name: Mapping[str, Any]) -> list[Any]:
    """For a row whose columns have names. GenomicRanges counts from 1, which the width that it writes shows."""
    start, end = int(cells[1]), int(cells[2])
    counts_from_one = (
        "seqnames" in by_name and start > 0 and _in_digits(str(by_name.get("width"))) == str(end - start + 1)
    )
    return [str(cells[0]), start - counts_from_one, end, None, None, by_name.get("strand", ".")]


def _rows_of_file(path: StrPath) -> Iterator[Row]:
    headings: list[str] = []
    for number, line in enumerate(read_lines(path), 1):
        text = line.strip(f"{_SEPARATORS}\n")
        is_comment = text.lstrip('"').startswith("#")
        if not text or text.isspace():
            continue
        location = f"{path}, line {number}"
        if not (cells := _cells(line.strip())):
            if is_comment or text.split()[0] in ("track", "browser"):
                continue
            raise ValueError(
                f"{location}: {text[:40]!r} is not a name, a start and an end in whole numbers. "
                "Write them in plain digits or, if the line is a title, put '#' before it."
            )
        if not cells[1].isdecimal():
            headings = [cell.lower() for cell in cells]
        elif not is_comment:
            cells += [""] * line[len(line.rstrip()) :].count("\t")
            if "strand" in headings:
                yield location, _as_in_bed(cells, dict(zip(headings, cells, strict=False))), dict(enumerate(cells))
            else:
                yield location, cells, None


def _cells(line: str) -> list[str]:
    """The cells of a region or a header, by the first separator that gives one; else none."""
    for separator in _SEPARATORS:
        cells = [cell.strip() for cell in _split(line, separator)]
        cells[1:3] = map(_in_digits, cells[1:3])
        match cells:
            case [_, start, end, *_] if start.isdecimal() and end.isdecimal():
                return cells
            case [_, start, _, *_] if start.lower() in _START_HEADINGS:
                return cells
    return []


def _in_digits(cell: str) -> str:
    """A whole number that was written as a float, unless that may have rounded it, as in 1.23457e+08.

    R writes 1e+05 where that is exact and no longer than the digits. pandas and NumPy write every digit.
    """
    if cell.isdecimal() or not (parts := _FLOAT.fullmatch(cell)) or (number := Decimal(cell)) != int(number):
        return cell
    digits = str(int(number))
    is_exact = len(parts[1].replace(".", "")) >= len(digits) or (parts[2] == "e" and len(cell) <= len(digits))
    return digits if is_exact else cell


def _split(line: str, separator: str) -> list[str]:
    """BED has no quoting. But a file without tabs may come from a spreadsheet, which quotes as CSV does."""
    if separator == " ":
        line = line.replace("\t", " ")
    if separator != "\t":
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    return [unquoted(cell.strip()) for cell in line.split(None if separator == " " else separator)]


def _region(
    cells: list[Any], named: Mapping[Any, Any] | None, lengths: Mapping[str, int], columns: Sequence[Any], location: str
) -> Region:
    name, start, end = cells[0], int(cells[1]), int(cells[2])
    strand = str(cells[5]) if len(cells) > 5 else "."
    if start > end:
        raise ValueError(f"{location}: the start, {start}, is after the end, {end}. Put the smaller first.")
    if end > lengths[name]:
        raise ValueError(
            f"{location}: the region ends at {end}, but {name} has {lengths[name]} bases. "
            "Check that both files are of the same assembly, or clip the region."
        )
    own = cells if named is None else list(named.values())
    by_column = dict(enumerate(own)) | dict(named or {}) if columns else {}
    if absent := [column for column in columns if column not in by_column]:
        choices = f"Choose from {list(named)}." if named else f"The line has {len(own)}, and they are numbered from 0."
        raise ValueError(f"{location}: there is no column {absent[-1]!r}. {choices}")
    if strand not in _STRANDS and named is not None:
        raise ValueError(f"{location}: the strand is '+', '-' or '.', not {strand!r}.")
    if strand not in _STRANDS and 5 not in columns:  # a table of targets may have one in the strand's place
        raise ValueError(
            f"{location}: the sixth column is the strand, '+', '-' or '.', not {strand!r}. "
            "If the file has no strands, keep only its first three columns, or name column 5 in columns=."
        )
    return Region(name, start, end, _STRANDS.get(strand, "."), tuple(by_column[column] for column in columns))
