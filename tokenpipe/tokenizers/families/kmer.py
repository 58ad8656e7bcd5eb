"""One token for k bases."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from tokenpipe.formats.bare_files import stride_of
from tokenpipe.stages.decoders.steps import Fuse
from tokenpipe.stages.models.kmers import KmerLookup, Kmers
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.strands import OtherKmerStrand
from tokenpipe.tables.alphabets import BASES, RNA_BASES, every_kmer
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder
from tokenpipe.tokenizers.families.letters import LetterOptions, letter_ids, letter_model, synonyms, t_or_u
from tokenpipe.tokenizers.families.strands import NucleotideTokenizer, other_strand
from tokenpipe.tokenizers.options import GUESS
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike, as_vocab

LARGEST_K = 11


@dataclass(frozen=True)
class KmerOptions(LetterOptions):
    k: int = 6
    stride: int | None = None
    fuse_unknown: bool = False  # as the Nucleotide Transformer's own tokenizer does, which also skips whitespace

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.k <= LARGEST_K:
            raise ValueError(f"k must be from 1 to {LARGEST_K}, not {self.k}.")
        if self.ambiguous in ("A", "C", "G", "T", "U"):
            raise ValueError('For k-mers, ambiguous cannot be a base. Use "N".')
        if self.stride not in (None, 1, self.k):
            raise ValueError(f"stride must be 1 (overlapping k-mers) or k (side by side), not {self.stride}.")
        if self.fuse_unknown and self.overlapping:
            raise ValueError("fuse_unknown is for k-mers side by side. With stride=1, leave it out.")

    @property
    def overlapping(self) -> bool:
        return self.stride == 1 and self.k > 1

    def steps(self, spec: Spec) -> Steps:
        bases = (RNA_BASES, BASES) if t_or_u(spec) == "U" else (BASES, RNA_BASES)
        return Steps(
            Kmers(
                self.k,
                self.overlapping,
                self.fold_case,
                letter_model(spec),
                bases if synonyms(spec) else bases[:1],
                self.fuse_unknown,
            ),
            decoders=[] if self.overlapping else [Fuse()],
            shows_words=False,
            template=wrapping(spec.needed("cls", "bos"), spec.optional("sep", "eos"), spec.optional("sep")),
        )


class KmerTokenizer(NucleotideTokenizer):
    """K-mers side by side, as in the Nucleotide Transformer v2, or with `stride=1` overlapping, as in DNABERT.

    Without a `vocab`, the ids are those of that model. With DNABERT's `vocab`, the default stride is 1.

    >>> KmerTokenizer(k=6).tokenize("ACGTGTACNTGCACGGA")
    ['ACGTGT', 'A', 'C', 'N', 'TGCACG', 'G', 'A']
    >>> KmerTokenizer(k=3, stride=1).tokenize("ACGTN")
    ['ACG', 'CGT', '[UNK]']
    >>> KmerTokenizer(k=3, rna=True).tokenize("AUGGCUAGA")
    ['AUG', 'GCU', 'AGA']
    """

    family = "kmer"
    options_class = KmerOptions
    __jit_unused_properties__: ClassVar[list[str]] = [
        *getattr(NucleotideTokenizer, "__jit_unused_properties__", []),
        "complement_map",
    ]

    def __init__(self, k: int = 6, stride: int | None = GUESS, vocab: VocabLike | None = None, **options: Any) -> None:
        options |= {"k": k, "stride": None if stride is GUESS else stride}
        if vocab is not None and stride is GUESS:
            vocab = as_vocab(vocab)
            options["stride"] = stride_of(vocab, KmerOptions.of(options).k)
        elif vocab is None:
            parsed = KmerOptions.of(options)
            bases = RNA_BASES if parsed.rna else BASES
            if parsed.overlapping:
                tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *every_kmer(k, bases)]
            else:
                tokens = ["<unk>", "<pad>", "<mask>", "<cls>", "<eos>", "<bos>", *every_kmer(k, bases), *bases, "N"]
            vocab = fitting.with_named_tokens(tokens, options)
        super().__init__(vocab, **options)

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "KmerTokenizer":
        """`KmerTokenizer(specials=specials, **options)`: every k-mer has its id, so nothing is counted."""
        if min_freq not in (0, 1):
            raise ValueError("Every k-mer has an id, so leave min_freq out. For fewer k-mers, pass vocab=.")
        return cls(specials=specials, **options)

    @property
    def complement_map(self) -> dict[int, int]:
        """For each id, that of its reverse complement. It is made on request, since k-mers may be millions."""
        return self._other_strand.complement_map()

    def _attributes(self, encoder: TextEncoder) -> dict[str, Any]:
        spec, lookup = encoder.spec, cast(KmerLookup, encoder.pipeline.model)
        kmer_ids = np.where(lookup.kmers.ids == lookup.unknown_id, -1, lookup.kmers.ids)
        strand: Any = other_strand(spec, kmer_ids)
        if lookup.k > 1 and not lookup.overlapping:
            letters = letter_ids(spec)
            base_ids = [letters.get(base, -1) for base in (RNA_BASES if t_or_u(spec) == "U" else BASES)]
            strand = OtherKmerStrand(strand, lookup.k, kmer_ids, base_ids, len(spec.vocab), lookup.unknown_id)
        return super()._attributes(encoder) | {"_other_strand": strand}
