"""One token a base."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.formats.dna_classes import SPECIAL_TOKENS
from tokenpipe.formats.roles import usual_token
from tokenpipe.stages.decoders.steps import Fuse
from tokenpipe.stages.pipeline import Steps
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder
from tokenpipe.tokenizers.families.letters import ONLY_AMINO_ACIDS, LetterOptions, letter_ids, letter_model
from tokenpipe.tokenizers.families.strands import NucleotideTokenizer, other_strand
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike, as_vocab

RESERVED = "[RESERVED]"


@dataclass(frozen=True)
class DNAOptions(LetterOptions):
    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))
        return Steps(letter_model(spec), decoders=[Fuse()], shows_words=False, template=template)


class DNATokenizer(NucleotideTokenizer):
    """HybriDNA's ids: seven special tokens, then `alphabet`. A row is BOS ... SEP.

    >>> DNATokenizer()(["ACGT", "a"])["input_ids"].tolist()
    [[2, 7, 8, 9, 10, 1], [2, 7, 1, 4, 4, 4]]
    """

    family = "dna"
    options_class = DNAOptions

    complement_map: dict[int, int]  # empty unless the alphabet is of nucleotides

    def __init__(self, vocab: VocabLike | None = None, *, alphabet: str | None = None, **options: Any) -> None:
        if vocab is None:
            usual = "ACGUN" if options.get("rna") else "ACGTN"
            letters = list(usual if alphabet is None else alphabet)
            if not letters or len(set(letters)) < len(letters) or any(len(letter) != 1 for letter in letters):
                raise ValueError(f"An alphabet lists each of its letters once, unlike {alphabet!r}.")
            vocab = fitting.with_named_tokens([*SPECIAL_TOKENS, *letters], options)
        elif alphabet is not None:
            raise ValueError("Give a vocab or an alphabet, not both.")
        vocab = as_vocab(vocab)
        if "[SEP]" in vocab and usual_token("eos", vocab) is None:
            options.setdefault("eos_token", "[SEP]")
        if RESERVED in vocab:
            options["specials"] = list(dict.fromkeys([RESERVED, *LetterOptions.of(options).specials]))
        super().__init__(vocab, **options)

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "DNATokenizer":
        """The usual ids, the `specials`, and then, sorted, the letters that would have been unknown."""
        untrained = cls(specials=specials, **options)
        counts = fitting.count_characters(untrained, texts, 1)
        spec = untrained.row_encoder.spec
        if spec.options.rna is None and any(letter.upper() in ONLY_AMINO_ACIDS for letter in counts):
            spec = Spec(spec.vocab, spec.options.updated({"rna": False}))  # in a protein, U is a letter of its own
        known, fold_case = letter_ids(spec), spec.options.fold_case
        new: dict[str, int] = {}
        for letter in counts.keys() - known.keys():
            folded = letter.upper() if fold_case and letter.isascii() else letter
            new[folded] = new.get(folded, 0) + counts[letter]
        return fitting.trained(untrained, [*untrained.vocab, *sorted(fitting.frequent(new, min_freq))])

    def _attributes(self, encoder: TextEncoder) -> dict[str, Any]:
        strand = other_strand(encoder.spec)
        return super()._attributes(encoder) | {"complement_map": strand.complement_map(), "_other_strand": strand}
