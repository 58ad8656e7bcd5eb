"""What a pattern means, in seven kinds of node. Anchors are made of lookarounds."""

from collections.abc import Sequence
from dataclasses import dataclass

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
