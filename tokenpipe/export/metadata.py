"""The note in each exported file that says how to pack its inputs, for someone who has nothing but the file."""

import json
from typing import Any

from tokenpipe.export.checking import Trial
from tokenpipe.export.inputs import Inputs

NAME = "tokenpipe.json"

_MEANINGS = {
    "values": "The UTF-8 bytes of all texts, end to end, with nothing between them.",
    "offsets": "Where each text begins in values, and then the size of values: one more than there are texts.",
    "pair_values": "As values, for the second text of each row.",
    "pair_offsets": "As offsets, for pair_values.",
    "counts": "A dense matrix of counts, cells x genes, with the genes in the order that the module was made for.",
    "indptr": "Of a CSR matrix of counts, cells x genes: where each cell's entries begin, and then their number.",
    "indices": "The column of each entry, with the genes in the order that the module was made for.",
    "data": "The count of each entry.",
    "annotations": "The ids of each cell's annotations, cells x annotations.",
}


def of_tensors(inputs: Inputs, example: Trial) -> dict[str, str]:
    """For a .pt2 or ONNX file. A name in a shape stands for any size."""
    tensors = inputs.tensors(*example.arguments)
    described = [
        _input(name, str(tensor.dtype).removeprefix("torch."), [size.replace("bounds", "rows + 1"), *tensor.shape[1:]])
        for (name, size), tensor in zip(inputs.dimensions.items(), tensors, strict=True)
    ]
    if "values" not in inputs.dimensions:
        return _note(described)
    return _note(described, example={"texts": ["hi", "é"], "values": [104, 105, 195, 169], "offsets": [0, 2, 4]})


def of_script(inputs: Inputs, example: Trial) -> dict[str, str]:
    """TorchScript takes the module's own arguments, by position."""
    if "values" in inputs.dimensions:
        meanings = {"texts": "A list of strings, even for one text.", "pairs": "The second text of each row."}
        described = [{"name": name, "dtype": "list[str]", "description": text} for name, text in meanings.items()]
        return _note(described[: len(example.arguments)])
    described = [
        _input(name, str(tensor.dtype).removeprefix("torch."), ["cells", tensor.size(1)])
        for name, tensor in zip(["counts", "annotations"], example.arguments, strict=False)
    ]
    return _note(described)


def _input(name: str, dtype: str, shape: list[str | int]) -> dict[str, Any]:
    return {"name": name, "dtype": dtype, "shape": shape, "description": _MEANINGS[name]}


def _note(inputs: list[dict[str, Any]], **more: Any) -> dict[str, str]:
    return {NAME: json.dumps({"version": 1, "inputs": inputs, **more}, indent=2)}
