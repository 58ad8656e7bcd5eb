"""Matching the columns of a matrix to the genes of a vocabulary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any
from weakref import WeakSet

import numpy as np

from tokenpipe.cells.sources import SourceFiles, files_of
from tokenpipe.core.ids import UNKNOWN

LEAST_MATCHED = 0.1
_NO_GENE = " "  # in no vocabulary of genes, since whitespace separates them
_ENSEMBL = re.compile(r"(ENS[A-Z]*\d+)(?:\.\d+(?:_\d+)?)?(?:_PAR_Y)?")


@dataclass(frozen=True, repr=False)
class MatchReport:
    """What became of a matrix's columns. It prints as text, and `dataclasses.asdict` makes plain data of it."""

    columns: int
    matched: int  # columns in the vocabulary
    unknown: list[str]  # the other columns, which are dropped
    merged: dict[str, list[str]]  # the genes that have several columns, which are summed
    without_median: list[str]  # matched genes that the medians lack
    missing_median: str  # and what is done with them

    def __repr__(self) -> str:
        fate = "dropped" if self.missing_median == "drop" else "kept with a median of 1"
        groups = {
            "Unknown, and dropped": self.unknown,
            "Merged, by summing": [f"{gene} ({_some(columns, ' + ')})" for gene, columns in self.merged.items()],
            f"Without a median, and {fate}": self.without_median,
        }
        lines = [f"{title}: {len(names):,} ({_some(names)})" for title, names in groups.items() if names]
        share = self.matched / self.columns
        return "\n".join([f"{self.matched:,} of {self.columns:,} columns match the vocabulary ({share:.1%}).", *lines])


def unversioned(gene: str) -> str:
    """An Ensembl id without its version and its _PAR_Y. Any other name stays, dots and all."""
    ensembl = _ENSEMBL.fullmatch(gene)
    return ensembl[1] if ensembl else gene


def checked_gene_ids(gene_ids: Any) -> tuple[str, ...]:
    if isinstance(gene_ids, str | bytes | Set | Mapping) or not isinstance(gene_ids, Iterable):
        raise TypeError(f"Expected the gene id of each column in order, such as adata.var_names, not {gene_ids!r:.60}.")
    names = tuple(gene_ids)
    for column, name in enumerate(names):
        if not isinstance(name, str):
            raise TypeError(f"The gene id of column {column} is {name!r:.60}, not a string. Give each column a name.")
    if not names:
        raise ValueError("There are no gene ids. Give one for each column of the matrix.")
    return tuple(map(str, names))


def match_columns(
    gene_ids: tuple[str, ...],
    aliases: Mapping[str, str | None],
    ids: dict[str, int],
    size: int,
    medians: dict[str, float] | None,
    missing_median: str,
) -> tuple[np.ndarray, np.ndarray, MatchReport]:
    """The token id of each column or UNKNOWN, the median of each of `size` token ids, and the report."""
    names = gene_ids
    if aliases:
        names = tuple(aliases.get(name, aliases.get(unversioned(name), name)) or _NO_GENE for name in gene_ids)
        if medians is not None:  # those of `gene_medians` go by the columns' own names
            medians = {gene: median for name, median in medians.items() if (gene := aliases.get(name))} | medians
    genes = _spelled_as_in(ids, names)
    columns = defaultdict(list)
    for name, gene in zip(gene_ids, genes, strict=True):
        if gene in ids:
            columns[gene].append(name)
    unknown = [name for name, gene in zip(gene_ids, genes, strict=True) if gene not in ids]
    matched = len(genes) - len(unknown)
    if matched < LEAST_MATCHED * len(genes):
        raise ValueError(_too_few(len(genes), unknown, ids))

    found = dict.fromkeys(columns, 1.0) if medians is None else _medians_of(columns, medians)
    kept = found if missing_median == "drop" else columns
    column_ids = np.array([ids[gene] if gene in kept else UNKNOWN for gene in genes], np.int32)
    by_id = np.ones(size, np.float32)
    by_id[[ids[gene] for gene in found]] = list(found.values())
    merged = {gene: names for gene, names in columns.items() if len(names) > 1}
    without_median = [gene for gene in columns if gene not in found]
    return column_ids, by_id, MatchReport(len(genes), matched, unknown, merged, without_median, missing_median)


class FileCheck:
    """The checks of `match_columns`, for each file of a dataset. One that fails them would give empty cells."""

    def __init__(
        self, gene_ids: tuple[str, ...], ids: dict[str, int], column_ids: np.ndarray, unknown: list[str]
    ) -> None:
        self._names, self._examples = np.array(gene_ids, object), list(islice(ids, 6))
        self._is_unknown = np.fromiter(map(set(unknown).__contains__, gene_ids), bool)
        self._is_kept = column_ids != UNKNOWN
        self._passed: WeakSet[SourceFiles] = WeakSet()

    def __call__(self, gene_ids: object) -> None:
        """`gene_ids` equal those that were matched. They have files if they are a dataset's own."""
        files = files_of(gene_ids)
        if files is None or files in self._passed:
            return
        for path, columns in files.columns.items():
            names, is_unknown = self._names[columns], self._is_unknown[columns]
            if (~is_unknown).sum() < LEAST_MATCHED * len(names):
                raise ValueError(f"{path}: {_too_few(len(names), list(names[is_unknown]), self._examples)}")
            if not self._is_kept[columns].any():
                raise ValueError(
                    f"{path}: None of its matched genes has a median. They have ids like {_some(names[~is_unknown])}. "
                    'Use medians that cover this file, or missing_median="keep".'
                )
        self._passed.add(files)


def _too_few(columns: int, unknown: list[str], vocabulary: Iterable[str]) -> str:
    return (
        f"Only {columns - len(unknown):,} of {columns:,} columns match the vocabulary. The columns have ids like "
        f"{_some(unknown)}, and the vocabulary like {_some(vocabulary)}. This is nearly always gene symbols against "
        "Ensembl ids, or another species. Pass the column of var that has the vocabulary's kind of id, "
        'as in for_genes(adata.var["ensembl_id"]) or CellDataset(path, genes="ensembl_id"), '
        "or map the columns' names to it with for_genes(..., aliases=)."
    )


def _spelled_as_in(ids: dict[str, int], names: tuple[str, ...]) -> list[str]:
    """A vocabulary may have versions too. A name's own comes first, then none, then the one with the lowest id."""
    others = {unversioned(gene): gene for gene in sorted(ids, key=ids.__getitem__, reverse=True)}
    return [
        name if name in ids else plain if (plain := unversioned(name)) in ids else others.get(plain, name)
        for name in names
    ]


def _medians_of(genes: Mapping[str, Any], medians: dict[str, float]) -> dict[str, float]:
    plain = {unversioned(gene): median for gene, median in reversed(medians.items())}  # _PAR_Y comes last
    found = {gene: median for gene in genes if (median := medians.get(gene) or plain.get(unversioned(gene)))}
    if not found:
        raise ValueError(
            f"None of the matched genes has a median. They have ids like {_some(genes)}, and the medians like "
            f"{_some(medians) or 'none at all'}. Use the medians that belong to this vocabulary."
        )
    return found


def _some(names: Iterable[str], joiner: str = ", ") -> str:
    first = list(islice(names, 6))
    return joiner.join(first[:5] + ["..."] * (len(first) > 5))
