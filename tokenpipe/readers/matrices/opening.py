"""The table of what holds cells. A file's content tells its kind, since an .h5 may be anndata's or Cell Ranger's."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenpipe.core.extras import require
from tokenpipe.readers.matrices.annotated import MemoryMatrix, StoredMatrix
from tokenpipe.readers.matrices.base import CellMatrix
from tokenpipe.readers.matrices.cell_ranger import H5Matrix, MtxMatrix, h5_groups, mtx_files
from tokenpipe.readers.matrices.loom import LoomMatrix, is_loom
from tokenpipe.readers.paths import ending_of

Genes = str | Sequence[str | None] | Mapping[Any, str | None] | None  # the column of var: for all files, or for each
_ZARR_MARKERS = "zarr.json", ".zgroup"


def list_sources(given: Any) -> list[Any]:
    """The argument "a source or several". An AnnData, a matrix and a zarr group can be iterated, but each is one."""
    is_one = isinstance(given, str) or hasattr(given, "shape") or _is_from(given, "zarr")
    return [given] if is_one or not isinstance(given, Iterable) else list(given)


def gene_columns(genes: Any, sources: list[Any]) -> list[str | None]:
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


def is_store(path: Path) -> bool:
    """Whether this is a folder or an archive that holds cells. Other files are known by their endings."""
    if path.is_dir():
        return _is_zarr(path) or bool(mtx_files(path))
    if path.suffix != ".zip" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return not set(archive.namelist()).isdisjoint(_ZARR_MARKERS)


def open_object(source: Any, layer: str | None, name: str) -> CellMatrix:
    """An AnnData, or a group or store of zarr. `name` is for messages."""
    if _is_from(source, "zarr"):
        group = source if hasattr(source, "attrs") else _open_zarr(source, name)
        return StoredMatrix(name, group, layer, None)
    if _is_from(source, "anndata") and hasattr(source, "obs"):
        return MemoryMatrix(name, source, layer)
    raise TypeError(f"CellDataset takes paths, AnnData objects and zarr stores, not {type(source).__name__}.")


def open_path(path: Path, layer: str | None, caches_chunks: bool = True) -> CellMatrix:
    if path.is_dir():
        if _is_zarr(path):
            return StoredMatrix(str(path), _open_zarr(str(path), str(path)), layer, path)
        return MtxMatrix(_only_mtx(path), layer)
    path.open("rb").close()  # for Python's own errors, which are clearer than HDF5's
    if ending_of(path) == ".mtx":
        return MtxMatrix(path, layer)
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        store = require("zarr.storage", "bio").ZipStore(str(path), mode="r")
        return StoredMatrix(str(path), _open_zarr(store, str(path)), layer, path)
    try:
        file = require("h5py", "bio").File(path, "r", rdcc_nbytes=None if caches_chunks else 0)
    except OSError as error:
        kind = {".h5": "an .h5", ".loom": "a .loom"}.get(path.suffix, "an .h5ad")
        raise OSError(f"{path} is not {kind} file, or is cut short or being written ({error}).") from None
    if is_loom(file):
        return LoomMatrix(path, file, layer)
    if "obs" not in file and h5_groups(file):
        return H5Matrix(str(path), file, layer)
    return StoredMatrix(str(path), file, layer, path)


def _is_zarr(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in _ZARR_MARKERS)


def _open_zarr(store: Any, name: str) -> Any:
    try:
        return require("zarr", "bio").open_group(store, mode="r")
    except (OSError, ValueError) as error:
        raise OSError(f"{name} is not a zarr store of anndata, or is damaged ({error}).") from None


def _only_mtx(folder: Path) -> Path:
    found = mtx_files(folder)
    if len(found) > 1:
        raise ValueError(f"{folder} holds {len(found)} matrices. Pass the path of each, such as {found[0]}.")
    if not found:
        inside = [path for ending in ["h5ad", "h5", "loom", "zarr"] for path in folder.glob(f"*.{ending}")]
        inside += [path.parent for path in folder.glob("*/*.mtx*")]
        advice = f" Pass the paths of what it holds, such as {min(inside)}." if inside else ""
        raise ValueError(f"{folder} is neither a zarr store nor a folder with 10x's matrix.mtx.{advice}")
    return found[0]


def _is_from(value: Any, package: str) -> bool:
    """Asked without importing the package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)
