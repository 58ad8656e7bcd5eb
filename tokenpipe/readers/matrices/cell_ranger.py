"""The two forms in which 10x Genomics' Cell Ranger writes counts: an .h5 file, and a folder with a matrix.mtx.

Both hold features x barcodes. Since version 3, a feature may also be an antibody, a guide or a peak. Those are left
out, as in scanpy: they may be named like a gene, and they would count towards a cell's total.
"""

from abc import abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.extras import require
from tokenpipe.core.files import read_lines
from tokenpipe.core.storage.compression import COMPRESSIONS
from tokenpipe.readers.matrices.base import INDEX, CellMatrix
from tokenpipe.readers.matrices.by_cell import Arrays, copy_by_cell
from tokenpipe.readers.matrices.counts import Counts, SparseCounts
from tokenpipe.readers.paths import ending_of

GENE_TYPE = "Gene Expression"
# The other names of a column are those of Cell Ranger 2 and of scanpy.
_ID_NAMES, _SYMBOL_NAMES = (None, "id", "genes", "gene_ids"), ("name", "gene_names", "gene_symbols")
_BARCODE_NAMES = ("barcode", "barcodes", INDEX)


class _CellRangerMatrix(CellMatrix):
    def __init__(self, name: str, shape: tuple[int, int], ids: list[str], symbols: list[str], types: list[str]) -> None:
        """`shape` is the file's: features x barcodes."""
        self.name, self._ids, self._symbols = name, ids, symbols
        if not len(ids) == len(symbols) == len(types) == shape[0]:
            raise ValueError(
                f"{name} has {shape[0]} rows, but {len(ids)} features are listed. "
                "It must be features x barcodes, and all files must be from one run."
            )
        self._is_gene = np.array([kind == GENE_TYPE for kind in types], bool)
        if not self._is_gene.any():
            raise ValueError(f"{name} has no feature of the type {GENE_TYPE!r}, only {sorted(set(types))[:5]}.")
        self.shape = int(shape[1]), int(self._is_gene.sum())

    @abstractmethod
    def _barcodes(self) -> list[str]: ...

    @abstractmethod
    def _by_cell(self) -> Arrays: ...

    def _open_counts(self) -> Counts:
        return SparseCounts(*self._by_cell(), (self.shape[0], len(self._ids)), self._is_gene)

    def _column(self, table: str, name: str | None) -> Any:
        series = require("pandas", "bio").Series
        if table == "var":
            if name not in _ID_NAMES + _SYMBOL_NAMES:
                raise self._no_column(table, name, ["id", "name"])
            return series(self._ids if name in _ID_NAMES else self._symbols)[self._is_gene]
        if name not in _BARCODE_NAMES:
            raise self._no_column(table, name, ["barcode"])
        if len(barcodes := self._barcodes()) != self.shape[0]:
            raise ValueError(
                f"{self.name} has {self.shape[0]} cells, but {len(barcodes)} barcodes are listed. "
                "All files must be from one run."
            )
        return series(barcodes, dtype=object)


class H5Matrix(_CellRangerMatrix):
    """Cell Ranger 2 wrote a matrix for each genome. If there are several, `layer` names one."""

    def __init__(self, name: str, file: Any, layer: str | None) -> None:
        self.name, groups = name, h5_groups(file)
        self._check_layer(layer, [None] if len(groups) == 1 and layer not in groups else [*groups])
        group = self._group = file[layer or groups[0]]
        with self._naming_damage():
            if "features" in group:
                ids, symbols, types = (_strings(group["features"][key]) for key in ["id", "name", "feature_type"])
            else:
                ids, symbols = _strings(group["genes"]), _strings(group["gene_names"])
                types = [GENE_TYPE] * len(ids)
            features, cells = group["shape"][:].tolist()
        super().__init__(name, (features, cells), ids, symbols, types)

    def _barcodes(self) -> list[str]:
        return _strings(self._group["barcodes"])

    def _by_cell(self) -> Arrays:
        return self._group["indptr"], self._group["indices"], self._group["data"]  # its CSC is our CSR


class MtxMatrix(_CellRangerMatrix):
    """The three files may share a prefix, as they do at GEO: GSM1_matrix.mtx.gz, GSM1_features.tsv.gz."""

    def __init__(self, path: Path, layer: str | None) -> None:
        self.name, self._path, self._io = str(path), path, require("scipy.io", "bio")
        self._check_layer(layer, [None])
        with self._naming_damage():
            features, cells, entries, _, _, symmetry = self._io.mminfo(str(path))
        self._size = entries if symmetry == "general" else 2 * entries
        rows = [line.split("\t") for line in self._lines("features", "genes")]
        ids, symbols = [row[0] for row in rows], [row[:2][-1] for row in rows]
        types = [row[2] if len(row) > 2 else GENE_TYPE for row in rows]
        super().__init__(str(path), (features, cells), ids, symbols, types)

    def _barcodes(self) -> list[str]:
        return [line.partition("\t")[0] for line in self._lines("barcodes")]

    def _by_cell(self) -> Arrays:
        @cache
        def entries() -> list[Arrays]:
            matrix = require("scipy.sparse", "bio").coo_array(self._io.mmread(str(self._path)))
            return [(matrix.col, matrix.row, matrix.data)]

        return copy_by_cell(entries, self.shape[0], self._size, [self._path])

    def _lines(self, *names: str) -> list[str]:
        prefix = self._path.name.rpartition(".mtx")[0].removesuffix("matrix")
        paths = [self._path.with_name(f"{prefix}{name}.tsv{end}") for name in names for end in ["", *COMPRESSIONS]]
        path = next(filter(Path.is_file, paths), None)
        if path is None:
            raise FileNotFoundError(f"{self._path} needs {paths[0].name} or {paths[0].name}.gz beside it.")
        return [text for line in read_lines(path) if (text := line.strip())]


def h5_groups(file: Any) -> list[str]:
    """The names of the groups that hold counts."""
    return [name for name, group in file.items() if hasattr(group, "keys") and {"barcodes", "indptr"} <= set(group)]


def mtx_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if ending_of(path) == ".mtx" and not path.name.startswith("."))


def _strings(stored: Any) -> list[str]:
    return stored.asstr("utf-8")[:].tolist()
