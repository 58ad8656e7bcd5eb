"""A module that is built from a description, and saves itself as one: folder, checkpoint and pickle."""

import inspect
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tokenpipe.core import forks
from tokenpipe.formats.description import Description, from_plain, has_its_checksum, to_json
from tokenpipe.formats.large_json import parse_saved
from tokenpipe.formats.standard_files import Contents
from tokenpipe.layout.options import CallOptions
from tokenpipe.layout.template import closing_of, opening_of
from tokenpipe.tokenizers.adapters.transformers_names import ALIASES, Alias, advice_on_missing
from tokenpipe.tokenizers.attributes import refuse_if_ignored
from tokenpipe.tokenizers.device import DeviceModule
from tokenpipe.tokenizers.encoders.tables import Tables
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder
from tokenpipe.tokenizers.options import GUESS, Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import TEMPLATE_OPTIONS
from tokenpipe.vocab import Vocab, VocabLike, as_vocab

# `repr` gives only their size.
_LONG_OPTIONS = "merges", "scores", "user_symbols", "added_tokens", "medians", "annotation_tokens"
_setting = forks.Lock()  # or of two options that are set at once, one could be lost


class SerializableModule(DeviceModule):
    """Each option is an attribute. To set one replaces the `row_encoder`, which holds all that follows from them."""

    family: ClassVar[str]
    options_class: ClassVar[type[Options]] = Options
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        *["vocab", "_derived", "_saved"],
        *["specials", "added_tokens", "merges", "scores", "user_symbols", "normalizer", "pre_tokenizer", "decoder"],
        *["named_specials", "chat_template", "audio"],
        *TEMPLATE_OPTIONS,
    ]
    # A scripted module would accept a new value, and go on with the old one.
    __constants__: ClassVar[list[str]] = [
        *CallOptions._fields,
        *["add_bos", "add_eos", "parse_special_tokens"],
        *["src_lang", "tgt_lang", "language", "task", "decoder_start_id", "first_position"],
    ]

    if TYPE_CHECKING:  # TorchScript reads the annotations that exist at run time, and knows none of these types
        vocab: Vocab
        row_encoder: TextEncoder
        _derived: list[str]  # the attributes that follow from the description
        _saved: tuple[Spec | None, bytes]

    def __init__(self, vocab: VocabLike, **options: Any) -> None:
        super().__init__()
        self._configure(as_vocab(vocab), self.options_class.of(options))

    def _attributes(self, encoder: TextEncoder) -> dict[str, Any]:
        """Those that follow from the description, besides the options."""
        role_ids = {f"{role}_id": token_id for role, token_id in encoder.layout.special._asdict().items()}
        vocabulary, options, template = encoder.spec.vocabulary, encoder.spec.options, encoder.layout.templates.single
        return role_ids | {
            "add_bos": bool(opening_of(template)) or options.add_bos,
            "add_eos": bool(closing_of(template)) or options.add_eos,
            "vocab": vocabulary.vocab,
            "vocab_size": vocabulary.size,
            "on_unknown": vocabulary.on_unknown,
        }

    def _configure(self, vocab: Vocab, options: Options) -> None:
        old = vars(self)["row_encoder"].tables if "row_encoder" in vars(self) else None
        spec = Spec(options.extended(vocab), options, old and old.vocabulary)
        encoder = TextEncoder(spec, old if old and old.serve(spec) else Tables(spec))
        derived = vars(spec.options) | self._attributes(encoder) | {"row_encoder": encoder, "_saved": (None, b"")}
        derived["__annotations__"] = _inherited_annotations(type(self))
        # Only now, so that a failure changes nothing. Children go in twice: `_modules` is slow to reach.
        children = {name: part.train(self.training) for name, part in derived.items() if isinstance(part, nn.Module)}
        self._modules.update(children)
        vars(self).update(derived, _derived=list(derived))

    def __setattr__(self, name: str, value: Any) -> None:
        if "row_encoder" not in vars(self) or name.startswith("_") or name == "training":
            return super().__setattr__(name, value)
        if alias := self._alias(name):
            vars(self).pop(name, None)  # an older pickle may hold it as a plain attribute
            name, value = alias.option, alias.to_option(self, value)
        options = self.row_encoder.spec.options
        is_ours = type(self).__module__.startswith("tokenpipe.")  # a user's subclass may read any attribute
        if is_ours and not hasattr(type(self), name) and (name in vars(options) or name not in self._derived):
            refuse_if_ignored(name, options)
        if name in vars(options):
            with _setting:
                self._configure(self.vocab, self.row_encoder.spec.options.updated({name: value}))
        elif name in self._derived:
            option = name.replace("_id", "_token") if name.endswith("_id") else "an option"
            raise AttributeError(f"{name} follows from the vocabulary and the options. Set {option} instead.")
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        alias = self._alias(name)
        if alias:
            return alias.read(self)
        try:
            return super().__getattr__(name)
        except AttributeError:
            if advice := advice_on_missing(name):
                raise AttributeError(
                    f"{type(self).__name__} has no {name}, which is transformers' name. {advice}"
                ) from None
            raise

    def _alias(self, name: str) -> Alias | None:
        alias = ALIASES.get(name)
        return alias if alias and alias.option in vars(self) and not hasattr(type(self), name) else None

    def _restore(self, saved: bytes, source: str) -> None:
        description = from_plain(parse_saved(saved, source), source)
        if description.family != self.family:
            raise ValueError(f"{source} holds a {description.family} tokenizer, not a {type(self).__name__}.")
        self._configure(vocab_of(description), self.options_class.of(description.options))

    def _as_json(self) -> bytes:
        spec, (saved_spec, saved) = self.row_encoder.spec, self._saved
        if saved_spec is not spec:
            saved = to_json(description_of(self.family, spec))
            self._saved = spec, saved
        return saved

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(self._as_json(), np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        # Averaging checkpoints leaves floats that are slightly off.
        saved = state.cpu().double().round().to(torch.uint8).numpy().tobytes()
        if saved != self._as_json():
            if not (has_its_checksum(saved) or saved.endswith(b"]}")):  # the first release wrote none
                raise ValueError(
                    "The checkpoint's tokenizer state is damaged. It is text in a uint8 tensor, so averaging "
                    'checkpoints in integers destroys it. Copy each "_extra_state" entry unchanged from one of them.'
                )
            self._restore(saved, "The checkpoint's tokenizer state")
        self._leave_meta(state.device)

    def __getstate__(self) -> dict[str, Any]:
        def without_derived(attributes: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in attributes.items() if name not in [*self._derived, "_derived"]}

        state = without_derived(super().__getstate__())
        return state | {"_modules": without_derived(self._modules), "description": self._as_json()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "description"})
        self._restore(state["description"], "The pickled tokenizer")

    def __repr__(self) -> str:
        options = self.row_encoder.spec.options
        changed = [
            f", {field.name}={f'<{len(value)}>' if field.name in _LONG_OPTIONS else repr(value)[:60]}"
            for field in fields(options)
            if (value := getattr(options, field.name)) != (None if field.default is GUESS else field.default)
        ]
        return f"{type(self).__name__}(vocab_size={self.row_encoder.layout.vocab_size}{''.join(changed)})"


def _inherited_annotations(cls: type) -> dict[str, Any]:
    """TorchScript would read only those of the nearest class that has any."""
    classes = reversed(cls.__mro__[: cls.__mro__.index(SerializableModule)])
    return {name: kind for base in classes for name, kind in inspect.get_annotations(base).items()}


def description_of(family: str, spec: Spec) -> Description:
    return Description(family, spec.vocabulary.tokens, spec.vocab.get_default_index(), spec.options.to_plain())


def contents_of(family: str, spec: Spec) -> Contents:
    return Contents(description_of(family, spec), replace(spec.steps, template=spec.template()), spec.vocabulary)


def vocab_of(description: Description) -> Vocab:
    vocab = Vocab(description.tokens)
    vocab.set_default_index(description.default_index)
    return vocab
