"""Under `torch.compile`, a call is one opaque operation, which runs as it would eagerly and so keeps the kernels.

Imported only while compiling, because these decorators load the compiler.
"""

import json
import weakref
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

from tokenpipe.layout.batch import to_batch
from tokenpipe.layout.options import OVERRIDABLE, Overrides

_calls: list[tuple[weakref.ref[Any], str, dict[str, Any]]] = []  # an operation takes no module, only a place in here


@torch.compiler.disable
def outside_graph(method: Callable[..., dict[str, Tensor]], *arguments: Any, **options: Any) -> dict[str, Tensor]:
    """For Python's own objects, such as strings, which no graph can hold."""
    return method(*arguments, **options)


def in_graph(
    module: Any, tokenizer: Any, method: str, given: tuple[Any, ...], rows: int, *tensors: Tensor | None
) -> dict[str, Tensor]:
    """Call the module's `method` on the tensors, with these options. Its input has `rows` rows."""
    watched = tokenizer.row_encoder.spec, tokenizer._marker.device, module.training  # a change compiles it anew
    call, keys, form = _describe(module, method, given, tensors[-1] is not None, *watched)
    inputs = [None if tensor is None else tensor.detach() for tensor in tensors]
    return dict(zip(keys, _batch(inputs, rows, call, form), strict=True))


@torch.compiler.assume_constant_result
def _describe(
    module: Any, method: str, given: tuple[Any, ...], with_last: bool, *watched: Any
) -> tuple[int, tuple[str, ...], str]:
    """The call's number, and the keys and the form of its batches, as one empty row shows them."""
    rows = module.current_encoder().empty_row(Overrides(*given), with_last)
    batch, options = to_batch(rows), rows.layout.options
    is_fixed = options.padding == "max_length" and options.truncation != "none"
    form = {
        "device": str(module.output_device()),
        "has_windows": "row_index" in batch,
        "least_width": batch["input_ids"].size(1),
        "dtypes": [str(tensor.dtype).removeprefix("torch.") for tensor in batch.values()],
        "shapes": [
            tensor.shape[1:] if is_fixed or tensor.dim() == 1 or key in rows.per_row else [None, *tensor.shape[2:]]
            for key, tensor in batch.items()
        ],
    }
    named = {name: value for name, value in zip(OVERRIDABLE, given, strict=True) if value is not None}
    _calls.append((weakref.ref(module), method, named))
    return len(_calls) - 1, tuple(batch), json.dumps(form)


# Written out, since torch 2.6 cannot infer it from `list[...]`.
_SCHEMA = "(Tensor?[] tensors, SymInt rows, SymInt call, str form) -> Tensor[]"
# The host takes part in each call, which a CUDA graph's replay would skip. torch 2.6 has no tags.
_TAGS: dict[str, Any] = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


@torch.library.custom_op("tokenpipe::batch", mutates_args=(), schema=_SCHEMA, **_TAGS)
def _batch(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    module, method, options = _calls[call]
    return list(getattr(module(), method)(*tensors, **options).values())


@_batch.register_fake
def _batch_without_values(tensors: list[Optional[Tensor]], rows: int, call: int, form: str) -> list[Tensor]:
    device, has_windows, least_width, dtypes, shapes = json.loads(form).values()
    width = shapes[0][0] or torch.library.get_ctx().new_dynamic_size(min=least_width if rows > 0 else 0)
    count = torch.library.get_ctx().new_dynamic_size() if has_windows else rows
    return [
        torch.empty([count, *(size or width for size in shape)], dtype=getattr(torch, dtype), device=device)
        for dtype, shape in zip(dtypes, shapes, strict=True)
    ]
