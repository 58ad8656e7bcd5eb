"""One token a gene."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tokenpipe.cells.cells import Cells
from tokenpipe.cells.files import read_gene_folder
from tokenpipe.cells.geneformer import median_options
from tokenpipe.cells.options import GeneOptions
from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.saving import vocab_of
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike, as_vocab


class GeneTokenizer(Tokenizer):
    """Looks up gene identifiers whole. `for_genes` makes of it a module that reads expression matrices.

    >>> tok = GeneTokenizer(["<pad>", "<mask>", "<cls>", "<sep>", "MT-CO1", "TP53"])
    >>> tok(["TP53 MT-CO1", "TP53"])["input_ids"].tolist()
    [[2, 5, 4, 3], [2, 5, 3, 0]]
    """

    family = "gene"
    options_class = GeneOptions
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        *Tokenizer.__jit_ignored_attributes__,
        *["annotation_tokens", "medians", "annotations"],
    ]

    def __init__(self, vocab: VocabLike, **options: Any) -> None:
        path = Path(vocab) if isinstance(vocab, str | os.PathLike) else None
        if path is not None and path.is_dir():
            description = read_gene_folder(path)
            more = GeneOptions.of({"annotation_tokens": options.get("annotation_tokens", ())}).annotation_tokens
            labels = list(dict.fromkeys([*description.options.get("annotation_tokens", ()), *more]))
            changes = GeneOptions.completed(description.options, options | {"annotation_tokens": labels})
            vocab, options = vocab_of(description), description.options | changes
        if "medians" not in options:  # a saved tokenizer always has that option
            vocab = as_vocab(vocab)
            options = median_options(vocab, path) | options
        super().__init__(vocab, **options)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str] | Iterable[list[str]],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
        *,
        order: str = "sorted",
        **options: Any,
    ) -> "GeneTokenizer":
        """`<pad> <unk> <cls> <sep> <mask>`, the `specials`, and the commonest genes, `max_size` in all.

        The genes are "sorted", or by falling "frequency". Annotation tokens come after them.
        """
        check_choice("order", order, ["sorted", "frequency"])
        labels = options.pop("annotation_tokens", ())
        roles = {role: f"<{role}>" for role in ["pad", "unk", "cls", "sep", "mask"]}
        untrained = fitting.of_specials(cls, roles, specials, options)
        room = None
        if max_size is not None:
            room = check_count("max_size", max_size, untrained.vocab_size) - untrained.vocab_size
        genes = fitting.rank_pieces(untrained, texts, min_freq, room).listed
        tokens = [*untrained.vocab, *(sorted(genes) if order == "sorted" else genes)]
        return fitting.trained(untrained, tokens, annotation_tokens=labels)

    def for_genes(self, gene_ids: Iterable[str], **options: Any) -> Cells:
        """The module that tokenizes cells whose columns are these genes. `options` replace the tokenizer's.

        The option `aliases` maps the names of columns, such as symbols, to ids. One that maps to None is left out.
        In training each rank makes its own draws; the option `rank` replaces that of torch.distributed.
        """
        return Cells(self, gene_ids, **options)
