"""From a traced program to one ONNX file, which fails on the input that the module refuses."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxscript import ir
from torch import nn

from tokenpipe.core.tracing import Assertions
from tokenpipe.export import metadata
from tokenpipe.export.checking import Trial
from tokenpipe.export.inputs import Inputs
from tokenpipe.export.onnx_operators import OPSET, TRANSLATIONS
from tokenpipe.export.tracing import open_sizes, trace


def write(module: nn.Module, inputs: Inputs, example: Trial, path: Path) -> Callable[..., Any]:
    if sum(tensor.nbytes for tensor in {*module.parameters(), *module.buffers()}) >= 1 << 31:
        raise ValueError("one ONNX file holds at most 2 GB. Use tp.export.program.")
    assertions: Assertions = []
    program = trace(module, inputs, example.arguments, assertions)
    with open_sizes():
        translated = torch.onnx.export(
            program, dynamo=True, opset_version=OPSET, custom_translation_table=TRANSLATIONS, verbose=False
        )
    assert translated is not None
    model, names = translated.model, list(example.outputs or {})
    _enforce(model.graph, [problem for _, problem in assertions])
    _label(model.graph, inputs, names)
    model.metadata_props.update(metadata.of_tensors(inputs, example))
    ir.save(model, path)

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # some trials are meant to fail
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(*arguments: Any) -> Any:
        arrays = [tensor.numpy() for tensor in inputs.tensors(*arguments)]
        results = session.run(None, dict(zip(inputs.dimensions, arrays, strict=True)))
        return dict(zip(names, map(torch.from_numpy, results), strict=True))

    return run


def _enforce(graph: ir.Graph, problems: list[str]) -> None:
    """ONNX has no assertion, but an index out of range is an error, and runtimes report the node's name with it.

    The graph's last outputs say which problems there are. All others are made to depend on those nodes.
    """
    tape = ir.tape.Tape(graph)
    zero = tape.op("Constant", [], {"value_ints": [0]})
    for problem in reversed(problems):
        index = tape.op("Cast", [graph.outputs.pop()], {"to": ir.DataType.INT64})
        index = tape.op("Reshape", [index, tape.op("Constant", [], {"value_ints": [1]})])
        zero = tape.op("Gather", [zero, index], name=f"{problem} (check {len(graph.outputs)})")
    for number, output in enumerate(graph.outputs):
        shape = tape.op("Add", [tape.op("Shape", [output]), zero])
        graph.outputs[number] = checked = tape.op("Reshape", [output, shape], {"allowzero": 1})
        checked.type, checked.shape = output.type, output.shape


def _label(graph: ir.Graph, inputs: Inputs, outputs: list[str]) -> None:
    """Name the inputs and outputs, and drop the exporter's notes, which hold paths of this computer."""
    outputs = [f"output_{name}" if name in inputs.dimensions else name for name in outputs]
    for node in graph.all_nodes():
        node.metadata_props.clear()
    graph.metadata_props.clear()
    _make_names_unique(graph, {*inputs.dimensions, *outputs})
    for value, name in zip(graph.outputs, outputs, strict=True):
        value.name = name


def _make_names_unique(graph: ir.Graph, taken: set[str]) -> None:
    """The exporter may use one name both inside a branch and after it, which onnxruntime refuses."""
    values = [value for inner in graph.subgraphs() for value in inner.inputs]
    values += [value for each in [graph, *graph.subgraphs()] for value in each.initializers.values()]
    values += [value for node in graph.all_nodes() for value in node.outputs]
    for value in values:
        if value.name:  # an optional output that is left out has none
            while value.name in taken:
                value.name += "_"
            taken.add(value.name)
