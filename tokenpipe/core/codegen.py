"""TorchScript has no `**options`, and reads the source of what it compiles. So such functions are written out."""

import linecache
from typing import Any


def define(name: str, source: str, namespace: dict[str, Any]) -> Any:
    """The function `name` of this source, with the globals of a module. `inspect` and tracebacks find its source."""
    file, defined = f"<{namespace['__name__']}.{name}>", dict[str, Any]()
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace, defined)
    return defined[name]
