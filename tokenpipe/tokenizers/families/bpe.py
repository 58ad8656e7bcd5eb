"""BPE over bytes, as in GPT-2 and most language models since, or over characters, as in Llama 2 and Gemma."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from tokenpipe.core.checks import check_choice
from tokenpipe.core.files import StrPath
from tokenpipe.formats.bare_files import merging_options
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.hugging_face import prefix_space_changes
from tokenpipe.formats.standard_classes import read_merges
from tokenpipe.formats.tiktoken import read_tiktoken
from tokenpipe.stages.decoders import steps as decoding
from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.byte_level import ByteLevel
from tokenpipe.stages.pre_tokenizers.classes import Digits
from tokenpipe.stages.pre_tokenizers.metaspace import Metaspace
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.stages.stage import Step
from tokenpipe.tables.merges import Merge, MergesById, byte_alphabet
from tokenpipe.tables.patterns import EXPRESSIONS
from tokenpipe.tokenizers.families.extensible import ExtensibleTokenizer
from tokenpipe.tokenizers.families.subword import count_words, first_tokens
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.tokenizers.trainers.bpe import alphabet, learn_merges
from tokenpipe.vocab import VocabLike, as_vocab


@dataclass(frozen=True)
class BPEOptions(Options):
    same_ids = sampling_options = ("dropout",)
    replaced_by: ClassVar = {"pre_tokenizer": ["pattern", "digits", "add_prefix_space"]}

    merges: Sequence = ()  # each two tokens with a space between, or a pair if one holds a space
    pattern: str = "gpt2"
    digits: str | None = None
    add_prefix_space: bool = False
    ignore_merges: bool = False
    byte_level: bool | None = None  # by default, unless a `pre_tokenizer` is given that has no ByteLevel
    byte_fallback: bool = False
    fuse_unk: bool = False
    prefix: str = ""
    suffix: str = ""
    dropout: float = 0.0
    user_symbols: Sequence[str] = ()  # as in SentencePiece: found in the normalized text, and never merged

    @classmethod
    def parse(cls, given: dict[str, Any]) -> dict[str, Any]:
        return super().parse(given | {"merges": _merges(given["merges"])} if "merges" in given else given)

    @classmethod
    def completed(cls, options: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        return super().completed(options, prefix_space_changes(options, changes.get("add_prefix_space")) | changes)

    def to_plain(self) -> dict[str, Any]:
        return super().to_plain() | {"merges": tuple(self.merges)}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern.isidentifier() and self.pattern not in EXPRESSIONS:
            raise ValueError(f"pattern must be a regular expression or one of {[*EXPRESSIONS]}, not {self.pattern!r}.")
        if self.digits is not None:
            check_choice("digits", self.digits, ["individual", "runs"])
        if self.add_prefix_space and (self.pattern != "gpt2" or self.byte_level is False):
            raise ValueError('add_prefix_space goes only with pattern="gpt2" and bytes.')
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout is the chance that a merge is passed over, from 0 to 1, not {self.dropout}.")

    def steps(self, spec: Spec) -> Steps:
        splitters = self._own_splitting() if self.pre_tokenizer is None else self.given_splitting()
        is_byte_level = [isinstance(step, ByteLevel) for step in splitters]
        if self.byte_level is False and any(is_byte_level):
            raise ValueError("byte_level=False does not go with a pre_tokenizer that has ByteLevel.")
        is_plain = not (self.byte_fallback or self.fuse_unk or self.prefix or self.suffix)
        settings = self.byte_fallback, self.fuse_unk, self.prefix, self.suffix, self.dropout
        model = BPE(self.merges, self.ignore_merges, is_plain and is_byte_level[-1:] == [True], *settings)
        return Steps(model, [], splitters, self._own_decoders(any(is_byte_level)), symbols=self.user_symbols)

    def given_splitting(self) -> list[Step]:
        steps = super().given_splitting()
        lacks_bytes = self.byte_level and not any(isinstance(step, ByteLevel) for step in steps)
        return [*steps, ByteLevel(use_regex=False)] if lacks_bytes else steps

    def _own_splitting(self) -> list[Step]:
        steps: list[Step] = [Digits(self.digits == "individual")] if self.digits else []
        if self.pattern != "gpt2" or self.byte_level is False:
            steps.append(Split({"Regex": EXPRESSIONS.get(self.pattern, self.pattern)}))
        if self.byte_level is not False:
            steps.append(ByteLevel(self.add_prefix_space, use_regex=self.pattern == "gpt2"))
        return steps

    def _own_decoders(self, of_bytes: bool) -> list[decoding.Decoder]:
        decoders: list[decoding.Decoder] = []
        if self.prefix:
            decoders.append(decoding.WordPieceDecoder(self.prefix, cleanup=False))
        if any(isinstance(step, Metaspace) for step in self.given_splitting()):
            decoders.append(decoding.MetaspaceDecoder())
        if self.byte_fallback:
            decoders.append(decoding.ByteFallback())
        if of_bytes:
            decoders.append(decoding.ByteLevelDecoder())
        if self.suffix:
            spaces = decoding.ReplaceDecoder({"String": self.suffix}, " ")
            decoders += [decoding.Fuse(), spaces, decoding.StripDecoder(stop=1)]
        return decoders or [decoding.Fuse()]


class BPETokenizer(ExtensibleTokenizer):
    """Splits by a pattern, and merges the bytes of each piece. `merges` is merges.txt, or its lines, or pairs.

    In `train()`, each merge is passed over with the chance `dropout`.

    >>> tok = BPETokenizer(["a", "b", "Ġ", "ab", "Ġab"], ["a b", "Ġ ab"])
    >>> tok.tokenize("aab ab"), tok.decode([0, 3, 4])
    (['a', 'ab', 'Ġab'], 'aab ab')
    """

    family = "bpe"
    options_class = BPEOptions
    __jit_unused_properties__: ClassVar[list[str]] = ["merges"]

    def __init__(self, vocab: VocabLike, merges: StrPath | Iterable[str | Sequence[str]], **options: Any) -> None:
        vocab = as_vocab(vocab)
        merges = _merges(read_merges(merges) if isinstance(merges, str | os.PathLike) else merges)
        if evident := merging_options(vocab, merges, options):
            options = evident | BPEOptions.completed(evident, options)
        super().__init__(vocab, merges=merges, **options)

    @property
    def merges(self) -> tuple[Merge, ...]:
        """By rank. Each is two tokens with a space between, or a pair if one holds a space."""
        merges = self.row_encoder.spec.options.merges
        return merges.spelled if isinstance(merges, MergesById) else merges

    @classmethod
    def from_tiktoken(
        cls, path: StrPath, pattern: str, specials: Mapping[str, int] | Sequence[str] = (), **options: Any
    ) -> "BPETokenizer":
        """From tiktoken's file of ranks and its `pat_str`. `specials` without ids follow the last rank."""
        with refusing(path):
            _, tokens, _, found = read_tiktoken(path, pattern, specials)
        return cls(tokens, **found | cls.options_class.completed(found, options))

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        vocab_size: int = 30000,
        min_freq: int = 1,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "BPETokenizer":
        """`<|endoftext|>` as eos, the `specials`, the 256 bytes, and the merges of the commonest pairs.

        With `byte_level=False`, `<unk>` and the characters of the texts take the place of the bytes.
        """
        if "merges" in options:
            raise TypeError("fit learns the merges. To use your own, call BPETokenizer(vocab, merges).")
        roles, options = {"eos": "<|endoftext|>"}, options | {"merges": []}
        untrained = fitting.of_specials(cls, roles, specials, options)
        steps = untrained.row_encoder.spec.steps
        of_bytes = any(isinstance(step, ByteLevel) for step in steps.pre_tokenizers)
        if not of_bytes:
            untrained = fitting.of_specials(cls, roles | {"unk": "<unk>"}, specials, options)
        model = cast(BPE, steps.model)
        words = count_words(untrained, texts, vocab_size, min_freq)
        if model.reads_bytes:
            words = dict(zip(_in_byte_alphabet(words), words.values(), strict=False))
        affixes = model.continuing_subword_prefix, model.end_of_word_suffix
        first = first_tokens(untrained, alphabet(words, byte_alphabet() * of_bytes, *affixes), vocab_size)
        tokens, merges = learn_merges(words, first, vocab_size, min_freq, *affixes)
        has_spaces = " " in "".join(first)  # then a merge cannot be written as one line
        return fitting.trained(untrained, tokens, merges=merges if has_spaces else list(map(" ".join, merges)))


def _in_byte_alphabet(words: Iterable[str]) -> list[str]:
    """All at once, with the byte 0xFF between them, which UTF-8 never has."""
    data = "\udcff".join(words).encode(errors="surrogateescape")
    return codecs.charmap_decode(data, "strict", byte_alphabet())[0].split(byte_alphabet()[0xFF])


def _merges(merges: Iterable[Any]) -> Sequence[Any]:
    if isinstance(merges, MergesById):
        return merges
    merges, lines = tuple(merges), []
    if {*map(type, merges)} == {str}:
        return merges
    for merge in merges:
        if type(merge) is not str:
            if not (isinstance(merge, list | tuple) and len(merge) == 2):
                raise TypeError(f"Each of merges must be a string or a pair of tokens, not {merge!r:.60}.")
            line = " ".join(merge)
            merge = line if line.count(" ") == 1 else tuple(merge)
        lines.append(merge)
    return tuple(lines)
