"""The three kinds of file. Each is written aside, loaded and compared with the module, and only then put in place."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from tokenpipe.core import notices
from tokenpipe.core.extras import require
from tokenpipe.core.files import StrPath, replacing
from tokenpipe.export import metadata
from tokenpipe.export.causes import cause_of
from tokenpipe.export.checking import Trial, compare, trials_of
from tokenpipe.export.inputs import Inputs
from tokenpipe.export.lengths import advice_on, unenforced_limits
from tokenpipe.export.program_file import save
from tokenpipe.export.signatures import inputs_of
from tokenpipe.export.tracing import trace
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.encoders.special_tokens import serving

# Writes the file, and returns a function that runs it on the module's own arguments.
Writer = Callable[[nn.Module, Inputs, Trial, Path], Callable[..., Any]]


def torchscript(module: nn.Module, path: StrPath, *, examples: Any = None) -> None:
    """Write a file for `torch.jit.load` or libtorch, which takes `list[str]`; for cells, a dense matrix.

    `examples` is a batch on which the file has to equal the module, as it has to on built-in texts.
    """
    _export(module, path, examples, "TorchScript", _write_torchscript)


def program(module: nn.Module, path: StrPath, *, examples: Any = None) -> None:
    """Write a .pt2 file for `torch.export.load`, which takes `values` and `offsets`; for cells, CSR tensors.

    `examples` is a batch to check the file on. Give pairs for a file of pairs, or a dense matrix for one that takes it.
    """
    _export(module, path, examples, "a torch.export program", _write_program)


def onnx(module: nn.Module, path: StrPath, *, examples: Any = None) -> None:
    """Write an ONNX file (extra `onnx`), with the inputs that `program` has and the batch's keys as its outputs."""
    for name in ["onnx", "onnxscript", "onnxruntime"]:
        require(name, "onnx")
    _export(module, path, examples, "ONNX", _write_onnx)


def _export(module: nn.Module, path: StrPath, examples: Any, kind: str, write: Writer) -> None:
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    inputs = inputs_of(module, examples)
    with replacing(path) as temporary, _for_serving(module) as served:
        with unenforced_limits(served) as limits:
            trials = trials_of(served, inputs)
        try:
            run = write(served, inputs, trials[0], temporary)
        except Exception as error:  # each of PyTorch's exporters has error classes of its own
            if isinstance(error, OSError) and error.errno is not None:  # without one, it is about missing source code
                raise
            cause = cause_of(error, module, is_scripted=write is _write_torchscript)
            raise ValueError(f"{type(module).__name__} cannot be exported as {kind}: {cause}") from error
        compare(run, trials, is_model=_is_model(module))
    if limits:
        notices.warn(advice_on(min(limits)), 3)


def _is_model(module: nn.Module) -> bool:
    """As opposed to a tokenizer or a collator."""
    return not hasattr(module, "input_kind")


def _write_torchscript(module: nn.Module, inputs: Inputs, example: Trial, path: Path) -> Callable[..., Any]:
    with _through_memory(path) as file:
        torch.jit.save(torch.jit.script(module), file, metadata.of_script(inputs, example))
    return torch.jit.load(path)


def _write_program(module: nn.Module, inputs: Inputs, example: Trial, path: Path) -> Callable[..., Any]:
    with _through_memory(path) as file:
        save(trace(module, inputs, example.arguments), file, metadata.of_tensors(inputs, example))
    with path.open("rb") as file:  # given a path, PyTorch insists on its ending
        loaded = torch.export.load(file).module()
    return lambda *arguments: loaded(*inputs.tensors(*arguments))


def _write_onnx(module: nn.Module, inputs: Inputs, example: Trial, path: Path) -> Callable[..., Any]:
    from tokenpipe.export import onnx_graph  # needs the extra

    return onnx_graph.write(module, inputs, example, path)


@contextmanager
def _through_memory(path: Path) -> Iterator[IO[bytes]]:
    """PyTorch's own writer ends the process if a write fails, as on a full disk."""
    file = io.BytesIO()
    yield file
    path.write_bytes(file.getbuffer())


@contextmanager
def _for_serving(module: nn.Module) -> Iterator[nn.Module]:
    """On the CPU, and a model in `eval()`. A collator's mode is the user's choice: it decides what a batch is."""
    if not all(tensor.is_cpu for tensor in chain(module.parameters(), module.buffers())):
        module = copy.deepcopy(module).cpu()
    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad(), _quietly(), serving(), _without_sampling(module):
            yield module.eval() if _is_model(module) else module
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def _without_sampling(module: nn.Module) -> Iterator[None]:
    """So that a file does not sample its subwords in any mode."""
    parts = [part for part in module.modules() if isinstance(part, Tokenizer) and part.row_encoder.sampling is not None]
    with ExitStack() as stack:
        for part in parts:
            for name in part.options_class.sampling_options:
                stack.callback(setattr, part, name, getattr(part, name))
                setattr(part, name, getattr(part.options_class, name))
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn about their own internals, which a user can do nothing about."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
