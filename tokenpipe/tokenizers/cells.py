"""A gene tokenizer bound to the columns of a matrix: counts in, a batch out."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Optional

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tokenpipe.ops import expression, layout, ranking
from tokenpipe.ops.indexing import arange_like, extend, fails, owners
from tokenpipe.ops.layout import Layout, Template
from tokenpipe.ops.text import check_form
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import matrices
from tokenpipe.tokenizers.annotations import Annotator
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.columns import MatchReport, checked_gene_ids, match_columns
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.gene_options import CELL_OPTIONS, GeneOptions, read_files
from tokenpipe.tokenizers.options import check_names
from tokenpipe.tokenizers.request import Request
from tokenpipe.tokenizers.spec import Spec, lacks


class CellRows(NamedTuple):
    """A batch before it is padded."""

    ids: Ragged  # with the special and annotation tokens, and cut to `max_length`
    expression: Optional[Tensor]  # beside `ids.values`, and 0 where there is no gene
    others: dict[str, Tensor]  # the keys that have one entry a cell; eager, some are lists


class Cells(nn.Module):
    """What `GeneTokenizer.for_genes` returns. A row is a cell's non-zero genes, by falling count / median.

    >>> import tokenpipe as tp
    >>> tok = tp.GeneTokenizer("<pad> <mask> <cls> <sep> A B C D".split(), medians={"A": 1, "B": 4, "C": 1, "D": 2})
    >>> tok.for_genes(["A", "B", "C", "D"])(torch.tensor([[2, 4, 2, 10]]))["input_ids"].tolist()
    [[2, 7, 4, 6, 5, 3]]
    """

    __jit_ignored_attributes__: ClassVar[list[str]] = ["gene_ids", "_given", "_spec", "_report", "_annotator"]

    _request: Request
    _template: Template
    _gene_layout: Layout  # cuts the genes to what the other tokens leave of `max_length`
    _expression: Optional[str]
    if TYPE_CHECKING:
        _spec: Spec | None  # the tokenizer's, when the tables were built

    def __init__(self, tokenizer: Tokenizer, gene_ids: Iterable[str], **options: Any) -> None:
        super().__init__()
        check_names(options, CELL_OPTIONS)
        self.tokenizer = tokenizer
        self.gene_ids = checked_gene_ids(gene_ids)
        self._given = read_files({name: value for name, value in options.items() if value is not None})
        self._spec = None
        self._bind()

    def forward(self, cells: Tensor, annotations: Optional[Tensor] = None) -> dict[str, Tensor]:
        """The batch of a dense matrix of cells x genes. `annotations` are ids, cells x annotations.

        Eager, the matrix may be of any kind or the rows of a dataset, and `annotations` a table of labels.
        """
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_dynamo_compiling():
                return self._compiled(cells, None, None, annotations)
        return self._pad(self._unpadded(cells, annotations))

    @torch.jit.export
    def forward_csr(
        self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor] = None
    ) -> dict[str, Tensor]:
        """`forward` for the three tensors of a CSR matrix."""
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_dynamo_compiling():
                return self._compiled(indptr, indices, data, annotations)
        return self._pad(self._unpadded_csr(indptr, indices, data, annotations))

    def report(self) -> MatchReport:
        """How many columns matched, and which were unknown, merged or without a median."""
        self._bind()
        return self._report

    def train(self, mode: bool = True) -> "Cells":
        self.training = mode  # and not the tokenizer's, which others may share
        return self

    def extra_repr(self) -> str:
        return ", ".join([f"columns={self._width}", *(f"{name}={value!r:.60}" for name, value in self._given.items())])

    def _with_options(self, **options: Any) -> "Cells":
        """Another module of the same tokenizer and columns. An option that is None stays as it is."""
        given = self._given | {name: value for name, value in options.items() if value is not None}
        return Cells(self.tokenizer, self.gene_ids, **given).train(self.training)

    def _bind(self) -> None:
        """Build the tables; and again if an option was set on the tokenizer, or a checkpoint loaded into it."""
        tokenizer, spec = self.tokenizer, self.tokenizer._spec
        if spec is self._spec:
            return
        options = GeneOptions.of(vars(spec.options) | self._given)
        request, annotations = options.request(tokenizer.vocab_size), options.annotations or {}
        template = tokenizer._template_for(request)
        if tokenizer.pad_id is None:
            raise ValueError(lacks("pad", "A batch") + ' To append one, pass specials=["<pad>"].')
        others = len(template.opening) + len(template.closing) + len(annotations) * options.prepend_annotations
        gene_layout = _gene_layout(request.layout, others, options)
        # A label may be spelled like a gene, as the cell type CD4 is. The column is still that gene's.
        column_ids, medians, self._report = match_columns(
            self.gene_ids,
            spec.ordinary_ids() | spec.label_ids(),
            tokenizer.vocab_size,
            options.medians,
            options.missing_median,
        )
        self._annotator = Annotator(annotations, spec)
        self._ranker = ranking.Ranker(column_ids, medians)
        self._request, self._template, self._gene_layout = request, template._replace(middle=[]), gene_layout
        self._width, self._expression, self._bins = len(self.gene_ids), options.expression, options.bins
        self._annotation_count, self._prepends = len(annotations), options.prepend_annotations
        self._samples, self._spreads, self._zeros = options.sample_genes, options.spread_ties, options.include_zeros
        self._spec = spec

    def __prepare_scriptable__(self) -> "Cells":
        self._bind()
        return self

    def __getstate__(self) -> dict[str, Any]:
        # The tables may have copies on a device. They are built anew.
        return super().__getstate__() | {"_spec": None, "_modules": {"tokenizer": self.tokenizer}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind()

    def _compiled(self, first: Any, indices: Any, data: Any, annotations: Any) -> dict[str, Tensor]:
        from tokenpipe.tokenizers import compiled

        inputs = first, indices, data, annotations
        if not all(part is None or (isinstance(part, Tensor) and part.layout == torch.strided) for part in inputs):
            return compiled.outside_graph(self._from_tensors, self._request, *inputs)
        rows = first.size(0) if indices is None else first.size(0) - 1
        return compiled.in_graph(self, self.tokenizer, self._request, rows, *inputs)

    def _from_tensors(self, _: Request, first: Any, indices: Any, data: Any, annotations: Any) -> dict[str, Tensor]:
        """`first` is the matrix, or with the next two its `indptr`."""
        return (
            self.forward(first, annotations) if indices is None else self.forward_csr(first, indices, data, annotations)
        )

    def _empty_row(self, _: Request, annotated: bool) -> dict[str, Tensor]:
        self._bind()
        annotations = torch.zeros(1, self._annotation_count, dtype=torch.int64) if annotated else None
        return self.forward(torch.zeros(1, self._width), annotations)

    def _unpadded(self, cells: Tensor, annotations: Optional[Tensor] = None) -> CellRows:
        """The first half of `forward`. A collator may change the rows before it hands them to `_pad`."""
        if not torch.jit.is_scripting():
            return self._eager_rows(cells, annotations)
        matrices.check_shape(list(cells.size()), self._width)
        columns, counts = ranking.from_dense(cells.detach().float())
        return self._rows(columns, counts, annotations, None)

    def _unpadded_csr(self, indptr: Tensor, indices: Tensor, data: Tensor, annotations: Optional[Tensor]) -> CellRows:
        if not torch.jit.is_scripting():
            self._bind()
            indptr, indices, data = map(torch.as_tensor, [indptr, indices, data])
            annotations = self._annotation_ids(annotations, Ragged(indices, indptr))
        return self._rows(Ragged(indices, indptr), data, annotations, None)

    def _pad(self, rows: CellRows) -> dict[str, Tensor]:
        batch, values, device = self.tokenizer._pad(rows.ids, self._request), rows.expression, self.tokenizer._device()
        if values is not None:
            batch["expression"] = expression.padded(values, batch["attention_mask"], 0)
        batch = deliver(batch, device)
        for name, other in rows.others.items():
            batch[name] = other.to(device) if isinstance(other, Tensor) else other
        return batch

    def _eager_rows(self, cells: Any, annotations: Any) -> CellRows:
        self._bind()
        fields: dict[str, list[Any]] = {}
        if matrices.holds_dataset_rows(cells):
            columns, counts, fields = matrices.read_dataset_rows(cells, self.gene_ids)
        else:
            columns, counts = matrices.read_matrix(cells, self._width)
            matrices.check_column_names(cells, self.gene_ids)
        if annotations is None and self._annotation_count > 0:
            annotations = fields
        rows = self._rows(columns, counts, self._annotation_ids(annotations, columns), fields.get(matrices.CELL_INDEX))
        return rows._replace(others={name: matrices.passed_on(values) for name, values in fields.items()} | rows.others)

    def _annotation_ids(self, given: Any, columns: Ragged) -> Tensor | None:
        check_form(columns)
        return given if given is None or isinstance(given, Tensor) else self._annotator(given, len(columns))

    def _rows(
        self, columns: Ragged, counts: Tensor, annotations: Optional[Tensor], numbers: Optional[list[int]]
    ) -> CellRows:
        columns, counts = matrices.admit(columns, counts, self._width, numbers)
        labels = self._labels(annotations, columns.offsets)
        genes, values = self._genes(columns, counts)
        leading = labels if self._prepends else None
        others: dict[str, Tensor] = {}
        if labels is not None and leading is None:
            others["annotations"] = labels.values.view(-1, self._annotation_count).to(self._request.layout.dtype)
        return CellRows(
            self._wrap(leading, genes), None if values is None else self._beside(leading, genes, values), others
        )

    def _labels(self, annotations: Optional[Tensor], offsets: Tensor) -> Optional[Ragged]:
        count = self._annotation_count
        if count == 0:
            if annotations is not None:
                raise ValueError('To use annotations, name them: for_genes(..., annotations={"tissue": None}).')
            return None
        if annotations is None or annotations.dim() != 2 or annotations.is_floating_point():
            raise ValueError(f"This call needs annotations: integer ids, cells x {count}.")
        if annotations.size(0) != offsets.size(0) - 1 or annotations.size(1) != count:
            raise ValueError(f"The annotations must have one row for each cell, and {count} columns.")
        ids = annotations.to(offsets.device, torch.int64).flatten().clone()
        if fails((ids < 0) | (ids >= self.tokenizer.vocab_size)):
            raise ValueError(f"The annotations must be ids from 0 to {self.tokenizer.vocab_size - 1}.")
        return Ragged(ids, arange_like(offsets) * count)

    def _genes(self, columns: Ragged, counts: Tensor) -> tuple[Ragged, Optional[Tensor]]:
        """The genes that each row has room for, and the expression of each."""
        kind, longest = self._expression, self.tokenizer.vocab_size
        zeros, samples = self.training and self._zeros, self.training and self._samples
        genes, amounts = self._ranker(columns, counts, zeros or (kind is not None and kind != "rank"))
        if zeros:
            genes, amounts = self._ranker.with_zeros(genes, amounts)

        values: Optional[Tensor] = None
        if kind is not None and kind == "bins":
            values = expression.binned(amounts, genes.offsets, self._bins, self.training and self._spreads, longest)
        elif kind is not None and kind == "normalized":
            scales = expression.scales(counts, columns.offsets)[owners(genes.offsets, amounts.size(0))]
            values = (amounts.double() * scales / self._ranker.medians_of(genes.values).double()).float()

        if values is None and not samples:
            genes = self._cut(genes)
        else:
            places = Ragged(arange_like(genes.values), genes.offsets)
            if samples:
                room = layout.row_limit(self._gene_layout)
                places = layout.keep(places, ranking.sample(genes.offsets, genes.values.size(0), room, longest))
            places = self._cut(places)
            genes = Ragged(genes.values[places.values], places.offsets)
            values = None if values is None else values[places.values]
        return genes, expression.even_ranks(genes) if kind is not None and kind == "rank" else values

    def _cut(self, genes: Ragged) -> Ragged:
        nothing: list[int] = []
        return layout.wrap(genes, None, Template(nothing, nothing, nothing, True), self._gene_layout)

    def _wrap(self, leading: Optional[Ragged], genes: Ragged) -> Ragged:
        if leading is None:
            return layout.wrap(genes, None, self._template, self._request.layout)
        return layout.wrap(leading, genes, self._template, self._request.layout)

    def _beside(self, leading: Optional[Ragged], genes: Ragged, values: Tensor) -> Tensor:
        """The values wrapped by the same steps as their genes, with 0 at all other tokens."""
        first = self.tokenizer.vocab_size  # numbered from here on, genes cannot be taken for special ids
        numbers = self._wrap(leading, Ragged(arange_like(values) + first, genes.offsets)).values
        return extend(values, 1, 0)[(numbers.long() - first + 1).clamp(min=0)]


def _gene_layout(whole: Layout, others: int, options: GeneOptions) -> Layout:
    if options.spread_ties and options.expression != "bins":
        raise ValueError('spread_ties=True needs expression="bins".')
    if whole.max_length is not None and others > layout.row_limit(whole):
        raise ValueError(f"max_length={whole.max_length} has no room for the {others} special tokens of a row.")
    if whole.max_length is not None and whole.truncation in ("left", "right"):
        return whole._replace(max_length=whole.max_length - others)
    if options.sample_genes:
        raise ValueError('sample_genes=True needs a max_length to sample down to, and truncation="right".')
    return whole._replace(max_length=None)
