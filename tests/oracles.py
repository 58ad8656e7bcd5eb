"""What each family does, in a few lines of plain Python."""

import re
from itertools import pairwise
from unicodedata import category

import regex
import tokenizers


def cut(text, literals):
    """The text between the literals, and the literals, by turns."""
    longest_first = "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))
    return re.split(f"({longest_first})", text) if literals else [text]


def basic_english(text):
    text = text.lower().replace('"', "").replace("<br />", " ")
    return re.sub(r"(['.,()!?])", r" \1 ", re.sub("[;:]", " ", text)).split()


def caption(text):
    tokens = re.findall(r"\[mask\]|\[pad\]|\w+|[.,]", text.lower())
    return [Special(token.upper()) if token[0] == "[" else token for token in tokens]


def bases(text, ambiguous=False):
    text = re.sub("[a-z]", lambda match: match[0].upper(), text).replace("U", "T")
    return re.sub("[RYSWKMBDHV]", "N", text) if ambiguous else text


def kmers(text, k):
    return re.findall(f"[ACGT]{{{k}}}|.", bases(text), re.DOTALL)


def overlapping_kmers(text, k):
    return [run[at : at + k] for run in re.split(r"[ \t-\r]", bases(text)) for at in range(len(run) - k + 1)]


def wordpieces(text, vocab):
    """For cased text of Unicode 3.2."""
    kept = (char for char in text if char in "\t\n\r" or (category(char)[0] != "C" and char != "\ufffd"))
    alone = regex.compile(r"([\p{P}!-/:-@\[-`{-~\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ffff])")
    return cover(alone.sub(r" \1 ", "".join(kept)).split(), vocab)


def cover(words, vocab):
    tokens = []
    for word in words:
        pieces, rest = [], word if len(word) <= 100 else None
        while rest:
            prefix = "##" * bool(pieces)
            size = next((size for size in range(len(rest), 0, -1) if prefix + rest[:size] in vocab), 0)
            pieces, rest = [*pieces, prefix + rest[:size]], rest[size:] if size else None
        tokens += ["[UNK]"] if rest is None else pieces
    return tokens


def genes(text, vocab):
    """A word with a capital or a digit is an identifier."""
    parts = ([word] if word in vocab or re.search("[A-Z0-9]", word) else cover([word], vocab) for word in text.split())
    return [token for part in parts for token in part]


def byte_level(text):
    return tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(text)[0][0]


def bpe(text, expression, merges):
    ranks, tokens = {tuple(merge.split()): rank for rank, merge in enumerate(merges)}, []
    for piece in regex.findall(expression, text):
        symbols = list(byte_level(piece))
        while pairs := [(ranks[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in ranks]:
            _, at = min(pairs)
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        tokens += symbols
    return tokens


def by_model(model):
    """The model is that of `tokenizers`. It gets a whole text, in which ▁ opens the text and stands for each space."""

    def tokens(text):
        text = text.replace(" ", "▁")
        found = model.tokenize(text if text[:1] in "▁" else f"▁{text}")
        return [model.id_to_token(token.id) for token in found]

    return tokens


class Special(str):
    """A token that is meant as a control token."""


def with_specials(split, specials):
    def tokens(text):
        parts = cut(text, specials)
        return [token for i, part in enumerate(parts) for token in ([Special(part)] if i % 2 else split(part))]

    return tokens


def ids(tokens, vocab, specials, unknown):
    """`unknown` is None to drop."""
    found = [
        vocab[token] if isinstance(token, Special) or (token in vocab and token not in specials) else unknown
        for token in tokens
    ]
    return [token_id for token_id in found if token_id is not None]


def wrap(first, second, opening, middle, closing, max_length=None, truncation="right"):
    first, middle, second = list(first), middle if second is not None else [], list(second or [])
    spare_first = len(first) > len(second)
    while max_length is not None and len(opening + first + middle + second + closing) > max_length:
        longer = second if (len(second), spare_first) > (len(first), False) else first
        longer.pop(0 if truncation == "left" else -1)
    return opening + first + middle + second + closing


def pad(rows, value, width=None, side="right"):
    width = max(map(len, rows), default=0) if width is None else width
    return [
        [value] * (width - len(row)) + row if side == "left" else row + [value] * (width - len(row)) for row in rows
    ]
