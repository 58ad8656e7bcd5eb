"""What a pattern means, in seven kinds of node. Anchors are made of lookarounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import or_

from tokenpipe.tables.regex.charsets import EVERY, one_of


class Refused(ValueError):
    """Its message continues "The pattern ..."."""


@dataclass(eq=False)
class Node:
    pass


@dataclass(eq=False)
class Character(Node):
    members: int


@dataclass(eq=False)
class Concatenation(Node):
    parts: Sequence[Node]


@dataclass(eq=False)
class Choice(Node):
    options: Sequence[Node]  # the first that leads to a match wins


@dataclass(eq=False)
class Repeat(Node):
    body: Node
    least: int
    most: int | None
    lazy: bool = False


@dataclass(eq=False)
class Atomic(Node):
    """Takes the body's first match, whatever follows."""

    body: Node


@dataclass(eq=False)
class Ahead(Node):
    body: Node
    negated: bool = False


@dataclass(eq=False)
class Behind(Node):
    """There is a character to the left, and it is one of these."""

    members: int


ANY, NEWLINE = Character(EVERY), Character(one_of("\n"))
TEXT_START, TEXT_END = Ahead(Behind(EVERY), negated=True), Ahead(ANY, negated=True)
LINE_START = Choice([TEXT_START, Concatenation([Behind(NEWLINE.members), Ahead(ANY)])])
LINE_END = Choice([TEXT_END, Ahead(NEWLINE)])
LAST_LINE_END = Choice([TEXT_END, Ahead(Concatenation([NEWLINE, TEXT_END]))])


def boundary(members: int) -> Node:
    left, right = Behind(members), Character(members)
    return Choice([Concatenation([left, Ahead(right, True)]), Concatenation([Ahead(left, True), Ahead(right)])])


def first_of(options: Sequence[Sequence[Node]]) -> Node:
    """A choice between concatenations. Those that open with a literal form a trie, so a list of words stays small."""
    shared = 0
    while len(options) > 1 and len(heads := {_literal(parts[shared:]) for parts in options}) == 1 and heads != {0}:
        shared += 1
    if shared:
        return Concatenation([*options[0][:shared], first_of([parts[shared:] for parts in options])])

    nodes: list[Node] = []
    for are_literal, run in groupby(options, lambda parts: _literal(parts) != 0):
        # Options that open with different literals never both match, so their order does not matter.
        groups: dict[int, list[Sequence[Node]]] = {}
        for number, parts in enumerate(run):
            groups.setdefault(_literal(parts) if are_literal else number, []).append(parts)
        alone = [head for head, group in groups.items() if are_literal and list(map(len, group)) == [1]]
        for head in alone:
            del groups[head]
        nodes += [Character(sum(alone))] if alone else []
        nodes += [first_of(group) if len(group) > 1 else Concatenation(group[0]) for group in groups.values()]
    return nodes[0] if len(nodes) == 1 else Choice(nodes)


def _literal(parts: Sequence[Node]) -> int:
    """The set that the parts open with, if that is of one character, or else 0."""
    members = parts[0].members if parts and isinstance(parts[0], Character) else 0
    return members if members.bit_count() == 1 else 0


def widths(node: Node) -> tuple[int, float]:
    """The fewest and the most characters in a match, lookarounds aside."""
    match node:
        case Character():
            return 1, 1
        case Concatenation(parts):
            each = [widths(part) for part in parts]
            return sum(least for least, _ in each), sum(most for _, most in each)
        case Choice(options):
            each = [widths(option) for option in options]
            return min(least for least, _ in each), max(most for _, most in each)
        case Repeat(body, least, most):
            shortest, longest = widths(body)
            times = float("inf") if most is None else most
            return shortest * least, longest * times if longest and times else 0
        case Atomic(body):
            return widths(body)
    return 0, 0


def passed_over(node: Node) -> int:
    """The set of characters that a search can move over, in a match or in a lookahead."""
    match node:
        case Character(members):
            return members
        case Ahead(Character()):
            return 0
        case Concatenation(parts) | Choice(parts):
            return reduce(or_, map(passed_over, parts), 0)
        case Repeat(body) | Atomic(body) | Ahead(body):
            return passed_over(body)
    return 0


def behind(node: Node) -> Node:
    """The node as a lookbehind."""
    match node:
        case Character(members):
            return Behind(members)
        case Choice(options):
            return Choice([behind(option) for option in options])
        case Concatenation([part]) | Repeat(part, 1, _):  # of a repeat, only the last round matters here
            return behind(part)
    if widths(node)[1] > 0:
        raise Refused("has a lookbehind of more than one character, which tokenpipe does not implement")
    return node
