"""Compare a saved file with the module that it came from."""

from collections.abc import Callable
from traceback import walk_tb
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from tokenpipe.export.inputs import Arguments, Inputs
from tokenpipe.export.tracing import plain

_NAN_ADVICE = " It gives NaN, as attention does to a row without tokens unless its mask comes from tp.masks."


class Trial(NamedTuple):
    arguments: Arguments
    outputs: dict[str, Any] | None  # None if the module refuses them, as the file then has to


def trials_of(module: nn.Module, inputs: Inputs) -> list[Trial]:
    """What the module makes of the samples and examples. It accepts the first."""
    random_state = torch.get_rng_state()
    trials, refusal = [], None
    for arguments in inputs.samples():
        try:
            trials.append(Trial(arguments, named(module(*arguments))))
        except Exception as error:
            refusal = refusal or error
            if _is_ours(error):  # a model may also fail for its own reasons, say on an empty batch
                trials.append(Trial(arguments, None))
    if inputs.examples is not None:
        trials.append(Trial(inputs.examples, named(module(*inputs.examples))))
    if not torch.equal(random_state, torch.get_rng_state()):
        torch.set_rng_state(random_state)
        raise ValueError(
            f"This {type(module).__name__} draws random numbers, so no file can be checked against it. "
            "If it does so only in training, call its eval() first."
        )
    trials.sort(key=lambda trial: (not _has_substance(trial), len(trial.arguments[0]) < 2))
    if not trials or not _has_substance(trials[0]):
        raise ValueError(f"Give examples=, a batch that the module accepts. It refused ours: {refusal}") from refusal
    return trials


def _has_substance(trial: Trial) -> bool:
    return trial.outputs is not None and not _is_blank(trial.arguments[0])


def compare(run: Callable[..., Any], trials: list[Trial], is_model: bool) -> None:
    for arguments, expected in sorted(trials, key=lambda trial: len(trial.arguments[0])):  # the plainest first
        problem = _difference(run, arguments, expected, may_fail=is_model and _is_blank(arguments[0]))
        if problem:
            raise ValueError(f"The export was not saved: on {arguments[0]!r:.200} it {problem}")


def _is_blank(rows: Any) -> bool:
    """Exported attention cannot reshape a batch without tokens. It fails aloud, so that is no reason to refuse it."""
    return not (rows.any() if isinstance(rows, Tensor) else "".join(rows).strip())


def named(outputs: Any) -> dict[str, Any]:
    """Nested outputs under flat names: a dict's keys, "output" for a lone tensor, "output_0" and on for a tuple."""
    names = {}
    for path, value in pytree.tree_flatten_with_path(plain(outputs))[0]:
        keys = [str(step.key) if isinstance(step, pytree.MappingKey) else str(step).strip(".[]") for step in path]
        if value is not None:
            names["_".join(keys if path and isinstance(path[0], pytree.MappingKey) else ["output", *keys])] = value
    return names


def _difference(
    run: Callable[..., Any], arguments: Arguments, expected: dict[str, Any] | None, may_fail: bool
) -> str | None:
    try:
        found = named(run(*arguments))
    except Exception as error:  # each runtime has error classes of its own
        return (
            None if expected is None or may_fail else f"fails, where the module does not. {str(error).strip()[-500:]}"
        )
    if expected is None:
        return "gives a result, where the module raises an error."
    if found.keys() != expected.keys():
        return f"gives {list(found)}, and the module {list(expected)}."
    for name, value in expected.items():
        if not _agree(found[name], value):
            return f"differs from the module in {name}." + _NAN_ADVICE * _has_nan(found[name])
    return None


def _agree(found: Any, expected: Any) -> bool:
    """Ids exactly, and floats as far as runtimes that sum in another order can."""
    if not isinstance(expected, Tensor):
        return bool(found == expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point() or expected.numel() == 0:
        return torch.equal(found, expected)
    tolerance = max(1e-3, 8 * torch.finfo(expected.dtype).eps)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return bool((torch.isclose(found, expected, rtol=tolerance, atol=tolerance * scale) | expected.isnan()).all())


def _has_nan(found: Any) -> bool:
    return isinstance(found, Tensor) and bool(found.isnan().any())


def _is_ours(error: BaseException) -> bool:
    *_, (frame, _) = walk_tb(error.__traceback__)
    return isinstance(error, ValueError) and frame.f_globals["__name__"].startswith("tokenpipe.")
