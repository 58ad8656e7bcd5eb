"""A copy by cell (CSR) of a matrix that is stored otherwise. Without it, every batch would read the whole matrix.

It is a counting sort: one pass counts each cell's entries, and another puts them in their places. A large copy is a
memory-mapped file in the user's cache, which workers, ranks and later runs share: indptr, then indices, then data.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tokenpipe.core import notices
from tokenpipe.core.files import replacing
from tokenpipe.core.storage.cache import make_private
from tokenpipe.readers.cache import cache_path
from tokenpipe.readers.matrices.counts import blocks_of, checked_indices, checked_indptr

MOST_IN_MEMORY = 1 << 18  # entries
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
Entries = Callable[[], Iterable[Arrays]]  # one pass over a matrix, in blocks of (cells, columns, counts)


def csc_entries(group: Any, shape: tuple[int, int]) -> Iterable[Arrays]:
    indices, data = group["indices"], group["data"]
    indptr = checked_indptr(group["indptr"], shape[1], indices, data)
    for first, last in blocks_of(indptr):
        start, end = indptr[[first, last]].tolist()
        columns = np.arange(first, last, dtype=np.int32).repeat(np.diff(indptr[first : last + 1]))
        yield checked_indices(indices[start:end], shape[0]), columns, data[start:end]


def copy_by_cell(entries: Entries, cells: int, size: int, files: Sequence[Path], part: str = "") -> Arrays:
    """The indptr, indices and data of a matrix with at most `size` entries.

    The copy is kept for as long as `files` do not change. `part` tells the matrices in one file apart.
    """
    if size <= MOST_IN_MEMORY:
        return _fill(np.zeros(_bytes(cells, size), np.uint8), entries, cells)
    if files:
        path = cache_path("cells", files, part).with_suffix(".csr")
        try:
            if not path.exists() or path.stat().st_size != _bytes(cells, size):
                make_private(path.parent)
                with replacing(path) as new_path, new_path.open("w+b") as file:
                    _write(file, entries, cells, size)
            return _arrays(np.memmap(path, mode="r"), cells)
        except OSError as error:
            if not error.errno:  # the matrix is at fault, and not the cache
                raise
            notices.warn(
                f"A copy of {files[0]} by cell cannot be kept in {path.parent} ({error.strerror}), so each process "
                "makes a temporary one. Set XDG_CACHE_HOME to a folder that you can write to."
            )
    with tempfile.TemporaryFile() as temporary:
        return _write(temporary, entries, cells, size)


def _bytes(cells: int, size: int) -> int:
    return 8 * (cells + 1 + size)


def _arrays(buffer: np.ndarray, cells: int) -> Arrays:
    indptr, rest = np.split(np.asarray(buffer), [_bytes(cells, 0)])
    indices, data = np.split(rest, 2)
    return indptr.view(np.int64), indices.view(np.int32), data.view(np.float32)


def _write(file: IO[bytes], entries: Entries, cells: int, size: int) -> Arrays:
    file.truncate(_bytes(cells, size))
    if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
        os.posix_fallocate(file.fileno(), 0, _bytes(cells, size))
    return _fill(np.memmap(file, mode="r+"), entries, cells)


def _fill(buffer: np.ndarray, entries: Entries, cells: int) -> Arrays:
    indptr, indices, data = _arrays(buffer, cells)
    for rows, _, _ in entries():
        indptr[1:] += np.bincount(rows, minlength=cells)
    np.cumsum(indptr, out=indptr)
    free = indptr[:-1].copy()  # each cell's next place
    for rows, columns, counts in entries():
        order, sizes = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=cells)
        places = (free - (sizes.cumsum() - sizes)).repeat(sizes) + np.arange(len(rows))
        indices[places], data[places] = columns[order], counts[order]
        free += sizes
    return indptr, indices, data
