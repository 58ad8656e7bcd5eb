"""FASTA and FASTQ files: streamed through Biopython, or read by position through pyfaidx."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from tokenpipe.extras import require
from tokenpipe.files import StrPath, read_lines, replacing

Record = tuple[str, str]  # a name and a sequence

_CHECK_BASES = 1 << 20  # how many a new index is checked on at a time
_COMMENT_MARKS = ("#", ";")
_NOT_A_RESIDUE = re.compile(r"[^A-Za-z0-9*.?~=-]")  # the signs are stops, gaps and alignment marks


def read_sequences(path: StrPath) -> Iterable[Record]:
    """The (name, sequence) records of a FASTA or FASTQ file, read as you iterate, and afresh on every pass.

    A name is the first word of its header. The content tells the format and the compression.
    """
    path = Path(path)
    path.stat()  # a mistyped name or a missing extra fails here, not later in a worker
    require("Bio", "bio")
    return _Sequences(path)


@dataclass(frozen=True)
class _Sequences:
    path: Path

    def __iter__(self) -> Iterator[Record]:
        for header, sequence in _parse(self.path):
            name = header.split(maxsplit=1)[0] if header else ""
            if stray := _NOT_A_RESIDUE.search(sequence):
                raise ValueError(
                    f"{self.path}: the sequence {name[:60]!r} holds {stray[0]!r} at position "
                    f"{stray.start()}, which is not a base. Remove it, or start a new line if it is a header."
                )
            yield name, sequence


def _parse(path: Path) -> Iterator[Record]:
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        if line.startswith(">"):
            uncommented = (text for text in chain([line], lines) if not text.startswith(_COMMENT_MARKS))
            return require("Bio.SeqIO.FastaIO", "bio").SimpleFastaParser(uncommented)
        if line.startswith("@"):
            return _Fastq(chain([line], lines), path, number).records()
        if line.strip() and not line.startswith(_COMMENT_MARKS):
            raise ValueError(
                f"{path}, line {number}: {line.rstrip()[:40]!r} is not a FASTA header ('>name') or a FASTQ "
                "header ('@name'). Add the header or, if the line is a title, put '#' before it."
            )
    return iter(())


class _Fastq:
    """The file that Biopython's parser sees: its lines are counted, and its '+' lines are bare.

    The parser refuses a '+' line whose comment is not the read's header, and some tools write those.
    """

    def __init__(self, lines: Iterable[str], path: Path, first_line: int) -> None:
        self._path = path
        self._line = first_line
        self._before_plus = True  # after it, a line that starts with '+' holds qualities
        self._lines = self._watched(lines)

    def records(self) -> Iterator[Record]:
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

    def _watched(self, lines: Iterable[str]) -> Iterator[str]:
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


class IndexedFasta:
    """A FASTA file, read by position. Each process that uses it opens the file for itself."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        self._file, self._pid = _open_indexed(self.path), os.getpid()
        self.lengths = _lengths(self._file)

    def fetch(self, name: str, start: int, end: int) -> str:
        """The bases from `start` up to `end`, counting from 0."""
        if self._pid != os.getpid():  # a forked handle shares its position with the parent's
            file = _open_indexed(self.path)
            if _lengths(file) != self.lengths:
                raise self._changed()
            self._file, self._pid = file, os.getpid()
        bases = self._file.from_file(name, start + 1, end)
        if len(bases) != end - start:
            raise self._changed()
        return bases

    def _changed(self) -> ValueError:
        return ValueError(f"{self.path} has changed since it was opened. Make the dataset again.")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": None, "_pid": 0}


def _lengths(file: Any) -> dict[str, int]:
    return {name: entry.rlen for name, entry in file.index.items()}


def _open_indexed(path: Path) -> Any:
    fai = _index_path(path)
    gzi, copy = fai.with_suffix(".gzi"), fai.with_suffix(".fa")
    if not fai.exists():
        fai.parent.mkdir(parents=True, exist_ok=True)
        if not _write_index(path, fai, gzi):
            _write_unwrapped(path, copy)
            if not _write_index(copy, fai, gzi):
                raise ValueError(f"{path} holds no bases. Pass a FASTA file with a sequence in it.")
    return require("pyfaidx", "bio").Faidx(copy if copy.exists() else path, fai, gzi_indexname=gzi)


def _index_path(path: Path) -> Path:
    """In the user's cache, as genomes often lie in read-only folders; named so that it cannot go stale."""
    status = path.stat()
    version = (path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tokenpipe" / "genomes" / f"{hashlib.sha256(repr(version).encode()).hexdigest()[:32]}.fai"


class _Irregular(Exception):
    """The lines of a FASTA file are not laid out so that an index can find a base."""


def _write_index(path: Path, fai: Path, gzi: Path) -> bool:
    """Whether the file could be indexed. The index appears whole, since several ranks may race here."""
    pyfaidx = require("pyfaidx", "bio")
    try:
        with replacing(fai) as new_fai, replacing(gzi) as new_gzi:
            with pyfaidx.Faidx(path, new_fai, gzi_indexname=new_gzi) as file:
                _check_layout(file)
            new_gzi.touch()  # only bgzip needs one
            for index in new_fai, new_gzi:  # pyfaidx rewrites an index that is older than its file
                os.utime(index, (path.stat().st_mtime + 1,) * 2)
    except (pyfaidx.FastaIndexingError, _Irregular):
        return False
    except (pyfaidx.UnsupportedCompressionFormat, UnicodeDecodeError):
        raise ValueError(
            f"{path} cannot be read by position: it is neither plain UTF-8 text nor a bgzip file named .gz "
            "or .bgz. Decompress it (gunzip, say) and, to keep it small, compress it again with bgzip."
        ) from None
    except Exception as error:  # pyfaidx and Bio.bgzf raise many kinds
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(
            f"{path} cannot be indexed ({error}). Give each sequence a name of its own or, "
            "if the file is damaged or cut short, fetch it again."
        ) from error
    return True


def _check_layout(file: Any) -> None:
    """Read it all through the index. pyfaidx compares lines by their bytes, and takes spaces for bases."""
    filled = {name: entry for name, entry in file.index.items() if entry.rlen}
    if not filled:
        raise _Irregular
    for name, entry in filled.items():
        last_line = (entry.rlen - 1) // entry.lenc * entry.lenc
        for start, end in pairwise(sorted({*range(0, entry.rlen, _CHECK_BASES), last_line, entry.rlen})):
            bases = file.from_file(name, start + 1, end)
            if len(bases) != end - start or _NOT_A_RESIDUE.search(bases):
                raise _Irregular


def _write_unwrapped(path: Path, copy: Path) -> None:
    with replacing(copy) as new_copy, new_copy.open("w", encoding="utf-8") as file:
        names = set()
        for name, sequence in read_sequences(path):
            if not name or name in names:
                problem = f"two sequences are named {name!r}" if name else "a sequence has no name"
                raise ValueError(f"{path}: {problem}. Give each sequence a name of its own.")
            names.add(name)
            file.writelines((f">{name}\n", sequence, "\n" if sequence else ""))
