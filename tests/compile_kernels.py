"""A program: compile every Triton kernel for sm_90, with the arguments that real calls give it. It needs no GPU.

The calls run on the meta device, whose tensors have no values. So it also fails if the host ever reads one.
"""

import sys

import torch
import triton
from families import BYTE_TOKENS, MERGES, TRITON_CASES
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import tokenpipe as tp
from tokenpipe.engines.triton import jit

HOPPER = GPUTarget("cuda", 90, 32)
compiled = set()


def compile_only(kernel, *arguments, grid, warmup, **options):
    """The steps of `JITFunction.run` up to the launch."""
    backend = make_backend(HOPPER)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **options)
    options, signature, constants, attributes = kernel._pack_args(backend, options, *bound)
    assert triton.compile(ASTSource(kernel, signature, constants, attributes), HOPPER, options.__dict__).asm["cubin"]
    compiled.add(kernel)


jit.DEVICE_TYPE, triton.JITFunction.run = "meta", compile_only
flagged = tp.BPETokenizer(BYTE_TOKENS, MERGES, digits="runs", add_prefix_space=True)
flagged.add_tokens(["<x>"], lstrip=True, single_word=True)
strict = tp.WordTokenizer(["<pad>", "a"], truncation="error")
characters = tp.CharTokenizer.fit(["a"])
text = tp.Ragged(torch.empty(5000, dtype=torch.uint8), torch.empty(8, dtype=torch.int64)).to("meta")
fixed = {"max_length": 16, "padding": "max_length"}
left = {"truncation": "left", "padding_side": "left", "dtype": torch.int32}

for tok in [*(case.tok for case in TRITON_CASES), flagged, strict]:
    with tp.engine("triton"):
        assert tok.to("meta")(text, **fixed)["input_ids"].shape == (7, 16)
with tp.engine("triton"):
    flagged(text, text, **fixed, **left, return_token_type_ids=True, return_special_tokens_mask=True)
    tp.EdgePairs(flagged, **fixed, **left)(text)
    characters.to("meta")(text, **fixed, spaces=2)
    tp.MaskedLM(characters, **fixed)(text)

# A kernel takes BLOCK or LANES and returns nothing.
modules = [module for name, module in sys.modules.items() if name.startswith("tokenpipe.engines.triton.")]
functions = {value for module in modules for value in vars(module).values() if isinstance(value, triton.JITFunction)}
kernels = {f for f in functions if {"BLOCK", "LANES"} & set(f.arg_names) and f.signature.return_annotation is None}
assert kernels == compiled, kernels ^ compiled
