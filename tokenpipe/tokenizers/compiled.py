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
def outside_graph(method: Callable[..., dict[str, Tensor]], *arguments: Any, **options: Any) -> dict[str, Tensor]:
    """For Python's own objects, such as strings, which no graph can hold."""
    return method(*arguments, **options)


def in_graph(module: Any, tokenizer: Any, request: Request, rows: int, *tensors: Tensor | None) -> dict[str, Tensor]:
    """`module._from_tensors(request, *tensors)`, which gives so many rows."""
    watched = tokenizer._spec, tokenizer._marker.device, module.training  # if one changes, it is compiled anew
    options = (*request.layout,), (*request[1:],)  # the compiler cannot hand over named tuples
    call, keys, form = _describe(module, tensors[-1] is not None, *options, *watched)
    inputs = [None if tensor is None else tensor.detach() for tensor in tensors]
    return dict(zip(keys, _batch(inputs, rows, call, form), strict=True))


@torch.compiler.assume_constant_result
def _describe(module: Any, with_last: bool, layout: Any, rest: Any, *watched: Any) -> tuple[int, tuple[str, ...], str]:
    """The call's number, and the keys and the form of its batches, as one empty row shows them."""
    request = Request(Layout(*layout), *rest)
    batch = module._empty_row(request, with_last)
    is_fixed = request.layout.padding == "max_length" and request.layout.truncation != "none"
    form = {
        "device": str(batch["input_ids"].device),
        "least_width": batch["input_ids"].size(1),
        "dtypes": [str(tensor.dtype).removeprefix("torch.") for tensor in batch.values()],
        "shapes": [
            tensor.shape[1:] if is_fixed or key == "annotations" else [None, *tensor.shape[2:]]
            for key, tensor in batch.items()
        ],
    }
    _calls.append((weakref.ref(module), request))
    return len(_calls) - 1, tuple(batch), json.dumps(form)


# Spelt out, since torch 2.6 cannot infer it from `list[...]`.
_SCHEMA = "(Tensor?[] tensors, SymInt rows, SymInt call, str form) -> Tensor[]"


@torch.library.custom_op("tokenpipe::batch", mutates_args=(), schema=_SCHEMA)
def _batch(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    module, request = _calls[call]
    return list(module()._from_tensors(request, *tensors).values())  # type: ignore[union-attr]


@_batch.register_fake
def _batch_without_values(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    device, least_width, dtypes, shapes = json.loads(form).values()
    width = shapes[0][0] or torch.library.get_ctx().new_dynamic_size(min=least_width if rows > 0 else 0)
    return [
        torch.empty([rows, *(size or width for size in shape)], dtype=getattr(torch, dtype), device=device)
        for dtype, shape in zip(dtypes, shapes, strict=True)
    ]
