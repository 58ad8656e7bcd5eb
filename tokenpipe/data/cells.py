"""Cells as a dataset. Counts that are on disk stay there."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tokenpipe.cells.matrices import TAKEN_NAMES
from tokenpipe.cells.sources import SourceFiles
from tokenpipe.core import notices
from tokenpipe.core.files import StrPath
from tokenpipe.readers.matrices.base import CellMatrix, cell_row, check_named
from tokenpipe.readers.matrices.opening import list_sources, open_object, open_path
from tokenpipe.readers.paths import open_file_limit

MOST_OPEN_FILES = 4096  # to open one again takes as long as to read ten cells
_MOST_CACHED_FILES = 128  # HDF5 keeps megabytes of chunks for each; among more files, a chunk is rarely read twice


class _File(NamedTuple):
    path: str  # or what to call an object
    shape: tuple[int, int]
    columns: np.ndarray | None  # where its columns are among the dataset's; None if they are its first
    obs: dict[str, tuple[np.ndarray, list[Any] | None]]
    held: CellMatrix | None = None  # an object cannot be opened again


class CellDataset(Dataset[dict[str, Any]]):
    """Cells, for the `collate_fn` that `tok.for_genes(dataset.gene_ids)` makes.

    `paths` is one or several of: an .h5ad file, a zarr store, 10x's .h5 file or .mtx folder, or an `AnnData`.
    `layer` is None for X, the name of a layer, or "raw". `genes` names the column of `var` that holds the gene ids,
    if its index does not; a list or a dict by path names one for each file. The `obs` columns and each cell's
    `cell_index` are passed on to the batch.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath] | Any,
        layer: str | None = None,
        genes: str | Sequence[str | None] | Mapping[Any, str | None] | None = None,
        obs: Iterable[str] = (),
    ) -> None:
        self.layer = layer
        obs = [obs] if isinstance(obs, str) else list(obs)
        if taken := [name for name in obs if name in TAKEN_NAMES]:
            raise ValueError(f"A row or a batch has its own {taken[0]!r}. Rename that column of obs in the file.")
        sources = list_sources(paths)
        if not sources:
            raise ValueError("There are no paths. If they come from a pattern, it matches no file.")
        self._files: list[_File] = []
        places: dict[tuple[str, int], int] = {}
        for number, (source, column) in enumerate(zip(sources, _gene_columns(genes, sources), strict=True)):
            if isinstance(source, str | os.PathLike):
                name, held = os.path.abspath(source), None
            else:
                name = f"The {type(source).__name__}" + (f" at position {number}" if len(sources) > 1 else "")
                held = open_object(source, layer, name)
            matrix = held or open_path(Path(source), layer)
            gene_ids = matrix.gene_ids(column)
            if len(sources) > 1 and gene_ids:
                check_named(gene_ids, column, name)
            columns = _place(gene_ids, places)
            metadata = {field: matrix.obs(field) for field in obs}
            matrix.counts()  # a matrix that is not stored by cell is copied here, and not by each worker
            self._files.append(_File(name, matrix.shape, columns, metadata, held))
        self.gene_ids = tuple(gene for gene, _ in places)
        self._sources = self._source_files()
        self._offsets = np.cumsum([0, *(file.shape[0] for file in self._files)])
        self._open: dict[int, CellMatrix] = {}
        self._process = os.getpid()
        if sum(file.held is None for file in self._files) > (most := _most_open_files()):
            notices.warn(
                f"Only {most} of these files can stay open, so shuffled reading is slow. Join them into fewer files, "
                f"or raise `ulimit -n`: a third of it is used, up to {MOST_OPEN_FILES}."
            )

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

    def categories(self, column: str) -> list[Any]:
        """The values that occur in a column of `obs`, in any file, sorted: the classes of a `Classification`."""
        labels = {label for number in range(len(self._files)) for label in self._matrix(number).labels(column)}
        return sorted(labels, key=lambda label: (isinstance(label, str), label))

    def lengths(self) -> Tensor:
        """The number of non-zero counts in each cell, to batch cells by length. This reads the counts once."""
        return torch.from_numpy(np.concatenate([self._matrix(number).lengths() for number in range(len(self._files))]))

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

    def _matrix(self, number: int) -> CellMatrix:
        file = self._files[number]
        if file.held is not None:
            return file.held
        if self._process != os.getpid():  # HDF5's handles must not be shared with the parent of a fork
            self._open, self._process = {}, os.getpid()
        is_cached = len(self._files) <= _MOST_CACHED_FILES
        matrix = self._open.pop(number, None) or open_path(Path(file.path), self.layer, is_cached)
        if matrix.shape != file.shape:
            raise ValueError(f"{file.path} has changed since the dataset was made. Make it again.")
        self._open[number] = matrix  # last, as the one most recently used
        if len(self._open) > _most_open_files():
            del self._open[next(iter(self._open))]
        return matrix


def _most_open_files() -> int:
    return min(open_file_limit() // 3, MOST_OPEN_FILES)


def _gene_columns(genes: Any, sources: list[Any]) -> list[str | None]:
    """For each source, the column of `var` that holds its gene ids."""
    if isinstance(genes, Mapping):
        by_path = {os.path.abspath(key) if isinstance(key, str | os.PathLike) else key: genes[key] for key in genes}
        paths = [os.path.abspath(source) if isinstance(source, str | os.PathLike) else "" for source in sources]
        if strays := [key for key in by_path if key not in paths]:
            raise ValueError(
                f"genes= names {strays[0]!r}, which is not one of the paths. Use those as its keys, or pass a list "
                "with one column for each."
            )
        columns = [by_path.get(path) for path in paths]
    else:
        columns = list(genes) if isinstance(genes, Iterable) and not isinstance(genes, str) else [genes] * len(sources)
    if len(columns) != len(sources):
        raise ValueError(
            f"genes= lists {len(columns)} columns of var for {len(sources)} files. Give one name for all files, or one "
            "for each, with None for the index."
        )
    if not all(column is None or isinstance(column, str) for column in columns):
        raise TypeError(f"genes= takes the names of columns of var, not {genes!r:.60}.")
    return columns


def _place(gene_ids: list[str], places: dict[tuple[str, int], int]) -> np.ndarray | None:
    """Add a file's genes to `places`. An id that it repeats keeps a column for each time."""
    seen: Counter[str] = Counter()
    columns = []
    for gene in gene_ids:
        columns.append(places.setdefault((gene, seen[gene]), len(places)))
        seen[gene] += 1
    return None if columns == list(range(len(columns))) else np.array(columns, np.int32)
