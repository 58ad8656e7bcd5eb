"""The package's layers, read from its source. Each checker takes a package's folder and lists the faults in it."""

import ast
import re
from collections import defaultdict, namedtuple
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

PACKAGE = Path(__file__).parent.parent / "tokenpipe"
# Each imports only from those after it.
LAYERS = [
    "cli",
    "corpus",
    "data",
    "export",
    "collate",
    "readers",
    "pretrained.py",
    "cells",
    "tokenizers",
    "chat",
    "inputs",
    "formats",
    "engines",
    "layout",
    "stages",
    "vocab",
    "tables",
    "jit",
    "core",
]
OUTSIDE_THE_ORDER = ["__init__.py", "__main__.py", "moved.py"]
LAZY_FILES = ["__init__.py", "moved.py"]  # they name every layer, and load it on first use
# Private in form, but they belong to PyTorch, NumPy and NamedTuple.
NOT_OURS = {*dir(torch.nn.Module()), *dir(torch.Tensor), *dir(np.ndarray), *dir(namedtuple("Empty", []))}


class Module(NamedTuple):
    name: str
    package: str  # where its relative imports start
    path: Path  # from the root
    tree: ast.Module

    @property
    def layer(self):
        """Its top-level folder, or its own file name at the top."""
        return self.path.parts[0]

    def at(self, node):
        return f"{self.path.as_posix()}:{node.lineno}"


@cache
def read_modules(root):
    modules = {}
    for file in sorted(root.rglob("*.py")):
        path = file.relative_to(root)
        package = ".".join([root.name, *path.parent.parts])
        name = package if path.stem == "__init__" else f"{package}.{path.stem}"
        modules[name] = Module(name, package, path, ast.parse(file.read_bytes()))
    return modules


def bindings(module, node):
    """The names that an import statement binds, each with the dotted path of what it imports."""
    if isinstance(node, ast.Import):
        return [(alias.asname or alias.name.partition(".")[0], alias.name) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), module.package)
        return [(alias.asname or alias.name, f"{source}.{alias.name}") for alias in node.names]
    return []


def home(path, modules):
    """The innermost of our modules on a dotted path, or None."""
    while path and path not in modules:
        path = path.rpartition(".")[0]
    return modules.get(path)


def is_call(node, *functions):
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in functions


def modules_named(node, module, modules):
    """The modules that a string can name. A field of an f-string stands for any name."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    texts = [part.value if isinstance(part, ast.Constant) else None for part in parts]
    if not texts or not isinstance(texts[0], str):
        return []
    if re.fullmatch(r"\.\.?[\w.]*", texts[0]) and module.package.count(".") >= texts[0].count(".."):
        texts[0] = resolve_name(texts[0], module.package) + "." * (texts[0] in (".", ".."))
    pattern = "".join(r"\w+" if text is None else re.escape(text) for text in texts)
    return [target for name, target in modules.items() if "." in name and re.fullmatch(pattern, name)]


def imports(module, modules):
    """Each import of one of our modules, wherever it stands in the file, as (node, imported module)."""
    nodes = module.tree.body if module.layer in LAZY_FILES else list(ast.walk(module.tree))
    found = [(node, home(path, modules)) for node in nodes for _, path in bindings(module, node)]
    for call in (node for node in nodes if is_call(node, "import_module", "__import__")):
        argument = [*call.args, *(keyword.value for keyword in call.keywords)][0]
        # A name that is looked up elsewhere may be any string in the file.
        strings = [argument] if isinstance(argument, ast.Constant | ast.JoinedStr) else nodes
        found += [(call, target) for string in strings for target in modules_named(string, module, modules)]
    return [(node, target) for node, target in found if target and target is not module]


def imports_from_above(root):
    modules, faults = read_modules(root), []
    for module in modules.values():
        if module.layer in OUTSIDE_THE_ORDER:
            continue
        if module.layer not in LAYERS:
            faults.append(f"{module.path.as_posix()} is in no layer")
            continue
        allowed = {*LAYERS[LAYERS.index(module.layer) :], "moved.py"}
        if module.layer == "cli":  # the public names lead to every other layer
            allowed.add("__init__.py")
        for node, target in imports(module, modules):
            if target.layer not in allowed:
                faults.append(f"{module.at(node)} imports {target.name}")
    return sorted(set(faults))


def import_circles(root):
    modules, faults = read_modules(root), []
    graph = {name: sorted({target.name for _, target in imports(module, modules)}) for name, module in modules.items()}
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            faults.append(" -> ".join(circle))
            graph[circle[0]].remove(circle[1])
        else:
            return faults


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls", "super()")


def definitions(scope):
    """What a module or a class defines, as (node, name). For a class, that includes what it sets on `self`."""
    pending = list(scope.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node, node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node, node.id
        else:
            pending += ast.iter_child_nodes(node)
    if isinstance(scope, ast.ClassDef):
        yield from ((node, node.attr) for node in ast.walk(scope) if is_on_self(node) and type(node.ctx) is ast.Store)


def classes(module):
    return [node for node in ast.walk(module.tree) if isinstance(node, ast.ClassDef)]


def imported_names(module):
    """What each imported name stands for. `import a.b` binds `a`, which stands for itself."""
    found = [pair for node in ast.walk(module.tree) for pair in bindings(module, node)]
    return {
        name: name if path.startswith(f"{name}.") and not path.endswith(f".{name}") else path for name, path in found
    }


def find_class(name, module, modules):
    """The (module, class) that a dotted name means in a module, through any re-exports. None if it is not ours."""
    for _ in modules:  # bounded, since imports may go round in a circle
        first, dot, rest = name.partition(".")
        path = imported_names(module).get(first)
        if path is None:
            return next(((module, node) for node in classes(module) if node.name == name), None)
        if not (module := home(path + dot + rest, modules)):
            break
        name = (path + dot + rest).removeprefix(f"{module.name}.")
    return None


def ancestors(module, node, modules):
    for base in node.bases:
        found = find_class(ast.unparse(base).partition("[")[0], module, modules)
        if found and found[1] is not node:
            yield found
            yield from ancestors(*found, modules)


def attribute_uses(module, modules):
    """Each use of an attribute as (node, name), except those reached through a library's name, as in `torch._C`."""
    libraries = {name for name, path in imported_names(module).items() if not home(path, modules)}
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Attribute):
            if is_private(node.attr) and re.sub(r"(\.\w+)+$", "", ast.unparse(node)) not in libraries:
                yield node, node.attr
        elif is_call(node, "getattr", "setattr", "hasattr", "delattr") and len(node.args) > 1:
            yield node, str(getattr(node.args[1], "value", ""))


def private_uses(root):
    """No types are inferred: a name is another folder's if this one never defines it, or a base class there does."""
    modules, owners, faults = read_modules(root), defaultdict(set), set()
    for module in modules.values():
        for scope in [module.tree, *classes(module)]:
            for _, name in definitions(scope):
                owners[name].add(module.layer)

    for module in modules.values():
        uses = [(node, name, owners[name]) for node, name in attribute_uses(module, modules)]
        for scope in classes(module):
            members = [*definitions(scope), *((node, node.attr) for node in ast.walk(scope) if is_on_self(node))]
            for base_module, base in ancestors(module, scope, modules):
                inherited = {name for _, name in definitions(base)}
                uses += [(node, name, {base_module.layer}) for node, name in members if name in inherited]
        uses = [use for use in uses if use[1] not in NOT_OURS]
        for node in ast.walk(module.tree):
            for _, path in bindings(module, node):
                if target := home(path, modules):
                    uses += [(node, name, {target.layer}) for name in path.split(".")]
        for node, name, layers in uses:
            if is_private(name) and layers and module.layer not in layers:
                faults.add(f"{module.at(node)} uses {name} of {', '.join(sorted(layers))}")
    return sorted(faults)


CHECKERS = [imports_from_above, import_circles, private_uses]


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_package_has_no(checker):
    assert read_modules(PACKAGE)
    if faults := checker(PACKAGE):
        pytest.fail("\n".join(faults), pytrace=False)


# A small package that keeps every rule, and does what only looks like a fault.
SOUND = {
    "__init__.py": """
if TYPE_CHECKING:
    from toy.cli import main
    from toy.core import Base
def __getattr__(name):
    return import_module("toy.cli")
""",
    "__main__.py": "from toy.cli import main",
    "moved.py": "def find(): return import_module('toy.stages.step')",
    "cli/__init__.py": "import toy as tp\nfrom toy.stages import step",
    "stages/__init__.py": "from toy.stages import step",
    "stages/other.py": "",
    "stages/step.py": """
import torch
from toy.core import Base
from toy.stages import other
class Step(Base):
    def _apply(self): return self._modules, self.options._replace(), torch._check, self._cache, self.__dict__
    def _cache(self): ...
""",
    "core/__init__.py": "from toy.core.base import Base",
    "core/base.py": """
from toy import moved
_LIMIT = 1
def _check(): ...
class Unrelated:
    def _cache(self): ...
    def _replace(self): ...
class Base:
    def __init__(self): self._state = _LIMIT
    def _hook(self): ...
    def _apply(self): ...
""",
}


@pytest.fixture
def plant(tmp_path):
    """Writes the sound package, with the given source added to its files."""

    def write(additions):
        for path in SOUND | additions:
            file = tmp_path / "toy" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{additions.get(path, '')}\n{SOUND.get(path, '')}")
        return tmp_path / "toy"

    return write


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_sound_package_passes(checker, plant):
    assert checker(plant({})) == []


IMPORTS_OF_STEP = [
    "import toy.stages.step",
    "from toy.stages.step import Step",
    "from toy.stages import step",
    "from ..stages.step import Step",
    "def late(): from toy.stages.step import Step",
    "if TYPE_CHECKING: from toy.stages.step import Step",
    "import_module('toy.stages.step')",
    "import_module('..stages.step', __package__)",
    "importlib.import_module(f'toy.{folder}.step')",
    "import_module(HOMES[name]); HOMES = {'step': 'toy.stages.step'}",
]


@pytest.mark.parametrize("source", IMPORTS_OF_STEP)
def test_an_import_from_above_is_caught(source, plant):
    assert imports_from_above(plant({"core/base.py": source})) == ["core/base.py:1 imports toy.stages.step"]


def test_the_public_names_and_new_folders_are_no_way_around_the_order(plant):
    faults = imports_from_above(plant({"core/base.py": "import toy as tp", "utils/a.py": "", "helpers.py": ""}))
    assert faults == ["core/base.py:1 imports toy", "helpers.py is in no layer", "utils/a.py is in no layer"]


@pytest.mark.parametrize("source", [*IMPORTS_OF_STEP, "from . import step"])
def test_a_circle_within_a_folder_is_caught(source, plant):
    (circle,) = import_circles(plant({"stages/other.py": source}))
    assert set(circle.split(" -> ")) == {"toy.stages.step", "toy.stages.other"}


@pytest.mark.parametrize(
    ("additions", "members"),
    [
        ({"core/base.py": "from toy.core import NAME"}, {"toy.core", "toy.core.base"}),
        ({"moved.py": "from toy.core import Base"}, {"toy.moved", "toy.core", "toy.core.base"}),
    ],
)
def test_a_circle_through_an_init_file_or_an_eager_import_in_a_lazy_file_is_caught(additions, members, plant):
    (circle,) = import_circles(plant(additions))
    assert set(circle.split(" -> ")) == members


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from toy.core.base import _check", "_check"),
        ("from toy.core import base; base._LIMIT", "_LIMIT"),
        ("def f(thing): thing.part._hook()", "_hook"),
        ("def f(thing): thing._state = 1", "_state"),
        ("def f(thing): getattr(thing, '_state')", "_state"),
        ("from toy.core import Base\nclass A(Base):\n def f(self): self._state", "_state"),
        ("from toy.core import Base\nclass A(Base):\n def f(self): self._state = 1", "_state"),
        ("from toy.core import Base as B\nclass A(B):\n def _hook(self): ...", "_hook"),
        ("import toy.core\nclass A(toy.core.Base):\n _hook = None", "_hook"),
        ("from toy.stages.step import Step\nclass A(Step):\n def _hook(self): ...", "_hook"),
    ],
)
def test_a_private_name_of_another_folder_is_caught(source, name, plant):
    line = len(source.splitlines())
    assert private_uses(plant({"stages/new.py": source})) == [f"stages/new.py:{line} uses {name} of core"]
