"""A matrix on disk as a source of cells: how it is split, encoded and counted for a gene tokenizer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tokenpipe.cells import GeneTokenizer
from tokenpipe.cells.cells import Cells
from tokenpipe.cells.columns import unversioned
from tokenpipe.cells.matrices import CELL_INDEX, COLUMNS, COUNTS, read_dataset_rows, validate_cells
from tokenpipe.cells.sampling import TRAINING_OPTIONS
from tokenpipe.core.ragged import Ragged
from tokenpipe.readers.matrices.base import CellMatrix, cell_row, check_named
from tokenpipe.readers.matrices.opening import gene_columns, open_path
from tokenpipe.readers.matrices.selection import Selector
from tokenpipe.readers.paths import files_in
from tokenpipe.readers.source import EncodeText, OnBatch, Source, Span
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.trainers.fitting import Count

CELLS_PER_BATCH = 256


class CellFile(Source):
    """Its spans are ranges of cells, and its batches are lists of rows like those of a `CellDataset`."""

    accepted_options = ("layer", "genes", "selection")

    def spans(self, size: int) -> list[Span]:
        matrix, _ = self._open()
        matrix.counts()  # a CSC matrix is copied here, and not by each worker
        count, total = matrix.shape[0], sum(path.stat().st_size for path in files_in(self.path))
        bounds = [*range(0, count, max(count * size // total, 1)), count]
        return [Span(self, start, end=end, size=total * (end - start) // count) for start, end in pairwise(bounds)]

    def batches(self, span: Span) -> Iterator[list[dict[str, Any]]]:
        matrix, gene_ids = self._open()
        chosen = self._chosen(matrix, span)
        for start in range(0, len(chosen), CELLS_PER_BATCH):
            cells = chosen[start : start + CELLS_PER_BATCH]
            rows = zip(cells.tolist(), matrix.read(cells), strict=True)
            yield [cell_row(gene_ids, columns, counts, cell) for cell, (columns, counts) in rows]

    def check_family(self, family: type) -> None:
        if not issubclass(family, GeneTokenizer):
            raise ValueError(f"{self.path} holds cells, which take a gene tokenizer, not a {family.__name__}.")

    def encode(self, span: Span, tokenizer: Tokenizer, encode_text: EncodeText) -> Iterator[Ragged]:
        cells = self._ranker(tokenizer)
        return self._encode_batches(span, lambda rows: cells.row_encoder.read(rows, None, False).first)

    def count(self, span: Span, count_text: Count, on_batch: OnBatch) -> Counter[str]:
        """For each gene, the number of cells that express it."""
        _, gene_ids = self._open()
        check_named(gene_ids, self.options.genes, self.path)
        numbers: dict[str, int] = {}
        gene_of_column = np.array([numbers.setdefault(unversioned(gene), len(numbers)) for gene in gene_ids])
        cells = np.zeros(len(numbers), np.int64)
        for rows in self.batches(span):
            columns, counts, fields = read_dataset_rows(rows, gene_ids)
            # In scaled data, every cell has every gene.
            validate_cells(columns, counts, len(gene_ids), fields[CELL_INDEX])
            for row in rows:
                cells[gene_of_column[row[COLUMNS][row[COUNTS] != 0]]] += 1  # once, even for a gene with two columns
            on_batch(len(rows))
        return Counter(dict(zip(numbers, cells.tolist(), strict=True)))

    def report(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """How well the file's genes match the vocabulary."""
        return asdict(self._ranker(tokenizer).report())

    def _chosen(self, matrix: CellMatrix, span: Span) -> np.ndarray:
        rows, end = Selector(self.options.selection or ()).rows(matrix), span.end or 0
        return np.arange(span.start, end) if rows is None else rows[(span.start <= rows) & (rows < end)]

    def _open(self) -> tuple[CellMatrix, tuple[str, ...]]:
        """The matrix, and the gene id of each of its columns."""
        matrix = open_path(self.path, self.options.layer)
        return matrix, tuple(matrix.gene_ids(self.options.genes))

    def _ranker(self, tokenizer: Any) -> Cells:
        """The module that ranks all of a cell's genes, and does nothing else."""
        _, gene_ids = self._open()
        plain = {"add_special_tokens": False, "truncation": "none", "annotations": {}}
        try:
            return tokenizer.for_genes(gene_ids, **plain, **dict.fromkeys(TRAINING_OPTIONS, False)).eval()
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None


def with_cell_options(sources: list[Source]) -> list[Source]:
    """Each source with its own column of genes. The selection is checked against all files together."""
    options = sources[0].options
    if options.selection:
        selector = Selector(options.selection)
        for source in sources:
            selector.rows(open_path(source.path, options.layer))
        selector.check()
    if options.genes is None:
        return sources
    columns = gene_columns(options.genes, [source.path for source in sources])
    return [replace(each, options=options._replace(genes=name)) for each, name in zip(sources, columns, strict=True)]
