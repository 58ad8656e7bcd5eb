"""`Classification` and `Regression` for cells, which have another signature."""

from operator import methodcaller
from typing import Any, NoReturn

from torch import Tensor

from tokenpipe.cells.cells import Cells, with_options
from tokenpipe.cells.matrices import holds_dataset_rows
from tokenpipe.collate.masked_cells import take_shaping_options
from tokenpipe.collate.supervised.base import Supervised, as_list, check_label_count
from tokenpipe.collate.supervised.classification import Classification
from tokenpipe.collate.supervised.regression import Regression


class _OnCells(Supervised):
    """It takes what `tok.for_genes(...)` takes, and adds `labels` to that module's batch."""

    input_kind = "cells"
    makes_windows = False
    objective: type[Supervised]

    def __init__(self, tokenizer: Cells, *arguments: Any, **options: Any) -> None:
        shaping = take_shaping_options(options)
        super().__init__(tokenizer.tokenizer, *arguments, **options)
        self.cells: Cells = with_options(tokenizer, **shaping)  # its own, so `eval()` leaves the given one as it is

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only the public class, which picks this one again."""
        return methodcaller("__new__", self.objective, self.cells), (self.objective,), self.__getstate__()

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(f"{self.objective.__name__} reads the labels of cells in Python. Script its .cells instead.")

    def train(self, mode: bool = True) -> "_OnCells":
        self.cells.train(mode)
        return super().train(mode)

    def forward(self, cells: Any, annotations: Any = None, labels: Any = None) -> dict[str, Tensor]:
        """The labels are in a dataset's rows, in (cell, label) rows, in a table beside a matrix, or in `labels`."""
        if labels is None and isinstance(cells, list) and cells and all(map(_is_labelled, cells)):
            cells, labels = map(list, zip(*cells, strict=True))
        is_table = hasattr(annotations, "keys")
        if labels is None and is_table:
            labels = self._joined([as_list(_field(annotations, name)) for name in self._label_names()])
        elif labels is None and holds_dataset_rows(cells):
            labels = self._joined([[_field(row, name) for row in cells] for name in self._label_names()])
        only_labels = is_table and self.cells.current_encoder().annotation_count == 0
        batch = self.cells(cells, None if only_labels else annotations)
        if labels is not None:
            check_label_count(len(batch["input_ids"]), len(labels))
            batch["labels"] = self._targets(as_list(labels)).to(batch["input_ids"].device)
        return batch


def _is_labelled(row: Any) -> bool:
    """A tuple of two counts is a cell with two genes."""
    return isinstance(row, tuple) and len(row) == 2 and hasattr(row[0], "__len__")


def _field(record: Any, name: str) -> Any:
    if name not in record:
        raise ValueError(
            f"The cells come without their {name!r}. Name the column of obs that holds the labels twice: "
            'in CellDataset(..., obs=["cell_type"]) and in label_field="cell_type".'
        )
    return record[name]


class CellClassification(_OnCells, Classification):
    objective = Classification


class CellRegression(_OnCells, Regression):
    objective = Regression
