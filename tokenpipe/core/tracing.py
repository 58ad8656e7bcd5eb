"""What the definitions do differently while an export records them: no value, and no size, may steer Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

Assertions = list[tuple[Tensor, str]]

_collected: ContextVar[Assertions | None] = ContextVar("tokenpipe_assertions", default=None)


def is_traced() -> bool:
    if not torch.jit.is_scripting():
        return torch.compiler.is_compiling()
    return False


def surely_none(found: Tensor) -> bool:
    """Whether a stage can return early. An export cannot."""
    return False if is_traced() else found.size(0) == 0


def traced_size(count: Tensor) -> Any:
    size = torch.ops.aten._local_scalar_dense(count)  # `item` cannot be traced inside a branch
    torch._check(size >= 0)
    return size


def traced_width(width: Tensor, most: int) -> Any:
    """A model's code asks about its input's width, which has no value here: so say what is known of it.

    That it is at least 2 is what PyTorch assumes of any open size. The export takes that back afterwards.
    """
    size = width.item()
    torch._check(size >= 2)
    if most < 1 << 62:
        torch._check(size <= max(most, 3))
    return size


def assert_not(wrong: Tensor, problem: str) -> None:
    collected = _collected.get()
    if collected is None:
        torch._assert_async(~wrong, problem)
    else:
        collected.append((wrong, problem))


@contextmanager
def collecting(assertions: Assertions | None) -> Iterator[None]:
    """Put what `assert_not` is told into this list, for a format that has no assertions."""
    previous = _collected.set(assertions)
    try:
        yield
    finally:
        _collected.reset(previous)
