"""Loops and early returns in an export. Their functions get all tensors that vary as arguments.

`torch.cond` and `torch.while_loop` trace with Dynamo, which fails on a loop or a constant inside a branch. So the
functions are traced here, and handed to the operations behind those two.
"""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

import torch
from torch import Tensor, fx

_is_inner = ContextVar("tokenpipe_is_inner", default=False)  # while the function of a loop or a branch is traced


def loop(goes_on: Callable[..., Tensor], step: Callable[..., Any], state: tuple[Tensor, ...], *fixed: Tensor) -> Any:
    """The last state. Both functions take `*state, *fixed`, and only `step` may read a stage's tables."""
    if _is_real(state[0]):
        while goes_on(*state, *fixed):
            state = step(*state, *fixed)
        return state
    traced, constants = _trace(step, (*state, *fixed))
    count = len(state) + len(fixed)
    return torch.ops.higher_order.while_loop(lambda *now: goes_on(*now[:count]), traced, state, (*fixed, *constants))


def unless_empty(found: Tensor, function: Callable[..., Any], *arguments: Any) -> Any:
    """The flat tensor or tensors of `function(*arguments)`. If nothing is `found`, it is skipped and they are empty.

    `found` is one of the arguments, or else a mask: AOTInductor drops a tensor of which only the size is read.
    """
    if _is_real(found) or _is_inner.get():  # the ONNX exporter fails on an inner branch, if the file also has a loop
        return function(*arguments)
    varying = {place: each for place, each in enumerate(arguments) if isinstance(each, Tensor) and not _is_real(each)}

    def run(*tensors: Tensor) -> Any:
        results = function(*(dict(enumerate(arguments)) | dict(zip(varying, tensors, strict=True))).values())
        return [results] if isinstance(results, Tensor) else results

    traced, constants = _trace(run, tuple(varying.values()))
    dtypes = [result.meta["val"].dtype for result in traced.graph.output_node().args[0]]

    def skip(first: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
        return tuple(first.new_empty([0], dtype=dtype) for dtype in dtypes)

    is_any = found.any() if found.dtype == torch.bool else found.size(0) > 0
    results = torch.ops.higher_order.cond(is_any, traced, skip, (*varying.values(), *constants))
    return results if len(results) > 1 else results[0]


def _is_real(tensor: Tensor) -> bool:
    """As a stage's tables are. torch.compile also runs one real row, to learn the form of a batch."""
    return type(tensor) is Tensor


def _trace(function: Callable[..., Any], tensors: tuple[Tensor, ...]) -> tuple[Any, list[Tensor]]:
    """An inner graph can hold no tensors of its own. So this one takes them as its last arguments."""
    from torch._higher_order_ops.utils import reenter_make_fx  # slow to import
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    (inner := copy_context()).run(_is_inner.set, True)
    with disable_proxy_modes_tracing():
        trace = reenter_make_fx(lambda *given: tuple(inner.run(function, *given)))
        traced = trace(*(tensor.clone() for tensor in tensors))
    graph, constants = traced.graph, dict[Tensor, fx.Node]()
    last = graph.find_nodes(op="placeholder")[-1]
    for node in graph.find_nodes(op="get_attr"):
        constant = getattr(traced, node.target)
        if isinstance(constant, Tensor):
            if constant not in constants:
                with graph.inserting_after(last):
                    constants[constant] = last = graph.placeholder(f"constant_{len(constants)}")
            node.replace_all_uses_with(constants[constant])
            graph.erase_node(node)
    traced.recompile()
    return traced, list(constants)
