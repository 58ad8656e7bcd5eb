"""ONNX forms for operations whose stock translation is wrong on empty tensors, or slow in onnxruntime."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core as stock

OPSET = 18


def _any(self: Any) -> Any:
    flags = op.Cast(op.Cast(self, to=ir.DataType.BOOL), to=ir.DataType.UINT8)  # the greatest of no uint8 is 0
    return op.Cast(op.ReduceMax(flags, keepdims=False), to=ir.DataType.BOOL)


def _index(self: Any, indices: Any) -> Any:
    if len(self.shape) != 1 or indices[0].dtype == ir.DataType.BOOL:
        return stock.aten_index(self, indices)
    return (op.GatherElements if len(indices[0].shape) == 1 else op.Gather)(self, indices[0])


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.any.default: _any,
    torch.ops.aten.index.Tensor: _index,
}
