"""ONNX forms for operations whose stock translation is wrong on empty tensors, or slow in onnxruntime."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core as stock

OPSET = 18
INT64 = ir.DataType.INT64


def _any(self: Any) -> Any:
    flags = op.Cast(op.Cast(self, to=ir.DataType.BOOL), to=ir.DataType.UINT8)  # the greatest of no uint8 is 0
    return op.Cast(op.ReduceMax(flags, keepdims=False), to=ir.DataType.BOOL)


def _index(self: Any, indices: Any) -> Any:
    if len(self.shape) != 1 or indices[0].dtype == ir.DataType.BOOL:
        return stock.aten_index(self, indices)
    return (op.GatherElements if len(indices[0].shape) == 1 else op.Gather)(self, indices[0])


def _where(condition: Any, self: Any, other: Any) -> Any:
    if getattr(self, "dtype", None) != INT64 or getattr(other, "dtype", None) != INT64:
        return op.Where(condition, self, other)
    return op.Add(other, op.Mul(op.Cast(condition, to=INT64), op.Sub(self, other)))


def _shift_right(self: Any, other: Any) -> Any:
    """ONNX shifts only unsigned numbers. Adding 2**63 makes any int64 one, and keeps their order."""
    if self.dtype != INT64 or not isinstance(other, int) or not 0 < other < 64:
        return stock.aten_bitwise_right_shift_tensor_scalar(self, other)
    unsigned = op.Cast(op.Add(self, op.Constant(value_int=-(1 << 63))), to=ir.DataType.UINT64)
    shifted = op.BitShift(unsigned, ir.tensor(other, dtype=ir.DataType.UINT64), direction="RIGHT")
    return op.Sub(op.Cast(shifted, to=INT64), op.Constant(value_int=1 << (63 - other)))


def _at_most(self: Any, other: Any) -> Any:
    """The bounds that PyTorch derives for sizes can lie beyond int64."""
    return op.LessOrEqual(self, min(other, (1 << 63) - 1) if isinstance(other, int) else other)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.any.default: _any,
    torch.ops.aten.index.Tensor: _index,
    operator.le: _at_most,
    torch.ops.aten.where.self: _where,
    torch.ops.aten.__rshift__.Scalar: _shift_right,
}
