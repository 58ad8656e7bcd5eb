"""One matrix of an .h5ad file, read by rows.

anndata's backed mode loads every layer, and all of a CSC matrix to index its rows. So this opens the file with h5py,
and has anndata read single elements of it.
"""

import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.cells.matrices import CELL_INDEX, COLUMNS, COUNTS, GENE_IDS, check_scipy
from tokenpipe.core.extras import require
from tokenpipe.core.files import StrPath

BLOCK = 1 << 22  # entries of a CSC or dense matrix that are read at a time
Rows = list[tuple[np.ndarray, np.ndarray]]  # the columns and counts of each


class H5adMatrix:
    def __init__(self, path: StrPath, layer: str | None) -> None:
        self._io, self._sparse = require("anndata.io", "bio"), require("scipy.sparse", "bio")
        self.path = path
        Path(path).open("rb").close()  # for Python's own errors, which are clearer than HDF5's
        try:
            self._file = require("h5py", "bio").File(path, "r")
        except OSError as error:
            raise OSError(f"{path} is not an .h5ad file, or is cut short or being written ({error}).") from None
        if "obs" not in self._file or "column-order" not in self._file["obs"].attrs:
            raise ValueError(
                f"{path} is not an .h5ad file of anndata 0.7 or later. Read it with anndata or scanpy, "
                "and save it with write_h5ad."
            )
        self._name = self._find(layer)
        stored = self._file[self._name]
        self._matrix = stored if hasattr(stored, "shape") else self._io.sparse_dataset(stored)
        self._format = getattr(self._matrix, "format", "dense")
        self.shape: tuple[int, int] = self._matrix.shape

    def gene_ids(self, column: str | None) -> list[str]:
        var = "raw/var" if self._name == "raw/X" else "var"
        name = _text(self._file[var].attrs["_index"]) if column is None else column
        ids = self._column(var, name)
        if not all(isinstance(gene, str) for gene in ids):
            number = next(number for number, gene in enumerate(ids) if not isinstance(gene, str))
            raise ValueError(
                f"{self.path}: the gene id of column {number} is {ids.iloc[number]} in {var}[{name!r}], not a string. "
                "Fill it in, or name another column with genes=."
            )
        return list(ids)

    def obs(self, name: str) -> tuple[np.ndarray, list[Any] | None]:
        """A column of numbers; or of codes, with the labels that they index."""
        column = self._column("obs", name)
        kind = (column.cat.categories if hasattr(column, "cat") else column).dtype
        if kind.kind in "biuf":
            dtype = getattr(kind, "numpy_dtype", kind)  # pandas has types of its own for numbers that may be missing
            has_missing = kind.kind != "f" and column.isna().any()
            return column.astype(np.float64 if has_missing else dtype).to_numpy(), None
        codes, labels = column.factorize()
        return codes.astype(np.int32), [*labels, None]  # a missing one has the code -1

    def warn_if_slow(self) -> None:
        if self._format == "csc" and len(self._matrix.group["data"]) > 4 * BLOCK:
            warnings.warn(
                f"{self.path} is stored by gene (CSC), so every batch reads through all of it. "
                "Save it by cell: adata.X = adata.X.tocsr().",
                stacklevel=3,
            )

    def read(self, rows: np.ndarray) -> Rows:
        """The cells with these row numbers, which must be in ascending order."""
        try:
            parts = [self._read_csc(rows)] if self._format == "csc" else self._read_by_rows(rows)
        except (OSError, ValueError) as error:
            raise OSError(f"{self.path} is damaged ({error}). Fetch or write it again.") from None
        return [
            (part.indices[start:end], part.data[start:end])
            for part in parts
            for start, end in pairwise(part.indptr.tolist())
        ]

    def _read_by_rows(self, rows: np.ndarray) -> list[Any]:
        step = len(rows) if self._format == "csr" else max(BLOCK // self.shape[1], 1)
        parts = (self._matrix[_as_slice(rows[start : start + step])] for start in range(0, len(rows), step))
        return [part if self._format == "csr" else self._sparse.csr_matrix(part, dtype=np.float32) for part in parts]

    def _read_csc(self, rows: np.ndarray) -> Any:
        ends = self._matrix.group["indptr"][1:]
        if (ends[1:] < ends[:-1]).any():
            raise ValueError("its indptr falls")
        cuts = [0, *(np.flatnonzero(np.diff(ends // BLOCK)) + 1).tolist(), self.shape[1]]
        blocks = [self._columns(start, end)[rows] for start, end in pairwise(cuts)]
        return self._sparse.hstack(blocks, "csc").tocsr()

    def _columns(self, start: int, end: int) -> Any:
        block = self._matrix[:, start:end]
        check_scipy(block)
        return block

    def _find(self, layer: str | None) -> str:
        keys = {"X": None, "raw/X": "raw"} | {f"layers/{name}": name for name in self._file.get("layers", ())}
        present = {name: key for key, name in keys.items() if key in self._file and self._holds_matrix(key)}
        if layer not in present:
            choices = ", ".join(f"layer={name!r}" for name in present) or "nothing: it holds no matrix"
            raise ValueError(f"{self.path} has no {'X' if layer is None else repr(layer)}. Choose from {choices}.")
        return present[layer]

    def _holds_matrix(self, key: str) -> bool:
        return _text(self._file[key].attrs.get("encoding-type")) != "null"

    def _column(self, table: str, name: str) -> Any:
        group = self._file[table]
        names = list(map(_text, [group.attrs["_index"], *np.atleast_1d(group.attrs["column-order"])]))
        if name not in names:
            raise ValueError(f"{self.path} has no column {name!r} in {table}. Choose from {names[1:]}.")
        if "categories" in group[name].attrs:  # anndata 0.7 kept the labels apart, and reads them only with the table
            return self._io.read_elem(group)[name]
        try:
            return require("pandas", "bio").Series(self._io.read_elem(group[name]))
        except UnicodeDecodeError:
            raise ValueError(
                f"{self.path}: anndata cannot decode {table}[{name!r}]. It reads fixed-length strings only as ASCII. "
                "Write that column as UTF-8 strings of variable length."
            ) from None


def cell_row(gene_ids: tuple[str, ...], columns: np.ndarray, counts: np.ndarray, index: int) -> dict[str, Any]:
    """One cell, in the form that a gene tokenizer takes as a row of a batch."""
    return {GENE_IDS: gene_ids, COLUMNS: columns, COUNTS: counts, CELL_INDEX: index}


def _text(attribute: Any) -> Any:
    """h5py gives a fixed-length string, as Julia and R write them, as bytes."""
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Neighbouring rows are read in one step."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
