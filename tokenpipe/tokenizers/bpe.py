"""Byte-level BPE: GPT-2, RoBERTa and most language models since."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.files import StrPath
from tokenpipe.formats import components
from tokenpipe.formats.components import NO_UNKNOWN_TOKEN, Components
from tokenpipe.formats.hugging_face import read_merges
from tokenpipe.ops.bpe import BPE, Rules
from tokenpipe.ops.decoder import Decoder
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import check_choice
from tokenpipe.tables import merges as tables
from tokenpipe.tables.patterns import EXPRESSIONS, digit_classes
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.subword import SubwordOptions, SubwordTokenizer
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
        alphabet = list(tables.byte_alphabet())
        model = untrained._train(texts, "BpeTrainer", vocab_size, min_freq, initial_alphabet=alphabet)
        return fitting.trained(untrained, Vocab(model["vocab"]), merges=_lines(model["merges"]))

    def _build(self, spec: Spec) -> dict[str, Any]:
        return super()._build(spec) | {"_meets_unknown": spec.on_unknown != "unk" and _lacks_bytes(spec)}

    def _build_encoder(self, spec: Spec) -> Encoder:
        options, ids = spec.options, spec.model_ids
        triples = tables.merge_ids(ids, options.merges)
        merges = tables.build_merges(ids, triples, tables.DROPPED if spec.on_unknown == "drop" else spec.unknown_id)
        digits = digit_classes(options.digits == "individual") if options.digits else None
        rules = Rules(options.pattern, digits, options.add_prefix_space, options.ignore_merges)
        whole = {
            spelling: ids[token]
            for token, spelling in zip(spec.tokens, spec.token_bytes, strict=True)
            if spelling and token in ids
        }
        return spec.encoder(BPE(rules, merges, triples, whole))

    def _build_decoder(self, spec: Spec, encoder: Encoder) -> Decoder:
        spellings = [data or (token or "").encode() for token, data in zip(spec.tokens, spec.token_bytes, strict=True)]
        for token in spec.added_tokens:
            if not token.in_model:  # it is text, even where it looks like the byte alphabet
                spellings[spec.vocab[token.content]] = token.content.encode()
        return spec.decoder(spellings, spellings)

    def _components(self, spec: Spec) -> Components:
        options, own_pattern = spec.options, spec.options.pattern == "gpt2"
        digits = {"type": "Digits", "individual_digits": options.digits == "individual"}
        split = {
            "type": "Split",
            "pattern": {"Regex": EXPRESSIONS[options.pattern]},
            "behavior": "Isolated",
            "invert": False,
        }
        byte_level = components.byte_level(options.add_prefix_space, use_regex=own_pattern)
        unknown = (
            None if spec.on_unknown == "drop" or not _lacks_bytes(spec) else spec.unknown_token or NO_UNKNOWN_TOKEN
        )
        model = {
            "type": "BPE",
            "unk_token": unknown,
            "ignore_merges": options.ignore_merges,
            "merges": list(options.merges),
        }
        steps = [*[digits] * bool(options.digits), *[split] * (not own_pattern), byte_level]
        return Components([], steps, model, components.byte_level(), self._offset_processors(spec))


def _lines(merges: Iterable[Any]) -> list[Any]:
    return [" ".join(merge) if isinstance(merge, list | tuple) else merge for merge in merges]


def _lacks_bytes(spec: Spec) -> bool:
    """If not, nothing is ever unknown."""
    return any(char not in spec.model_ids for char in tables.byte_alphabet())
