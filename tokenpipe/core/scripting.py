"""Keep TorchScript from copying a function to each place that calls it.

It optimizes a loaded file during the first two calls, with all that they could call copied in, at 0.1 ms for each
operation. What is called through an interface cannot be copied. So that is optimized once, and only if it runs.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any, TypeVar

import torch

from tokenpipe.core.codegen import define_module

Function = TypeVar("Function", bound=Callable[..., Any])

_THROUGH_AN_INTERFACE = """
@interface
class Signature:
    def run(self, {parameters}) -> return_type:
        pass

class Callee:
    def __init__(self) -> None:
        pass

    def run(self, {parameters}) -> return_type:
        return body({arguments})

def call({parameters}) -> return_type:
    callees: list[Signature] = []  # a list that is changed hides the class
    callees.append(Callee())
    return callees[0].run({arguments})
"""


def not_inlined(function: Function) -> Function:
    """For a long function that has several callers, or that most calls skip. It can have no defaults."""
    vars(function)["__prepare_scriptable__"] = partial(_through_an_interface, function)
    return function


@cache
def _through_an_interface(function: Any) -> Any:
    names = list(inspect.signature(function).parameters)
    types = {f"{name}_type": kind for name, kind in function.__annotations__.items()}
    source = _THROUGH_AN_INTERFACE.format(
        parameters=", ".join(f"{name}: {name}_type" for name in names), arguments=", ".join(names)
    )
    name = f"{function.__module__}.{function.__name__}_apart"
    body = FunctionType(function.__code__, function.__globals__)  # a copy that is compiled as it stands
    body.__annotations__, body.__module__ = function.__annotations__, function.__module__
    return define_module(name, source, body=body, interface=torch.jit.interface, **types).call
