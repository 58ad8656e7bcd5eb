"""Record a module's stock operations as a graph of tensors, whose sizes are all left open."""

import io
import operator
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from inspect import Parameter, Signature
from typing import IO, Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from tokenpipe.core.tracing import Assertions, collecting
from tokenpipe.engines.choice import engine
from tokenpipe.export.inputs import Arguments, Inputs

LARGEST_SIZE = 1 << 48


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


def save(program: Any, file: IO[bytes], extra_files: dict[str, str]) -> None:
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            _drop_needless_checks(part.graph)
            _split_sums(part.graph)
            _lower_bounds(part.graph)
            _copy_shared_parts(part.graph)
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)  # it holds paths of this computer
            part.recompile()
    # Recurrent layers assume two rows or more, and work with one.
    program._guards_code = [guard for guard in program._guards_code if not guard.endswith(" >= 2")]
    for size, bounds in program.range_constraints.items():
        program.range_constraints[size] = type(bounds)(0, bounds.upper) if bounds.lower <= 3 else bounds
    torch.export.save(program, file, extra_files=extra_files)


def _drop_needless_checks(graph: torch.fx.Graph) -> None:
    """Those of dtypes, which take time, and what `traced_width` and PyTorch assumed: that no size is 0 or 1."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        if re.search(r"expression (u\d+ >= 2|2 <= u\d+|Ne\(.*, [01]\)) on node", node.args[1]):
            graph.erase_node(node)


def _split_sums(graph: torch.fx.Graph) -> None:
    """PyTorch adds up sizes with an operation that it cannot save."""
    for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
        total, *terms = node.args[0] if len(node.args) == 1 else node.args
        with graph.inserting_before(node):
            for term in terms[:-1]:
                value = sum(getattr(each, "meta", {"val": each})["val"] for each in (total, term))
                total = graph.call_function(operator.add, (total, term))
                total.meta = node.meta | {"val": value}
        node.target, node.args = operator.add, (total, terms[-1])


def _lower_bounds(graph: torch.fx.Graph) -> None:
    """The bounds that PyTorch derives for sizes can lie beyond int64, which AOTInductor cannot compile."""
    for node in graph.find_nodes(op="call_function", target=operator.le):
        if isinstance(node.args[1], int) and node.args[1] >= 1 << 63:
            node.update_arg(1, LARGEST_SIZE)


def _copy_shared_parts(graph: torch.fx.Graph) -> None:
    """AOTInductor lays a part inside the result of its `cat`, and then overwrites the one while it reads the other."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        for part in node.all_input_nodes:
            dtype = part.meta["val"].dtype
            if part.op == "call_function" and len(part.users) > 1 and not (dtype.is_floating_point or dtype.is_complex):
                with graph.inserting_before(node):
                    copy = graph.call_function(torch.ops.aten.bitwise_or.Tensor, (part, part))  # it drops a clone
                copy.meta = {key: value for key, value in part.meta.items() if key != "unbacked_bindings"}
                node.replace_input_with(part, copy)
