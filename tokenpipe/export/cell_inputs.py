"""What a module that reads cells takes in an exported file."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.cells import matrices
from tokenpipe.cells.cells import Cells
from tokenpipe.cells.ranking import from_dense
from tokenpipe.core.indexing import row_indices
from tokenpipe.export.inputs import Arguments, Inputs


class Counts(Inputs):
    """The arguments are a dense matrix, and the ids of its annotations if the module has any."""

    def __init__(self, cells: Cells, examples: Any) -> None:
        encoder = cells.current_encoder()
        self.width, self.annotations, self.examples = encoder.width, encoder.annotation_count, None
        if examples is not None:
            if matrices.holds_dataset_rows(examples):
                columns, counts, _ = matrices.read_dataset_rows(examples, cells.gene_ids)
            else:
                columns, counts = matrices.read_matrix(examples, self.width)
            places = (row_indices(columns.offsets.long(), len(counts)), columns.values.long())
            matrix = torch.zeros(len(columns), self.width).index_put(places, counts.float(), accumulate=True)
            self.examples = self._annotated(matrix)
        self.dense = isinstance(examples, Tensor) and examples.layout == torch.strided
        self.dimensions = (
            {"counts": "cells"} if self.dense else {"indptr": "bounds", "indices": "entries", "data": "entries"}
        ) | ({"annotations": "cells"} if self.annotations else {})

    def samples(self) -> list[Arguments]:
        random = torch.Generator().manual_seed(0)
        counts = torch.randint(4, [4, self.width], generator=random) * torch.tensor([[1.0], [0], [1], [1000]])
        return [self._annotated(matrix) for matrix in [counts, counts[:1], counts[1:2], -counts, counts[:0]]]

    def tensors(self, *arguments: Any) -> tuple[Tensor, ...]:
        if self.dense:
            return arguments
        columns, counts = from_dense(arguments[0])
        return columns.offsets, columns.values, counts, *arguments[1:]

    def arguments(self, *tensors: Tensor) -> Arguments:
        return tensors if self.dense else (matrices.CSR(*tensors[:3]), *tensors[3:])

    def _annotated(self, matrix: Tensor) -> Arguments:
        ids = torch.arange(len(matrix) * self.annotations).view(len(matrix), self.annotations) % 2
        return (matrix, ids) if self.annotations else (matrix,)
