"""The names that transformers gives to a tokenizer's settings, and what each is here."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Optional, Union

from tokenpipe.core.checks import check_choice, check_integer
from tokenpipe.formats.configs import ROLE_KEYS
from tokenpipe.layout.layout import Layout


class Alias(NamedTuple):
    """An attribute that stands for an option. Both functions take the tokenizer first."""

    option: str
    to_option: Callable[[Any, Any], Any]
    read: Callable[[Any], Any]


def _renamed(option: str) -> Alias:
    return Alias(option, lambda _, value: value, lambda tokenizer: getattr(tokenizer, option))


def _id_of(role_key: str) -> Alias:
    def token(tokenizer: Any, token_id: Any) -> str | None:
        if token_id is None:
            return None
        token_id, tokens = check_integer(f"{role_key}_id", token_id), tokenizer.row_encoder.spec.vocabulary.tokens
        if not 0 <= token_id < len(tokens) or tokens[token_id] is None:
            raise ValueError(f"{role_key}_id must be the id of a token in the vocabulary, and {token_id} is not.")
        return tokens[token_id]

    return Alias(role_key, token, lambda tokenizer: getattr(tokenizer, role_key.replace("_token", "_id")))


def _truncation(tokenizer: Any, side: str) -> str:
    """To state the side that it has must not make a tokenizer cut that was told "error" or "none"."""
    check_choice("truncation_side", side, ["right", "left"])
    if side == "left" and (own := tokenizer.truncation).startswith("only_"):
        raise ValueError(
            f'To cut one text on the left, set tok.truncation = "left" and pass truncation="{own}" to a call.'
        )
    return tokenizer.truncation if side == tokenizer.truncation_side else side


def read_padding(padding: Union[str, bool, None]) -> Optional[str]:
    """A call's `padding` in our words."""
    if isinstance(padding, bool):
        return "longest" if padding else "none"
    if isinstance(padding, str):
        return "none" if padding == "do_not_pad" else padding
    return padding


def read_truncation(
    truncation: Union[str, bool, None], max_length: Optional[int], layout: Layout
) -> tuple[Optional[str], Optional[int]]:
    """A call's `truncation` in our words, and its `max_length`. With their words, that defaults to the model's."""
    if isinstance(truncation, bool):
        name = "longest_first" if truncation else "do_not_truncate"
    elif isinstance(truncation, str):
        name = truncation
    else:
        return truncation, max_length
    if name not in ["longest_first", "only_first", "only_second"]:
        return "none" if name == "do_not_truncate" else name, max_length
    if max_length is None and layout.options.max_length is None:
        max_length = layout.model_max_length
        if max_length is None and name == "longest_first":
            warnings.warn("Nothing is truncated, since there is no model_max_length. Pass max_length=.", stacklevel=2)
    return ("left" if layout.from_left else "right") if name == "longest_first" else name, max_length


def check_return_tensors(kind: Optional[str]) -> None:
    if kind is not None and kind != "pt":
        raise ValueError(f'A batch is of PyTorch tensors, so return_tensors can only be "pt", not "{kind}".')


ALIASES = {
    **{f"{key}_id": _id_of(key) for key in ROLE_KEYS},
    "truncation_side": Alias("truncation", _truncation, lambda tok: "left" if tok.truncation == "left" else "right"),
    "split_special_tokens": Alias(
        "parse_special_tokens", lambda _, splits: not splits, lambda tok: not tok.parse_special_tokens
    ),
    "add_bos_token": _renamed("add_bos"),
    "add_eos_token": _renamed("add_eos"),
    "additional_special_tokens": _renamed("specials"),
    "extra_special_tokens": _renamed("specials"),
    "do_lower_case": _renamed("lowercase"),
    "tokenize_chinese_chars": _renamed("split_cjk"),
}

# For the names that no option stands for.
ADVICE = {
    "max_len": "Did you mean max_length?",
    "model_input_names": "Use return_token_type_ids and return_special_tokens_mask.",
    "pad_token_type_id": "Padding always has the type id 0.",
    "clean_up_tokenization_spaces": 'Use decoding="tidy" for WordPiece, or else decoder=.',
    "additional_special_tokens_ids": "Use specials, a list of tokens.",
    "extra_special_tokens_ids": "Use specials, a list of tokens.",
    "special_tokens_map": "Use pad_token, eos_token and the like, and specials.",
    "added_tokens_decoder": "Use add_tokens().",
    "legacy": "Use normalizer= and pre_tokenizer=.",
    "stride": "Use overlap.",
    "return_overflowing_tokens": "Use overlap, which may be 0.",
    "return_offsets_mapping": "Use return_offsets.",
    "return_tensors": "Leave it out: a batch is always of tensors.",
    "use_fast": "Leave it out: there is one kind of tokenizer.",
    "trust_remote_code": "Leave it out: code from a folder or the hub is never run.",
}


def advice_on(name: str, options: Any) -> str | None:
    """What to use in the place of this name of transformers', among these `options`."""
    if name in ALIASES and ALIASES[name].option in options:
        return f"Use {ALIASES[name].option}."
    return ADVICE.get(name)
