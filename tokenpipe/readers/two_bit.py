"""A .2bit file of UCSC, read by position. Biopython unpacks it."""

import os
import weakref
from pathlib import Path
from typing import Any

from tokenpipe.core.extras import require
from tokenpipe.core.forks import Lock


class TwoBit:
    """Like `IndexedFasta`. Soft-masked bases are in lower case, as in the FASTA file that it was made from."""

    def __init__(self, path: Path, lengths: dict[str, int] | None = None) -> None:
        self.path = Path(path).absolute()
        self.lengths, self._pid, self._reading = lengths or {}, 0, Lock()
        if lengths is None:
            self._open()

    def fetch(self, name: str, start: int, end: int) -> str:
        with self._reading:
            if self._pid != os.getpid():  # a forked handle shares its position with the parent's
                self._open()
            try:
                return str(self._sequences[name][start:end])
            except (RuntimeError, ValueError) as error:
                raise self._damaged(error) from None

    def _open(self) -> None:
        two_bit, file = require("Bio.SeqIO.TwoBitIO", "bio"), self.path.open("rb")
        weakref.finalize(self, file.close)
        try:
            sequences: dict[str, Any] = {record.id: record.seq for record in two_bit.TwoBitIterator(file)}
            for sequence in filter(len, sequences.values()):
                sequence[-1]  # which a file that is cut short lacks
        except (IndexError, MemoryError, RuntimeError, ValueError) as error:
            raise self._damaged(error) from None
        lengths = {name: len(sequence) for name, sequence in sequences.items()}
        if self.lengths and lengths != self.lengths:
            raise ValueError(f"{self.path} has changed since it was opened. Make the dataset again.")
        if not (lengths and all(lengths.values())):  # faToTwoBit writes no empty sequence, but a cut can look like one
            raise self._damaged("a sequence has no bases")
        self._sequences, self.lengths, self._pid = sequences, lengths, os.getpid()

    def _damaged(self, error: object) -> ValueError:
        return ValueError(
            f"{self.path} cannot be read as .2bit ({error}). If it is compressed, decompress it. If it is damaged or "
            "cut short, fetch it again."
        )
