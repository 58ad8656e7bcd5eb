"""The variants of a VCF file as a dataset of pairs of windows."""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils.data import Dataset

from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.files import StrPath
from tokenpipe.readers.genome import Chromosomes, Genome, Names
from tokenpipe.readers.paths import Paths, list_paths
from tokenpipe.readers.vcf import Site, read_vcf

_BASES = re.compile("[ACGTUNRYSWKMBDHV]+", re.IGNORECASE)
_AMBIGUOUS = {
    "R": "AG",
    "Y": "CT",
    "S": "CG",
    "W": "AT",
    "K": "GT",
    "M": "AC",
    "B": "CGT",
    "D": "AGT",
    "H": "ACT",
    "V": "ACG",
}
_WINDOWS = "reference", "alternate"


class VariantWindows(Dataset[dict[str, Any]]):
    """One item for each alternate allele in a VCF or BCF file: "reference" and "alternate", each of `length` bases.

    In both, the allele starts at `length // 2`. After an insertion or a deletion, the right flank keeps the length.
    `fields` names the columns, such as "ID", and the keys of INFO to add to an item. A dict also renames them, as in
    {"label": "CLNSIG"}. An allele that spells no bases, such as <DEL> or *, is an error unless `drop_symbolic` is set.
    `fasta`, `chromosomes` and `exclude_chromosomes` are as in `GenomeWindows`.
    """

    def __init__(
        self,
        fasta: Paths,
        vcf: Paths,
        length: int,
        fields: str | Iterable[str] | Mapping[str, str] = (),
        *,
        chromosomes: Names = None,
        exclude_chromosomes: Names = None,
        drop_symbolic: bool = False,
    ) -> None:
        self.length, self.fields = check_count("length", length, 1), _checked_fields(fields)
        drops = check_flag("drop_symbolic", drop_symbolic)
        self._genome = Genome.open(fasta)
        chosen = Chromosomes(self._genome, chromosomes, exclude_chromosomes)
        names = {name: name for name in chosen.lengths}  # so that all alleles share one string
        self._alleles: list[tuple[Any, ...]] = []
        self.dropped = 0  # the alleles that `drop_symbolic` has left out
        paths: list[StrPath] = [*list_paths(vcf)]
        for site in (site for path in paths for site in read_vcf(path, list(self.fields.values()))):
            if not chosen.has(site.name, site.location):
                continue
            spelled = [pair for pair in zip(site.alternates, site.values, strict=True) if _BASES.fullmatch(pair[0])]
            if len(spelled) < len(site.alternates) and not drops:
                allele = next(allele for allele in site.alternates if not _BASES.fullmatch(allele))
                raise ValueError(
                    f"{site.location}: the ALT {allele!r:.40} spells no bases, so it has no window. To leave such "
                    "alleles out, pass drop_symbolic=True."
                )
            self.dropped += len(site.alternates) - len(spelled)
            if spelled:
                self._check_reference(site)
            self._alleles += [
                (names[site.name], site.start, len(site.reference), alt, *values) for alt, values in spelled
            ]
        if not self._alleles:
            where = " on the chosen chromosomes" * (chromosomes is not None or exclude_chromosomes is not None)
            raise ValueError(
                f"{', '.join(map(str, paths)) or 'vcf='} has no alternate allele that spells bases{where}."
            )

    def __len__(self) -> int:
        return len(self._alleles)

    def __getitem__(self, index: int) -> dict[str, Any]:
        name, at, size, allele, *values = self._allele(index)
        before, after = self.length // 2, self.length - self.length // 2
        reference = self._genome.fetch(name, at - before, at + after)
        allele = (allele.lower() if reference[before].islower() else allele.upper())[:after]
        rest = after - len(allele)
        if size + rest <= after:
            flank = reference[before + size :][:rest]
        else:  # a deletion draws in bases from beyond the reference's window
            flank = self._genome.fetch(name, at + size, at + size + rest)
        windows = {"reference": reference, "alternate": reference[:before] + allele + flank}
        return windows | dict(zip(self.fields, values, strict=True))

    def coordinates(self, index: int) -> tuple[str, int, int]:
        """The (name, start, end) of an item's reference, counted as in BED."""
        name, at, *_ = self._allele(index)
        return name, at - self.length // 2, at - self.length // 2 + self.length

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_genome": self._genome.describe()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _genome=Genome.reopen(state["_genome"]))

    def _allele(self, index: int) -> tuple[Any, ...]:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no allele {index}: there are {len(self)}.")
        return self._alleles[index]

    def _check_reference(self, site: Site) -> None:
        end, length = site.start + len(site.reference), self._genome.lengths[site.name]
        if site.start < 0 or end > length:
            problem = f"{site.name} has the positions 1 to {length}"
        else:
            found, given = self._genome.fetch(site.name, site.start, end).upper(), site.reference.upper()
            # For an ambiguous base of the genome, VCF has one of the bases that it stands for, or N.
            if found == given or all(
                b in (a, *_AMBIGUOUS.get(a, ""), "N" * (a in _AMBIGUOUS)) for a, b in zip(found, given, strict=True)
            ):
                return
            problem = f"the genome has {found:.40} there"
        raise ValueError(
            f"{site.location}: REF is {site.reference:.40} at {site.name}:{site.start + 1}, but {problem}. "
            f"The variants are probably of another assembly than {self._genome.name}. Use their own genome."
        )


def _checked_fields(fields: Any) -> dict[str, str]:
    """For each key of an item, the field of the file."""
    listed = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    sources = list(fields.values()) if isinstance(fields, Mapping) else listed
    if not all(isinstance(name, str) for name in [*listed, *sources]):
        raise TypeError(f'fields must be names, as in ["ID", "AF"] or {{"label": "CLNSIG"}}, not {fields!r:.60}.')
    if taken := [name for name in listed if name in _WINDOWS]:
        raise ValueError(f"An item has its own {taken[0]!r}. Give that field another name, with a dict for fields=.")
    return dict(zip(listed, sources, strict=True))
