"""Record a module's stock operations as a graph of tensors, whose sizes are all left open."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from inspect import Parameter, Signature
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from tokenpipe.core.tracing import Assertions, collecting
from tokenpipe.engines.choice import engine
from tokenpipe.export.inputs import Arguments, Inputs


class _OnTensors(nn.Module):
    def __init__(self, module: nn.Module, inputs: Inputs, assertions: Assertions | None) -> None:
        super().__init__()
        self.model = module

        def forward(*tensors: Tensor) -> Any:
            with collecting(assertions):
                outputs = plain(module(*inputs.arguments(*tensors)))
            if assertions is None:
                return outputs
            leaves = [leaf for leaf in pytree.tree_leaves(outputs) if leaf is not None]
            results = [torch.tensor(leaf) if isinstance(leaf, int | float) else leaf for leaf in leaves]
            return results, [wrong for wrong, _ in assertions]

        # An export names its inputs after the parameters.
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in inputs.dimensions]
        forward.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward


def plain(outputs: Any) -> Any:
    """Classes of outputs, such as transformers' own, would have to be imported wherever the file is loaded."""
    if isinstance(outputs, Mapping):
        return {key: plain(value) for key, value in outputs.items()}
    if isinstance(outputs, tuple):
        return tuple(map(plain, outputs))
    return list(map(plain, outputs)) if isinstance(outputs, list) else outputs


def trace(module: nn.Module, inputs: Inputs, example: Arguments, assertions: Assertions | None = None) -> Any:
    """The exported program. Given a list for its assertions, it makes none, and returns their conditions last."""
    if torch.__version__ < "2.13":
        raise ValueError(f"that needs PyTorch 2.13 or later, and this is {torch.__version__}.")
    tensors = inputs.tensors(*example)
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in tensors)
    with engine("torch"):
        outputs = module(*example)  # builds the tables that only the definitions need
        if any(isinstance(leaf, str) for leaf in pytree.tree_leaves(plain(outputs))):
            raise ValueError("it returns strings, which only TorchScript can. Return ids, and decode them outside.")
        with open_sizes(), redirect_stderr(io.StringIO()):  # a failure prints the whole graph
            traced = _OnTensors(module, inputs, assertions)
            return torch.export.export(traced, tensors, dynamic_shapes=shapes, strict=False)


@contextmanager
def open_sizes() -> Iterator[None]:
    """As torch.onnx does: keep batches of 0 and 1 rows possible, and let recurrent layers take any length."""
    from torch.export import _patches  # slow to import
    from torch.fx.experimental import _config

    with (
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
        patch.object(_patches, "while_loop", _shapes_of_a_loop),
    ):
        yield


def _shapes_of_a_loop(condition: Any, body: Any, carried: list[Tensor]) -> Any:
    """The graph keeps a recurrent layer whole, and its loop only gives the shapes. torch 2.14 cannot trace that."""
    return carried if any(map(is_fake, carried)) else torch.while_loop(condition, body, carried)
