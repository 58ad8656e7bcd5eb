"""The base of the two families for DNA and RNA: the reverse complement of a batch."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tokenpipe.stages.strands import OtherKmerStrand, OtherStrand
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.families.letters import letter_ids
from tokenpipe.tokenizers.spec import Spec

COMPLEMENTS = dict(zip("ACGTURYKMBVDHSWNXacgturykmbvdhswnx", "TGCAAYRMKVBHDSWNXtgcaayrmkvbhdswnx", strict=True))


class NucleotideTokenizer(Tokenizer):
    if TYPE_CHECKING:
        _other_strand: OtherStrand | OtherKmerStrand

    @torch.jit.export
    def reverse_complement(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The batch of the other strand, on the same device. Eager, a tensor of ids serves too.

        Special tokens and padding stay in place, except unk and mask, which stand for bases.
        """
        if not torch.jit.is_scripting():
            if isinstance(batch, Tensor) and batch.dim() > 0:
                return self._other_strand(batch)[0]
            if not isinstance(batch, dict):
                raise TypeError(f"reverse_complement takes a batch or a tensor of ids, not {type(batch).__name__}.")
        ids, sources = self._other_strand(batch["input_ids"])
        result = {"input_ids": ids}
        for name, tensor in batch.items():
            if name == "offset_mapping":
                result[name] = self._other_strand.offsets(batch["input_ids"], tensor)
            elif name == "word_ids":
                result[name] = tensor.flatten()[sources].view(tensor.shape)
            elif name in ["targets", "labels"] and tensor.shape == ids.shape:
                raise ValueError(f"The {name} would no longer fit. Take the reverse complement before making them.")
            elif name != "input_ids":
                result[name] = tensor
        return result


def other_strand(spec: Spec, kmer_ids: np.ndarray | None = None) -> OtherStrand:
    """For the vocabulary's letters, and for its k-mers, whose ids go by number and are negative where it has none.

    A token whose partner it lacks, such as R without Y, has an unknown one.
    """
    ids, unknown = letter_ids(spec), spec.role_ids["unk"]
    partners = COMPLEMENTS | ({"A": "U", "a": "u"} if "T" not in ids else {})
    letters = {letter: token_id for letter, token_id in spec.vocabulary.ordinary_ids().items() if len(letter) == 1}
    complements = np.arange(len(spec.vocab), dtype=np.int32)
    complements[list(letters.values())] = [ids.get(partners.get(letter, letter), -1) for letter in letters]
    if kmer_ids is not None:
        # With an axis for each base, to transpose reverses a k-mer. In ATCG, a digit's partner is its neighbour.
        by_base = kmer_ids.reshape([4] * (len(kmer_ids).bit_length() // 2))
        other_ids = by_base.T[np.ix_(*[[1, 0, 3, 2]] * by_base.ndim)]
        complements[by_base[by_base >= 0]] = other_ids[by_base >= 0]
    if unknown is not None:
        complements[complements < 0] = unknown
    if (complements < 0).any() or any(letter.isalpha() and letter not in partners for letter in letters):
        complements = complements[:0]
    stand_ins = {spec.role_ids[role] for role in ["unk", "mask", "blank"]}
    return OtherStrand(complements, set(spec.vocabulary.special_ids.values()) - stand_ins)
