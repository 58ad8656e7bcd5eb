"""FASTA and FASTQ files, streamed through Biopython."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from tokenpipe.core.checks import check_choice
from tokenpipe.core.extras import require
from tokenpipe.core.files import UTF8, StrPath, codec_name, read_lines
from tokenpipe.core.records import SequenceRecord
from tokenpipe.core.storage.urls import StorageOptions, as_path
from tokenpipe.readers.source import TextSource

_COMMENT_MARKS = ("#", ";")
NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.?~=-]")  # the signs are stops, gaps and alignment marks
_POSITIONS = re.compile(r"^\s*\d+(?!\S)|\s\d+\s*$")  # before or after a line, as GenBank and EMBL print them


def read_sequences(
    path: StrPath, *, encoding: str | None = None, format: str | None = None, storage_options: StorageOptions = None
) -> Iterable[SequenceRecord]:
    """The (name, sequence) records of a FASTA or FASTQ file, read as you iterate, and afresh on every pass.

    A name is the first word of its header. The content tells the format and the compression; with `format`,
    "fasta" or "fastq", the other one is an error. `encoding` is UTF-8 by default.
    Tokenizers, collators and `fit` take a record as its sequence.
    """
    path = as_path(path, storage_options)
    path.stat()  # a mistyped name or a missing extra fails here, not later in a worker
    require("Bio", "bio")
    if format is not None:
        check_choice("format", format, ["fasta", "fastq"])
    return _Sequences(path, UTF8 if encoding is None else codec_name(encoding), format)


@dataclass(frozen=True)
class _Sequences:
    path: Path
    encoding: str = UTF8
    format: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(read_sequences, encoding=self.encoding, format=self.format), (self.path,)

    def __iter__(self) -> Iterator[SequenceRecord]:
        return records_of(self.path, self.encoding, self.format)


def records_of(path: Path, encoding: str | None, format: str | None) -> Iterator[SequenceRecord]:
    for header, sequence in _parse(path, encoding, format):
        name = header.split(maxsplit=1)[0] if header else ""
        if invalid := NOT_A_RESIDUE.search(sequence):
            raise ValueError(
                f"{path}: the sequence {name[:60]!r} holds {invalid[0]!r} at position {invalid.start()}, "
                "which is not a base. Remove it, or start a new line if it is a header."
            )
        yield SequenceRecord(name, sequence)


class SequenceFile(TextSource):
    """Its documents are the sequences, without their names."""

    accepted_options = ("encoding",)

    def __iter__(self) -> Iterator[str]:
        return (sequence for _, sequence in read_sequences(self.path, encoding=self.encoding))


def _parse(path: Path, encoding: str | None, format: str | None) -> Iterator[tuple[str, str]]:
    lines = read_lines(path, encoding=encoding)
    for number, line in enumerate(lines, 1):
        if format and (found := {">": "fasta", "@": "fastq"}.get(line[0], format)) != format:
            raise ValueError(f"{path} is {found.upper()}, not {format.upper()}. Leave format out.")
        if line.startswith(">"):
            uncommented = (text for text in chain([line], lines) if not text.startswith(_COMMENT_MARKS))
            return require("Bio.SeqIO.FastaIO", "bio").SimpleFastaParser(map(_unnumbered, uncommented))
        if line.startswith("@"):
            return _Fastq(chain([line], lines), path, number).records()
        if line.strip() and not line.startswith(_COMMENT_MARKS):
            raise ValueError(
                f"{path}, line {number}: {line.rstrip()[:40]!r} is not a FASTA header ('>name') or a FASTQ "
                "header ('@name'). Add the header or, if the line is a title, put '#' before it."
            )
    return iter(())


def _unnumbered(line: str) -> str:
    return line if line[0] == ">" or line.rstrip().isalpha() else _POSITIONS.sub("", line) or "\n"


class _Fastq:
    """The file that Biopython's parser sees: its lines are counted, and its '+' lines are bare.

    The parser refuses a '+' line whose comment is not the read's header, and some tools write those.
    """

    def __init__(self, lines: Iterable[str], path: Path, first_line: int) -> None:
        self._path = path
        self._line = first_line
        self._before_plus = True  # after it, a line that starts with '+' holds qualities
        self._lines = self._tracked(lines)

    def records(self) -> Iterator[tuple[str, str]]:
        start = self._line
        try:
            for header, sequence, _ in require("Bio.SeqIO.QualityIO", "bio").FastqGeneralIterator(self):
                yield header, sequence
                start, self._before_plus = self._line, True  # the parser has just read the next header
        except ValueError as error:
            if str(error).startswith(str(self._path)):  # from read_lines, and complete
                raise
            raise ValueError(
                f"{self._path}, line {start}: the FASTQ record that starts here is damaged or cut short "
                f"({str(error).rstrip('.')}). Repair the record, or fetch the file again."
            ) from None

    def _tracked(self, lines: Iterable[str]) -> Iterator[str]:
        for number, line in enumerate(lines, self._line):
            self._line = number
            if self._before_plus and line[0] == "+":
                line, self._before_plus = "+\n", False
            yield line

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def readline(self) -> str:
        return next(self._lines, "")

    def read(self, size: int) -> str:
        return ""  # only called with 0, to tell text from bytes
