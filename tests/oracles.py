"""What each family does, in a few lines of plain Python."""

import re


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
    text = re.sub("[a-z]", lambda match: match[0].upper(), text)
    return re.sub("[RYSWKMBDHV]", "N", text) if ambiguous else text


def kmers(text, k):
    return re.findall(f"[ACGT]{{{k}}}|.", bases(text), re.DOTALL)


def overlapping_kmers(text, k):
    return [run[at : at + k] for run in re.split(r"[ \t-\r]", bases(text)) for at in range(len(run) - k + 1)]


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
