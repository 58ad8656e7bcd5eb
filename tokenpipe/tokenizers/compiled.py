"""Under `torch.compile`, a call is one opaque operation, which runs as it would eagerly and so keeps the kernels.

Imported only while compiling, because these decorators load the compiler.
"""

import json
import weakref
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.ops.layout import Layout
from tokenpipe.tokenizers.request import Request

_calls: list[tuple[weakref.ref[Any], Request]] = []  # an operation takes no module, so it takes a place in this list


@torch.compiler.disable
def outside_graph(method: Callable[..., dict[str, Tensor]], *arguments: Any) -> dict[str, Tensor]:
    """For Python's own objects, such as strings, which no graph can hold."""
    return method(*arguments)


def in_graph(module: Any, tokenizer: Any, request: Request, rows: int, *tensors: Tensor | None) -> dict[str, Tensor]:
    """`module._from_tensors(request, *tensors)`, which gives so many rows."""
    given = tuple(tensor is not None for tensor in tensors)
    # The compiler watches all these arguments, and compiles anew if the tokenizer is changed or moved.
    options = (*request.layout,), (*request[1:],)  # it cannot hand over named tuples
    call, keys, form = _describe(module, tokenizer._spec, tokenizer._marker.device, given, *options)
    inputs = [None if tensor is None else tensor.detach() for tensor in tensors]
    return dict(zip(keys, _batch(inputs, rows, call, form), strict=True))


@torch.compiler.assume_constant_result
def _describe(module: Any, spec: Any, device: torch.device, given: tuple[bool, ...], layout: Any, rest: Any) -> Any:
    """The call's number, and the keys and forms of its batch, as a batch without rows shows them."""
    request = Request(Layout(*layout), *rest)
    is_fixed = request.layout.padding == "max_length" and request.layout.truncation != "none"
    batch = module._empty_batch(request, given)
    width = batch["input_ids"].size(1) if is_fixed else None
    forms = [
        (str(tensor.dtype).removeprefix("torch."), [tensor.size(1) if key == "annotations" else width, *tensor.shape[2:]])
        for key, tensor in batch.items()
    ]
    _calls.append((weakref.ref(module), request))
    return len(_calls) - 1, tuple(batch), json.dumps([str(device), forms])


@torch.library.custom_op("tokenpipe::batch", mutates_args=())
def _batch(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    module, request = _calls[call]
    return list(module()._from_tensors(request, *tensors).values())  # type: ignore[union-attr]


@_batch.register_fake
def _batch_without_values(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    device, forms = json.loads(form)
    width = forms[0][1][0] or _open_width()
    return [
        torch.empty([rows, *(size or width for size in sizes)], dtype=getattr(torch, dtype), device=device)
        for dtype, sizes in forms
    ]


def _open_width() -> Any:
    """Attention asks whether its input is wider than 1. Given a usual width, the compiler asserts such answers."""
    width = torch.library.get_ctx().new_dynamic_size()
    width.node.shape_env.set_real_tensor_prop_unbacked_vals(width.node.expr, 16)
    return width
