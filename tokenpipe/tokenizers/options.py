"""The options that every family takes. A family with more extends the class."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from typing import Any, Optional, TypeVar

import numpy as np
import torch

from tokenpipe.ops.layout import Layout, check_choice, check_count, check_layout
from tokenpipe.tokenizers.request import Request

GUESS: Any = ...  # for a role: look for it in the vocabulary, by its usual spellings
SomeOptions = TypeVar("SomeOptions", bound="Options")


@dataclass(frozen=True)
class AddedToken:
    """A string that is one token wherever it stands. All but the last field are as in `tokenizers`."""

    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = True
    in_model: bool = True  # False if it was appended to a trained vocabulary, and so is no piece of other words


@dataclass(frozen=True)
class Options:
    max_length: int | None = None
    padding: str = "longest"
    pad_to_multiple_of: int | None = None
    padding_side: str = "right"
    truncation: str = "right"
    dtype: torch.dtype = torch.int64
    max_batch_tokens: int = 1 << 28
    add_special_tokens: bool = True
    spaces: int = 0
    return_offsets: bool = False
    return_special_tokens_mask: bool = False
    return_token_type_ids: bool | None = None

    add_bos: bool = True
    add_eos: bool = True
    on_unknown: str | None = None
    parse_special_tokens: bool = False

    pad_token: str | None = GUESS
    unk_token: str | None = GUESS
    bos_token: str | None = GUESS
    eos_token: str | None = GUESS
    cls_token: str | None = GUESS
    sep_token: str | None = GUESS
    mask_token: str | None = GUESS
    edge_token: str | None = GUESS
    blank_token: str | None = None
    specials: Sequence[str] = ()  # special tokens without a role

    @classmethod
    def of(cls: type[SomeOptions], given: dict[str, Any]) -> SomeOptions:
        """Options from a caller's arguments, or from the plain data of `to_plain`."""
        kinds = {field.name: field.type for field in fields(cls)}
        check_names(given, kinds)
        return cls(**{name: _checked(name, value, kinds[name]) for name, value in given.items()})

    def added(self) -> Sequence[AddedToken]:
        return ()

    def labels(self) -> Sequence[str]:
        """Special tokens that are not added ones: only a model finds them in a text."""
        return ()

    def special(self, token: str) -> AddedToken:
        """How a special token is found in a text, unless `added` says."""
        return AddedToken(token, normalized=False)

    def to_plain(self) -> dict[str, Any]:
        plain = vars(self) | {"dtype": str(self.dtype).removeprefix("torch.")}
        return plain | {"added_tokens": list(map(asdict, self.added()))} if self.added() else plain

    def request(self, vocab_size: int) -> Request:
        layout = Layout(*(getattr(self, name) for name in Layout._fields))
        check_layout(layout, vocab_size)
        return Request(layout, *(getattr(self, name) for name in Request._fields[1:]))

    def __post_init__(self) -> None:
        check_count("spaces", self.spaces, 0)
        for name in ["max_length", "pad_to_multiple_of", "max_batch_tokens"]:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        if self.on_unknown is not None:
            check_choice("on_unknown", self.on_unknown, ["unk", "error", "drop"])


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
            raise TypeError(f"There is no option {name!r} here.{hint}")


def changed(options: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`options | changes`, except that a token which loses its role stays special."""
    result = options | changes
    roles = [name for name in result if name.endswith("_token")]
    displaced = {
        options[name] for name in roles if isinstance(options.get(name), str) and options[name] != result[name]
    }
    if displaced:
        result["specials"] = list(dict.fromkeys([*result.get("specials", ()), *sorted(displaced)]))
    return result


def _checked(name: str, value: Any, kind: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if kind is torch.dtype and isinstance(value, str):
        value = vars(torch).get(value, value)
    if kind is AddedToken and isinstance(value, dict):
        value = AddedToken(
            **{key: _checked(key, item, str if key == "content" else bool) for key, item in value.items()}
        )
    if getattr(kind, "__origin__", None) is Sequence:
        if isinstance(value, list | tuple):
            (item_kind,) = kind.__args__
            return tuple(
                item if type(item) is item_kind else _checked(f"each of {name}", item, item_kind) for item in value
            )
        raise TypeError(f"{name} must be a list, not {value!r:.60}.")
    if not isinstance(value, kind) or (isinstance(value, bool) and kind in (int, Optional[int])):
        raise TypeError(f"{name} must be {getattr(kind, '__name__', kind)}, not {value!r:.60}.")
    return value
