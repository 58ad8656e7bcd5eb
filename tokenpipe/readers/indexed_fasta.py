"""A FASTA file, read by position. pyfaidx makes the index, and reads bgzip."""

import io
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.extras import require
from tokenpipe.core.files import StrPath, replacing
from tokenpipe.core.storage.cache import make_private
from tokenpipe.core.storage.compression import open_decompressed
from tokenpipe.readers.cache import cache_path
from tokenpipe.readers.sequences import NOT_A_RESIDUE, records_of

_CACHE_VERSION = "2"  # the copies of the first took line numbers for bases
_CHECK_BASES = 1 << 20  # how many bases are read at a time to check a new index
_MANY_LINES = 64  # from here on, NumPy cuts the line ends off sooner than bytes.replace finds them


class IndexedFasta:
    """A FASTA file, read by position. Each process that uses it opens the file for itself."""

    _is_plain = False  # until it is open

    def __init__(self, path: StrPath, lengths: dict[str, int] | None = None) -> None:
        """Given the `lengths` that its sequences must have, the file is opened only on first use."""
        self.path = Path(path).absolute()
        self.lengths, self._pid = lengths or {}, 0
        if lengths is None:
            self._open()

    def fetch(self, name: str, start: int, end: int) -> str:
        """The bases from `start` up to `end`, counting from 0."""
        if not self._is_plain and self._pid != os.getpid():  # a forked handle shares its position with the parent's
            self._open()
        bases = self._read(name, start, end) if self._is_plain else self._file.from_file(name, start + 1, end)
        if len(bases) != end - start:
            raise self._changed_error()
        return bases

    def _open(self) -> None:
        file = _open_indexed(self.path)
        lengths = {name: entry.rlen for name, entry in file.index.items()}
        if self.lengths and lengths != self.lengths:
            raise self._changed_error()
        self._is_plain = isinstance(file.file, io.BufferedReader) and hasattr(os, "pread")  # Windows has none
        self._file, self.lengths, self._pid = file, lengths, os.getpid()

    def _read(self, name: str, start: int, end: int) -> str:
        """In one system call. A map of the file would be a little quicker, and kill the process if it is cut."""
        entry = self._file.index[name]
        bases, width = entry.lenc, entry.lenb  # of a line, without and with its end
        first, skipped, descriptor = start // bases, start % bases, self._file.file.fileno()
        lines, at = (end - 1) // bases - first + 1, entry.offset + first * width
        if lines >= _MANY_LINES and len(data := os.pread(descriptor, lines * width, at)) == lines * width:
            joined = np.ndarray(lines, f"V{bases}", data, 0, width).copy().view(np.uint8)
            return str(joined[skipped : skipped + end - start].data, "utf-8")
        data = os.pread(descriptor, end - start + (lines - 1) * (width - bases), at + skipped)
        return data.replace(b"\n", b"").replace(b"\r", b"").decode()

    def _changed_error(self) -> ValueError:
        return ValueError(f"{self.path} has changed since it was opened. Make the dataset again.")


def _open_indexed(path: Path) -> Any:
    with open_decompressed(path):  # it refuses a cut bgzip file. And any OSError below is then about the cache
        pass
    fai = cache_path("genomes", [path], _CACHE_VERSION).with_suffix(".fai")
    gzi, copy = fai.with_suffix(".gzi"), fai.with_suffix(".fa")
    try:
        if not fai.exists():
            make_private(fai.parent)
            if not _write_index(path, fai, gzi):
                _write_unwrapped(path, copy)
                if not _write_index(copy, fai, gzi):
                    raise ValueError(f"{path} holds no bases. Pass a FASTA file with a sequence in it.")
    except OSError as error:
        problem = f"The index of {path} cannot be written to {fai.parent} ({error.strerror})."
        raise OSError(error.errno, f"{problem} Set XDG_CACHE_HOME to a folder that you can write to.") from None
    return require("pyfaidx", "bio").Faidx(copy if copy.exists() else path, fai, gzi_indexname=gzi)


class _IrregularLines(Exception):
    """The lines of a FASTA file are not laid out so that an index can find a base."""


def _write_index(path: Path, fai: Path, gzi: Path) -> bool:
    """Whether the file could be indexed. The index is written atomically, since several ranks may race here."""
    pyfaidx = require("pyfaidx", "bio")
    try:
        with replacing(fai) as new_fai, replacing(gzi) as new_gzi:
            with pyfaidx.Faidx(path, new_fai, gzi_indexname=new_gzi) as file:
                _check_layout(file)
            new_gzi.touch()  # only bgzip needs one
            for index in new_fai, new_gzi:  # pyfaidx rewrites an index that is older than its file
                os.utime(index, (path.stat().st_mtime + 1,) * 2)
    except (pyfaidx.FastaIndexingError, _IrregularLines):
        return False
    except (pyfaidx.UnsupportedCompressionFormat, UnicodeDecodeError):
        raise ValueError(
            f"{path} cannot be read by position: it is neither plain UTF-8 text nor a bgzip file named .gz "
            "or .bgz. Decompress it (gunzip, say) and, to keep it small, compress it again with bgzip. "
            "If it is text in another encoding, save it as UTF-8."
        ) from None
    except Exception as error:  # pyfaidx and Bio.bgzf raise many kinds
        # pyfaidx hides a failed write behind an OSError of its own.
        cause = error.__context__ if isinstance(error, OSError) and not error.errno else error
        if isinstance(cause, OSError) and cause.errno:
            raise cause from None
        raise ValueError(
            f"{path} cannot be indexed ({error}). Give each sequence a name of its own or, "
            "if the file is damaged or cut short, fetch it again."
        ) from error
    return True


def _check_layout(file: Any) -> None:
    """Read it all through the index. pyfaidx compares lines by their bytes, and takes spaces for bases."""
    filled = {name: entry for name, entry in file.index.items() if entry.rlen}
    if not filled:
        raise _IrregularLines
    for name, entry in filled.items():
        last_line = (entry.rlen - 1) // entry.lenc * entry.lenc
        for start, end in pairwise(sorted({*range(0, entry.rlen, _CHECK_BASES), last_line, entry.rlen})):
            bases = file.from_file(name, start + 1, end)
            if len(bases) != end - start or NOT_A_RESIDUE.search(bases):
                raise _IrregularLines


def _write_unwrapped(path: Path, copy: Path) -> None:
    with replacing(copy) as new_copy, new_copy.open("w", encoding="utf-8") as file:
        names = set()
        for name, sequence in records_of(path, None, None):
            if not name or name in names:
                problem = f"two sequences are named {name!r}" if name else "a sequence has no name"
                raise ValueError(f"{path}: {problem}. Give each sequence a name of its own.")
            names.add(name)
            file.writelines((f">{name}\n", sequence, "\n" if sequence else ""))
