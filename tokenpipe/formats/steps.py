"""Steps in the terms of tokenizer.json. Each kind of step is read and written here, once.

Most steps have the fields of their JSON form, and need only a name in a table. One of our own is written as the
standard steps that equal it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import singledispatch
from itertools import groupby
from os.path import commonprefix
from typing import Any

from tokenpipe.core.checks import check_names
from tokenpipe.stages.decoders import steps as decoders
from tokenpipe.stages.decoders.sentencepiece import SentencePieceDecoder
from tokenpipe.stages.decoders.steps import Join
from tokenpipe.stages.models.bpe import BPE
from tokenpipe.stages.models.characters import Characters
from tokenpipe.stages.models.identifiers import IDENTIFIER, Identifiers
from tokenpipe.stages.models.kmers import Kmers
from tokenpipe.stages.models.ngrams import Ngrams
from tokenpipe.stages.models.sentencepiece_words import SentencePieceWords
from tokenpipe.stages.models.unigram import Unigram
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.models.wordpiece import WordPiece
from tokenpipe.stages.normalizers.character_map import BertNormalizer, Lowercase, Nmt, PythonLowercase, StripAccents
from tokenpipe.stages.normalizers.forms import NFC, NFD, NFKC, NFKD
from tokenpipe.stages.normalizers.precompiled import Precompiled, SentencePieceCharsmap
from tokenpipe.stages.normalizers.prepend import Prepend
from tokenpipe.stages.normalizers.replace import Replace
from tokenpipe.stages.normalizers.strip import Strip
from tokenpipe.stages.pre_tokenizers.byte_level import ByteLevel, ByteLevelNormalizer
from tokenpipe.stages.pre_tokenizers.classes import (
    BertPreTokenizer,
    CharDelimiterSplit,
    Digits,
    SplitWords,
    Whitespace,
    WhitespaceSplit,
)
from tokenpipe.stages.pre_tokenizers.fixed_length import FixedLength
from tokenpipe.stages.pre_tokenizers.metaspace import Metaspace
from tokenpipe.stages.pre_tokenizers.punctuation import Punctuation
from tokenpipe.stages.pre_tokenizers.scripts import UnicodeScripts
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import unicode
from tokenpipe.tables.classes import SOLO, WORD

Component = dict[str, Any]
Written = Iterator[tuple[str, Any]]  # a part of tokenizer.json with a component, or LOSS or APPROXIMATION with a cause

NORMALIZER, PRE_TOKENIZER, MODEL, DECODER, LOSS = "normalizer", "pre_tokenizer", "model", "decoder", "loss"
APPROXIMATION = "approximation"  # where transformers does the same to that model's own files
NO_UNKNOWN_TOKEN = "<no unknown token>"  # to name a token that does not exist makes an unknown one an error
EACH_CHARACTER = r"[\s\S]"

_NORMALIZERS = BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Nmt, Precompiled, Prepend, Replace, Strip, StripAccents
_PRE_TOKENIZERS = (
    *(BertPreTokenizer, ByteLevel, CharDelimiterSplit, Digits, FixedLength, Metaspace, Punctuation, Split),
    *(UnicodeScripts, Whitespace, WhitespaceSplit),
)
KINDS: dict[str, dict[str, Any]] = {
    NORMALIZER: {kind.__name__: kind for kind in _NORMALIZERS} | {"ByteLevel": ByteLevelNormalizer},
    PRE_TOKENIZER: {kind.__name__: kind for kind in _PRE_TOKENIZERS},
    DECODER: {
        "BPEDecoder": decoders.BPEDecoder,
        "ByteFallback": decoders.ByteFallback,
        "ByteLevel": decoders.ByteLevelDecoder,
        "CTC": decoders.CTCDecoder,
        "Fuse": decoders.Fuse,
        "Metaspace": decoders.MetaspaceDecoder,
        "Replace": decoders.ReplaceDecoder,
        "Strip": decoders.StripDecoder,
        "WordPiece": decoders.WordPieceDecoder,
    },
}
# Steps that an option can name, and tokenizer.json cannot.
_OWN_KINDS: dict[str, dict[str, Any]] = {
    NORMALIZER: {"SentencePieceCharsmap": SentencePieceCharsmap},
    DECODER: {"SentencePiece": SentencePieceDecoder},
}
_NAMES = {kind: (part, name) for part, kinds in KINDS.items() for name, kind in kinds.items()}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}


class Unsupported(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"it uses {what}, which tokenpipe does not implement. Its ids could only be approximated.")


def flattened(component: Component | None) -> list[Component]:
    """A component's steps, with each Sequence opened."""
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component]
    (parts,) = (value for value in component.values() if isinstance(value, list))
    return [step for part in parts for step in flattened(part)]


def sequence(steps: Sequence[Component], key: str) -> Component | None:
    return None if not steps else steps[0] if len(steps) == 1 else {"type": "Sequence", key: list(steps)}


def plain_steps(part: str, component: Component | None) -> list[Component]:
    """A file's steps with all their fields, and without those that `tokenizers` ignores."""
    steps = [_read_step(part, step, ignores_others=True) for step in flattened(component)]
    return [{"type": _NAMES[type(step)][1]} | vars(step) for step in steps]


def read_steps(part: str, given: Component | Sequence[Component]) -> list[Any]:
    """From an option: one component, or a list of them."""
    components = [given] if isinstance(given, dict) else given
    try:
        return [_read_step(part, step, ignores_others=False) for each in components for step in flattened(each)]
    except (AttributeError, KeyError, TypeError) as error:
        example = f'{{"type": "{next(iter(KINDS[part]))}", ...}}'
        raise TypeError(f"{part} takes steps as tokenizer.json has them, such as {example}: {error}") from None


def _read_step(part: str, component: Component, ignores_others: bool) -> Any:
    name = component["type"]
    kind = KINDS[part].get(name) or _OWN_KINDS.get(part, {}).get(name)
    if kind is None:
        raise Unsupported(f"the {part} {name}")
    settings = {key: value for key, value in component.items() if key != "type"}
    if name == "Metaspace":  # as older files have it
        settings = {key: value for key, value in settings.items() if key != "str_rep" and value is not None}
        settings |= {} if settings.pop("add_prefix_space", True) else {"prepend_scheme": "never"}
    types: dict[str, Any] = {field.name: getattr(field.type, "__origin__", field.type) for field in fields(kind)}
    if not ignores_others:
        check_names(settings.keys() - (BYTE_LEVEL.keys() if name == "ByteLevel" else set()), types)
    for key in settings.keys() & types.keys():
        if not isinstance(settings[key], types[key]):
            raise TypeError(f"{name} cannot have {key}={settings[key]!r:.60}.")
    return kind(**{key: settings[key] for key in types if key in settings})


@singledispatch
def write_step(step: Any, vocabulary: Vocabulary) -> Written:
    part, name = _NAMES[type(step)]
    yield part, (BYTE_LEVEL if name == "ByteLevel" and part != NORMALIZER else {"type": name}) | vars(step)


@write_step.register
def _(step: Join, vocabulary: Vocabulary) -> Written:
    yield DECODER, {"type": "Replace", "pattern": {"Regex": r"\A"}, "content": step.joiner}
    yield DECODER, {"type": "Fuse"}
    yield DECODER, {"type": "Replace", "pattern": {"Regex": rf"\A[\s\S]{{{len(step.joiner)}}}"}, "content": ""}


@write_step.register
def _(step: SentencePieceDecoder, vocabulary: Vocabulary) -> Written:
    def whole(tokens: Sequence[str]) -> dict[str, str]:
        return {"Regex": rf"\A(?:{_any_of(tokens)})\z"}

    steps = [replacement(whole(step.control_symbols), "")] if step.control_symbols else []
    steps.append(replacement(whole([step.unk_piece]), step.unk_surface))
    steps += [{"type": "ByteFallback"}] * step.byte_fallback + [{"type": "Fuse"}]
    if step.strip != "none":
        steps.append(replacement({"Regex": r"\A▁+" if step.strip == "all" else r"\A▁"}, ""))
    for component in [*steps, replacement({"String": "▁"}, " ")]:
        yield DECODER, component
    if step.denormalizer:
        yield APPROXIMATION, "SentencePiece's denormalizer"


@write_step.register
def _(step: PythonLowercase, vocabulary: Vocabulary) -> Written:
    # The standard Lowercase has no rule for a final sigma.
    cased, ignorable = r"[\p{Cased}&&\P{Case_Ignorable}]", r"\p{Case_Ignorable}*+"
    final_sigma = {"Regex": rf"{cased}{ignorable}\KΣ(?!{ignorable}{cased})"}
    yield NORMALIZER, {"type": "Replace", "pattern": final_sigma, "content": "ς"}
    yield NORMALIZER, {"type": "Lowercase"}
    yield from _replacing(dict.fromkeys(step.without, ""))


@write_step.register
def _(step: SentencePieceCharsmap, vocabulary: Vocabulary) -> Written:
    if step.precompiled_charsmap:
        yield from write_step(Precompiled(step.precompiled_charsmap), vocabulary)
        yield APPROXIMATION, "how SentencePiece normalizes combining marks, Hangul jamo and user-defined symbols"


@write_step.register
def _(step: SplitWords, vocabulary: Vocabulary) -> Written:
    # Special tokens that count in any case get their own spelling back, and are then looked up like any word.
    specials = [token.content for token in vocabulary.matched_tokens if token.normalized and not token.single_word]
    specials.sort(key=len, reverse=True)
    yield from _replacing({token.lower(): token for token in specials})
    # The ranges are written out, since `\w` and `\s` mean other things to other libraries.
    classes = unicode.unpaged(step.classes.of_code)
    choices = [*map(re.escape, specials), unicode.one_of(classes == SOLO), unicode.one_of(classes == WORD) + "+"]
    yield _find_all("|".join(filter(None, choices)))


@write_step.register
def _(model: WordLevel, vocabulary: Vocabulary) -> Written:
    yield MODEL, {"type": "WordLevel", "unk_token": _unknown_token(vocabulary)}


@write_step.register
def _(model: Ngrams, vocabulary: Vocabulary) -> Written:
    yield from write_step(WordLevel(), vocabulary)
    yield LOSS, "ngrams"


@write_step.register
def _(model: SentencePieceWords, vocabulary: Vocabulary) -> Written:
    yield from write_step(WordLevel(), vocabulary)
    yield LOSS, f"{'byte_fallback' if model.byte_fallback else 'fuse_unk'} for words"


@write_step.register
def _(model: WordPiece, vocabulary: Vocabulary) -> Written:
    yield MODEL, {"type": "WordPiece", "unk_token": _unknown_token(vocabulary)} | vars(model)
    if isinstance(model, Identifiers):
        known = _prefix_tree(sorted(filter(IDENTIFIER.search, vocabulary.ordinary_ids())))
        unknown = rf"(?<!\S)(?!{known}(?!\S))\S*{IDENTIFIER.pattern}\S*"
        yield NORMALIZER, replacement({"Regex": unknown}, "\ufffd")  # which no piece covers


@write_step.register
def _(model: BPE, vocabulary: Vocabulary) -> Written:
    drops = vocabulary.on_unknown == "drop" or (model.reads_bytes and not model.meets_unknown(vocabulary))
    settings = {name: value for name, value in vars(model).items() if value and name not in ("reads_bytes", "dropout")}
    merges: list[Any] = [*model.merges]
    if not all(isinstance(merge, str) and not merge.startswith("#version") for merge in merges):  # a line of comment
        merges = [merge.split(" ") if isinstance(merge, str) else [*merge] for merge in merges]
    settings |= {"ignore_merges": model.ignore_merges, "merges": merges}
    yield MODEL, {"type": "BPE", "unk_token": None if drops else _unknown_token(vocabulary)} | settings


@write_step.register
def _(model: Unigram, vocabulary: Vocabulary) -> Written:
    listed = vocabulary.tokens[: max(vocabulary.model_ids.values(), default=-1) + 1]
    tokens = [listed[-1] or "" if token is None else token for token in listed]  # of equal tokens, the last counts
    vocab = [*map(list, zip(tokens, model.finite_scores(tokens), strict=True))]
    unknown = None if vocabulary.unknown_token is None else vocabulary.unknown_id
    yield MODEL, {"type": "Unigram", "unk_id": unknown, "byte_fallback": model.byte_fallback, "vocab": vocab}


@write_step.register
def _(model: Characters, vocabulary: Vocabulary) -> Written:
    yield from _replacing(model.aliases)
    yield _find_all(EACH_CHARACTER)
    yield from write_step(WordLevel(), vocabulary)


@write_step.register
def _(model: Kmers, vocabulary: Vocabulary) -> Written:
    yield from _replacing(model.characters.aliases)
    bases = "".join(sorted(model.bases[0]))
    if model.overlapping:
        yield from _overlapping_kmers(model.k, bases)
    elif model.fuse_unknown:
        letters = re.escape("".join(token for token in vocabulary.ordinary_ids() if len(token) == 1))
        yield _find_all(rf"[{bases}]{{{model.k}}}|[^{bases}{letters} \t-\r]+|[^ \t-\r]")
    else:
        yield _find_all(f"[{bases}]{{{model.k}}}|{EACH_CHARACTER}")
    yield from write_step(WordLevel(), vocabulary)


def _overlapping_kmers(k: int, bases: str) -> Written:
    """ACG becomes A|C|G|, then AC|CG|G|, and so on: in each round, a group takes the last letter of the next one."""
    letter, other = r"[^| \t-\r]", rf"[^{bases}| \t-\r]"
    yield NORMALIZER, replacement({"String": "|"}, "?")
    yield NORMALIZER, replacement({"Regex": f"(?<={letter})"}, "|")
    for known in range(k - 1):
        for last, taken in [*zip(bases, bases, strict=True), (other, "?")]:
            yield NORMALIZER, replacement({"Regex": rf"\|(?={letter * known}{last})"}, f"{taken}|")
    yield _find_all(rf"[{bases}]{{{k}}}|{letter}{{{k}}}\|")  # with its bar, a group is in no vocabulary


def _prefix_tree(strings: list[str]) -> str:
    """An expression for any of the sorted strings, which does not try them one by one."""
    branches = []
    for first, group in groupby(strings, lambda string: string[:1]):
        alike = list(group)
        shared = commonprefix(alike)  # noqa: RUF071 (these are no paths)
        branches.append(first and re.escape(shared) + _prefix_tree([string[len(shared) :] for string in alike]))
    return f"(?:{'|'.join(branches)})" if any(branches) else ""


def _unknown_token(vocabulary: Vocabulary) -> str:
    return NO_UNKNOWN_TOKEN if vocabulary.unknown_token is None else vocabulary.unknown_token


def replacement(pattern: dict[str, str], content: str) -> Component:
    return {"type": "Replace", "pattern": pattern, "content": content}


def isolating(strings: Sequence[str]) -> Component:
    return {"type": "Split", "pattern": {"Regex": _any_of(strings)}, "behavior": "Isolated", "invert": False}


def _any_of(strings: Sequence[str]) -> str:
    return "|".join(map(re.escape, sorted(strings, key=len, reverse=True)))


def _replacing(replacements: Mapping[str, str]) -> Written:
    for old, new in replacements.items():
        yield NORMALIZER, replacement({"String": old}, new)


def _find_all(expression: str) -> tuple[str, Component]:
    return PRE_TOKENIZER, {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Removed", "invert": True}
