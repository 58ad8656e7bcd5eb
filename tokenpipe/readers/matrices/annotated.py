"""One matrix of an AnnData: in an .h5ad file, in a zarr store, or in memory.

anndata's backed mode loads every layer, and all of a CSC matrix to index its rows. So a file is opened with h5py or
zarr, and anndata reads only single columns of it.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.cells.matrices import check_scipy
from tokenpipe.core.extras import require
from tokenpipe.readers.matrices.base import INDEX, CellMatrix
from tokenpipe.readers.matrices.by_cell import copy_by_cell, csc_entries
from tokenpipe.readers.matrices.counts import Counts, DenseCounts, SparseCounts


class StoredMatrix(CellMatrix):
    """`root` is a group of h5py or of zarr. `path` is where it lies, if that is known."""

    def __init__(self, name: str, root: Any, layer: str | None, path: Path | None) -> None:
        self.name, self._root, self._path = name, root, path
        if "obs" not in root or INDEX not in root["obs"].attrs:
            raise ValueError(
                f"{name} is not an .h5ad file or a zarr store of anndata 0.7 or later, nor 10x's matrix of counts. "
                "Read it with anndata or scanpy, and save it with write_h5ad."
            )
        keys = {"X": None, "raw/X": "raw"} | {f"layers/{name}": name for name in root.get("layers", ())}
        present = {name: key for key, name in keys.items() if key in root and _encoding(root[key]) != "null"}
        self._check_layer(layer, list(present))
        self._key = present[layer]
        stored = root[self._key]
        with self._naming_damage():
            cells, genes = stored.shape if hasattr(stored, "shape") else _attribute(stored, "shape", "h5sparse_shape")
        self.shape = int(cells), int(genes)

    def _open_counts(self) -> Counts:
        stored = self._root[self._key]
        if hasattr(stored, "shape"):
            return DenseCounts(stored)
        if _encoding(stored) in ("csr_matrix", "csr"):
            return SparseCounts(stored["indptr"], stored["indices"], stored["data"], self.shape)
        if _encoding(stored) not in ("csc_matrix", "csc"):
            raise ValueError(f"{self._key} is neither dense, CSR nor CSC")
        entries, size = partial(csc_entries, stored, self.shape), stored["data"].shape[0]
        return SparseCounts(*copy_by_cell(entries, self.shape[0], size, self._files(), self._key), self.shape)

    def _files(self) -> list[Path]:
        """Those that hold the matrix."""
        if self._path is None:
            return []
        return sorted((self._path / self._key).rglob("*")) if self._path.is_dir() else [self._path]

    def _column(self, table: str, name: str | None) -> Any:
        table = "raw/var" if table == "var" and self._key == "raw/X" else table
        group, io = self._root[table], require("anndata.io", "bio")
        # Seurat lists no columns for raw/var.
        columns = group.attrs["column-order"] if "column-order" in group.attrs else list(group)
        names = list(map(_text, [group.attrs.get(INDEX, INDEX), *np.atleast_1d(columns)]))
        name = names[0] if name in (None, INDEX) else name
        if name not in names:
            raise self._no_column(table, name, names[1:])
        if "categories" in group[name].attrs:  # anndata 0.7 kept the labels apart, and reads them only with the table
            return io.read_elem(group)[name]
        try:
            values = io.read_elem(group[name])
        except UnicodeDecodeError:
            raise ValueError(
                f"{self.name}: anndata cannot decode {table}[{name!r}]. It reads fixed-length strings only as ASCII. "
                "Write that column as UTF-8 strings of variable length."
            ) from None
        return require("pandas", "bio").Series(values)


class MemoryMatrix(CellMatrix):
    """Holds one matrix and the two tables, so that a spawned worker is not sent the other layers."""

    def __init__(self, name: str, adata: Any, layer: str | None) -> None:
        if getattr(adata, "isbacked", False):
            raise ValueError(
                f"{name} is backed by a file, which workers cannot share. Pass the path {str(adata.filename)!r}, "
                "whose counts stay on disk too, or adata.to_memory()."
            )
        self.name, layers = name, [key for key in adata.layers if key is not None]
        matrices = {None: adata.X, "raw": adata.raw}
        self._check_layer(layer, [*(key for key, value in matrices.items() if value is not None), *layers])
        owner = adata.raw if layer == "raw" and layer not in layers else adata
        matrix = adata.layers[layer] if layer in layers else owner.X
        self._tables = {"obs": adata.obs.copy(), "var": owner.var.copy()}
        self.shape = matrix.shape
        if hasattr(matrix, "tocsr"):
            check_scipy(matrix)
            matrix = matrix.tocsr()
            self._arrays = [matrix.indptr, matrix.indices, matrix.data]
        elif isinstance(matrix, np.ndarray):
            self._arrays = [np.asarray(matrix)]
        else:
            raise TypeError(
                f"{name} holds its counts as {type(matrix).__name__}, not as a NumPy or SciPy matrix. "
                "Pass adata.to_memory(), or the path of its file."
            )

    def _open_counts(self) -> Counts:
        if len(self._arrays) == 1:
            return DenseCounts(self._arrays[0])
        indptr, indices, data = self._arrays
        return SparseCounts(indptr, indices, data, self.shape)

    def _column(self, table: str, name: str | None) -> Any:
        frame = self._tables[table]
        if name in frame.columns:
            return frame[name]
        if name not in (None, INDEX, frame.index.name):
            raise self._no_column(table, name, list(frame.columns))
        return frame.index.to_series()


def _encoding(stored: Any) -> str | None:
    return _text(_attribute(stored, "encoding-type", "h5sparse_format"))


def _attribute(stored: Any, name: str, older_name: str) -> Any:
    return stored.attrs.get(name, stored.attrs.get(older_name, ()))


def _text(attribute: Any) -> Any:
    """h5py gives a fixed-length string, as Julia and R write them, as bytes. R may put it in an array."""
    if isinstance(attribute, np.ndarray) and attribute.size == 1:
        attribute = attribute.item()
    return attribute.decode() if isinstance(attribute, bytes) else attribute
