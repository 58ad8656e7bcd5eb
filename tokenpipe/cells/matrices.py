"""The forms that cells take, each brought to CSR tensors and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Real
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor

from tokenpipe.cells.ranking import bad_entries, from_dense, holds_bad_entry, holds_fraction
from tokenpipe.core.indexing import fails, first_set, offsets_of, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced
from tokenpipe.core.transfer import work_device
from tokenpipe.core.utf8 import row_of
from tokenpipe.core.validation import validate_offsets
from tokenpipe.engines.choice import choose_engine

# A dataset's row is a dict of these, and of whatever is to be passed on to the batch.
GENE_IDS, COLUMNS, COUNTS = "gene_ids", "columns", "counts"
CELL_INDEX = "cell_index"
TAKEN_NAMES = [GENE_IDS, COLUMNS, COUNTS, CELL_INDEX, "input_ids", "attention_mask", "expression", "annotations"]


@dataclass
class CSR:
    """What an export hands a model in the place of a matrix: sparse tensors cannot be traced."""

    indptr: Tensor
    indices: Tensor
    data: Tensor


def holds_dataset_rows(cells: Any) -> bool:
    return isinstance(cells, list | tuple) and len(cells) > 0 and isinstance(cells[0], Mapping)


def read_matrix(matrix: Any, width: int) -> tuple[Ragged, Tensor]:
    """From a SciPy matrix, an array, a dense or sparse tensor, or a list of one-cell ones."""
    if isinstance(matrix, CSR):
        return Ragged(matrix.indices, matrix.indptr), matrix.data
    if isinstance(matrix, list | tuple):
        return _joined([_read_row(row, number, width) for number, row in enumerate(matrix)])
    if not (isinstance(matrix, Tensor) or hasattr(matrix, "tocsr")):
        matrix = _numbers(matrix)
    check_shape(list(matrix.shape), width)
    if isinstance(matrix, Tensor):
        matrix = matrix.to(work_device(matrix.device))
    if isinstance(matrix, np.ndarray):
        return from_dense(_tensor(matrix, np.float32))
    if not isinstance(matrix, Tensor):
        check_scipy(matrix)
        matrix = matrix.tocsr()
        columns, offsets = _tensor(matrix.indices, matrix.indices.dtype), _tensor(matrix.indptr, np.int64)
        return Ragged(columns, offsets), _tensor(_numbers(matrix.data), np.float32)
    if matrix.layout == torch.strided:
        return from_dense(matrix.detach().float())
    if matrix.layout == torch.sparse_csr:
        return Ragged(matrix.col_indices(), matrix.crow_indices()), matrix.values()
    _check_torch(matrix)
    matrix = matrix.to_sparse_coo().float().coalesce()
    rows, columns = matrix.indices()
    return Ragged(columns, offsets_of(rows.bincount(minlength=matrix.size(0)))), matrix.values()


def check_scipy(matrix: Any) -> None:
    """SciPy makes a CSC matrix without reading its indices, and then trusts them: a wrong one ends the process."""
    if getattr(matrix, "format", None) == "csc":
        ends, rows = matrix.indptr, matrix.indices
        if (ends[1:] < ends[:-1]).any() or (len(rows) and not 0 <= rows.min() <= rows.max() < matrix.shape[0]):
            raise ValueError(
                f"The CSC matrix is damaged: its indptr must never fall, and its indices be from 0 to "
                f"{matrix.shape[0] - 1}."
            )


def _check_torch(matrix: Tensor) -> None:
    """PyTorch trusts a sparse tensor likewise, unless it is asked to check."""
    try:
        if matrix.layout == torch.sparse_coo:
            torch.sparse_coo_tensor(matrix._indices(), matrix._values(), matrix.shape, check_invariants=True)
        else:
            by_row = matrix.layout == torch.sparse_bsr
            ends = matrix.crow_indices() if by_row else matrix.ccol_indices()
            places = matrix.col_indices() if by_row else matrix.row_indices()
            if (ends[1:] < ends[:-1]).any() or ends[-1] != len(places):  # or the check itself reads astray
                raise ValueError("its offsets fall, or end elsewhere than its indices")
            torch.sparse_compressed_tensor(
                ends, places, matrix.values(), matrix.shape, layout=matrix.layout, check_invariants=True
            )
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ValueError(f"The sparse tensor is damaged ({error}). Make it again.") from None


def check_column_names(table: Any, gene_ids: tuple[str, ...]) -> None:
    """A DataFrame says which genes it has, so it can be caught having others."""
    for column, (name, gene) in enumerate(zip(getattr(table, "columns", ()), gene_ids, strict=False)):
        if isinstance(name, str) and name != gene:
            raise ValueError(
                f"Column {column} of the table is {name!r}, but for_genes was given {gene!r} there. "
                "Call for_genes(table.columns), or pass table.to_numpy() if only the names differ."
            )


def check_shape(shape: list[int], width: int) -> None:
    if len(shape) != 2 or shape[1] != width:
        raise ValueError(
            f"Expected a matrix of cells x {width} genes, one for each gene id, not one of shape {shape}. "
            "If it is genes x cells, transpose it; for one cell, pass cell[None]."
        )


def validate_cells(columns: Ragged, counts: Tensor, width: int, numbers: Optional[list[int]]) -> tuple[Ragged, Tensor]:
    """The matrix with float32 counts, or an error: kernels trust it. `numbers` are those of its cells in a dataset."""
    if columns.values.dtype != torch.int32 and columns.values.dtype != torch.int64:
        raise TypeError("The indices of a CSR matrix must be int64 or int32. The order is indptr, indices, data.")
    columns = validate_offsets(columns.to(work_device(columns.values.device)))
    if not torch.jit.is_scripting():
        columns = _on_engine(columns)
    if counts.dim() != 1 or counts.size(0) != columns.values.size(0):
        raise ValueError("The data of a CSR matrix must be flat, with one count for each of its indices.")
    counts = counts.detach().to(columns.values.device, torch.float32)
    if holds_bad_entry(columns, counts, width):
        at = first_set(bad_entries(columns, counts, width))
        cell, column = _cell_name(row_of(at, columns.offsets), numbers), int(columns.values[at])
        if column < 0 or column >= width:
            raise ValueError(f"{cell} has an entry in column {column}, but there are {width} gene ids.")
        raise ValueError(
            f"{cell} has the value {float(counts[at])} in column {column}, which is no count. {_layer_advice()}"
        )
    return columns, counts


def without_logarithm(columns: Ragged, counts: Tensor, logged: Optional[bool], numbers: Optional[list[int]]) -> Tensor:
    """The counts of validated cells. If `logged` is None, a cell whose values may be logarithms is refused."""
    largest = 20.0  # above the logarithm of a million, even to the base 2
    if logged is not None and logged:
        if fails(counts > largest, "A value is too large for the logarithm of a count."):
            cell = _cell_name(row_of(first_set(counts > largest), columns.offsets), numbers)
            raise ValueError(f"{cell} has a value above 20, which is no logarithm of a count. Leave out logged=True.")
        return counts.double().expm1().float()
    if logged is None and (is_traced() or holds_fraction(columns, counts)):
        rows, row_count = row_indices(columns.offsets, counts.size(0)), columns.offsets.size(0) - 1
        has_fraction = sum_into((counts != counts.floor()).long(), rows, row_count) > 0
        looks_logged = has_fraction & (sum_into((counts > largest).long(), rows, row_count) == 0)
        if fails(looks_logged, "A cell looks like logarithms of counts. Export with logged=True or logged=False."):
            raise ValueError(
                f"{_cell_name(first_set(looks_logged), numbers)} has fractions and no value above 20, as logarithms "
                f"of counts do. Only counts can be scaled or divided by medians. {_layer_advice()} If the values are "
                "log1p of counts, pass logged=True, which undoes that. If they are counts, pass logged=False."
            )
    return counts


def _cell_name(row: int, numbers: Optional[list[int]]) -> str:
    return f"Row {row}" if numbers is None else f"Cell {numbers[row]} of the dataset"


def _layer_advice() -> str:
    return 'The counts may be in a layer or in raw: try CellDataset(..., layer="counts") or layer="raw".'


def _on_engine(columns: Ragged) -> Ragged:
    """Only the CPU has kernels for ranking."""
    engine = choose_engine(columns)
    if not engine.__name__.endswith("numba"):
        return columns
    import_module("tokenpipe.cells.kernels")  # on first use, like the engine's own
    return engine.adopt(columns)


def read_dataset_rows(rows: Sequence[Any], gene_ids: tuple[str, ...]) -> tuple[Ragged, Tensor, dict[str, list[Any]]]:
    """The columns and counts of rows that are of these genes, and their other fields."""
    same_genes = gene_ids
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping) or not row.keys() >= {GENE_IDS, COLUMNS, COUNTS, *rows[0]}:
            raise TypeError(
                f"Row {number} is not a row of a CellDataset, with the fields of row 0: {row!r:.60}. "
                "With transformers' Trainer, set remove_unused_columns=False, or it drops the fields first."
            )
        if row[GENE_IDS] is not same_genes and tuple(row[GENE_IDS]) != gene_ids:
            raise ValueError(
                f"Row {number} is from a dataset with other columns than those given to for_genes. "
                "Call for_genes(dataset.gene_ids) for each dataset, or open all files as one CellDataset."
            )
        same_genes = row[GENE_IDS]
    fields = {name: [row[name] for row in rows] for name in rows[0] if name not in (GENE_IDS, COLUMNS, COUNTS)}
    return *_joined([(row[COLUMNS], row[COUNTS]) for row in rows]), fields


def passed_on(values: list[Any]) -> Any:
    """Numbers as a tensor, and anything else as the list that it is."""
    if not all(isinstance(value, Real | np.bool_) for value in values):
        return values
    return torch.from_numpy(np.array(values, np.int64 if all(type(value) is int for value in values) else None))


def _read_row(row: Any, number: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        row = row if isinstance(row, Tensor) or hasattr(row, "tocsr") else _numbers(row)
        cells, counts = read_matrix(row if row.ndim == 2 else row[None], width)
        if len(cells) != 1:
            raise ValueError(f"Expected one cell, not {len(cells)}.")
    except (TypeError, ValueError) as error:
        raise type(error)(f"Row {number}: {error}") from None
    return cells.values.cpu().numpy(), counts.detach().float().cpu().numpy()


def _joined(rows: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Ragged, Tensor]:
    columns = np.concatenate([np.zeros(0, np.int32), *(row[0] for row in rows)])
    counts = np.concatenate([np.zeros(0, np.float32), *(row[1] for row in rows)], dtype=np.float32)
    offsets = np.cumsum([0, *(len(row[0]) for row in rows)], dtype=np.int64)
    return Ragged(torch.from_numpy(columns), torch.from_numpy(offsets)), torch.from_numpy(counts)


def _numbers(values: Any) -> np.ndarray:
    array = np.asarray(values) if hasattr(values, "__array__") or isinstance(values, list | tuple) else None
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(
            f"Expected counts, such as adata.X or the rows of a CellDataset, not {type(values).__name__}: "
            f"{values!r:.60}"
        )
    return array


def _tensor(array: np.ndarray, dtype: Any) -> Tensor:
    return torch.from_numpy(np.require(array, dtype, ["C", "W", "E"]))
