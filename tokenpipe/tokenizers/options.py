"""The options that every family takes. A family with more extends the class."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, make_dataclass, replace
from itertools import repeat
from typing import Any, ClassVar, Optional, TypeVar

import numpy as np
import torch

from tokenpipe.core.checks import check_choice, check_count, check_names
from tokenpipe.formats.chat_templates import check_chat_templates
from tokenpipe.formats.model_files import AUDIO_KEYS, LAST_LABEL
from tokenpipe.formats.steps import PRE_TOKENIZER, read_steps
from tokenpipe.layout.options import LEAST, CallOptions
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.stage import Step
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tokenizers.adapters.transformers_names import advice_on
from tokenpipe.tokenizers.templates import TEMPLATE_OPTIONS, check_templates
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
    """A family overrides `steps`. Few need to override the five methods after it."""

    same_ids: ClassVar[Sequence[str]] = ()  # the family's own options that change no document's ids
    sampling_options: ClassVar[Sequence[str]] = ()  # those that make it draw its tokens in training
    # For `normalizer`, `pre_tokenizer` and `decoder`: the family's own options, which have no effect beside it.
    replaced_by: ClassVar[Mapping[str, Sequence[str]]] = {}

    add_bos: bool | None = None  # by default, as the template has it
    add_eos: bool | None = None
    on_unknown: str | None = None
    parse_special_tokens: bool | None = None  # by default they stay text, but see `encoders/special_tokens.py`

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
    added_tokens: Sequence[AddedToken] = ()

    # In the place of the family's own steps. The first three are as tokenizer.json has them, or lists of such.
    normalizer: dict | list | None = None
    pre_tokenizer: dict | list | None = None
    decoder: dict | list | None = None
    template: Sequence[str] = ()  # such as ["<s>", "$A", "</s>"], or that of a pair
    template_types: Sequence[int] = ()  # by default 1 from "$B" on
    single_template: Sequence[str] = ()  # where one text is not wrapped as a pair is
    single_template_types: Sequence[int] = ()
    trim_offsets: str | None = None

    model_max_length: int | None = None  # the model's limit, which cuts no row by itself
    chat_template: str | dict | None = None  # in Jinja, or several by their names
    named_specials: dict | None = None  # such as {"image_token": "<image>"}

    src_lang: str | None = None  # of mBART and NLLB: the language code in the template
    tgt_lang: str | None = None  # and that of a target of `Seq2Seq`
    language: str | None = None  # of Whisper
    task: str | None = None

    # What the model takes. `from_pretrained` reads these from its files.
    decoder_start_id: int | None = None
    first_position: int = 0
    audio: dict | None = None  # with some of AUDIO_KEYS

    def steps(self, spec: Any) -> Steps:
        """`spec` is the `Spec` of these options, which knows the vocabulary and the ids of the roles."""
        raise NotImplementedError

    def given_splitting(self) -> list[Step]:
        return read_steps(PRE_TOKENIZER, self.pre_tokenizer or [])

    def labels(self) -> Sequence[str]:
        """Special tokens that are not added ones: only a model finds them in a text."""
        return ()

    def buckets(self) -> int:
        """How many ids follow those of the vocabulary."""
        return 0

    def special(self, token: str) -> AddedToken:
        """How a special token is found in a text, unless `added_tokens` says."""
        return AddedToken(token, normalized=False)

    def extended(self, vocab: Vocab) -> Vocab:
        """The vocabulary with the tokens that these options append to it."""
        return vocab

    @classmethod
    def check_names(cls, given: dict[str, Any]) -> None:
        known = {field.name for field in fields(cls)}
        for name in given.keys() - known:
            if advice := advice_on(name, known):
                raise TypeError(f"There is no option {name!r} here. {advice}")
        check_names(given, known)

    @classmethod
    def of(cls: type[SomeOptions], given: dict[str, Any]) -> SomeOptions:
        """Options from a caller's arguments, or from the plain data of `to_plain`."""
        return cls(**cls.parse(given))

    @classmethod
    def parse(cls, given: dict[str, Any]) -> dict[str, Any]:
        cls.check_names(given)
        kinds = {field.name: field.type for field in fields(cls)}
        return {name: _checked(name, value, kinds[name]) for name, value in given.items()}

    def updated(self: SomeOptions, changes: dict[str, Any]) -> SomeOptions:
        """Only the changes are checked: the others may be long lists."""
        return replace(self, **self.parse(self.completed(dict(vars(self)), changes)))

    @classmethod
    def completed(cls, options: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """The changes to `options`, with those that follow from them."""
        follow = {"template": TEMPLATE_OPTIONS, "single_template": TEMPLATE_OPTIONS[2:], **cls.replaced_by}
        defaults = {field.name: field.default for field in fields(cls)}
        reset = {other: defaults[other] for name in follow if changes.get(name) is not None for other in follow[name]}
        roles = [name for name in changes if name.endswith("_token") and isinstance(options.get(name), str)]
        displaced = sorted({options[name] for name in roles if options[name] != changes[name]})
        if displaced:  # a token that loses its role stays special
            changes = changes | {
                "specials": list(dict.fromkeys([*(options | changes).get("specials", ()), *displaced]))
            }
        return reset | changes

    def without_effect(self) -> dict[str, str]:
        """The family's own options that given steps replace, each with a message that says so."""
        return {
            name: f"{name}= has no effect beside {part}=, which this tokenizer has. Say it there."
            for part, names in self.replaced_by.items()
            for name in names
            if getattr(self, part) is not None
        }

    def to_plain(self) -> dict[str, Any]:
        plain = vars(self) | {"dtype": str(self.dtype).removeprefix("torch.")}
        return plain | {"added_tokens": [vars(token).copy() for token in self.added_tokens]}

    def __post_init__(self) -> None:
        for name, least in (LEAST | {"decoder_start_id": LAST_LABEL, "first_position": 0}).items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.on_unknown is not None:
            check_choice("on_unknown", self.on_unknown, ["unk", "error", "drop"])
        if self.trim_offsets is not None:
            check_choice("trim_offsets", self.trim_offsets, ["all", "keep_prefix"])
        for name, token in (self.named_specials or {}).items():
            if not (isinstance(name, str) and isinstance(token, str)) or name in vars(self):
                raise ValueError(
                    f"named_specials maps names that are no options to tokens, unlike {name!r}: {token!r}."
                )
        check_names(self.audio or {}, AUDIO_KEYS)
        for name, value in (self.audio or {}).items():
            _checked(name, value, AUDIO_KEYS[name])
        check_templates(self)
        check_chat_templates(self.chat_template)
        for name, problem in self.without_effect().items():
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(problem)


def _checked(name: str, value: Any, kind: Any) -> Any:
    if type(value) is kind:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if kind in (float, float | None) and type(value) is int:
        value = float(value)
    if name in ("template", "single_template") and isinstance(value, str):
        value = value.split()
    if name in ("normalizer", "pre_tokenizer", "decoder", "named_specials", "chat_template", "audio"):
        value = copy.deepcopy(list(value) if isinstance(value, tuple) else value)
    if kind is torch.dtype and isinstance(value, str):
        value = vars(torch).get(value, value)
    if kind is AddedToken and isinstance(value, dict):
        value = AddedToken(
            **{key: _checked(key, item, str if key == "content" else bool) for key, item in value.items()}
        )
    if getattr(kind, "__origin__", None) is Sequence:
        if isinstance(value, list | tuple):
            (item_kind,) = kind.__args__
            return tuple(map(_checked, repeat(f"each of {name}"), value, repeat(item_kind)))
        raise TypeError(f"{name} must be a list, not {value!r:.60}.")
    if not isinstance(value, kind) or (isinstance(value, bool) and kind in (int, Optional[int])):
        raise TypeError(f"{name} must be {_spelled(kind)}, not {value!r:.60}.")
    return value


def _spelled(kind: Any) -> str:
    return " | ".join("None" if part is type(None) else part.__name__ for part in getattr(kind, "__args__", [kind]))
