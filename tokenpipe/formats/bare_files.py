"""What a vocabulary and its merges show about their tokenizer, where no config says it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tokenpipe.formats.configs import with_usual_roles
from tokenpipe.formats.standard_classes import END_OF_WORD, Options, clip_options, openai_gpt_options
from tokenpipe.tables.alphabets import BASES, RNA_BASES, every_kmer
from tokenpipe.vocab import Vocab

_MARKER = re.compile(r"<.+>|\[.+\]")
_PUNCTUATION_AND_WORD = re.compile(r"[.(_] [a-z]{2}")  # a merge that GPT-2's pattern rules out
_STRAY_SHARE = 0.001  # of tokens that were appended by hand, and follow no rule
_DNABERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def ordinary_tokens(vocab: Vocab) -> list[str]:
    return [token for token in vocab if not _MARKER.fullmatch(token)]


def case_options(tokens: Collection[str]) -> Options:
    """A vocabulary without capitals was made from lower-cased text. If it has accents, that text kept them."""
    lower, capital = sum(map(str.islower, tokens)), sum(token != token.lower() for token in tokens)
    if lower == 0 or capital > _STRAY_SHARE * lower:
        return {"lowercase": False}
    accented = sum(map(_has_accent, (token for token in tokens if not token.isascii())))
    return {"lowercase": True} | ({"strip_accents": False} if accented > _STRAY_SHARE * lower else {})


def _has_accent(token: str) -> bool:
    return "Mn" in map(unicodedata.category, unicodedata.normalize("NFD", token))


def ends_words(merges: Sequence[Any]) -> bool:
    """Whether the merges mark the end of a word, and do not merely spell a tag of XML."""
    return 10 * sum(isinstance(merge, str) and merge.endswith(END_OF_WORD) for merge in merges) > len(merges)


def class_of_word_ends(vocab: Vocab) -> str | None:
    """For merges that mark the end of a word."""
    if "<|startoftext|>" in vocab:
        return "CLIPTokenizer"
    merged = [token for token in ordinary_tokens(vocab) if len(token.removesuffix(END_OF_WORD)) > 1]
    is_gpt1 = "<unk>" in vocab and case_options(merged)["lowercase"]
    return "OpenAIGPTTokenizer" if is_gpt1 and "<s>" not in vocab else None  # XLM's has that too


def fits_gpt2_pattern(merges: Iterable[Any]) -> bool:
    return sum(isinstance(merge, str) and bool(_PUNCTUATION_AND_WORD.match(merge)) for merge in merges) < 10


def merging_options(vocab: Vocab, merges: Sequence[Any], given: Options) -> Options:
    """The options for BPE that the files call for, beside those that were given."""
    says_splitting = any(given.get(name) is not None for name in ["pattern", "pre_tokenizer", "byte_level"])
    if "suffix" in given or not ends_words(merges):
        if not (says_splitting or fits_gpt2_pattern(merges)):
            raise ValueError(
                "These merges join punctuation to the word after it, so they were not made with GPT-2's pattern. "
                'Name theirs: pattern="cl100k_single_digits" for Qwen, "cl100k" for Llama 3, or "gpt2" if it is meant.'
            )
        return {}
    if says_splitting:
        return {"suffix": END_OF_WORD}
    if (name := class_of_word_ends(vocab)) is None:
        raise ValueError(
            f"These merges mark the end of a word with {END_OF_WORD}, but do not show how text is split into words. "
            'Say it, as in pre_tokenizer={"type": "WhitespaceSplit"}.'
        )
    config = with_usual_roles({"tokenizer_class": name})
    roles = {key: token for key, token in config.items() if key.endswith("_token") and token and token in vocab}
    return roles | (clip_options if name == "CLIPTokenizer" else openai_gpt_options)(roles)


def stride_of(vocab: Vocab, k: int) -> int | None:
    """1 for DNABERT's vocabulary, and None for one of k-mers side by side."""
    if k == 1 or "A" in vocab or len(vocab) < 4**k or not all(token in vocab for token in ["[CLS]", "[SEP]"]):
        return None
    first = vocab.get_itos()[: len(_DNABERT_SPECIALS) + 4**k]
    if any(first == [*_DNABERT_SPECIALS, *every_kmer(k, bases)] for bases in [BASES, RNA_BASES]):
        return 1
    if "A" * k not in vocab:  # it is for another k, which is reported later
        return None
    raise ValueError(
        "This vocabulary has no single bases, and does not show whether its k-mers overlap. "
        f"Pass stride=1 if they do, as in DNABERT, or stride={k} if they lie side by side, as codons do."
    )
