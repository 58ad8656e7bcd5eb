"""The options that every family takes. A family with more extends the class."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Optional, TypeVar

import numpy as np
import torch

from tokenpipe.ops.layout import Layout, check_choice, check_count, check_layout
from tokenpipe.tokenizers.request import Request

GUESS: Any = ...  # for a role: look for it in the vocabulary, by its usual spellings
SomeOptions = TypeVar("SomeOptions", bound="Options")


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
        values = {}
        for name, value in given.items():
            if name not in kinds:
                hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, kinds, 1))
                raise TypeError(f"There is no option {name!r}.{hint}")
            values[name] = _checked(name, value, kinds[name])
        return cls(**values)

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"dtype": str(self.dtype).removeprefix("torch.")}

    def request(self, vocab_size: int) -> Request:
        layout = Layout(*(getattr(self, name) for name in Layout._fields))
        check_layout(layout, vocab_size)
        return Request(layout, *(getattr(self, name) for name in Request._fields[1:]))

    def __post_init__(self) -> None:
        check_count("spaces", self.spaces, 0)
        if self.on_unknown is not None:
            check_choice("on_unknown", self.on_unknown, ["unk", "error", "drop"])


def _checked(name: str, value: Any, kind: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if kind is torch.dtype and isinstance(value, str):
        value = vars(torch).get(value, value)
    if getattr(kind, "__origin__", None) is Sequence:
        if isinstance(value, list | tuple):
            return tuple(_checked(f"each of {name}", item, *kind.__args__) for item in value)
        raise TypeError(f"{name} must be a list, not {value!r:.60}.")
    if not isinstance(value, kind) or (isinstance(value, bool) and kind in (int, Optional[int])):
        raise TypeError(f"{name} must be {getattr(kind, '__name__', kind)}, not {value!r:.60}.")
    return value
