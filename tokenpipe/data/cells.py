"""Cells as a dataset. Counts that are on disk stay there."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from tokenpipe.cells.matrices import COLUMNS, COUNTS, TAKEN_NAMES
from tokenpipe.cells.sources import SourceFiles
from tokenpipe.core import notices
from tokenpipe.core.files import StrPath
from tokenpipe.data.checksums import checksum
from tokenpipe.data.sharding import Part
from tokenpipe.data.sources import HEAD, RowsInPython, StreamSource, file_readers
from tokenpipe.readers.matrices.base import CellMatrix, cell_row, check_named
from tokenpipe.readers.matrices.opening import Genes, gene_columns, list_sources, open_object, open_path
from tokenpipe.readers.matrices.selection import Selection, Selector, Values, selection_of
from tokenpipe.readers.paths import open_file_limit

MOST_OPEN_FILES = 4096  # to open one again takes as long as to read ten cells
_MOST_CACHED_FILES = 128  # HDF5 keeps megabytes of chunks for each; among more files, a chunk is rarely read twice
_MANY_CELLS = 10_000  # from here on, it matters how a compressed file is shuffled
# A block shares its first and its last compressed chunk with its neighbours, so one in nine is unpacked twice.
_CHUNKS_PER_BLOCK = 8
_LEAST_BLOCK, _LARGEST_BLOCK = 128, 4096  # cells
_BLOCKS_PER_BUFFER = 32  # at least: a batch has cells from so many places
_CELL_BYTES = 8192  # roughly. Only the proportions of the blocks matter


class _File(NamedTuple):
    path: str  # or what to call an object
    shape: tuple[int, int]
    columns: np.ndarray | None  # where its columns are among the dataset's; None if they are its first
    obs: dict[str, tuple[np.ndarray, list[Any] | None]]
    held: CellMatrix | None = None  # an object cannot be opened again
    rows: np.ndarray | None = None  # the chosen cells; None is all
    cells_per_chunk: int = 0  # if it is compressed

    def size(self) -> int:
        return self.shape[0] if self.rows is None else len(self.rows)


class CellDataset(Dataset[dict[str, Any]]):
    """Cells, for the `collate_fn` that `tok.for_genes(dataset.gene_ids)` makes.

    `paths` is one or several of: an .h5ad or .loom file, a zarr store, 10x's .h5 file or .mtx folder, or an `AnnData`.
    `layer` is None for X, the name of a layer, or "raw". `genes` names the column of `var` that holds the gene ids,
    if its index does not; a list or a dict by path names one for each file. The `obs` columns and each cell's
    `cell_index` are passed on to the batch.
    `where={"donor": ["d1", "d2"]}` keeps only the cells with these values in `obs`, and `exclude` all but those.
    To shuffle a compressed file quickly, give the dataset to a `TextStream` with a `shuffle_buffer`.
    """

    _selection: Selection = ()
    _has_advised = False

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath] | Any,
        layer: str | None = None,
        genes: Genes = None,
        obs: Iterable[str] = (),
        *,
        where: Values = None,
        exclude: Values = None,
    ) -> None:
        self.layer, self._selection = layer, selection_of(where, exclude)
        selector = Selector(self._selection)
        obs = [obs] if isinstance(obs, str) else list(obs)
        if taken := [name for name in obs if name in TAKEN_NAMES]:
            raise ValueError(f"A row or a batch has its own {taken[0]!r}. Rename that column of obs in the file.")
        sources = list_sources(paths)
        if not sources:
            raise ValueError("There are no paths. If they come from a pattern, it matches no file.")
        self._files: list[_File] = []
        places: dict[tuple[str, int], int] = {}
        for number, (source, column) in enumerate(zip(sources, gene_columns(genes, sources), strict=True)):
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
            rows = selector.rows(matrix)
            counts = matrix.counts()  # a matrix that is not stored by cell is copied here, and not by each worker
            self._files.append(_File(name, matrix.shape, columns, metadata, held, rows, counts.cells_per_chunk))
        selector.check()
        self.gene_ids = tuple(gene for gene, _ in places)
        self._sources = self._source_files()
        self._offsets = np.cumsum([0, *(file.size() for file in self._files)])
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
        touched = np.unique(files).tolist()
        if not self._has_advised and (np.diff(order) < 0).sum() > 1 and wanted[-1] - wanted[0] > 16 * len(wanted):
            self._advise_on_shuffling(touched)
        rows = [row for file in touched for row in self._read(file, wanted[files == file])]
        return [dict(rows[place]) for place in order]

    def categories(self, column: str) -> list[Any]:
        """The values that occur in a column of `obs`, in any file, sorted: the classes of a `Classification`.

        A selection by another column does not change them, so that all splits have the same classes.
        """
        labels = {label for number in range(len(self._files)) for label in self._matrix(number).labels(column)}
        for condition in self._selection:
            labels = set(filter(condition.keeps, labels)) if condition.column == column else labels
        return sorted(labels, key=lambda label: (isinstance(label, str), label))

    def lengths(self) -> Tensor:
        """The number of non-zero counts in each cell, to batch cells by length. This reads the counts once."""
        each = ((self._matrix(number).lengths(), file.rows) for number, file in enumerate(self._files))
        return torch.from_numpy(np.concatenate([lengths if rows is None else lengths[rows] for lengths, rows in each]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}, "_sources": None, "_files": list(map(tuple, self._files))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _files=[_File(*file) for file in state["_files"]])
        self._sources = self._source_files()

    def _stream_source(self, field: Any = None, **how: Any) -> StreamSource:
        file_readers(self, field, **how)  # it refuses the options that are for paths
        return _Blocks(self)

    def _advise_on_shuffling(self, numbers: list[int]) -> None:
        compressed = [self._files[number].path for number in numbers if self._files[number].cells_per_chunk > 1]
        if compressed and len(self) >= _MANY_CELLS:
            self._has_advised = True
            if (worker := get_worker_info()) is None or worker.id == 0:
                notices.warn(
                    f"{compressed[0]} is compressed, so to read its cells in random order is several times slower than "
                    "in order. To read blocks and shuffle them in a buffer, use DataLoader(tp.TextStream(dataset, "
                    "collate_fn, batch_size, shuffle_buffer=16384), batch_size=None)."
                )

    def _source_files(self) -> SourceFiles:
        """With these, `for_genes` checks each file's genes by themselves. A file without cells can do no harm."""
        files = (file for file in self._files if file.size())
        columns = {file.path: slice(file.shape[1]) if file.columns is None else file.columns for file in files}
        return SourceFiles(self.gene_ids, columns)

    def _read(self, number: int, cells: np.ndarray) -> list[dict[str, Any]]:
        file, local = self._files[number], cells - self._offsets[number]
        local, rows = local if file.rows is None else file.rows[local], []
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


class _Blocks(RowsInPython):
    """For a stream: blocks of neighbouring cells, each read in one step. The stream shuffles them, and its buffer."""

    def chunks(self, readers: int, shuffle_buffer: int) -> list[Part]:
        largest = max(shuffle_buffer // _BLOCKS_PER_BUFFER, 1) if shuffle_buffer else _LARGEST_BLOCK
        blocks = []
        for file, start in zip(self.rows._files, self.rows._offsets.tolist(), strict=False):
            size = min(max(_CHUNKS_PER_BLOCK * file.cells_per_chunk, _LEAST_BLOCK), _LARGEST_BLOCK, largest)
            cells = range(start, start + file.size())
            blocks += [cells[at : at + size] for at in range(0, len(cells), size)]
        return [Part(block.__iter__, len(block) * _CELL_BYTES, self._read) for block in blocks]

    def _read(self, cells: Iterator[int]) -> Iterator[dict[str, Any]]:
        return iter(self.rows.__getitems__(list(cells)))

    def rows_of(self, items: list[Any]) -> list[Any]:
        return items

    def sample(self) -> int:
        """It covers all that the blocks follow from."""
        first = [[row[COLUMNS], row[COUNTS]] for row in self._read(iter(range(min(HEAD, len(self.rows)))))]
        return checksum([first, [[file.size(), file.cells_per_chunk, file.rows] for file in self.rows._files]])


def _most_open_files() -> int:
    return min(open_file_limit() // 3, MOST_OPEN_FILES)


def _place(gene_ids: list[str], places: dict[tuple[str, int], int]) -> np.ndarray | None:
    """Add a file's genes to `places`. An id that it repeats keeps a column for each time."""
    seen: Counter[str] = Counter()
    columns = []
    for gene in gene_ids:
        columns.append(places.setdefault((gene, seen[gene]), len(places)))
        seen[gene] += 1
    return None if columns == list(range(len(columns))) else np.array(columns, np.int32)
