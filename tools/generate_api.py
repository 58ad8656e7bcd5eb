"""Write docs/api.md from the docstrings of the public names: `python tools/generate_api.py`.

Signatures are copied from the source, since `inspect` spells annotations differently from one Python to the next.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

import tokenpipe as tp
from tokenpipe.cells.cells import Cells
from tokenpipe.stages.decoders.stream import DecodeStream

PAGE = Path(__file__).resolve().parent.parent / "docs/api.md"
RETURNED = {"Cells": Cells, "DecodeStream": DecodeStream}  # users call these, but never name them
# Other folders call these, but users need not.
INTERNAL = {"check_form", "current_encoder", "output_device"}
INTERNAL |= {"collate", "delivered", "documents", "draw_keys", "drawing_rank", "drawn_keys", "label_names", "laid_out"}
INTERNAL |= {"own_overrides", "set_rank"}
WIDTH = 110
HEAD = """# API reference

`import tokenpipe as tp`. This page is generated from the docstrings by `python tools/generate_api.py`. For `**options`,
see [Tokenizers](tokenizers.md#options) and [Training](training.md).
"""


def public_names(module: Any = tp, prefix: str = "tp") -> Iterator[tuple[str, Any]]:
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        yield f"{prefix}.{name}", value
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")


def definition(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def signature(name: str, function: Any, is_method: bool = False, returns: bool = True) -> str:
    node = definition(function)
    arguments = node.args
    if is_method and arguments.args and arguments.args[0].arg in ("self", "cls"):
        del arguments.args[0]
    parts = _split_at_commas(ast.unparse(arguments))
    parts = [re.sub(r"^(\w+: [^=]+)=", r"\1 = ", part) for part in parts]
    result = " -> " + ast.unparse(node.returns).strip("'") if returns and node.returns else ""
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```py\n{text}\n```"  # not "python": those blocks are run as tests


def _split_at_commas(arguments: str) -> list[str]:
    parts: list[str] = []
    for piece in filter(None, arguments.split(", ")):
        if parts and sum(map(parts[-1].count, "([{")) > sum(map(parts[-1].count, ")]}")):
            parts[-1] += f", {piece}"
        else:
            parts.append(piece)
    return parts


def prose(name: str, value: Any) -> str:
    """Only its own docstring counts: not an inherited one, nor the one that a dataclass makes up."""
    text = inspect.getdoc(value) if inspect.ismodule(value) else ast.get_docstring(definition(value))
    if not text:
        raise ValueError(f"{name} is public, and needs a docstring.")
    return "\n\n".join(f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in text.split("\n\n"))


def members(cls: type, told_elsewhere: set[type]) -> dict[str, Any]:
    """Its public methods and properties, with those that it inherits from a class that is not listed."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("tokenpipe.") and base not in told_elsewhere:
            found |= vars(base)
    overridden = set(dir(tp.Collator)) if issubclass(cls, tp.Collator) and cls is not tp.Collator else set()
    hooks = set(vars(nn.Module)) - {"forward"} if issubclass(cls, nn.Module) else set()  # PyTorch documents these
    return {
        name: member
        for name, member in found.items()
        if not (name.startswith("_") or name in hooks | INTERNAL)
        and (name == "forward" or name not in overridden)
        and (inspect.isroutine(member) or isinstance(member, property))
    }


def own_options(cls: type[tp.Tokenizer]) -> str:
    common = () if cls is tp.Tokenizer else [field.name for field in dataclasses.fields(tp.Tokenizer.options_class)]
    fields = [field for field in dataclasses.fields(cls.options_class) if field.name not in common]
    spelled = [f"`{field.name}`" if field.default is ... else f"`{field.name}={field.default!r}`" for field in fields]
    return textwrap.fill(f"{'More options' if common else 'Options'}: {', '.join(spelled)}.", WIDTH) if fields else ""


def class_section(name: str, cls: Any, names: dict[Any, str]) -> Iterator[str]:
    parent = next((base for base in cls.__mro__[1:] if base in names), None)
    if inspect.isfunction(cls.__init__) and not dataclasses.is_dataclass(cls):
        yield signature(name, cls.__init__, is_method=True, returns=False)
    yield prose(name, cls)
    if parent:
        yield f"It also has the methods of {link(names[parent])}."
    if issubclass(cls, tp.Tokenizer):
        yield own_options(cls)
    for attribute, member in members(cls, set(parent.__mro__) if parent else set()).items():
        label = f"{cls.__name__}.{attribute}"
        yield f"### {label}"
        if isinstance(member, property):
            yield prose(label, member.fget)
        else:
            function = getattr(member, "__func__", None) or getattr(member, "func", member)
            yield signature(attribute, function, is_method=True)
            yield prose(label, function)


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def reference() -> str:
    entries = dict(public_names()) | RETURNED
    names = {value: name for name, value in entries.items()}
    parts = [HEAD.strip(), " ·\n".join(map(link, entries))]
    for name, value in entries.items():
        parts.append(f"## {name}")
        if inspect.isclass(value):
            parts += class_section(name, value, names)
        elif inspect.ismodule(value):
            parts.append(prose(name, value))
        else:
            parts += [signature(name, value), prose(name, value)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
