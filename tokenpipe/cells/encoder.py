"""The row encoder for cells. A row's first part is its annotation tokens, if it has any, and its last the genes."""

from typing import Any, ClassVar, Optional

import torch
from torch import Tensor

from tokenpipe.cells import expression, matrices, ranking
from tokenpipe.cells.annotations import Annotator
from tokenpipe.cells.columns import FileCheck, match_columns
from tokenpipe.cells.options import GeneOptions
from tokenpipe.cells.sampling import Mode, applies, setting_of
from tokenpipe.core.indexing import arange_like, extend, fails, keep, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.engines.choice import choose_engine, load_before_fork
from tokenpipe.layout.batch import PerToken, Rows, plain_rows, to_batch
from tokenpipe.layout.layout import Layout, lacks, template_of
from tokenpipe.layout.options import CallOptions, Overrides, check_options, refuse_windows, row_limit
from tokenpipe.layout.ragged_ops import rows_like
from tokenpipe.layout.template import added_count, around, closing_of, opening_of, wrap
from tokenpipe.tokenizers.encoders.row_encoder import RowEncoder
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder


class CellEncoder(RowEncoder):
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        "spec",
        "tables",
        "gene_ids",
        "report",
        "annotator",
        "check_files",
    ]

    layout: Layout
    gene_options: CallOptions  # these truncate the genes to what the other tokens leave of `max_length`
    expression: Optional[str]
    logged: Optional[bool]

    def __init__(self, text: TextEncoder, gene_ids: tuple[str, ...], given: dict[str, Any]) -> None:
        given = dict(given)
        aliases = given.pop("aliases", {})  # they belong to the columns, so the tokenizer has no such option
        options, vocabulary = text.spec.options.updated(given), text.spec.vocabulary
        super().__init__(_layout(text.layout, options), text.tables)
        annotations, size = options.annotations or {}, self.layout.vocab_size
        others = added_count(template_of(self.layout, False)) + len(annotations) * options.prepend_annotations
        self.gene_options = _gene_options(self.layout.options, others, options)
        # A label may be spelled like a gene, as the cell type CD4 is. The column is still that gene's.
        ids = vocabulary.ordinary_ids() | vocabulary.label_ids()
        column_ids, medians, self.report = match_columns(
            gene_ids, aliases, ids, size, options.medians, options.missing_median
        )
        if options.needs_medians and options.medians is None:
            raise ValueError(
                "This is Geneformer's vocabulary, and its model reads genes in the order of count / median. Pass "
                "medians=PATH with its gene_median_dictionary.pkl, or open the folder that holds both dictionaries. "
                "To rank by plain counts, pass medians=None to the tokenizer."
            )
        self.check_files = FileCheck(gene_ids, ids, column_ids, self.report.unknown)
        self.spec, self.gene_ids, self.width = text.spec, gene_ids, len(gene_ids)
        self.annotator = Annotator(annotations, text.spec, options.unknown_annotation == "unk")
        self.ranker = ranking.Ranker(column_ids, medians)
        # A logarithm keeps the order and the bins of a cell's counts, unless they are divided.
        divides = options.expression == "normalized" or bool((medians != 1).any())
        self.logged = options.logged if divides else bool(options.logged)
        self.expression, self.bins = options.expression, options.bins
        self.annotation_count, self.prepends = len(annotations), options.prepend_annotations
        self.samples, self.zeros = setting_of(options.sample_genes), setting_of(options.include_zeros)
        self.has_fixed_ties = options.spread_ties is None
        self.spreads = setting_of(self.has_fixed_ties or options.spread_ties)
        load_before_fork(self)

    def read(self, cells: Tensor, annotations: Optional[Tensor], training: bool, rank: int = 0) -> Rows:
        """Eager, `cells` may be any matrix or the rows of a dataset, and `annotations` a table of labels."""
        mode = Mode(training, rank)
        if not torch.jit.is_scripting():
            return self._read_any(cells, annotations, mode)
        matrices.check_shape(list(cells.size()), self.width)
        columns, counts = ranking.from_dense(cells.detach().to(work_device(cells.device)).float())
        return self._rows(columns, counts, annotations, None, mode)

    def read_csr(
        self,
        indptr: Tensor,
        indices: Tensor,
        data: Tensor,
        annotations: Optional[Tensor],
        training: bool,
        rank: int = 0,
    ) -> Rows:
        mode = Mode(training, rank)
        if not torch.jit.is_scripting():
            return self._read_any(matrices.CSR(*map(torch.as_tensor, [indptr, indices, data])), annotations, mode)
        return self._rows(Ragged(indices, indptr), data, annotations, None, mode)

    def empty_row(self, given: Overrides, with_second: bool) -> Rows:
        annotations = torch.zeros(1, self.annotation_count, dtype=torch.int64, device="cpu") if with_second else None
        return self._read_any(torch.zeros(1, self.width, device="cpu"), annotations, Mode(False, 0))

    def load_kernels(self) -> None:
        # With the types that a dataset's rows have.
        matrix = matrices.CSR(*(torch.zeros(*form, device="cpu") for form in [[2], [0], [0]]))
        matrix.indptr, matrix.indices = matrix.indptr.long(), matrix.indices.int()
        labels = torch.zeros(1, self.annotation_count, dtype=torch.int64, device="cpu")
        to_batch(self._read_any(matrix, labels if self.annotation_count else None, Mode(False, 0)))

    def _read_any(self, cells: Any, annotations: Any, mode: Mode) -> Rows:
        fields: dict[str, list[Any]] = {}
        if matrices.holds_dataset_rows(cells):
            columns, counts, fields = matrices.read_dataset_rows(cells, self.gene_ids)
            for row in cells:
                self.check_files(row[matrices.GENE_IDS])
        else:
            columns, counts = matrices.read_matrix(cells, self.width)
            matrices.check_column_names(cells, self.gene_ids)
        if annotations is None and self.annotation_count > 0:
            annotations = fields
        if not (annotations is None or isinstance(annotations, Tensor)):
            annotations = self.annotator(annotations, len(columns))
        rows = self._rows(columns, counts, annotations, fields.get(matrices.CELL_INDEX), mode)
        first = choose_engine(rows.first).adopt(rows.first)
        per_row = {name: matrices.passed_on(values) for name, values in fields.items()} | rows.per_row
        return rows._replace(first=first, per_row=per_row)

    def _rows(
        self, columns: Ragged, counts: Tensor, annotations: Optional[Tensor], numbers: Optional[list[int]], mode: Mode
    ) -> Rows:
        columns, counts = matrices.validate_cells(columns, counts, self.width, numbers)
        counts = matrices.without_logarithm(columns, counts, self.logged, numbers)
        labels = self._labels(annotations, columns.offsets)
        genes, values = self._genes(columns, counts, mode)
        rows, label_count = plain_rows(genes, None, self.layout), 0
        if labels is not None:
            if self.prepends:
                rows, label_count = plain_rows(labels, genes, self.layout), labels.values.size(0)
            else:
                by_cell = labels.values.view(-1, self.annotation_count)
                rows.per_row["annotations"] = by_cell.to(self.layout.options.dtype)
        if values is not None:
            rows.per_token.append(PerToken("expression", extend(values, label_count, 0), 0))
        return rows

    def _labels(self, annotations: Optional[Tensor], offsets: Tensor) -> Optional[Ragged]:
        count = self.annotation_count
        if count == 0:
            if annotations is not None:
                raise ValueError('To use annotations, name them: for_genes(..., annotations={"tissue": None}).')
            return None
        if annotations is None or annotations.dim() != 2 or annotations.is_floating_point():
            raise ValueError(f"This call needs annotations: integer ids, cells x {count}.")
        if annotations.size(0) != offsets.size(0) - 1 or annotations.size(1) != count:
            raise ValueError(f"The annotations must have one row for each cell, and {count} columns.")
        ids = annotations.to(offsets.device, torch.int64).flatten().clone()
        if fails((ids < 0) | (ids >= self.layout.vocab_size)):
            raise ValueError(f"The annotations must be ids from 0 to {self.layout.vocab_size - 1}.")
        return Ragged(ids, arange_like(offsets) * count)

    def _genes(self, columns: Ragged, counts: Tensor, mode: Mode) -> tuple[Ragged, Optional[Tensor]]:
        """The genes that each row has room for, and the expression of each."""
        kind, longest = self.expression, self.layout.vocab_size
        zeros, samples = applies(self.zeros, mode), applies(self.samples, mode)
        genes, amounts = self.ranker(columns, counts, zeros or (kind is not None and kind != "rank"))
        if zeros:
            genes, amounts = self.ranker.with_zeros(genes, amounts)

        values: Optional[Tensor] = None
        if kind is not None and kind == "bins":
            draws = Mode(False, 0) if self.has_fixed_ties else mode
            values = expression.binned(genes, amounts, self.bins, applies(self.spreads, mode), longest, draws)
        elif kind is not None and kind == "normalized":
            scales = expression.scales(counts, columns.offsets)[row_indices(genes.offsets, amounts.size(0))]
            values = (amounts.double() * scales / self.ranker.medians_of(genes.values).double()).float()

        if values is None and not samples:
            genes = self._truncate(genes)
        else:
            places = Ragged(arange_like(genes.values), genes.offsets)
            if samples:
                places = keep(places, ranking.sample(genes, row_limit(self.gene_options), longest, mode))
            places = self._truncate(rows_like(genes, places.values, places.offsets))
            genes = rows_like(genes, genes.values[places.values], places.offsets)
            values = None if values is None else values[places.values]
        return genes, expression.even_ranks(genes) if kind is not None and kind == "rank" else values

    def _truncate(self, genes: Ragged) -> Ragged:
        nothing: list[int] = []
        return wrap(genes, None, around(nothing, nothing, False, True), self.gene_options)


def _layout(of_text: Layout, options: GeneOptions) -> Layout:
    """A cell has no blanks, and nothing stands between its annotations and its genes."""
    for_text: dict[str, Any] = {"spaces": 0, "return_special_tokens_mask": False, "return_token_type_ids": False}
    call = CallOptions(**{name: getattr(options, name) for name in CallOptions._fields} | for_text)
    call = call._replace(return_sequence_ids=False)
    refuse_windows(call)
    check_options(call, of_text.vocab_size)
    if of_text.special.pad is None:
        raise ValueError(lacks("pad", "A batch") + ' To append one, pass specials=["<pad>"].')
    single = of_text.templates.single
    templates = of_text.templates._replace(pair=around(opening_of(single), closing_of(single), True, True))
    return of_text._replace(options=call, templates=templates)


def _gene_options(whole: CallOptions, others: int, options: GeneOptions) -> CallOptions:
    if options.spread_ties and options.expression != "bins":
        raise ValueError(f'spread_ties={options.spread_ties!r} needs expression="bins".')
    if whole.max_length is not None and others > row_limit(whole):
        raise ValueError(f"max_length={whole.max_length} has no room for the {others} special tokens of a row.")
    if whole.max_length is not None and whole.truncation in ("left", "right"):
        return whole._replace(max_length=whole.max_length - others)
    if options.sample_genes:
        raise ValueError(
            f'sample_genes={options.sample_genes!r} needs a max_length to sample down to, and truncation="right".'
        )
    return whole._replace(max_length=None)
