"""The sites of a VCF or BCF file, with the values that each alternate allele has. pysam parses them.

htslib opens only clean text, plain or in bgzip, and its errors name no line. So text goes through our own reader of
lines, and pysam gets a block of them at a time, without the samples. It is told that numbers are strings, since it
would hold them in 32 bits: a p-value of 1e-60 would be 0, and a large id of dbSNP would be missing.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, count, islice
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.extras import require
from tokenpipe.core.files import StrPath, read_lines
from tokenpipe.core.storage.compression import open_decompressed
from tokenpipe.readers.tables import unquoted

COLUMNS = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]
_NEEDED_COLUMNS = 5  # lists of variants to score often end after ALT
_LINES_AT_ONCE = 100_000
_FORMAT_LINE = "##fileformat="
_NUMBER_TYPE = re.compile(r"(?<=[<,])\s*Type=(Integer|Float)\b")
_KEY = re.compile(r"[<,]\s*ID=(?!END,)([^,>]+)")  # htslib itself needs END as a number
MISSING = "."  # for a string, as in the file. PyTorch's default collation takes no None


class Site(NamedTuple):
    location: str  # for messages
    name: str
    start: int  # counted from 0
    reference: str
    alternates: tuple[str, ...]  # as written, so "." if there is none
    values: list[tuple[Any, ...]]  # for each of the `alternates`, those of the fields


def read_vcf(path: StrPath, fields: Sequence[str] = ()) -> Iterator[Site]:
    """A field is one of the COLUMNS, or a key of INFO, which may be written as "INFO/AF"."""
    keys = {field.removeprefix("INFO/") for field in fields if field not in COLUMNS[:-1]} - {"END"}
    known: set[str] = set()
    types: dict[str, str] = {}  # of the keys whose numbers pysam gives as strings
    with _quiet(), closing(_records(Path(path), types, "QUAL" in fields)) as records:  # type: ignore[type-var]
        header = None
        for location, record in records:
            header, alternates = record.header, record.alts or (".",)
            known.update(key for key in keys - known if key in header.info)
            try:
                values = [tuple(_value(record, field, at, types) for field in fields) for at in range(len(alternates))]
            except ValueError as error:
                raise ValueError(f"{location}: {error}") from None
            yield Site(location, record.chrom, record.start, record.ref, alternates, values)
        if header is not None and keys - known:
            choices, absent = [*COLUMNS[:-1], *header.info], min(keys - known)
            nearest = difflib.get_close_matches(absent.upper(), choices, 8, cutoff=0)
            raise ValueError(f"{path} has no field {absent!r}; its nearest fields are {nearest}. Name one in fields=.")


@contextmanager
def _quiet() -> Iterator[None]:
    """htslib prints a warning for each sequence or key that the header does not declare."""
    pysam = require("pysam", "bio")
    before = pysam.set_verbosity(0)
    try:
        yield
    finally:
        pysam.set_verbosity(before)


def _records(path: Path, types: dict[str, str], reads_quality: bool) -> Iterator[tuple[str, Any]]:
    with open_decompressed(path) as file:  # it refuses a cut bgzip file
        try:
            is_binary = file.read(3) == b"BCF"
        except Exception:  # `read_lines` says how it is damaged
            is_binary = False
    if is_binary:
        yield from _parsed(path, path, (f"{path}, record {number}" for number in count(1)))
        return
    meta: list[str] = []
    lines = _data_lines(path, meta, types, reads_quality)
    with TemporaryDirectory() as folder:
        while block := list(islice(lines, _LINES_AT_ONCE)):
            header = [f"{_FORMAT_LINE}VCFv4.3", *meta, "#" + "\t".join(COLUMNS)]
            (clean := Path(folder, "block.vcf")).write_text(
                "\n".join([*header, *(line for _, line in block), ""]), "utf-8"
            )
            yield from _parsed(path, clean, (f"{path}, line {number}" for number, _ in block))


def _parsed(path: Path, readable: Path, locations: Iterator[str]) -> Iterator[tuple[str, Any]]:
    location = f"The header of {path}"
    try:
        with require("pysam", "bio").VariantFile(str(readable), drop_samples=True) as file:
            for location in locations:
                if (record := next(file, None)) is None:
                    return
                yield location, record
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{location} is not valid VCF, or is cut short ({error}). Correct or fetch it again."
        ) from None


def _data_lines(path: Path, meta: list[str], types: dict[str, str], reads_quality: bool) -> Iterator[tuple[int, str]]:
    """Each with its number, and with just the COLUMNS. The declarations of INFO's keys go to `meta` and `types`."""
    width = _NEEDED_COLUMNS
    for number, line in enumerate(read_lines(path), 1):
        cells = [
            unquoted(cell.strip()) for cell in line.split("\t" if "\t" in line else None, len(COLUMNS))[: len(COLUMNS)]
        ]
        if not any(cells):
            continue
        if cells[0].startswith("##"):
            if (text := unquoted(line.strip())).startswith("##INFO="):
                if (key := _KEY.search(text)) and (kind := _NUMBER_TYPE.search(text.partition("Description=")[0])):
                    types[key[1]], text = kind[1], text.replace(kind[0], "Type=String", 1)
                meta.append(text)
        elif cells[0].upper().lstrip("#") in ("CHROM", "CHR") and len(cells) > 1:
            names = list(filter(None, map(str.upper, cells)))
            if names[1:] != COLUMNS[1 : max(len(names), _NEEDED_COLUMNS)]:
                raise ValueError(f"{path}, line {number}: the columns of VCF are {COLUMNS}, not {cells}. Reorder them.")
            width = len(names)
        elif not cells[0].startswith("#"):
            if len(cells) < width or not (cells[1].isdecimal() and all(cells[3:_NEEDED_COLUMNS])):
                raise ValueError(
                    f"{path}, line {number}: {line.strip()[:60]!r} is not {' '.join(COLUMNS[:width])} with tabs "
                    "between them, and POS in plain digits. Correct the line, or fetch the file again if it is cut."
                )
            cells = [cell or MISSING for cell in chain(cells, [""] * (len(COLUMNS) - len(cells)))]
            if reads_quality:  # htslib reads a word there as 0
                _number(cells[COLUMNS.index("QUAL")], f"{path}, line {number}: QUAL")
            yield number, "\t".join(cells)


def _value(record: Any, field: str, allele: int, types: dict[str, str]) -> Any:
    match field:
        case "CHROM" | "POS" | "REF":
            return getattr(record, field.lower())
        case "ID":
            return record.id or MISSING
        case "ALT":
            return record.alts[allele] if record.alts else MISSING
        case "QUAL":
            return _number(record.qual, field)
        case "FILTER":
            return ";".join(record.filter) or MISSING
        case "END" | "INFO/END":  # which pysam keeps apart
            return record.stop
    return _info(record, field.removeprefix("INFO/"), allele, types)


def _info(record: Any, key: str, allele: int, types: dict[str, str]) -> Any:
    if key not in record.header.info:  # htslib declares a key once it has met it
        return MISSING
    declared, alleles = record.header.info[key], len(record.alts or ())
    if declared.type == "Flag":
        return key in record.info
    value = record.info.get(key)
    values = list(value) if isinstance(value, tuple) else [value]
    if key in types and value is not None:
        values = ",".join(each or MISSING for each in values).split(",")
    is_missing = all(each in (None, MISSING) for each in values)
    kind, number = types.get(key, declared.type), declared.number
    if number in ("A", "R") and alleles and not is_missing:
        if len(values) != alleles + (number == "R"):
            raise ValueError(
                f"{key} is declared with Number={number}, but has {len(values)} values for {alleles} alternate "
                "alleles. Correct the line, or leave that field out."
            )
        values = [values[allele + (number == "R")]]
    elif declared.description == "Dummy" and alleles > 1 and len(",".join(map(str, values)).split(",")) > 1:
        raise ValueError(
            f"{key} has several values, and the header does not say whether they go by allele. Declare it, as in "
            f'##INFO=<ID={key},Number=A,Type=Float,Description="">.'
        )
    elif declared.description == "Dummy" and value in (None, ()) and key in record.info:
        raise ValueError(
            f"{key} has no value, and the header does not say whether it is a flag. Declare it, as in "
            f'##INFO=<ID={key},Number=0,Type=Flag,Description="">.'
        )
    if kind in ("String", "Character"):
        return MISSING if is_missing else ",".join(str(each or MISSING) for each in values)
    numbers = [_number(each, key, kind == "Integer") for each in values]
    if number in (1, "A", "R") and (len(values) == 1 or not alleles):
        return numbers[0]
    return [nan] * (number if isinstance(number, int) else 0) if is_missing else numbers


def _number(value: str | float | None, what: str, is_whole: bool = False) -> float:
    """htslib holds a float in 32 bits. Its shortest spelling is what the file said."""
    if value is None or value == MISSING:
        return nan
    if is_whole:
        with suppress(ValueError):  # some callers declare integers, and write fractions
            return int(value)
    try:
        return float(value if isinstance(value, str) else str(np.float32(value)))
    except ValueError:
        raise ValueError(
            f"{what} is {value!r:.40}, which is not a number. Correct it, or leave that field out."
        ) from None
