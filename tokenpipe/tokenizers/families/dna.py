"""One token a base."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tokenpipe.formats.roles import usual_token
from tokenpipe.stages.decoders.steps import Fuse
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.strands import OtherStrand
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.families.letters import LetterOptions, letter_ids, letter_model
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.tokenizers.text_encoder import TextEncoder
from tokenpipe.vocab import VocabLike, as_vocab

RESERVED = "[RESERVED]"
SPECIAL_TOKENS = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", RESERVED, "[UNK]"]
COMPLEMENTS = dict(zip("ACGTURYKMBVDHSWNXacgturykmbvdhswnx", "TGCAAYRMKVBHDSWNXtgcaayrmkvbhdswnx", strict=True))


@dataclass(frozen=True)
class DNAOptions(LetterOptions):
    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))
        return Steps(letter_model(spec), decoders=[Fuse()], shows_words=False, template=template)


class DNATokenizer(Tokenizer):
    """HybriDNA's ids: seven special tokens, then `alphabet`. A row is BOS ... SEP.

    >>> DNATokenizer()(["ACGT", "a"])["input_ids"].tolist()
    [[2, 7, 8, 9, 10, 1], [2, 7, 1, 4, 4, 4]]
    """

    family = "dna"
    options_class = DNAOptions

    complement_map: dict[int, int]  # empty unless the alphabet is of nucleotides
    if TYPE_CHECKING:
        _other_strand: OtherStrand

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
        known, fold_case = letter_ids(spec), spec.options.fold_case
        new: dict[str, int] = {}
        for letter in counts.keys() - known.keys():
            folded = letter.upper() if fold_case and letter.isascii() else letter
            new[folded] = new.get(folded, 0) + counts[letter]
        return fitting.trained(untrained, [*untrained.vocab, *sorted(fitting.frequent(new, min_freq))])

    @torch.jit.export
    def reverse_complement(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The batch of the other strand, on the same device. Eager, a tensor of ids serves too.

        Special tokens and padding stay in place, except unk and mask, which stand for bases.
        """
        if len(self.complement_map) == 0:
            raise ValueError("This alphabet is not one of nucleotides, so it has no complement.")
        if not torch.jit.is_scripting():
            if isinstance(batch, Tensor) and batch.dim() > 0:
                return self._other_strand(batch)[0]
            if not isinstance(batch, dict):
                raise TypeError(f"reverse_complement takes a batch or a tensor of ids, not {type(batch).__name__}.")
        ids, sources = self._other_strand(batch["input_ids"])
        result = {"input_ids": ids}
        for name, tensor in batch.items():
            if name in ["offset_mapping", "word_ids"]:
                result[name] = tensor.flatten(0, 1)[sources].view(tensor.shape)
            elif name in ["targets", "labels"] and tensor.shape == ids.shape:
                raise ValueError(f"The {name} would no longer fit. Take the reverse complement before making them.")
            elif name != "input_ids":
                result[name] = tensor
        return result

    def _attributes(self, encoder: TextEncoder) -> dict[str, Any]:
        spec = encoder.spec
        complements = _complement_map(spec)
        stand_ins = {spec.role_ids[role] for role in ["unk", "mask", "blank"]}
        fixed_ids = set(spec.vocabulary.special_ids.values()) - stand_ins
        return super()._attributes(encoder) | {
            "complement_map": complements,
            "_other_strand": OtherStrand(complements, fixed_ids, len(spec.vocab)),
        }


def _complement_map(spec: Spec) -> dict[int, int]:
    ids = letter_ids(spec)
    partners = COMPLEMENTS | ({"A": "U", "a": "u"} if "T" not in ids else {})
    letters = {letter: token_id for letter, token_id in spec.vocabulary.ordinary_ids().items() if len(letter) == 1}
    if any(letter.isalpha() and letter not in partners for letter in letters):
        return {}
    # A code whose partner the alphabet lacks, such as R without Y, has an unknown one.
    unknown = spec.role_ids["unk"]
    pairs = {token_id: ids.get(partners.get(letter, letter), unknown) for letter, token_id in letters.items()}
    if None in pairs.values():
        return {}
    return {token_id: token_id for token_id in range(len(spec.vocab))} | pairs  # type: ignore[return-value]
