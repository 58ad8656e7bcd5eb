"""The base of the two families for DNA and RNA: the reverse complement of a batch, and one-hot bases."""

from typing import TYPE_CHECKING, Any, Optional

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import TEXTS
from tokenpipe.inputs.texts import read_text
from tokenpipe.layout.layout import with_overrides
from tokenpipe.layout.one_hot import one_hot
from tokenpipe.layout.options import Overrides, refuse_windows
from tokenpipe.stages.strands import BaseChannels, OtherKmerStrand, OtherStrand
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder
from tokenpipe.tokenizers.families.letters import letter_ids, letter_model, t_or_u
from tokenpipe.tokenizers.spec import Spec

COMPLEMENTS = dict(zip("ACGTURYKMBVDHSWNXacgturykmbvdhswnx", "TGCAAYRMKVBHDSWNXtgcaayrmkvbhdswnx", strict=True))
_CHANNELS = {"A": 0, "C": 1, "G": 2, "T": 3, "U": 3}
_TEXT_LETTERS = 128  # a vocabulary with so many is one of bytes, as Evo's is, and not one of amino acids


class NucleotideTokenizer(Tokenizer):
    if TYPE_CHECKING:
        _other_strand: OtherStrand | OtherKmerStrand
        _channels: BaseChannels
        _bases_per_token: int

    @torch.jit.export
    def one_hot(
        self,
        sequences: list[str],
        max_length: Optional[int] = None,
        padding: Optional[str] = None,
        pad_to_multiple_of: Optional[int] = None,
        padding_side: Optional[str] = None,
        truncation: Optional[str] = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Rows x length x 4, in the order A C G T. N, any other character and padding are four zeros.

        There is one position for each character, and none for a special token. An option that is None is the
        tokenizer's own, and `max_length` counts bases.
        """
        given = Overrides(max_length, padding, pad_to_multiple_of, padding_side, truncation)
        options, device = with_overrides(self.row_encoder.layout, given).options, self.output_device()
        refuse_windows(options)
        if options.padding == "none":
            raise ValueError('one_hot gives one tensor, so its rows are padded. Pass padding="longest".')
        if max_length is None and options.max_length is not None and self._bases_per_token > 1:  # noqa: SIM102
            if options.truncation != "none" or options.padding == "max_length":
                raise ValueError("This tokenizer's max_length counts k-mers. Give one_hot a max_length in bases.")
        if not torch.jit.is_scripting():
            text = _as_text(sequences, dtype, device)
        else:
            text = Ragged.from_texts(sequences).to(work_device(device))
        bases = one_hot(text, self._channels.forward(text.offsets), options, dtype)
        return bases if bases.device == device else bases.to(device)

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

    def _attributes(self, encoder: TextEncoder) -> dict[str, Any]:
        options = encoder.spec.options
        size = getattr(options, "stride", 1) or options.k
        return super()._attributes(encoder) | {"_channels": _base_channels(encoder.spec), "_bases_per_token": size}


@torch.jit.unused
def _as_text(sequences: list[str], dtype: torch.dtype, device: torch.device) -> Ragged:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be one of torch's, such as torch.float32, not {dtype!r:.60}.")
    column, second = Columns(sequences).texts()
    if column.kind != TEXTS or second is not None:
        raise TypeError("one_hot takes one string of bases for each row, and not ids, lists or pairs.")
    return read_text(column.rows, device).rows


def _base_channels(spec: Spec) -> BaseChannels:
    """A character counts as the base that the tokenizer reads it as."""
    letters = _single_letters(spec)
    channels = np.zeros((256 * _are_nucleotides(letters), 4), bool)
    own = {letter: letter for letter in [*"ACG", t_or_u(spec) or "T", *letters]}  # k-mers may come without letters
    for letter, base in (own | dict(letter_model(spec).aliases)).items():
        if len(channels) and letter.isascii() and base.upper() in _CHANNELS:
            channels[ord(letter), _CHANNELS[base.upper()]] = True
    return BaseChannels(channels)


def _single_letters(spec: Spec) -> dict[str, int]:
    return {letter: token_id for letter, token_id in spec.vocabulary.ordinary_ids().items() if len(letter) == 1}


def _are_nucleotides(letters: dict[str, int]) -> bool:
    return len(letters) >= _TEXT_LETTERS or all(letter in COMPLEMENTS for letter in letters if letter.isalpha())


def other_strand(spec: Spec, kmer_ids: np.ndarray | None = None) -> OtherStrand:
    """For the vocabulary's letters, and for its k-mers, whose ids go by number and are negative where it has none.

    A token whose partner it lacks, such as R without Y, has an unknown one.
    """
    ids, unknown = letter_ids(spec), spec.role_ids["unk"]
    partners = COMPLEMENTS | ({"A": "U", "a": "u"} if "T" not in ids else {})
    letters = _single_letters(spec)
    complements = np.arange(len(spec.vocab), dtype=np.int32)
    complements[list(letters.values())] = [ids.get(partners.get(letter, letter), -1) for letter in letters]
    if kmer_ids is not None:
        # With an axis for each base, to transpose reverses a k-mer. In ATCG, a digit's partner is its neighbour.
        by_base = kmer_ids.reshape([4] * (len(kmer_ids).bit_length() // 2))
        other_ids = by_base.T[np.ix_(*[[1, 0, 3, 2]] * by_base.ndim)]
        complements[by_base[by_base >= 0]] = other_ids[by_base >= 0]
    if unknown is not None:
        complements[complements < 0] = unknown
    if (complements < 0).any() or not _are_nucleotides(letters):
        complements = complements[:0]
    stand_ins = {spec.role_ids[role] for role in ["unk", "mask", "blank"]}
    return OtherStrand(complements, set(spec.vocabulary.special_ids.values()) - stand_ins)
