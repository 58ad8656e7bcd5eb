"""A module takes any attribute. So one that looks like a setting, and is none, is refused."""

from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches

from tokenpipe.tokenizers.adapters.transformers_names import ALIASES, advice_on
from tokenpipe.tokenizers.options import Options

_ARGUMENTS = {
    "device": "Call tok.to(device).",
    "alphabet": "Make a new tokenizer with it.",
    **dict.fromkeys(["min_freq", "max_size"], "Pass it to fit."),
    **dict.fromkeys(["skip_special_tokens", "collapse"], "Pass it to decode."),
}


def refuse_if_ignored(name: str, options: Options) -> None:
    """`name` is about to be set on a tokenizer that has these options."""
    if problem := options.without_effect().get(name):
        raise ValueError(problem)
    if name not in vars(options) and (advice := _advice(name, options)):
        raise AttributeError(f"{name} is no option of this tokenizer, so to set it would have no effect. {advice}")


def _advice(name: str, options: Options) -> str | None:
    if advice := advice_on(name, vars(options)) or _ARGUMENTS.get(name):
        return advice
    if name in ALIASES or name in _names_in_any_family(Options):
        return "It belongs to another family. To change how a text is read, set normalizer or pre_tokenizer."
    for close in get_close_matches(name, [*vars(options), *ALIASES], 1, cutoff=0.85):
        return f"Did you mean {close}?"
    if name.endswith(("_token", "_token_id")):
        return f"Set named_specials = {{{name.removesuffix('_id')!r}: token}}."
    return None


def _names_in_any_family(kind: type[Options]) -> Iterator[str]:
    yield from (field.name for field in fields(kind))
    for subclass in kind.__subclasses__():
        yield from _names_in_any_family(subclass)
