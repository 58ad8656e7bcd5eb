"""The cells of .h5ad files as a dataset. The counts stay on disk."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from tokenpipe.cells.matrices import TAKEN_NAMES
from tokenpipe.cells.sources import SourceFiles
from tokenpipe.core.files import StrPath
from tokenpipe.readers.h5ad import H5adMatrix, cell_row
from tokenpipe.readers.paths import list_paths

MOST_OPEN_FILES = 128


class _File(NamedTuple):
    path: str
    shape: tuple[int, int]
    columns: np.ndarray | None  # where its columns are among the dataset's; None if they are its first
    obs: dict[str, tuple[np.ndarray, list[Any] | None]]


class CellDataset(Dataset[dict[str, Any]]):
    """The cells of one .h5ad file or of several, for the `collate_fn` that `tok.for_genes(dataset.gene_ids)` makes.

    `layer` is None for X, the name of a layer, or "raw". `genes` names the column of `var` that holds the gene ids,
    if its index does not. The `obs` columns and each cell's `cell_index` are passed on to the batch.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        layer: str | None = None,
        genes: str | None = None,
        obs: Iterable[str] = (),
    ) -> None:
        self.layer = layer
        obs = [obs] if isinstance(obs, str) else list(obs)
        if taken := [name for name in obs if name in TAKEN_NAMES]:
            raise ValueError(f"A row or a batch has its own {taken[0]!r}. Rename that column of obs in the file.")
        self._files: list[_File] = []
        places: dict[tuple[str, int], int] = {}
        for path in list_paths(paths):
            if not isinstance(path, str | os.PathLike):
                raise TypeError(f"CellDataset takes the paths of .h5ad files, not {type(path).__name__}.")
            matrix = H5adMatrix(path, layer)
            matrix.warn_if_slow()
            columns = _place(matrix.gene_ids(genes), places)
            metadata = {name: matrix.obs(name) for name in obs}
            self._files.append(_File(os.path.abspath(path), matrix.shape, columns, metadata))
        if not self._files:
            raise ValueError("There are no paths. If they come from a pattern, it matches no file.")
        self.gene_ids = tuple(gene for gene, _ in places)
        self._sources = self._source_files()
        self._offsets = np.cumsum([0, *(file.shape[0] for file in self._files)])
        self._open: dict[int, H5adMatrix] = {}
        self._process = os.getpid()

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A batch in one go: each file is read once, from front to back."""
        numbers, count = list(map(operator.index, indices)), len(self)
        if outside := [number for number in numbers if not -count <= number < count]:
            raise IndexError(f"There is no cell {outside[0]}: there are {count}.")
        wanted, order = np.unique(np.array(numbers, np.int64) % max(count, 1), return_inverse=True)
        files = self._offsets.searchsorted(wanted, side="right") - 1
        rows = [row for file in np.unique(files).tolist() for row in self._read(file, wanted[files == file])]
        return [dict(rows[place]) for place in order]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}, "_sources": None, "_files": list(map(tuple, self._files))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _files=[_File(*file) for file in state["_files"]])
        self._sources = self._source_files()

    def _source_files(self) -> SourceFiles:
        """With these, `for_genes` checks each file's genes by themselves. A file without cells can do no harm."""
        files = (file for file in self._files if file.shape[0])
        columns = {file.path: slice(file.shape[1]) if file.columns is None else file.columns for file in files}
        return SourceFiles(self.gene_ids, columns)

    def _read(self, number: int, cells: np.ndarray) -> list[dict[str, Any]]:
        file, local = self._files[number], cells - self._offsets[number]
        rows = []
        for cell, at, (columns, counts) in zip(cells.tolist(), local, self._matrix(number).read(local), strict=True):
            columns = columns if file.columns is None else file.columns[columns]
            row = cell_row(self.gene_ids, columns, counts, cell)
            for name, (values, labels) in file.obs.items():
                row[name] = values[at] if labels is None else labels[values[at]]
            rows.append(row)
        return rows

    def _matrix(self, number: int) -> H5adMatrix:
        if self._process != os.getpid():  # HDF5's handles must not be shared with the parent of a fork
            self._open, self._process = {}, os.getpid()
        file = self._files[number]
        matrix = self._open.pop(number, None) or H5adMatrix(file.path, self.layer)
        if matrix.shape != file.shape:
            raise ValueError(f"{file.path} has changed since the dataset was made. Make it again.")
        self._open[number] = matrix  # last, as the one most recently used
        if len(self._open) > MOST_OPEN_FILES:
            del self._open[next(iter(self._open))]
        return matrix


def _place(gene_ids: list[str], places: dict[tuple[str, int], int]) -> np.ndarray | None:
    """Add a file's genes to `places`. An id that it repeats keeps a column for each time."""
    seen: Counter[str] = Counter()
    columns = []
    for gene in gene_ids:
        columns.append(places.setdefault((gene, seen[gene]), len(places)))
        seen[gene] += 1
    return None if columns == list(range(len(columns))) else np.array(columns, np.int32)
