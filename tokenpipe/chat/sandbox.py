"""Jinja's sandbox, set up as chat templates expect it. Each way to make a string passes the origins on."""

import json
import operator
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, wraps
from types import BuiltinMethodType
from typing import Any

from jinja2 import Template, TemplateError, meta, nodes, pass_eval_context
from jinja2.ext import Extension, loopcontrols
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenpipe.chat import origins

LONGEST_REPEAT = 1 << 24  # of `"x" * n`, and in bits of `a ** n`
GENERATED = "_generated"  # the variable that collects the text of each {% generation %} block

SUM = "+"  # a filter's name that no template can spell
_DICT_ATTRIBUTES = frozenset(dir(dict))
_TEXT_FILTERS = (
    "capitalize center e escape forceescape indent lower pprint safe striptags title tojson trim truncate upper "
    "urlencode urlize wordwrap xmlattr"
)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["%", "*", "**"])
    concat = staticmethod(origins.joined)

    def __init__(self) -> None:
        extensions = [loopcontrols, _Generation]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, finalize=origins.as_text)
        self.binop_table |= {"%": _remainder, "*": _product, "**": _power}
        self.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        self.filters["tojson"] = _to_json
        self.filters |= {name: _keeping_origins(self.filters[name]) for name in _TEXT_FILTERS.split()}
        self.filters |= {"string": origins.as_text, "join": _join, "replace": _replace, "format": _format}
        self.filters[SUM] = origins.summed

    def compiled(self, source: str) -> tuple[Template, set[str]]:
        """Also the variables that it reads."""
        tree = _OperatorsToFilters().visit(self.parse(source)).set_environment(self)
        template = self.from_string(tree)
        template.globals = {}  # they come with the variables, and would be listed anew for each text
        return template, meta.find_undeclared_variables(tree)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The usual cases first, since the sandbox's checks would take most of the time. It allows all of them."""
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind is LoopContext or kind is Namespace) and attribute[0] != "_":
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        return obj.get if kind is dict and attribute == "get" else super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `format`
        owner = getattr(method, "__self__", None)
        if not isinstance(owner, str) and not (type(method) is BuiltinMethodType and type(owner) is dict):
            return super().call(context, function, *arguments, **options)
        options = {name: value for name, value in options.items() if name not in ("_loop_vars", "_block_vars")}
        if not isinstance(owner, str):
            return function(*arguments, **options)
        if method.__name__ == "join":
            return origins.joined(arguments[0], owner)
        result = function(*arguments, **options)
        if method.__name__ in ("format", "format_map"):
            return origins.replayed(result, lambda given, named: function(*given, **named), arguments, options)
        if method.__name__ == "replace":
            return origins.replaced(result, owner, *arguments, **options)
        if isinstance(result, list | tuple):
            separator = arguments[0] if arguments and method.__name__ in ("split", "rsplit") else None
            return type(result)(origins.pieces_of(result, owner, len(separator or "")))
        return origins.derived(result, owner) if isinstance(result, str) else result


sandbox = cache(Sandbox)


class _Generation(Extension):
    """{% generation %} marks what an assistant writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_collect", [nodes.ContextReference()]), [], [], body).set_lineno(line)

    def _collect(self, context: Context, caller: Callable[[], str]) -> str:
        context[GENERATED].append(text := caller())
        return text


class _OperatorsToFilters(NodeTransformer):
    """The sandbox cannot intercept `a ~ b`, and would take `a + b + c` in two steps."""

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        first: Any = node
        others: list[nodes.Expr] = []
        while isinstance(first, nodes.Add):
            first, others = first.left, [self.visit(first.right), *others]
        return nodes.Filter(self.visit(first), SUM, others, [], None, None).set_lineno(node.lineno)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        parts = nodes.List([self.visit(part) for part in node.nodes])
        return nodes.Filter(parts, "join", [], [], None, None).set_lineno(node.lineno)


def _keeping_origins(text_filter: Callable[..., str]) -> Callable[..., str]:
    place = int(hasattr(text_filter, "jinja_pass_arg"))  # then a context comes first

    @wraps(text_filter)
    def keeping(*arguments: Any, **options: Any) -> str:
        return origins.derived(text_filter(*arguments, **options), arguments[place])

    return keeping


@pass_eval_context
def _join(context: Any, value: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
    parts = value if attribute is None else map(make_attrgetter(context.environment, attribute), value)
    return origins.joined(map(origins.as_text, parts), str(origins.as_text(d)))


def _replace(value: Any, old: Any, new: Any, count: int | None = None) -> str:
    value, old, new = (str(origins.as_text(part)) for part in (value, old, new))
    return origins.replaced(value.replace(old, new, -1 if count is None else count), value, old, new, count)


def _format(value: Any, *arguments: Any, **options: Any) -> str:
    return _remainder(origins.as_text(value), options or arguments)


def _remainder(left: Any, right: Any) -> Any:
    result = left % right
    return origins.replayed(result, operator.mod, left, right) if isinstance(result, str) else result


def _product(left: Any, right: Any) -> Any:
    for items, count in [(left, right), (right, left)]:
        if isinstance(items, str | list | tuple) and isinstance(count, int) and len(items) * count > LONGEST_REPEAT:
            raise OverflowError(f"it repeats something to a length over {LONGEST_REPEAT:,}")
    result = left * right
    return origins.replayed(result, operator.mul, left, right) if isinstance(result, str) else result


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > LONGEST_REPEAT:
        raise OverflowError(f"it computes a power of over {LONGEST_REPEAT:,} bits")
    return base**exponent


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> None:
    raise TemplateError(message)
