"""Why an export failed, in a user's terms. PyTorch's own errors are mostly about its internals."""

from traceback import walk_tb

from torch import nn
from torch.nn.utils.rnn import PackedSequence

_TRANSFORMERS = (
    "it holds a {} of transformers, whose code TorchScript cannot compile. Use tp.export.program or tp.export.onnx."
)
_PACKED = (
    "it calls pack_padded_sequence, which only TorchScript can export. Use tp.export.torchscript, or run the "
    "recurrent layer on the padded batch and take each row's output at its last token."
)


def cause_of(error: BaseException, module: nn.Module, is_scripted: bool) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    if is_scripted and (part := next(filter(_is_from_transformers, module.modules()), None)) is not None:
        return _TRANSFORMERS.format(type(part).__name__)
    if _met_packed_sequence(error):
        return _PACKED
    reason = str(error).strip()
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        _, _, place = reason.partition("The following call raised this error:")
        reason = f"its Python code depends on a value or a size that the text decides. {reason.splitlines()[0]}{place}"
    return reason[:1000]


def _is_from_transformers(module: nn.Module) -> bool:
    return any(base.__module__ == "transformers.modeling_utils" for base in type(module).__mro__)


def _met_packed_sequence(error: BaseException) -> bool:
    return any(
        frame.f_code.co_name == "pack_padded_sequence" or PackedSequence in map(type, frame.f_locals.values())
        for frame, _ in walk_tb(error.__traceback__)
    )
