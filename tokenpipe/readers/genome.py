"""The sequences of one or several FASTA or .2bit files, read by position, and a choice among them."""

import difflib
import os
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from tokenpipe.core.storage.urls import is_url
from tokenpipe.readers.indexed_fasta import IndexedFasta
from tokenpipe.readers.paths import Paths, ending_of, list_paths
from tokenpipe.readers.two_bit import TwoBit

Names = str | int | Iterable[str | int] | None


class Genome:
    """A name that several files have, as two species have chr1, is written with its file's: "mm39.fa:chr1"."""

    def __init__(self, files: Iterable[IndexedFasta | TwoBit]) -> None:
        self.files = list(files)
        self.name = ", ".join(str(file.path) for file in self.files[:3]) + ", ..." * (len(self.files) > 3)
        counts = Counter(name for file in self.files for name in file.lengths)
        are_distinct = len({file.path.name for file in self.files}) == len(self.files)
        self._places = {
            name if counts[name] == 1 else f"{file.path.name if are_distinct else file.path}:{name}": (file, name)
            for file in self.files
            for name in file.lengths
        }
        self.lengths = {name: file.lengths[own] for name, (file, own) in self._places.items()}

    @classmethod
    def open(cls, paths: Paths) -> "Genome":
        listed = list_paths(paths)
        if not listed:
            raise ValueError("There are no FASTA files. If they come from a pattern, it matches none.")
        if remote := [path for path in listed if is_url(path)]:
            raise ValueError(f"{remote[0]} is read by position, and so only from a local file. Download it first.")
        if twice := [path for path, count in Counter(map(os.path.abspath, listed)).items() if count > 1]:
            raise ValueError(f"{twice[0]} is given twice. List each file once.")
        return cls(map(_open_file, listed))

    def describe(self) -> list[tuple[Path, dict[str, int]]]:
        """What `reopen` takes. It is plain data, so that a pickle names no class of ours."""
        return [(file.path, file.lengths) for file in self.files]

    @classmethod
    def reopen(cls, described: Iterable[tuple[Path, dict[str, int]]]) -> "Genome":
        return cls(_open_file(path, lengths) for path, lengths in described)

    def fetch(self, name: str, start: int, end: int) -> str:
        """With N past either end of the sequence."""
        (file, own), length = self._places[name], self.lengths[name]
        if 0 <= start < end <= length:
            return file.fetch(own, start, end)
        first, last = max(start, 0), min(end, length)
        if first >= last:
            return "N" * (end - start)
        return "N" * (first - start) + file.fetch(own, first, last) + "N" * (end - last)

    def own_name(self, name: str) -> str:
        """As its file has it."""
        return self._places[name][1]

    def lacks(self, name: str) -> str:
        """A message for a name that is not among the `lengths`."""
        if shared := [full for full, (_, own) in self._places.items() if own == name]:
            return f"several files have a sequence {name!r}. Write {shared[0]!r}, or make one dataset for each genome."
        return f"the genome has no sequence {name!r}; {how_named(name, self.lengths)}"


class Chromosomes:
    """The sequences of a genome that a dataset takes. A plain name chooses that sequence in each of the files."""

    def __init__(self, genome: Genome, chromosomes: Names, excluded: Names) -> None:
        self.genome, self._are_listed = genome, chromosomes is not None
        chosen = set(genome.lengths) if chromosomes is None else self._found("chromosomes", chromosomes)
        chosen -= self._found("exclude_chromosomes", () if excluded is None else excluded)
        if not chosen:
            raise ValueError("chromosomes= and exclude_chromosomes= leave no sequence. Choose at least one.")
        self.lengths = {name: length for name, length in genome.lengths.items() if name in chosen}
        self._stems = {_stem(genome.own_name(name)) for name in chosen}

    def has(self, name: str, location: str) -> bool:
        """For a name in a file of regions or variants. If it is unknown, it must be one that was clearly not chosen."""
        if name not in self.genome.lengths and (not self._are_listed or _stem(name) in self._stems):
            raise ValueError(f"{location}: {self.genome.lacks(name)}")
        return name in self.lengths

    def _found(self, option: str, names: Any) -> set[str]:
        wanted = set(map(str, names if isinstance(names, Iterable) and not isinstance(names, str) else [names]))
        found = {name: own for name in self.genome.lengths if {name, own := self.genome.own_name(name)} & wanted}
        if absent := sorted(wanted - {*found, *found.values()}):
            raise ValueError(f"{option}=: {self.genome.lacks(absent[0])}")
        return set(found)


def how_named(name: str, names: Collection[str], are_of_genome: bool = True) -> str:
    """The end of a message that `name` is not among the `names`. One of the two sides is the genome's."""
    if same := [other for other in names if _stem(other) == _stem(name)]:
        old, new = (same[0], name) if are_of_genome else (name, same[0])
        while old and old[-1:] == new[-1:]:  # so that the command renames all sequences
            old, new = old[:-1], new[:-1]
        return (
            f'its nearest names are {same}. UCSC writes "chr" before a name, and Ensembl does not. '
            f"Use files from one source, or rename the sequences of a FASTA file: sed 's/^>{old}/>{new}/' a.fa > b.fa"
        )
    nearest = difflib.get_close_matches(name, list(names), cutoff=0)
    return f"its nearest names are {nearest}. Use those names, or list the sequences to keep in chromosomes=."


def _stem(name: str) -> str:
    stem = name.lower().removeprefix("chr")
    return "m" if stem == "mt" else stem


def _open_file(path: Path, lengths: dict[str, int] | None = None) -> IndexedFasta | TwoBit:
    return (TwoBit if ending_of(path) == ".2bit" else IndexedFasta)(path, lengths)
