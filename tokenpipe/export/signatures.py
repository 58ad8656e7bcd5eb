"""Find out what a module takes."""

import inspect
from typing import Any

import torch
from torch import nn

from tokenpipe.collate.collator import Collator, exported_texts
from tokenpipe.export.cell_inputs import Counts
from tokenpipe.export.inputs import Inputs, Texts


def inputs_of(module: nn.Module, examples: Any) -> Inputs:
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"Export a tokenizer, a collator or a model, as it is in Python: not a {type(module).__name__}."
        )
    tokenizers: list[Any] = [part for part in module.modules() if hasattr(part, "row_encoder")]
    for part in tokenizers:
        if part.input_kind == "cells":
            return Counts(part, examples)
    if not tokenizers:
        raise TypeError(f"This {type(module).__name__} holds no tokenpipe tokenizer. Make one its attribute.")
    if isinstance(module, Collator):
        return Texts(tokenizers, *exported_texts(module, examples))
    parameters = inspect.signature(module.forward).parameters.values()
    required = [each for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]
    for number, each in enumerate(required[1:], 1):
        if number > 1 or not (each.annotation is each.empty or "str" in str(each.annotation)):
            raise TypeError(f"A file takes one list of texts, or two. Give forward's {each.name!r} a default.")
    return Texts(tokenizers, examples, len(required) == 2)
