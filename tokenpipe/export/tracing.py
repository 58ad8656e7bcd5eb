"""Record a module's stock operations as a graph of tensors, whose sizes are all left open."""

import operator
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from tokenpipe.export.inputs import Arguments, Inputs
from tokenpipe.ops.engine import engine
from tokenpipe.ops.tracing import Assertions, collecting


class _OnTensors(nn.Module):
    def __init__(self, module: nn.Module, inputs: Inputs, assertions: Assertions | None) -> None:
        super().__init__()
        self.model = module

        def forward(*tensors: Tensor) -> Any:
            with collecting(assertions):
                outputs = plain(module(*inputs.arguments(*tensors)))
            if assertions is None:
                return outputs
            return [leaf for leaf in pytree.tree_leaves(outputs) if leaf is not None], [
                wrong for wrong, _ in assertions
            ]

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
    from torch.fx.experimental import _config  # slow to import

    tensors = inputs.tensors(*example)
    shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in tensors)
    with engine("torch"):
        module(*example)  # builds the tables that only the definitions need
        with _config.patch(backed_size_oblivious=True):  # or sizes of 0 and 1 are assumed never to come
            traced = _OnTensors(module, inputs, assertions)
            program = torch.export.export(traced, tensors, dynamic_shapes=shapes, strict=False)
    for part in program.graph_module.modules():
        _make_savable(part)
    return program


def _make_savable(part: Any) -> None:
    """PyTorch adds up sizes with an operation that it cannot save."""
    for node in part.graph.find_nodes(op="call_function", target=torch.sym_sum):
        total, *terms = node.args[0] if len(node.args) == 1 else node.args
        with part.graph.inserting_before(node):
            for term in terms[:-1]:
                value = sum(getattr(each, "meta", {"val": each})["val"] for each in (total, term))
                total = part.graph.call_function(operator.add, (total, term))
                total.meta = node.meta | {"val": value}
        node.target, node.args = operator.add, (total, terms[-1])
    part.recompile()
