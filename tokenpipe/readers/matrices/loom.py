"""A .loom file: HDF5 with a dense matrix of genes x cells, and attributes of its rows and columns.

The matrix is compressed in small tiles, so to read one cell is to unpack dozens. It is copied once, as CSR.
"""

import html
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.extras import require
from tokenpipe.readers.cache import CachedArrays, cache_path
from tokenpipe.readers.matrices.base import INDEX, CellMatrix
from tokenpipe.readers.matrices.counts import BLOCK, Counts, SparseCounts

_GROUPS = {"var": "row_attrs", "obs": "col_attrs"}
# Loom has no index. These are the names that Geneformer, velocyto, loompy and anndata give one.
_INDEX_NAMES = {"var": ["ensembl_id", "Accession", "Gene", "var_names"], "obs": ["CellID", "obs_names"]}


def is_loom(file: Any) -> bool:
    return hasattr(file.get("matrix"), "shape") and all(group in file for group in _GROUPS.values())


class LoomMatrix(CellMatrix):
    def __init__(self, path: Path, file: Any, layer: str | None) -> None:
        self.name, self._path, self._file = str(path), path, file
        self._check_layer(layer, [None, *file.get("layers", ())])
        self._key = "matrix" if layer is None else f"layers/{layer}"
        with self._naming_damage():
            genes, cells = file[self._key].shape
        self.shape = cells, genes

    def _open_counts(self) -> Counts:
        arrays: Any
        if self.shape[0] * self.shape[1] <= BLOCK:
            parts = list(self._parts({}))
            arrays = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        else:
            arrays = CachedArrays(cache_path("cells", [self._path], self._key), self.name, self._parts)
        return SparseCounts(arrays["indptr"], arrays["indices"], arrays["data"], self.shape)

    def _parts(self, about: dict[str, Any]) -> Iterator[dict[str, np.ndarray]]:
        """The three arrays of CSR, for some cells at a time."""
        yield {"indptr": np.zeros(1, np.int64), "indices": np.zeros(0, np.int32), "data": np.zeros(0, np.float32)}
        stored, size = self._file[self._key], 0
        tile = stored.chunks[1] if stored.chunks else 1
        step = max(BLOCK // max(self.shape[1], 1) // tile, 1) * tile
        for start in range(0, self.shape[0], step):
            block = np.ascontiguousarray(stored[:, start : start + step].T, np.float32)
            cells, columns = block.nonzero()
            ends = size + np.bincount(cells, minlength=len(block)).cumsum()
            size += len(cells)
            yield {"indptr": ends, "indices": columns.astype(np.int32), "data": block[cells, columns]}

    def _column(self, table: str, name: str | None) -> Any:
        group, count = self._file[_GROUPS[table]], self.shape[table == "var"]
        names = [key for key, stored in group.items() if getattr(stored, "shape", None) == (count,)]
        if name in (None, INDEX) and name not in names:
            usual = [key for key in _INDEX_NAMES[table] if key in names]
            if not usual and len(names) != 1:
                option = "genes" if table == "var" else "obs"
                raise ValueError(f"{self.name} does not show which of {names} holds the ids. Name it with {option}=.")
            name = (usual or names)[0]
        if name not in names:
            raise self._no_column(table, name, names)
        stored = group[name]
        with self._naming_damage():
            values = stored.asstr("utf-8")[:] if stored.dtype.kind in "SO" else stored[:]
        if stored.dtype.kind == "S":  # before version 3, strings were ASCII with the character references of XML
            values = np.array(list(map(html.unescape, values)), object)
        return require("pandas", "bio").Series(values)
