"""A collator that was given `tok.for_genes(...)`. Only the way in which it reads differs from that for text.

TorchScript compiles one `forward` for a class, and that of cells takes tensors. So the collator's class is swapped
for one that has `ReadsCells` before it.
"""

from functools import cache
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Optional

import torch
from torch import Tensor

from tokenpipe.cells.cells import Cells, with_options
from tokenpipe.cells.matrices import holds_dataset_rows
from tokenpipe.cells.options import SHAPING_OPTIONS
from tokenpipe.inputs.columns import Columns, is_table
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import Layout, read_padding, read_truncation
from tokenpipe.layout.options import Overrides
from tokenpipe.tokenizers.base import Tokenizer


def adopt(collator: Any, cells: Cells, given: Overrides, more: dict[str, Any]) -> Tokenizer:
    """Give the collator its own copy of `cells`, with the options that shape a row. Those are taken out of `more`."""
    if collator.field or collator.keep:
        raise TypeError("field= and keep= are for texts. A batch of cells has all of CellDataset(..., obs=[...]).")
    if given.overlap is not None:
        raise TypeError("overlap= is for texts. A cell is one row, which max_length cuts.")
    truncation, length = read_truncation(given.truncation, given.max_length, cells.current_encoder().layout)
    options = given._replace(max_length=length, padding=read_padding(given.padding), truncation=truncation)._asdict()
    shaping = {name: more.pop(name, options.get(name)) for name in SHAPING_OPTIONS}
    collator.cells = with_options(cells, **shaping)  # so that `eval()` leaves the given one as it is
    specialize(collator)
    return cells.tokenizer


def specialize(collator: Any) -> None:
    collator.__class__ = _reading_cells(collator.__class__)
    collator.rank = collator.cells.rank if collator.rank is None else collator.rank


@cache
def _reading_cells(objective: type) -> type:
    names = {"objective_class": objective, "__module__": objective.__module__}
    return type(objective.__name__, (ReadsCells, objective), names)


class ReadsCells:
    if TYPE_CHECKING:  # the rest is the collator's

        def __getattr__(self, name: str) -> Any: ...

    input_kind = "cells"

    def forward(
        self, cells: Tensor, annotations: Optional[Tensor] = None, labels: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        """It takes what `for_genes` takes. Labels are in a dataset's rows, in a table, or in (cell, label) rows."""
        if not torch.jit.is_scripting():
            return self._collate_cells(cells, annotations, labels)
        if labels is not None:
            raise ValueError("The labels of cells are read in Python. Give a scripted collator none.")
        rows = self.cells.row_encoder.read(cells, annotations, self.cells.training, self.drawing_rank())
        return self.delivered(self.finish(self._laid_out_cells(rows)))

    @torch.jit.export
    def forward_csr(
        self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        if not torch.jit.is_scripting():
            self.cells.current_encoder()
        encoder = self.cells.row_encoder
        rows = encoder.read_csr(indptr, indices, data, annotations, self.cells.training, self.drawing_rank())
        return self.delivered(self.finish(self._laid_out_cells(rows)))

    def train(self, mode: bool = True) -> Any:
        self.cells.train(mode)
        return super().train(mode)  # type: ignore[misc]

    def _laid_out_cells(self, rows: Rows) -> dict[str, Tensor]:
        examples = self.objective(rows)
        for each in examples.values():
            for values in each.per_token:
                if values.key in rows.per_row:
                    raise ValueError(
                        f"The cells have a field '{values.key}', which the collator makes itself. Leave it out of obs=."
                    )
        return self.laid_out(examples)

    def _collate_cells(self, cells: Any, annotations: Any, labels: Any) -> dict[str, Tensor]:
        encoder, names = self.cells.current_encoder(), getattr(self, "label_names", [])
        if labels is not None and not names:
            raise TypeError(f"{type(self).__name__} takes no labels.")
        if names and labels is None and isinstance(cells, list) and cells and all(map(_is_labelled, cells)):
            cells, labels = map(list, zip(*cells, strict=True))
        columns = Columns([], labels=labels)
        if names and labels is None and (is_table(annotations) or holds_dataset_rows(cells)):
            columns = Columns(annotations if is_table(annotations) else cells)
            if missing := [name for name in names if name not in columns]:
                raise ValueError(
                    f"The cells come without their {missing[0]!r}. Name the column of obs that holds the labels twice: "
                    'in CellDataset(..., obs=["cell_type"]) and in label_field="cell_type".'
                )
        if names and is_table(annotations) and encoder.annotation_count == 0:  # the table holds only the labels
            annotations = None
        rows = encoder.read(cells, annotations, self.cells.training, self.drawing_rank())
        batch = self._laid_out_cells(rows)
        return self.delivered(self.finish(self._with_row_values(batch, columns, len(rows.first)) if names else batch))

    def _own_layout(self) -> Layout:
        return self.cells.row_encoder.layout

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only the public class."""
        return methodcaller("__new__", self.objective_class), (self.objective_class,), self.__getstate__()


def _is_labelled(row: Any) -> bool:
    """A tuple of two counts is a cell with two genes."""
    return isinstance(row, tuple) and len(row) == 2 and hasattr(row[0], "__len__")
