"""Digests of settings, data and a user's code, which tell when a cache is stale."""

import dis
import hashlib
import pickle
import re
from contextlib import suppress
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch


def behaviour(value: Any, module: str, seen: set[int]) -> Any:
    """A user's function or class: its code, and the plain values and the code of its own package that it refers to."""
    inner = partial(behaviour, module=module, seen=seen)
    if isinstance(value, FunctionType | type):
        if id(value) in seen or str(value.__module__).split(".")[0] != str(module).split(".")[0]:
            return value.__qualname__
        seen.add(id(value))
    if isinstance(value, type):
        return inner({name: each for name, each in vars(value).items() if name[:2] != "__" or callable(each)})
    if isinstance(value, FunctionType):
        code, used = value.__code__, []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                used.append(cell.cell_contents)
        used += [value.__globals__.get(name) for name in _global_names(code)]
        return inner([value.__qualname__, code, value.__defaults__, value.__kwdefaults__, used])
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, inner(value.co_consts)]
    if isinstance(value, staticmethod | classmethod):
        return inner(value.__func__)
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return sorted(repr(inner(each)) for each in value)
    if isinstance(value, list | tuple | dict):
        return [inner(each) for each in ([*value, *value.values()] if isinstance(value, dict) else value)]
    is_plain = isinstance(value, Number | str | bytes | re.Pattern | torch.Tensor | np.ndarray | None)
    return value if is_plain else type(value).__qualname__


def _global_names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each))
    return [*(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"), *inner]


def digest(value: Any) -> str:
    """The same for equal values in any process."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                value = value.detach().cpu().numpy()
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                return str, (value.dtype.str, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest())
            if isinstance(value, FunctionType):
                return str, (behaviour(value, value.__module__, set()),)
            return (str, (value.__qualname__,)) if isinstance(value, type) and value is not str else NotImplemented

    found = hashlib.sha256()
    pickler = Pickler(SimpleNamespace(write=found.update), 4)
    pickler.fast = True  # or it would tell equal objects from the same one
    pickler.dump(value)
    return found.hexdigest()
