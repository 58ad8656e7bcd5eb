"""A module that is built from a description, and saves itself as one: folder, checkpoint and pickle."""

import inspect
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tokenpipe.files import parse_json
from tokenpipe.formats.description import Description, from_plain, to_json
from tokenpipe.tokenizers.device import DeviceModule
from tokenpipe.tokenizers.options import GUESS, Options, changed
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import Vocab, VocabLike, as_vocab

_LONG_OPTIONS = ("merges", "added_tokens", "medians", "annotation_tokens")  # `repr` gives only their size


class Described(DeviceModule):
    """Each option is an attribute, and to set one rebuilds the tables."""

    family: ClassVar[str]
    options_class: ClassVar[type[Options]] = Options
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        "vocab",
        "_spec",
        "_built",
        "_cache",
        "specials",
        "added_tokens",
        "merges",
        "template",
        "template_types",
    ]

    if TYPE_CHECKING:  # TorchScript reads the annotations that exist at run time, and knows none of these types
        vocab: Vocab
        _spec: Spec
        _built: list[str]  # the attributes that derive from the description
        _cache: dict[Any, Any]  # and what does so on demand

    def __init__(self, vocab: VocabLike, **options: Any) -> None:
        super().__init__()
        self._configure(as_vocab(vocab), options)

    def _build(self, spec: Spec) -> dict[str, Any]:
        """The attributes that derive from the description. Must not change `self`."""
        raise NotImplementedError

    def _configure(self, vocab: Vocab, options: dict[str, Any]) -> None:
        spec = Spec(vocab, self.options_class.of(options))
        built = vars(spec.options) | self._build(spec) | {"vocab": vocab, "_spec": spec, "_cache": {}}
        built["__annotations__"] = _inherited_annotations(type(self))
        # Only now, so that a failure changes nothing. Children go in twice: `_modules` is slow to reach.
        for name in built.keys() & self._modules.keys():
            del self._modules[name]
        vars(self).update(built, _built=list(built))
        self._modules.update(
            {name: part.train(self.training) for name, part in built.items() if isinstance(part, nn.Module)}
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if "_spec" in vars(self) and name in vars(self._spec.options):
            self._configure(self.vocab, changed(vars(self._spec.options), {name: value}))
        elif name in vars(self).get("_built", ()) and not name.startswith("_"):
            raise AttributeError(f"{name} follows from the vocabulary and the options. Set an option instead.")
        else:
            super().__setattr__(name, value)

    def _describe(self) -> Description:
        spec = self._spec
        return Description(self.family, spec.tokens, spec.vocab.get_default_index(), spec.options.to_plain())

    def _restore(self, saved: bytes, source: str) -> None:
        description = from_plain(parse_json(saved.decode(errors="replace"), source), source)
        if description.family != self.family:
            raise ValueError(f"{source} holds a {description.family} tokenizer, not a {type(self).__name__}.")
        self._configure(vocab_of(description), description.options)

    def _saved(self) -> bytes:
        if "saved" not in self._cache:
            self._cache["saved"] = to_json(self._describe())
        return self._cache["saved"]

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(self._saved(), np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        # Averaging checkpoints leaves floats that are a hair off.
        saved = state.cpu().double().round().to(torch.uint8).numpy().tobytes()
        if saved != self._saved():
            self._restore(saved, "The checkpoint's tokenizer state")
        self._leave_meta(state.device)

    def __getstate__(self) -> dict[str, Any]:
        def without_built(attributes: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in attributes.items() if name not in [*self._built, "_built"]}

        state = without_built(super().__getstate__())
        return state | {"_modules": without_built(self._modules), "description": self._saved()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "description"})
        self._restore(state["description"], "The pickled tokenizer")

    def __repr__(self) -> str:
        options = self._spec.options
        changed = [
            f", {field.name}={f'<{len(value)}>' if field.name in _LONG_OPTIONS else repr(value)[:60]}"
            for field in fields(options)
            if (value := getattr(options, field.name)) != (None if field.default is GUESS else field.default)
        ]
        return f"{type(self).__name__}(vocab_size={len(self.vocab)}{''.join(changed)})"


def _inherited_annotations(cls: type) -> dict[str, Any]:
    """TorchScript would read only those of the nearest class that has any."""
    classes = reversed(cls.__mro__[: cls.__mro__.index(Described)])
    return {name: kind for base in classes for name, kind in inspect.get_annotations(base).items()}


def vocab_of(description: Description) -> Vocab:
    vocab = Vocab(description.tokens)
    vocab.set_default_index(description.default_index)
    return vocab
