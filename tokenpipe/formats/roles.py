"""The roles of special tokens, and how they are usually spelled."""

from collections.abc import Iterable

ROLES = ("pad", "unk", "bos", "eos", "cls", "sep", "mask", "edge", "blank")
_OTHER_SPELLINGS = {"bos": ["<s>", "<sos>", "<|endoftext|>"], "eos": ["</s>", "<|endoftext|>"]}


def usual_token(role: str, tokens: Iterable[str]) -> str | None:
    """The first of the tokens that is spelled like the role, in any case."""
    spellings = [f"<{role}>", f"[{role}]", *_OTHER_SPELLINGS.get(role, [])]
    return next((token for token in tokens if token.lower() in spellings), None)
