"""The labels of a genome's windows, from bigWig files: one for each base or bin, and each track."""

import math
import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.checks import check_count
from tokenpipe.readers.bigwig import BigWig
from tokenpipe.readers.genome import Genome, how_named
from tokenpipe.readers.paths import Paths, list_paths


class Tracks:
    """The arguments are those of `GenomeWindows`."""

    def __init__(
        self, labels: Paths, bin_size: int, crop: int, missing: float | None, strand_pairs: Iterable[Sequence[int]]
    ) -> None:
        self._bin_size, self._crop = check_count("bin_size", bin_size, 1), check_count("crop", crop, 0)
        if not (missing is None or isinstance(missing, Real)):
            raise TypeError(f"missing_label must be a number, not {missing!r:.60}.")
        self._missing = missing
        self._files = [BigWig(path) for path in list_paths(labels)]
        if not self._files:
            raise ValueError("labels= lists no bigWig file. If they come from a pattern, it matches none.")
        is_one = isinstance(labels, str | os.PathLike) and os.path.exists(labels)  # and not a list or a pattern
        # A vector of bins would pass for one label of the whole row.
        self._is_vector = is_one and (bin_size, crop) == (1, 0)
        self._other_strand = _partners(strand_pairs, len(self._files))

    def check_length(self, length: int, what: str) -> None:
        labelled = length - 2 * self._crop
        if labelled < 1 or labelled % self._bin_size:
            raise ValueError(
                f"{what} has {length} bases. With crop={self._crop} at each end, that leaves no whole number of bins "
                f"of bin_size={self._bin_size}. Change one of the three."
            )

    def check_sequences(self, genome: Genome, names: Sequence[str]) -> None:
        """`names` are those that have a window."""
        if shared := [name for name in names if genome.own_name(name) != name]:
            raise ValueError(
                f"Several genomes have a sequence {genome.own_name(shared[0])!r}, and a bigWig file is of only one. "
                "Make a dataset for each genome, and join them with torch.utils.data.ConcatDataset."
            )
        for file in self._files:
            for name in names:
                if file.lengths.get(name, genome.lengths[name]) != genome.lengths[name]:
                    raise ValueError(
                        f"{file.path}: {name} has {file.lengths[name]} bases there, but {genome.lengths[name]} in the "
                        "genome. Use files of the same assembly."
                    )
            absent = [name for name in names if name not in file.lengths]
            is_foreign = file.lengths.keys().isdisjoint(genome.lengths)
            if absent and (self._missing is None or is_foreign):
                advice = " If the track has no signal there, pass missing_label=0." * (not is_foreign)
                raise ValueError(
                    f"{file.path} has no sequence {absent[0]!r}; {how_named(absent[0], file.lengths, False)}{advice}"
                )

    def labels(self, name: str, start: int, end: int, is_reversed: bool) -> Tensor:
        files = [self._files[number] for number in self._other_strand] if is_reversed else self._files
        tracks = [self._binned(file.values(name, start + self._crop, end - self._crop)) for file in files]
        labels = tracks[0] if self._is_vector else np.stack(tracks, 1)
        return torch.from_numpy(labels[::-1].copy() if is_reversed else labels)

    def _binned(self, values: np.ndarray) -> np.ndarray:
        fill, is_missing = self._missing or 0, np.isnan(values)
        if self._bin_size == 1:
            return np.where(is_missing, np.float32(fill), values)
        is_skipped = math.isnan(fill)  # then a bin has the mean of the values that there are
        sums = np.where(is_missing, 0 if is_skipped else fill, values).reshape(-1, self._bin_size).sum(1, np.float64)
        counts = (~is_missing).reshape(-1, self._bin_size).sum(1) if is_skipped else self._bin_size
        with np.errstate(invalid="ignore"):
            return (sums / counts).astype(np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_files": [(file.path, file.lengths) for file in self._files]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _files=[BigWig(*file) for file in state["_files"]])


def _partners(pairs: Iterable[Any], count: int) -> list[int]:
    """For each track, the one that takes its place on the other strand."""
    partners = list(range(count))
    for pair in pairs:
        numbers = [check_count("strand_pairs", number, 0) for number in pair] if isinstance(pair, Iterable) else []
        if len(set(numbers)) != 2 or len(numbers) != 2 or any(at >= count or partners[at] != at for at in numbers):
            raise ValueError(
                f"strand_pairs lists pairs of tracks, as in [(0, 1)], numbered from 0 to {count - 1} and each at most "
                f"once. {pair!r:.60} does not fit."
            )
        partners[numbers[0]], partners[numbers[1]] = numbers[::-1]
    return partners
