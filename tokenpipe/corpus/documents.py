"""From a file's batches to the ids of its documents: whole, and with nothing added."""

from collections.abc import Iterator
from typing import Any

from tokenpipe.corpus.sources import CellFile, Source, Span
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.cells import Cells


def ids_of(tokenizer: Tokenizer, source: Source, span: Span) -> Iterator[Ragged]:
    if isinstance(source, CellFile):
        cells = cells_of(tokenizer, source)
        return source.map(lambda rows: cells._unpadded(rows).ids, span)
    return source.map(tokenizer._ids, span)


def cells_of(tokenizer: Any, source: CellFile) -> Cells:
    """The module that ranks all of a cell's genes, and does nothing else."""
    gene_ids = source.dataset().gene_ids
    plain = {"add_special_tokens": False, "truncation": "none", "annotations": {}, "sample_genes": False}
    try:
        return tokenizer.for_genes(gene_ids, **plain).eval()
    except ValueError as error:
        raise ValueError(f"{source.path}: {error}") from None
