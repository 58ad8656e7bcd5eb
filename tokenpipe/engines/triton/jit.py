"""How kernels are compiled and launched.

The host does not know how many items there are, only how many there can be. So it launches programs for that many,
and they read the true count from the device. No program reads what another one writes in the same launch, and
within a program a barrier stands between a store and any other use of its address.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from tokenpipe.jit.stamps import stamp

Kernel = Any
Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor

DEVICE_TYPE = "cpu" if triton.knobs.runtime.interpret else "cuda"
BLOCK_SIZE = 1024  # items of a program that does about the same for each
PIECES_AT_ONCE = 32  # one warp: lanes that loop wait for the slowest of them
MOST_PIECE_PROGRAMS = 1 << 15
MOST_ITEMS = (1 << 31) - (1 << 21)  # positions are int32, and a program may count past the end


class _StampedFunction(triton.JITFunction):
    @property
    def cache_key(self) -> str:
        """Triton's own has the source of the kernel and of what it calls, but not the value of `module.CONSTANT`."""
        return super().cache_key + stamp(self.fn.__module__)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Triton would compile anew for an integer that happens to be 1, or a multiple of 16."""
    integers = [name for name, kind in function.__annotations__.items() if kind is int or kind is tl.int64]
    jit = triton.jit if triton.knobs.runtime.interpret else _StampedFunction
    return jit(function, do_not_specialize=integers)


def inline(function: Callable[..., Any]) -> Kernel:
    """A part of other kernels."""
    return triton.jit(function)


def check_device(device: torch.device) -> None:
    if device.type != DEVICE_TYPE:
        raise RuntimeError(
            f'The triton engine cannot run on {device}. Move the tokenizer with .to("cuda"), and give it text.'
        )


def blocks(items: int) -> int:
    return -(-items // BLOCK_SIZE)


def for_blocks(kernel: Kernel, items: int, *arguments: Any) -> None:
    """Run a program for each block of so many items."""
    launch(kernel, blocks(items), *arguments, BLOCK=BLOCK_SIZE)


def for_pieces(kernel: Kernel, most: int, *arguments: Any) -> None:
    """Run a kernel whose programs take turns at the pieces, of which there are far fewer than `most` as a rule."""
    programs = min(-(-most // PIECES_AT_ONCE), MOST_PIECE_PROGRAMS)
    launch(kernel, programs, *arguments, LANES=PIECES_AT_ONCE, num_warps=1)


def launch(kernel: Kernel, programs: int, *arguments: Any, **options: int) -> None:
    # Triton goes by the current device, and not by the tensors'.
    with torch.cuda.device_of(next(argument for argument in arguments if isinstance(argument, Tensor))):
        if programs > 0:
            # There are no floats to fuse, but Triton 3.9 warns unless it is told.
            kernel[(programs,)](*arguments, **options, enable_fp_fusion=False)


@inline
def block_positions(BLOCK: tl.constexpr) -> Block:
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@inline
def any_lane(mask: Block) -> Block:
    return tl.max(mask.to(tl.int32), 0) != 0
