"""A genome as a dataset of windows.

Windows are not listed. A run of them, one stride apart, is one row of a table, and an index finds its
run by binary search: memory grows with the regions and the gaps in them, not with the windows.
"""

import operator
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from tokenpipe.core.checks import check_count
from tokenpipe.core.files import StrPath
from tokenpipe.readers.bed import Region, read_bed
from tokenpipe.readers.indexed_fasta import IndexedFasta

_BASES, _PARTNERS = "ACGTURYKMBVDH", "TGCAAYRMKVBHD"  # S, W and N are their own partners
_COMPLEMENT = str.maketrans(_BASES + _BASES.lower(), _PARTNERS + _PARTNERS.lower())
_RUN = np.dtype([("sequence", np.int64), ("start", np.int64), ("count", np.int64), ("strand", "U1")])
_SCAN_BASES = 1 << 20  # how many are searched for N at a time


class GenomeWindows(Dataset[str]):
    """Strings of `length` bases, `stride` apart, from a FASTA file that stays on disk.

    They cover each sequence, or each region of `bed`, from its start; a shorter tail is left out.
    `reverse_complement` is the probability that a window comes from the other strand, and `max_n` is
    the largest fraction of a window that may be N.
    """

    def __init__(
        self,
        fasta: StrPath,
        length: int,
        stride: int | None = None,
        bed: StrPath | None = None,
        reverse_complement: float = 0.0,
        *,
        max_n: float = 1.0,
    ) -> None:
        self.length = check_count("length", length, 1)
        self.stride = self.length if stride is None else check_count("stride", stride, 1)
        self.reverse_complement = _fraction("reverse_complement", reverse_complement)
        self.max_n = _fraction("max_n", max_n)
        self._genome = IndexedFasta(fasta)
        self._names = list(self._genome.lengths)

        regions = self._regions(bed)
        numbers = {name: number for number, name in enumerate(self._names)}
        runs = (
            (numbers[region.name], start, count, region.strand)
            for region in regions
            for start, count in self._runs_in(region)
        )
        self._runs = np.fromiter(runs, _RUN)
        if not len(self._runs):
            raise ValueError(f"{fasta}: every window has more N than max_n={max_n} allows. Raise it.")
        self._offsets = np.concatenate([[0], self._runs["count"].cumsum()])
        self._is_stranded = any(region.strand != "." for region in regions)

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: int) -> str:
        name, start, end, strand = self._window(index)
        bases = self._genome.fetch(name, start, end)
        is_flipped = self.reverse_complement > 0 and torch.rand((), device="cpu") < self.reverse_complement
        return bases.translate(_COMPLEMENT)[::-1] if (strand == "-") != bool(is_flipped) else bases

    def coordinates(self, index: int) -> tuple[str, int, int] | tuple[str, int, int, str]:
        """A window's (name, start, end), counted as in BED; its strand follows if the BED has strands."""
        name, start, end, strand = self._window(index)
        return (name, start, end, strand) if self._is_stranded else (name, start, end)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_genome": (self._genome.path, self._genome.lengths)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        genome = state["_genome"]  # the first release pickled the object itself
        vars(self).update(state, _genome=IndexedFasta(*genome) if isinstance(genome, tuple) else genome)

    def _window(self, index: int) -> Region:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no window {index}: there are {len(self)}.")
        index %= len(self)
        run = self._offsets.searchsorted(index, side="right") - 1
        sequence, start, _, strand = self._runs[run].item()
        start += (index - int(self._offsets[run])) * self.stride
        return Region(self._names[sequence], start, start + self.length, strand)

    def _regions(self, bed: StrPath | None) -> list[Region]:
        """The BED's regions, or else the whole sequences, that have room for a window."""
        if bed is None:
            path, kind = str(self._genome.path), "sequences"
            regions = [Region(name, 0, end) for name, end in self._genome.lengths.items()]
        else:
            path, kind = str(bed), "regions"
            regions = list(read_bed(bed, self._genome.lengths))
        if not regions:
            raise ValueError(f"{path} lists no regions. To cover the whole genome, leave bed out.")
        longest = max(region.end - region.start for region in regions)
        if longest < self.length:
            raise ValueError(
                f"{path}: the longest of its {kind} has {longest} bases, so no window fits. "
                f"Choose a length below {longest + 1}."
            )
        if short := [region for region in regions if region.end - region.start < self.length]:
            name, start, end, _ = short[0]
            warnings.warn(
                f"{path}: {len(short)} of {len(regions)} {kind} are shorter than length={self.length} "
                f"and give no window. The first is {name}:{start}-{end}.",
                stacklevel=3,
            )
        return [region for region in regions if region.end - region.start >= self.length]

    def _runs_in(self, region: Region) -> Iterator[tuple[int, int]]:
        """The first start and the number of windows, for each run that is kept."""
        starts = range(region.start, region.end - self.length + 1, self.stride)
        if self.max_n == 1:
            yield region.start, len(starts)
            return
        step = max(_SCAN_BASES // self.stride, 1)
        for done in range(0, len(starts), step):
            some = starts[done : done + step]
            bases = self._genome.fetch(region.name, some[0], some[-1] + self.length).upper()
            if "N" not in bases:
                yield some[0], len(some)
                continue
            before = np.concatenate([[0], np.cumsum(np.frombuffer(bases.encode(), np.uint8) == ord("N"))])
            inside = before[self.length :: self.stride] - before[: -self.length : self.stride]
            edges = np.flatnonzero(np.diff(inside / self.length <= self.max_n, prepend=False, append=False))
            for first, stop in edges.reshape(-1, 2):
                yield some[first], stop - first


def _fraction(name: str, value: float) -> float:
    if isinstance(value, bool):  # True could mean "always" or "at random"
        raise TypeError(f"{name} is a number from 0 to 1, not {value}: 0.5 is half, and 1 is all.")
    if not isinstance(value, Real):
        raise TypeError(f"{name} is a number from 0 to 1, not {value!r}.")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return float(value)
