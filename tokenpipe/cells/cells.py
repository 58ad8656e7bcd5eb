"""A gene tokenizer bound to the columns of a matrix: counts in, a batch out."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Optional

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tokenpipe.cells.columns import MatchReport, checked_gene_ids
from tokenpipe.cells.encoder import CellEncoder
from tokenpipe.cells.files import read_aliases
from tokenpipe.cells.options import CELL_OPTIONS, read_files
from tokenpipe.core.checks import check_names
from tokenpipe.formats.description import VERSION, upgraded_gene_options
from tokenpipe.layout.batch import to_batch
from tokenpipe.layout.draws import DrawingModule
from tokenpipe.layout.options import Overrides
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver


class Cells(DrawingModule):
    """What `GeneTokenizer.for_genes` returns. A row is a cell's non-zero genes, by falling count / median.

    >>> import tokenpipe as tp
    >>> tok = tp.GeneTokenizer("<pad> <mask> <cls> <sep> A B C D".split(), medians={"A": 1, "B": 4, "C": 1, "D": 2})
    >>> tok.for_genes(["A", "B", "C", "D"])(torch.tensor([[2, 4, 2, 10]]))["input_ids"].tolist()
    [[2, 7, 4, 6, 5, 3]]
    """

    input_kind = "cells"
    __jit_ignored_attributes__: ClassVar[list[str]] = ["gene_ids", "_given"]

    if TYPE_CHECKING:
        row_encoder: CellEncoder

    def __init__(
        self, tokenizer: Tokenizer, gene_ids: Iterable[str], *, rank: int | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.set_rank(rank)
        check_names(options, CELL_OPTIONS)
        self.tokenizer = tokenizer
        self.gene_ids = checked_gene_ids(gene_ids)
        self._given = read_files({name: value for name, value in options.items() if value is not None})
        if "aliases" in self._given:
            self._given["aliases"] = read_aliases(self._given["aliases"])
        self.current_encoder().check_files(gene_ids)

    def forward(self, cells: Tensor, annotations: Optional[Tensor] = None) -> dict[str, Tensor]:
        """The batch of a dense matrix of cells x genes. `annotations` are ids, cells x annotations.

        Eager, the matrix may be of any kind or the rows of a dataset, and `annotations` a table of labels.
        """
        if not torch.jit.is_scripting():
            if is_dynamo_compiling():
                return self._compiled("forward", cells, annotations)
            self.current_encoder()
        rows = self.row_encoder.read(cells, annotations, self.training, self.drawing_rank())
        return deliver(to_batch(rows), self.output_device())

    @torch.jit.export
    def forward_csr(
        self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        """`forward` for the three tensors of a CSR matrix."""
        if not torch.jit.is_scripting():
            if is_dynamo_compiling():
                return self._compiled("forward_csr", indptr, indices, data, annotations)
            self.current_encoder()
        rows = self.row_encoder.read_csr(indptr, indices, data, annotations, self.training, self.drawing_rank())
        return deliver(to_batch(rows), self.output_device())

    def report(self) -> MatchReport:
        """How many columns matched, and which were unknown, merged or without a median."""
        return self.current_encoder().report

    def output_device(self) -> torch.device:
        return self.tokenizer.output_device()

    def current_encoder(self) -> CellEncoder:
        """The `row_encoder`, built anew if an option was set on the tokenizer or a checkpoint was loaded into it."""
        text, encoder = self.tokenizer.row_encoder, self._modules.get("row_encoder")
        if not isinstance(encoder, CellEncoder) or encoder.spec is not text.spec:
            encoder = self.row_encoder = CellEncoder(text, self.gene_ids, self._given)
        return encoder

    def train(self, mode: bool = True) -> "Cells":
        self.training = mode  # and not the tokenizer's, which others may share
        return self

    def extra_repr(self) -> str:
        options = (f"{name}={value!r:.60}" for name, value in self._given.items())
        return ", ".join([f"columns={len(self.gene_ids)}", *options])

    def __prepare_scriptable__(self) -> DrawingModule:
        self.current_encoder()
        return super().__prepare_scriptable__()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_modules": {"tokenizer": self.tokenizer}, "_version_of_options": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled what it had derived, as private attributes beyond those of any module.
        kept = {*vars(nn.Module()), "_given"}
        super().__setstate__({name: value for name, value in state.items() if name in kept or name[0] != "_"})
        if "_version_of_options" not in state:
            self._given = upgraded_gene_options(self._given)
        self.current_encoder()

    def _compiled(self, method: str, first: Any, *others: Any) -> dict[str, Tensor]:
        from tokenpipe.tokenizers.adapters import compiled

        inputs = first, *others
        if not all(part is None or (isinstance(part, Tensor) and part.layout == torch.strided) for part in inputs):
            return compiled.outside_graph(getattr(self, method), *inputs)
        rows = first.size(0) - (method == "forward_csr")
        return compiled.in_graph(self, self.tokenizer, method, tuple(Overrides()), rows, *inputs)


def with_options(cells: Cells, **options: Any) -> Cells:
    """Another module of the same tokenizer and columns. An option that is None stays as it is."""
    given = cells._given | {"rank": cells.rank} | {name: value for name, value in options.items() if value is not None}
    return Cells(cells.tokenizer, cells.gene_ids, **given).train(cells.training)
