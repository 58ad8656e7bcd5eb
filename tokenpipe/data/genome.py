"""A genome as a dataset of windows.

Windows are not listed. A run of them, one stride apart, is one row of a table, and an index finds its
run by binary search: memory grows with the regions and the gaps in them, not with the windows.
"""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from tokenpipe.core.checks import check_choice, check_count, check_flag
from tokenpipe.data.tracks import Tracks
from tokenpipe.layout.draws import DrawingModule, uniform_for_rank
from tokenpipe.readers.bed import Region, read_regions
from tokenpipe.readers.genome import Chromosomes, Genome, Names
from tokenpipe.readers.paths import Paths

_BASES, _PARTNERS = "ACGTURYKMBVDH", "TGCAAYRMKVBHD"  # S, W and N are their own partners
_COMPLEMENT = str.maketrans(_BASES + _BASES.lower(), _PARTNERS + _PARTNERS.lower())
_RUN = np.dtype([*((name, np.int64) for name in ["sequence", "start", "count", "length", "region"]), ("strand", "U1")])
_NEGLIGIBLE = 0.01  # of a genome's bases. Short scaffolds that hold no more are left out, as tails are
_SCAN_BASES = 1 << 20  # how many are searched for N at a time


class GenomeWindows(Dataset[Any]):
    """Strings of `length` bases, `stride` apart, from FASTA or .2bit files that stay on disk.

    They cover each sequence, or each region of `bed`, from its start; a shorter tail is left out. With
    `anchor="center"` each region gives one window, centred on it, and with `length=None` it is given whole.
    A region that is shorter than `length` is an error, unless `drop_short` is set.
    With `columns`, such as {"label": 4}, an item is a dict of "text" and these columns of `bed`, numbered from 0.
    `bed` may also be a DataFrame, or rows of (name, start, end). `chromosomes` and `exclude_chromosomes` make splits.

    With `labels`, one or several bigWig files, an item is a dict of "text" and "label": the mean of each `bin_size`
    bases, without `crop` bases at either end. A base without a value counts as `missing_label`, or else as 0. On the
    other strand the labels are reversed, and the tracks of each of the `strand_pairs` change places.

    `reverse_complement` is the probability that a window comes from the other strand, and `shift` the most bases by
    which it is moved at random. Each rank makes its own draws, and `rank` replaces that of torch.distributed.
    `max_n` is the largest fraction of a window that may be N.
    """

    def __init__(
        self,
        fasta: Paths,
        length: int | None,
        stride: int | None = None,
        bed: Any = None,
        reverse_complement: float = 0.0,
        *,
        max_n: float = 1.0,
        drop_short: bool = False,
        anchor: str | None = None,
        columns: Mapping[str, int | str | Sequence[int | str]] | None = None,
        chromosomes: Names = None,
        exclude_chromosomes: Names = None,
        shift: int = 0,
        labels: Paths | None = None,
        bin_size: int = 1,
        crop: int = 0,
        missing_label: float | None = None,
        strand_pairs: Iterable[Sequence[int]] = (),
        rank: int | None = None,
    ) -> None:
        self.length = None if length is None else check_count("length", length, 1)
        self.stride = self.length if stride is None else check_count("stride", stride, 1)
        self.reverse_complement = _fraction("reverse_complement", reverse_complement)
        self.max_n, self.shift = _fraction("max_n", max_n), check_count("shift", shift, 0)
        if anchor is not None:
            check_choice("anchor", anchor, ["center"])
            if length is None:
                raise ValueError("anchor needs a length. For whole regions, leave anchor out.")
        if stride is not None and (anchor is not None or length is None):
            raise ValueError("With an anchor or length=None, each region gives one window. Leave stride out.")
        if columns is not None and bed is None:
            raise ValueError("columns are those of a BED file. Pass one as bed=.")
        is_file = isinstance(bed, str | os.PathLike)
        self.anchor, self.columns = anchor, None if columns is None else _checked_columns(columns, not is_file)
        if labels is None and (bin_size, crop, missing_label, list(strand_pairs)) != (1, 0, None, []):
            raise ValueError("bin_size, crop, missing_label and strand_pairs need bigWig files. Pass them as labels=.")
        if labels is not None and "label" in (self.columns or {}):
            raise ValueError('The tracks are the field "label". Give that column another name in columns=.')
        self._tracks = None if labels is None else Tracks(labels, bin_size, crop, missing_label, strand_pairs)
        self._draws = DrawingModule()
        self._draws.set_rank(rank)
        self._genome = Genome.open(fasta)
        self._names = list(self._genome.lengths)

        chosen = Chromosomes(self._genome, chromosomes, exclude_chromosomes)
        regions = self._regions(bed, chosen, check_flag("drop_short", drop_short))
        numbers = {name: number for number, name in enumerate(self._names)}
        runs = (
            (numbers[region.name], start, count, self.length or region.end - region.start, number, region.strand)
            for number, region in enumerate(regions)
            for start, count in self._runs_in(region)
        )
        self._runs = np.fromiter(runs, _RUN)
        if not len(self._runs):
            raise ValueError(f"{self._genome.name}: every window has more N than max_n={max_n} allows. Raise it.")
        self._offsets = np.concatenate([[0], self._runs["count"].cumsum()])
        self._is_stranded = any(region.strand != "." for region in regions)
        self._fields = [region.fields for region in regions] if self.columns else []
        if self.columns and not is_file and (self.shift or self.reverse_complement):
            self._refuse_values_by_base(regions)
        if self._tracks is not None:
            for size in np.unique(self._runs["length"]).tolist():
                self._tracks.check_length(size, "A window")
            self._tracks.check_sequences(self._genome, [self._names[at] for at in np.unique(self._runs["sequence"])])

    def __len__(self) -> int:
        return self._offsets.item(-1)

    def __getitem__(self, index: int) -> str | dict[str, Any]:
        name, start, end, strand, fields = self._window(index)
        is_reversed = (strand == "-") != self._draw_flip()
        if self.shift:
            moved = self._draw_shift(start, self._genome.lengths[name] - end)
            start, end = start + moved, end + moved
        bases = self._genome.fetch(name, start, end)
        if is_reversed:
            bases = bases.translate(_COMPLEMENT)[::-1]
        if self.columns is None and self._tracks is None:
            return bases
        item: dict[str, Any] = {"text": bases}
        values = iter(fields)
        for field, column in (self.columns or {}).items():
            item[field] = [next(values) for _ in column] if isinstance(column, list) else next(values)
        if self._tracks is not None:
            item["label"] = self._tracks.labels(name, start, end, is_reversed)
        return item

    def coordinates(self, index: int) -> tuple[str, int, int] | tuple[str, int, int, str]:
        """A window's (name, start, end), counted as in BED; its strand follows if the BED has strands."""
        name, start, end, strand, _ = self._window(index)
        return (name, start, end, strand) if self._is_stranded else (name, start, end)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_genome": self._genome.describe(), "_draws": self._draws.__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        genome, draws = state["_genome"], DrawingModule()
        draws.__setstate__(state.get("_draws", {}))
        vars(self).update({"anchor": None, "columns": None, "_fields": [], "shift": 0, "_tracks": None} | state)
        if not isinstance(genome, list):  # earlier releases had one file, and the first pickled its object
            genome = [genome if isinstance(genome, tuple) else (genome.path, genome.lengths)]
        self._genome, self._draws = Genome.reopen(genome), draws
        if self._runs.dtype != _RUN:  # its runs had no length and no region
            older, self._runs = self._runs, np.zeros(len(self._runs), _RUN)
            self._runs[list(older.dtype.names or ())], self._runs["length"] = older, self.length

    def _refuse_values_by_base(self, regions: list[Region]) -> None:
        """They would stay in place while their bases move."""
        for name, start, end, _, fields in regions:
            sizes = {len(value) for value in fields if isinstance(value, list | tuple) or getattr(value, "shape", None)}
            if sizes & {end - start, self.length}:
                raise ValueError(
                    f"The region {name}:{start}-{end} has a column with one value for each base, which cannot follow "
                    "reverse_complement or shift. Leave these two out, or pass the values in a bigWig file as labels=. "
                    "If they are of the whole region, give each its own column."
                )

    def _draw_flip(self) -> bool:
        if self.reverse_complement == 0:
            return False
        uniform = uniform_for_rank(torch.rand(1, device="cpu"), self._draws.drawing_rank())
        return bool(uniform < self.reverse_complement)

    def _draw_shift(self, before: int, after: int) -> int:
        """Given the bases on each side of a window. It is never moved further past an end of its sequence."""
        left, right = (min(self.shift, max(room, 0)) for room in (before, after))
        return int(self._draws.draw_keys(1)) % (left + right + 1) - left

    def _window(self, index: int) -> tuple[str, int, int, str, tuple[Any, ...]]:
        """A `Region`'s fields. Making one, or any NumPy scalar, takes as long as reading a short window."""
        index, offsets = operator.index(index), self._offsets.data
        if not -offsets[-1] <= index < offsets[-1]:
            raise IndexError(f"There is no window {index}: there are {len(self)}.")
        index %= offsets[-1]
        run = bisect_right(offsets, index) - 1
        fields: Any = self._runs.item(run)
        sequence, start, _, length, region, strand = fields
        start += (index - offsets[run]) * (self.stride or 0)
        return self._names[sequence], start, start + length, strand, self._fields[region] if self.columns else ()

    def _regions(self, bed: Any, chosen: Chromosomes, drop_short: bool) -> list[Region]:
        """The BED's regions, or else the whole sequences, that have room for a window. An anchor resizes them."""
        lengths = chosen.lengths
        if bed is None:
            path, kind = self._genome.name, "sequences"
            regions = [Region(name, 0, end) for name, end in lengths.items()]
        else:
            path, kind = str(bed) if isinstance(bed, str | os.PathLike) else "bed=", "regions"
            groups = [column if isinstance(column, list) else [column] for column in (self.columns or {}).values()]
            regions = list(read_regions(bed, chosen, [column for group in groups for column in group]))
        if not regions and len(lengths) < len(self._names):
            raise ValueError(f"{path} lists no regions on the chosen chromosomes. Choose others.")
        if not regions:
            raise ValueError(f"{path} lists no regions. To cover the whole genome, leave bed out.")
        if self.length is None:
            return regions
        if self.anchor is not None:
            starts = [(region.start + region.end) // 2 - self.length // 2 for region in regions]
            return [region._replace(start=at, end=at + self.length) for region, at in zip(regions, starts, strict=True)]
        longest = max(region.end - region.start for region in regions)
        if longest < self.length:
            raise ValueError(
                f"{path}: the longest of its {kind} has {longest} bases, so no window fits. "
                f'Choose a length below {longest + 1}, or centre a window on each with anchor="center".'
            )
        short = [region for region in regions if region.end - region.start < self.length]
        is_negligible = bed is None and sum(end for _, _, end, *_ in short) <= _NEGLIGIBLE * sum(lengths.values())
        if short and not (drop_short or is_negligible):
            name, start, end, *_ = short[0]
            raise ValueError(
                f"{path}: {len(short)} of {len(regions)} {kind} are shorter than length={self.length}, and would give "
                f'no window. The first is {name}:{start}-{end}. Pass anchor="center" to centre one window on each, '
                "or drop_short=True to leave them out."
            )
        return [region for region in regions if region.end - region.start >= self.length]

    def _runs_in(self, region: Region) -> Iterator[tuple[int, int]]:
        """The first start and the number of windows, for each run that is kept."""
        if self.length is None or self.stride is None:
            bases = self._genome.fetch(region.name, region.start, region.end).upper() if self.max_n < 1 else ""
            if bases.count("N") / max(len(bases), 1) <= self.max_n:
                yield region.start, 1
            return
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


def _checked_columns(columns: Any, takes_names: bool) -> dict[str, Any]:
    if not isinstance(columns, Mapping) or not all(isinstance(field, str) for field in columns):
        raise TypeError(f'columns must be a dict such as {{"label": 4}}, not {columns!r:.60}.')
    if "text" in columns:
        raise ValueError('The bases are the field "text". Give that column another name in columns=.')

    def checked(field: str, column: Any) -> int | str:
        return column if takes_names and isinstance(column, str) else check_count(f"columns[{field!r}]", column, 0)

    return {
        field: [checked(field, each) for each in column]
        if isinstance(column, list | tuple | range)
        else checked(field, column)
        for field, column in columns.items()
    }


def _fraction(name: str, value: float) -> float:
    if isinstance(value, bool):  # True could mean "always" or "at random"
        raise TypeError(f"{name} is a number from 0 to 1, not {value}: 0.5 is half, and 1 is all.")
    if not isinstance(value, Real):
        raise TypeError(f"{name} is a number from 0 to 1, not {value!r}.")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return float(value)
