"""A TorchScript file tokenizes a few texts while it loads, so that its first calls do not stall.

TorchScript optimizes a function during its first two calls, with all that the function could call copied in. For a
tokenizer that takes a second. But it copies nothing into a function that first ran during `__setstate__`. So it then
optimizes only the functions that a call reaches, and each of them once.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Optional, no_type_check

import torch
from torch import Tensor, nn

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.choice import engine
from tokenpipe.layout.options import OVERRIDABLE, Overrides

# They have to reach the steps that plain words skip.
_TEXTS = ["It's  3.5 Zqxjwvkz,\n<|a|> [a] <a>", "naïve e\u0301 日本語 한 😀", "ACGTN" * 30, ""]
_WINDOWS = Overrides(max_length=8, truncation="right", overlap=1)
_ALL_KEYS = Overrides(**{name: True for name in OVERRIDABLE if name.startswith("return_") and name != "return_tensors"})
_CALLS = [(None, Overrides()), (["A"], _ALL_KEYS), (None, _WINDOWS)]  # pairs, and options


class Samples(NamedTuple):
    values: Tensor  # for the pipeline, which refuses no text
    offsets: Tensor
    calls: list[tuple[list[str], Optional[list[str]], Overrides]]  # for the steps around it


def samples_for(call: Callable[[list[str], list[str] | None, Overrides], object]) -> Samples:
    """With only the calls that are accepted: a file cannot catch an error, and must always load."""
    text, accepted = Ragged.from_texts(_TEXTS), []
    for pairs, given in _CALLS:
        for texts in (["A " * 10], [""]):
            with suppress(ValueError), engine("torch"):
                call(texts, pairs, given)
                accepted.append((texts, pairs, given))
                break
    return Samples(text.values, text.offsets, accepted)


class WarmUp(nn.Module):
    """Holds an encoder a second time. Its state is that one module: `torch.jit.freeze` cannot copy any other state."""

    is_built: Optional[bool]  # None only while it is loaded from a file

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder, self.is_built = encoder, True

    @torch.jit.export
    @no_type_check  # TorchScript infers the state's type, which has no name in Python
    def __getstate__(self):
        if not torch.jit.is_scripting():
            return super().__getstate__()
        return self.encoder

    @torch.jit.export
    @no_type_check
    def __setstate__(self, state):
        if not torch.jit.is_scripting():
            return super().__setstate__(state)
        self.encoder, self.training = state, False
        if self.is_built is None:  # not in a copy, whose functions `torch.jit.freeze` goes on to rewrite
            self.encoder.warm_up()
        self.is_built = True
        return None
