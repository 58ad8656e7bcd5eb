"""Working memory for kernels: one block that is handed out from front to back, and reused for each chunk of rows."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import I64, array_at

ALIGNMENT = 64


class OutOfScratch(Exception):
    """The caller has to try again with a larger block."""


def new_scratch(size: int) -> np.ndarray:
    """Its first item is the address of the first free byte. Pages cost nothing until they are used."""
    return np.empty(size // 8, np.int64)


@inline
def reset(scratch: np.ndarray) -> None:
    scratch[0] = np.int64(scratch.ctypes.data) + 8


@intrinsic
def take(_: Any, scratch: Any, count: Any, kind: Any) -> Any:
    """An array of `count` items of a NumPy type, whose values are not set."""
    array_type = types.Array(kind.dtype, 1, "C")

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        block = context.make_array(scratch)(context, builder, arguments[0])
        start = builder.and_(builder.add(builder.load(block.data), I64(ALIGNMENT - 1)), I64(-ALIGNMENT))
        end = builder.add(start, builder.mul(arguments[1], I64(kind.dtype.bitwidth // 8)))
        limit = builder.ptrtoint(builder.gep(block.data, [block.nitems]), I64)
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", end, limit)):
            context.call_conv.return_user_exc(builder, OutOfScratch)
        builder.store(end, block.data)
        return array_at(context, builder, array_type, start, arguments[1])

    return array_type(scratch, types.int64, kind), build
