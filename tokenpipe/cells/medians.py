"""Each gene's exact median over a corpus, in memory that does not grow with its cells.

A positive float32 rises with its bits. So each of four passes settles one byte of every gene's median, by counting
the next byte of the values that begin as it does.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from tokenpipe.cells import expression, matrices, ranking
from tokenpipe.cells.columns import unversioned
from tokenpipe.core.indexing import row_indices

BATCH_SIZE = 512
_ABOVE_ALL = np.iinfo(np.int32).max


def gene_medians(
    dataset: Dataset[dict[str, Any]], *, normalize: bool = True, logged: bool | None = None
) -> dict[str, float]:
    """The median of each gene's non-zero values in a `CellDataset`, or in a `Subset` of one, for `medians=`.

    With `normalize`, each cell is first scaled to 10,000 counts. A gene that no cell has is left out.
    `logged` says whether the values are log1p of counts, as in `for_genes`.
    """
    if not (isinstance(dataset, Dataset) and hasattr(dataset, "__len__")):
        raise TypeError(f"gene_medians takes a CellDataset, not {type(dataset).__name__}.")
    if len(dataset) == 0:
        return {}
    if not isinstance(first := dataset[0], dict) or matrices.GENE_IDS not in first:
        raise TypeError(f"gene_medians takes a CellDataset, not a dataset of {type(first).__name__}.")
    gene_ids, numbers = tuple(first[matrices.GENE_IDS]), dict[str, int]()
    of_column = np.array([numbers.setdefault(unversioned(name), len(numbers)) for name in gene_ids], np.int32)

    each = np.arange(len(numbers), dtype=np.int64)
    lower = np.zeros(len(each), np.int32)  # the bytes so far of the middle value, or of the lower of two
    above = np.full(len(each), _ABOVE_ALL, np.int32)  # the least value that begins higher
    for shift in [24, 16, 8, 0]:
        tally = np.zeros((len(each), 256), np.int64)
        for genes, bits in _values(dataset, gene_ids, of_column, normalize, logged if normalize else bool(logged)):
            opening, wanted = bits >> shift >> 8, lower[genes]
            alike = opening == wanted
            np.add.at(tally.reshape(-1), genes[alike].astype(np.int64) * 256 + (bits[alike] >> shift & 255), 1)
            if shift == 0:
                np.minimum.at(above, genes, np.where(opening > wanted, bits, _ABOVE_ALL))
        np.cumsum(tally, 1, out=tally)
        if shift == 24:
            totals = tally[:, -1].copy()
            place = (totals - 1) // 2  # of that value, among those that begin as it does
        byte = (tally <= place[:, None]).sum(1)
        if shift == 0:
            next_byte = (tally <= (place + 1 - totals % 2)[:, None]).sum(1)
            upper = np.where(next_byte < 256, lower << 8 | next_byte, above).astype(np.int32)
        place -= np.where(byte > 0, tally[each, byte - 1], 0)
        lower = (lower << 8 | byte).astype(np.int32)
    medians = (lower.view(np.float32).astype(np.float64) + upper.view(np.float32)) / 2
    return {gene: float(medians[number]) for gene, number in numbers.items() if totals[number]}


def _values(
    dataset: Any, gene_ids: tuple[str, ...], of_column: np.ndarray, normalize: bool, logged: bool | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each batch, the gene of each non-zero value, and the value's bits."""
    ids, ones = torch.from_numpy(of_column), torch.from_numpy(np.ones(len(gene_ids), np.float32))
    # With a generator of its own, the loader leaves the global one as it is.
    for rows in DataLoader(dataset, BATCH_SIZE, collate_fn=list, generator=torch.Generator()):
        columns, counts, fields = matrices.read_dataset_rows(rows, gene_ids)
        columns, counts = matrices.validate_cells(columns, counts, len(gene_ids), fields.get(matrices.CELL_INDEX))
        counts = matrices.without_logarithm(columns, counts, logged, fields.get(matrices.CELL_INDEX))
        genes, values = ranking.rank(columns, counts, ids, ones, True)  # which sums the columns of one gene
        if normalize:
            values = (
                values * expression.scales(counts, columns.offsets)[row_indices(genes.offsets, len(values))]
            ).float()
        yield genes.values.numpy(), values.numpy().view(np.int32)
