"""One token for k bases."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.stages.decoders.steps import Fuse
from tokenpipe.stages.models.kmers import Kmers
from tokenpipe.stages.pipeline import Steps
from tokenpipe.tables.alphabets import BASES, RNA_BASES, every_kmer
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.families.letters import LetterOptions, letter_model, t_or_u
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.vocab import VocabLike

LARGEST_K = 11


@dataclass(frozen=True)
class KmerOptions(LetterOptions):
    k: int = 6
    stride: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.k <= LARGEST_K:
            raise ValueError(f"k must be from 1 to {LARGEST_K}, not {self.k}.")
        if self.ambiguous in ("A", "C", "G", "T", "U"):
            raise ValueError('For k-mers, ambiguous cannot be a base. Use "N".')
        if self.stride not in (None, 1, self.k):
            raise ValueError(f"stride must be 1 (overlapping k-mers) or k (side by side), not {self.stride}.")

    @property
    def overlapping(self) -> bool:
        return self.stride == 1 and self.k > 1

    def steps(self, spec: Spec) -> Steps:
        bases = (RNA_BASES, BASES) if t_or_u(spec) == "U" else (BASES, RNA_BASES)
        return Steps(
            Kmers(self.k, self.overlapping, self.fold_case, letter_model(spec), bases if self.rna else bases[:1]),
            decoders=[] if self.overlapping else [Fuse()],
            shows_words=False,
            template=wrapping(spec.needed("cls", "bos"), spec.optional("sep", "eos"), spec.optional("sep")),
        )


class KmerTokenizer(Tokenizer):
    """K-mers side by side, as in the Nucleotide Transformer v2, or with `stride=1` overlapping, as in DNABERT.

    Without a `vocab`, the ids are those of that model.

    >>> KmerTokenizer(k=6).tokenize("ACGTGTACNTGCACGGA")
    ['ACGTGT', 'A', 'C', 'N', 'TGCACG', 'G', 'A']
    >>> KmerTokenizer(k=3, stride=1).tokenize("ACGTN")
    ['ACG', 'CGT', '[UNK]']
    >>> KmerTokenizer(k=3, rna=True).tokenize("AUGGCUAGA")
    ['AUG', 'GCU', 'AGA']
    """

    family = "kmer"
    options_class = KmerOptions

    def __init__(self, k: int = 6, stride: int | None = None, vocab: VocabLike | None = None, **options: Any) -> None:
        options |= {"k": k, "stride": stride}
        if vocab is None:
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
            warnings.warn("Every k-mer has an id, so min_freq has no effect. For fewer, pass vocab=.", stacklevel=2)
        return cls(specials=specials, **options)
