"""The options that every family takes. A family with more extends the class."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, make_dataclass, replace
from typing import Any, ClassVar, Optional, TypeVar

import numpy as np
import torch

from tokenpipe.core.checks import check_choice, check_count, check_names
from tokenpipe.layout.options import CallOptions
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.vocab import Vocab

GUESS: Any = ...  # for a role: look for it in the vocabulary, by its usual spellings
SomeOptions = TypeVar("SomeOptions", bound="Options")

_CallOptions: Any = make_dataclass(
    "CallOptions",
    [(name, kind, CallOptions._field_defaults[name]) for name, kind in CallOptions.__annotations__.items()],
    frozen=True,
)


@dataclass(frozen=True)
class Options(_CallOptions):
    """A family overrides `steps`. The four methods after it are for families whose special tokens are unusual."""

    same_ids: ClassVar[Sequence[str]] = ()  # the family's own options that change no document's ids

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

    def steps(self, spec: Any) -> Steps:
        """`spec` is the `Spec` of these options, which knows the vocabulary and the ids of the roles."""
        raise NotImplementedError

    def added(self) -> Sequence[AddedToken]:
        return ()

    def labels(self) -> Sequence[str]:
        """Special tokens that are not added ones: only a model finds them in a text."""
        return ()

    def special(self, token: str) -> AddedToken:
        """How a special token is found in a text, unless `added` says."""
        return AddedToken(token, normalized=False)

    def extended(self, vocab: Vocab) -> Vocab:
        """The vocabulary with the tokens that these options append to it."""
        return vocab

    @classmethod
    def of(cls: type[SomeOptions], given: dict[str, Any]) -> SomeOptions:
        """Options from a caller's arguments, or from the plain data of `to_plain`."""
        return cls(**cls.parse(given))

    @classmethod
    def parse(cls, given: dict[str, Any]) -> dict[str, Any]:
        kinds = {field.name: field.type for field in fields(cls)}
        check_names(given, kinds)
        return {name: _checked(name, value, kinds[name]) for name, value in given.items()}

    def updated(self: SomeOptions, changes: dict[str, Any]) -> SomeOptions:
        """Only the changes are checked: the others may be long lists."""
        merged = changed(dict(vars(self)), changes)
        return replace(self, **self.parse({name: merged[name] for name in [*changes, "specials"]}))

    def to_plain(self) -> dict[str, Any]:
        plain = vars(self) | {"dtype": str(self.dtype).removeprefix("torch.")}
        return plain | {"added_tokens": list(map(asdict, self.added()))} if self.added() else plain

    def __post_init__(self) -> None:
        check_count("spaces", self.spaces, 0)
        for name in ["max_length", "pad_to_multiple_of", "max_batch_tokens"]:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        if self.on_unknown is not None:
            check_choice("on_unknown", self.on_unknown, ["unk", "error", "drop"])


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
        raise TypeError(f"{name} must be {_spelled(kind)}, not {value!r:.60}.")
    return value


def _spelled(kind: Any) -> str:
    return " | ".join("None" if part is type(None) else part.__name__ for part in getattr(kind, "__args__", [kind]))
