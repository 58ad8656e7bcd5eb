"""Save a traced program as a .pt2 file, with the repairs that PyTorch's loader and AOTInductor need."""

import operator
import re
from typing import IO, Any

import torch

LARGEST_SIZE = 1 << 48
aten = torch.ops.aten


def save(program: Any, file: IO[bytes], extra_files: dict[str, str]) -> None:
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            _drop_needless_checks(part.graph)
            _drop_needless_copies(part.graph)
            part.graph.eliminate_dead_code()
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
    """Those of dtypes and signs, which take time, and what `traced_width` and PyTorch assumed: no size is 0 or 1."""
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        is_of_size = any(each.target is aten.sym_size.int for each in node.args[0].all_input_nodes)
        least = "[02]" if is_of_size else "2"
        if re.search(rf"expression (u\d+ >= {least}|2 <= u\d+|Ne\(.*, [01]\)) on node", node.args[1]):
            graph.erase_node(node)


def _drop_needless_copies(graph: torch.fx.Graph) -> None:
    """A loaded file starts each operation from Python, so even one that changes nothing takes time."""
    for node in reversed(graph.nodes):
        if node.target is aten.to.dtype and len(node.args) == 2 and not node.kwargs:
            is_needless = node.args[1] == node.args[0].meta["val"].dtype
        else:  # `torch.tensor` copies its constant, in case that is changed
            is_only_read = all(user.target in (aten.gather.default, aten.index_select.default) for user in node.users)
            is_needless = node.target in (aten.lift_fresh_copy.default, aten.detach_.default) and is_only_read
        if is_needless:
            node.replace_all_uses_with(node.args[0])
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
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        for part in node.all_input_nodes:
            dtype = part.meta["val"].dtype
            if part.op == "call_function" and len(part.users) > 1 and not (dtype.is_floating_point or dtype.is_complex):
                with graph.inserting_before(node):
                    copy = graph.call_function(aten.bitwise_or.Tensor, (part, part))  # it drops a clone
                copy.meta = {key: value for key, value in part.meta.items() if key != "unbacked_bindings"}
                node.replace_input_with(part, copy)
