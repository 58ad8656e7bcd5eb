"""Make text safe to show. This does not import torch, so the command line can use it at once."""

import unicodedata

_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian, Indic scripts and emoji


def visible(text: str, *, strict: bool = False) -> str:
    r"""`text` with escape sequences in place of control characters, which a terminal would obey and a browser hide.

    With `strict`, everything that is not printable is escaped, and a space is shown as `␣`.

    >>> print(visible("a b\n"), visible("a b\n", strict=True))
    a b\n a␣b\n
    """
    escaped = "".join(ascii(char)[1:-1] if _needs_escape(char, strict) else char for char in text)
    return escaped.replace(" ", "␣") if strict else escaped


def _needs_escape(char: str, strict: bool) -> bool:
    if strict:
        return not char.isprintable()
    return unicodedata.category(char) in _CONTROL_CATEGORIES and char not in _JOINERS
