"""A file's options are fixed, so whoever exports it has to hear that its rows can be too long for the model."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from tokenpipe.layout.layout import read_truncation


@contextmanager
def unenforced_limits(module: nn.Module) -> Iterator[list[int]]:
    """Collect the `model_max_length` of each tokenizer that is called in this block without a `max_length`."""
    limits: list[int] = []

    def watch(part: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = inspect.signature(part.forward).bind(*arguments, **options).arguments
        tokenizer = getattr(part, "tokenizer", part)
        max_length, truncation = (
            given.get(name) or options.get(name) or getattr(part, name) or getattr(tokenizer, name)
            for name in ["max_length", "truncation"]
        )
        if given.get("truncation") is not None:
            truncation, max_length = read_truncation(given["truncation"], max_length, tokenizer.row_encoder.layout)
        if tokenizer.model_max_length and max_length is None and truncation != "none":
            limits.append(tokenizer.model_max_length)

    with ExitStack() as hooks:
        for part in module.modules():
            if getattr(part, "input_kind", None) == "text":
                hooks.enter_context(part.register_forward_pre_hook(watch, with_kwargs=True))
        yield limits


def advice_on(limit: int) -> str:
    return (
        f"The exported file does not truncate, though the tokenizer's model takes at most {limit} tokens. "
        f'Before the export, set tok.max_length = {limit}, or tok.truncation = "none" if long rows are meant.'
    )
