"""Regions of a genome from a BED file."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from tokenpipe.core.files import StrPath, read_lines
from tokenpipe.readers.tables import unquoted

_SEPARATORS = "\t ,;|"  # the format's two, then those that spreadsheets write
_STRANDS = {"+": "+", "-": "-", ".": ".", "*": ".", "": "."}
_FLOAT = re.compile(r"(\d+(?:\.\d*)?)(?:([eE])\+?\d{1,2})?")
_START_HEADINGS = ("start", "chromstart")


class Region(NamedTuple):
    """A range of a sequence, counted from 0, with the end excluded. "." means no strand."""

    name: str
    start: int
    end: int
    strand: str = "."
    fields: tuple[str, ...] = ()


def read_bed(path: StrPath, lengths: Mapping[str, int], columns: Sequence[int] = ()) -> Iterator[Region]:
    """The regions in a file, each checked against the `lengths` of the genome's sequences.

    A region's `fields` are its cells in these `columns`.
    """
    for number, line in enumerate(read_lines(path), 1):
        text = line.strip(f"{_SEPARATORS}\n")
        if not text or text.isspace() or text.lstrip('"').startswith("#"):
            continue
        location = f"{path}, line {number}"
        if not (cells := _cells(line.strip())):
            if text.split()[0] in ("track", "browser"):
                continue
            raise ValueError(
                f"{location}: {text[:40]!r} is not a name, a start and an end in whole numbers. "
                "Write them in plain digits or, if the line is a title, put '#' before it."
            )
        if cells[1].isdecimal():  # otherwise it is the header
            empty_cells = [""] * line[len(line.rstrip()) :].count("\t")
            yield _region(cells + empty_cells, lengths, columns, location)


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


def _region(cells: list[str], lengths: Mapping[str, int], columns: Sequence[int], location: str) -> Region:
    name, start, end = cells[0], int(cells[1]), int(cells[2])
    strand = cells[5] if len(cells) > 5 else "."
    if name not in lengths:
        nearest = difflib.get_close_matches(name, list(lengths), cutoff=0)
        raise ValueError(
            f"{location}: the genome has no sequence {name!r}; its nearest names are {nearest}. "
            "Use the genome's names, or remove the line."
        )
    if start > end:
        raise ValueError(f"{location}: the start, {start}, is after the end, {end}. Put the smaller first.")
    if end > lengths[name]:
        raise ValueError(
            f"{location}: the region ends at {end}, but {name} has {lengths[name]} bases. "
            "Check that both files are of the same assembly, or clip the region."
        )
    if columns and max(columns) >= len(cells):
        raise ValueError(
            f"{location}: there is no column {max(columns)}. The line has {len(cells)}, and they are numbered from 0."
        )
    if strand not in _STRANDS and 5 not in columns:  # a table of targets may have one in the strand's place
        raise ValueError(
            f"{location}: the sixth column is the strand, '+', '-' or '.', not {strand!r}. "
            "If the file has no strands, keep only its first three columns, or name column 5 in columns=."
        )
    return Region(name, start, end, _STRANDS.get(strand, "."), tuple(cells[column] for column in columns))
