"""Learn a vocabulary from files: each share is counted on its own, and the counts are added up."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np

from tokenpipe.corpus.shares import Files, Share, Tick, shares_of, sources_of, work_through
from tokenpipe.corpus.sources import CellFile, Source, Span
from tokenpipe.data.tables import Field
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.columns import unversioned
from tokenpipe.tokenizers.fitting import Count, Countable, Family
from tokenpipe.tokenizers.matrices import CELL_INDEX, COLUMNS, COUNTS, admit, read_dataset_rows
from tokenpipe.tokenizers.rows import Text
from tokenpipe.tokenizers.subword import SubwordTokenizer


def fit_files(
    family: type[Family],
    files: Files,
    *,
    field: Field = None,
    layer: str | None = None,
    genes: str | None = None,
    ray: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Family:
    """`family.fit(texts, **options)` on the documents of these files, which are read as by `encode_files`.

    With `ray`, the address of a cluster, they are counted there. In .h5ad, a gene counts once a cell that has it.
    """
    if not (isinstance(family, type) and issubclass(family, Tokenizer) and hasattr(family, "fit")):
        raise TypeError(f"fit_files takes a tokenizer's class, such as tp.WordTokenizer, not {family!r:.60}.")
    if ray is not None and issubclass(family, SubwordTokenizer):
        raise ValueError(f"{family.__name__} is trained on one machine. Leave ray out, and fit on some of the files.")
    sources = sources_of(files, family, field, layer, genes)
    for source in sources:
        if isinstance(source, CellFile) and all(gene == str(at) for at, gene in enumerate(source.dataset().gene_ids)):
            warnings.warn(
                f"{source.path}: the gene ids are just the numbers of the columns, which mean other genes in other "
                "files. Name the column of var that holds them with genes=.",
                stacklevel=2,
            )
    return cast(Any, family).fit(_Corpus(shares_of(sources), ray, progress), **options)


@dataclass
class _Corpus(Countable):
    shares: list[Share]
    ray: str | None
    progress: bool

    def tally(self, count: Count) -> Counter[str]:
        total: Counter[str] = Counter()
        for counts in work_through(self.shares, partial(_count_share, count), self.ray, self.progress):
            total.update(counts)
        return total

    def __iter__(self) -> Iterator[str]:
        """For the families that do more than count."""
        for strings in work_through(self.shares, _strings, None, self.progress):
            yield from strings


def _count_share(count: Count, share: Share, tick: Tick) -> Counter[str]:
    counts: Counter[str] = Counter()
    for source, span in share.spans:
        is_cells = isinstance(source, CellFile)
        counts.update(_count_genes(source, span, tick) if is_cells else count(_texts(source, span, tick)))
    return counts


def _texts(source: Source, span: Span, tick: Tick) -> Iterator[Text]:
    for text in source.batches(span):
        yield text
        tick(len(text.rows))


def _strings(share: Share, tick: Tick) -> Iterator[str]:
    for source, span in share.spans:
        for text in _texts(source, span, tick):
            yield from _decoded(text.rows)


def _decoded(rows: Ragged) -> list[str]:
    data = rows.values.numpy().tobytes()
    return [data[start:end].decode() for start, end in pairwise(rows.offsets.tolist())]


def _count_genes(source: Any, span: Span, tick: Tick) -> Counter[str]:
    numbers: dict[str, int] = {}
    gene_ids = source.dataset().gene_ids
    of_column = np.array([numbers.setdefault(unversioned(gene), len(numbers)) for gene in gene_ids])
    cells = np.zeros(len(numbers), np.int64)
    for rows in source.batches(span):
        columns, counts, fields = read_dataset_rows(rows, tuple(gene_ids))
        admit(columns, counts, len(gene_ids), fields[CELL_INDEX])  # in scaled data, every cell has every gene
        for row in rows:
            cells[of_column[row[COLUMNS][row[COUNTS] != 0]]] += 1  # once, even for a gene with two columns
        tick(len(rows))
    return Counter(dict(zip(numbers, cells.tolist(), strict=True)))
