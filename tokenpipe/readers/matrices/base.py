"""What every source of cells offers. A subclass gives the columns of its two tables, and opens its counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokenpipe.cells.matrices import CELL_INDEX, COLUMNS, COUNTS, GENE_IDS
from tokenpipe.readers.matrices.counts import Counts, Rows

INDEX = "_index"  # anndata's name for an index that has none


class CellMatrix(ABC):
    name: str  # for messages
    shape: tuple[int, int]
    _counts: Counts | None = None

    @abstractmethod
    def _column(self, table: str, name: str | None) -> Any:
        """A pandas Series from "obs" or "var". None is the index."""

    @abstractmethod
    def _open_counts(self) -> Counts: ...

    def gene_ids(self, column: str | None) -> list[str]:
        ids = self._column("var", column)
        for number, gene in enumerate(ids):
            if not isinstance(gene, str):
                raise ValueError(
                    f"{self.name}: the gene id of column {number} is {gene} in var[{column or INDEX!r}], not a string. "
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
        return _coded(column)

    def coded(self, name: str) -> tuple[np.ndarray, list[Any]]:
        """Any column of obs as codes, with the values that they index."""
        return _coded(self._column("obs", name))

    def labels(self, name: str) -> list[Any]:
        """The values that occur in a column of obs."""
        return self._column("obs", name).dropna().drop_duplicates().tolist()

    def counts(self) -> Counts:
        """The first call may take long: a matrix that is not stored by cell is then copied."""
        if self._counts is None:
            with self._naming_damage():
                self._counts = self._open_counts()
        return self._counts

    def read(self, rows: np.ndarray) -> Rows:
        """The cells with these row numbers, which must be in ascending order."""
        counts = self.counts()
        with self._naming_damage():
            return counts.read(rows)

    def lengths(self) -> np.ndarray:
        counts = self.counts()
        with self._naming_damage():
            return counts.lengths()

    def _no_column(self, table: str, name: str | None, names: list[str]) -> ValueError:
        return ValueError(f"{self.name} has no column {name!r} in {table}. Choose from {names}.")

    def _check_layer(self, layer: str | None, present: list[str | None]) -> None:
        if layer not in present:
            choices = ", ".join(f"layer={name!r}" for name in present) or "nothing: it holds no matrix"
            raise ValueError(f"{self.name} has no {'X' if layer is None else repr(layer)}. Choose from {choices}.")

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, KeyError, RuntimeError) as error:  # the last is from zarr's codecs
            if getattr(error, "errno", None):  # such as a full disk
                raise
            raise OSError(f"{self.name} is damaged ({error}). Fetch or write it again.") from None


def _coded(column: Any) -> tuple[np.ndarray, list[Any]]:
    codes, labels = column.factorize()
    values = labels.to_numpy() if labels.dtype.kind == "f" else labels  # as a Python float, a float32 gains digits
    return codes.astype(np.int32), [*values, None]  # a missing one has the code -1


def check_named(gene_ids: Sequence[str], column: str | None, name: object) -> None:
    """Before genes are matched with those of other files. Entrez ids are digits too, but far from so dense."""
    if column is None and all(gene.isdecimal() and int(gene) < 100 * len(gene_ids) for gene in gene_ids):
        raise ValueError(
            f"{name}: the index of var is only row numbers, which mean other genes in other files. Name the column "
            f'that holds the gene ids with genes=. If the numbers are the ids, pass genes="{INDEX}".'
        )


def cell_row(gene_ids: tuple[str, ...], columns: np.ndarray, counts: np.ndarray, index: int) -> dict[str, Any]:
    """One cell, in the form that a gene tokenizer takes as a row of a batch."""
    return {GENE_IDS: gene_ids, COLUMNS: columns, COUNTS: counts, CELL_INDEX: index}
