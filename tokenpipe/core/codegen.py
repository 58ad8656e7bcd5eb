"""TorchScript has no `**options`, and reads the source of what it compiles. So such functions are written out."""

import linecache
import sys
from types import CodeType, ModuleType
from typing import Any


def define(name: str, source: str, namespace: dict[str, Any]) -> Any:
    """The function `name` of this source, with the globals of a module."""
    defined = dict[str, Any]()
    exec(_compile(source, f"<{namespace['__name__']}.{name}>"), namespace, defined)
    return defined[name]


def define_module(name: str, source: str, **known: Any) -> ModuleType:
    """For source with classes, which `inspect` finds only through an imported module."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(known, __file__=f"<{name}>")
    exec(_compile(source, f"<{name}>"), vars(module))
    return module


def _compile(source: str, file: str) -> CodeType:
    """So that `inspect` and tracebacks find the source."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return compile(source, file, "exec")
