"""Byte-level BPE: GPT-2, RoBERTa and most language models since."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.core.checks import check_choice
from tokenpipe.core.files import StrPath
from tokenpipe.formats.hugging_face import read_merges
from tokenpipe.stages.decoders.steps import ByteLevelDecoder
from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.byte_level import ByteLevel
from tokenpipe.stages.pre_tokenizers.classes import Digits
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.tables.merges import byte_alphabet
from tokenpipe.tables.patterns import EXPRESSIONS
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.families.subword import SubwordOptions, SubwordTokenizer
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import Vocab, VocabLike


@dataclass(frozen=True)
class BPEOptions(SubwordOptions):
    merges: Sequence[str] = ()  # each two tokens with a space between
    pattern: str = "gpt2"
    digits: str | None = None
    add_prefix_space: bool = False
    ignore_merges: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("pattern", self.pattern, list(EXPRESSIONS))
        if self.digits is not None:
            check_choice("digits", self.digits, ["individual", "runs"])
        if self.add_prefix_space and self.pattern != "gpt2":
            raise ValueError('add_prefix_space goes only with pattern="gpt2".')

    def steps(self, spec: Spec) -> Steps:
        is_gpt2 = self.pattern == "gpt2"
        return Steps(
            BPE(self.merges, self.ignore_merges),
            pre_tokenizers=[
                *([Digits(self.digits == "individual")] if self.digits else []),
                *([] if is_gpt2 else [Split({"Regex": EXPRESSIONS[self.pattern]})]),
                ByteLevel(self.add_prefix_space, use_regex=is_gpt2),
            ],
            decoders=[ByteLevelDecoder()],
            trim_offsets=self.trim_offsets,
            template=self.given_template(spec),
        )


class BPETokenizer(SubwordTokenizer):
    """Splits by a pattern, and merges the bytes of each piece. `merges` is merges.txt, or its lines, or pairs.

    >>> tok = BPETokenizer(["a", "b", "Ġ", "ab", "Ġab"], ["a b", "Ġ ab"])
    >>> tok.tokenize("aab ab"), tok.decode([0, 3, 4])
    (['a', 'ab', 'Ġab'], 'aab ab')
    """

    family = "bpe"
    options_class = BPEOptions

    def __init__(self, vocab: VocabLike, merges: StrPath | Iterable[str | Sequence[str]], **options: Any) -> None:
        super().__init__(
            vocab, merges=read_merges(merges) if isinstance(merges, str | os.PathLike) else _lines(merges), **options
        )

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        vocab_size: int = 30000,
        min_freq: int = 1,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "BPETokenizer":
        """`<|endoftext|>` as eos, the `specials`, the 256 bytes, and what `tokenizers` learns (extra `hf`)."""
        untrained = fitting.of_specials(cls, {"eos": "<|endoftext|>"}, specials, options | {"merges": []})
        alphabet = list(byte_alphabet())
        model = untrained._train(texts, "BpeTrainer", vocab_size, min_freq, initial_alphabet=alphabet)
        return fitting.trained(untrained, Vocab(model["vocab"]), merges=_lines(model["merges"]))


def _lines(merges: Iterable[Any]) -> list[Any]:
    return [" ".join(merge) if isinstance(merge, list | tuple) else merge for merge in merges]
