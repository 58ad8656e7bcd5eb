"""One token a gene."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tokenpipe.formats import components
from tokenpipe.formats.components import NO_UNKNOWN_TOKEN, Components
from tokenpipe.formats.folder import read_gene_folder
from tokenpipe.ops.decoder import Decoder
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.identifiers import Identifiers
from tokenpipe.ops.layout import Template, check_choice, check_count
from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.ops.wordpiece import WordPiece
from tokenpipe.ops.words import Words
from tokenpipe.tables import classes
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.prefixes import build_prefixes
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.cells import Cells
from tokenpipe.tokenizers.gene_options import GeneOptions, read_files
from tokenpipe.tokenizers.options import changed
from tokenpipe.tokenizers.saving import vocab_of
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import Vocab, VocabLike

PREFIX = "##"
LONGEST_WORD = 100
_IDENTIFIER = re.compile("[A-Z0-9]")  # a word that holds one of these is never split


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
        if isinstance(vocab, str | os.PathLike) and Path(vocab).is_dir():
            description = read_gene_folder(Path(vocab))
            more = GeneOptions.of({"annotation_tokens": options.get("annotation_tokens", ())}).annotation_tokens
            labels = list(dict.fromkeys([*description.options["annotation_tokens"], *more]))
            vocab, options = (
                vocab_of(description),
                changed(description.options, options | {"annotation_tokens": labels}),
            )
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
        genes = fitting.by_frequency(fitting.count_pieces(untrained, texts, min_freq))[:room]
        tokens = [*untrained.vocab, *(sorted(genes) if order == "sorted" else genes)]
        return fitting.trained(untrained, tokens, annotation_tokens=labels)

    def for_genes(self, gene_ids: Iterable[str], **options: Any) -> Cells:
        """The module that tokenizes cells whose columns are these genes. `options` replace the tokenizer's."""
        return Cells(self, gene_ids, **options)

    def _configure(self, vocab: Vocab, options: dict[str, Any]) -> None:
        options = read_files(options)
        named = GeneOptions.of({name: options.get(name, ()) for name in ["specials", "annotation_tokens"]})
        if new := [token for token in [*named.specials, *named.annotation_tokens] if token not in vocab]:
            vocab = Vocab(vocab)
            for token in dict.fromkeys(new):
                vocab.append_token(token)
        super()._configure(vocab, options)

    def _build_encoder(self, spec: Spec) -> Encoder:
        return _encoder(spec, classes.whitespace())

    def _build_presplit_encoder(self, spec: Spec) -> Encoder:
        return _encoder(spec, classes.unsplit())

    def _build_template(self, spec: Spec) -> Template:
        return Template(spec.optional("cls"), spec.optional("sep", "eos"), spec.optional("sep", "eos"))

    def _build_decoder(self, spec: Spec, encoder: Encoder) -> Decoder:
        first = [token or "" for token in spec.tokens]
        later = [token.removeprefix(PREFIX) if token.startswith(PREFIX) else f" {token}" for token in first]
        return spec.decoder(list(map(str.encode, first)), list(map(str.encode, later)))

    def _components(self, spec: Spec) -> Components:
        splitters = [components.split_by(classes.whitespace())]
        if not _has_pieces(spec):
            return Components([], splitters, components.word_level(spec.unknown_token))
        model = {"type": "WordPiece", "unk_token": spec.unknown_token or NO_UNKNOWN_TOKEN}
        model |= {"continuing_subword_prefix": PREFIX, "max_input_chars_per_word": LONGEST_WORD}
        decoder = {"type": "WordPiece", "prefix": PREFIX, "cleanup": False}
        return Components([], splitters, model, decoder, losses=["that an unknown gene is never split into pieces"])


def _has_pieces(spec: Spec) -> bool:
    return any(token.startswith(PREFIX) for token in spec.ordinary_ids())


def _encoder(spec: Spec, splitting: classes.Classes) -> Encoder:
    ordinary, labels = spec.ordinary_ids(), spec.label_ids()
    whole = build_lexicon({token.encode(): token_id for token, token_id in (ordinary | labels).items()})
    if not _has_pieces(spec):
        return spec.encoder(Words(splitting, whole, spec.unknown_id))
    # Without the tokens that hold a capital or a digit, no word that holds one can be covered.
    first = {token.encode(): token_id for token, token_id in ordinary.items() if not _IDENTIFIER.search(token)}
    later = {token[len(PREFIX) :]: token_id for token, token_id in first.items() if token.startswith(PREFIX.encode())}
    pieces = WordPiece(splitting, build_prefixes(first), build_prefixes(later), LONGEST_WORD, UNKNOWN)
    return spec.encoder(Identifiers(whole, pieces, spec.unknown_id))
