"""From a pattern's tree to an automaton whose branches are ordered, as a backtracking engine would try them."""

from enum import Enum, auto
from graphlib import TopologicalSorter
from typing import NamedTuple

from tokenpipe.tables.regex import tree
from tokenpipe.tables.regex.parser import Parsed

MOST_STATES = 8000
ACCEPT = 0  # the state at the end of the pattern, and of each lookahead


class TooLarge(Exception):
    pass


class Kind(Enum):
    READ = auto()  # a character of the set `argument`
    BRANCH = auto()
    BEHIND = auto()  # go on if the character to the left is in the set `argument`
    AHEAD = auto()  # go on to the first target if the second one leads to ACCEPT; with `argument`, if it does not
    ENTER = auto()  # an atomic group
    LEAVE = auto()


class State(NamedTuple):
    kind: Kind
    targets: tuple[int, ...]
    argument: int = 0


class Nfa:
    def __init__(self, parsed: Parsed) -> None:
        self.states = [State(Kind.BRANCH, ())]
        self.sets: dict[int, int] = {}  # the number of each
        self._numbers: dict[State, int] = {}
        self._entries: dict[tuple[tree.Node, int, int], int] = {}
        self._steps = 0
        self.start = self._entry(parsed.match, ACCEPT, ACCEPT)
        self.first_of_context = len(self.states)  # what the states from here on read is not part of the match
        if parsed.context:
            keep = self._reserve()
            self.states[keep] = State(Kind.BRANCH, (self.start,))
            self.start = self._entry(parsed.context, keep, keep)

    def without_reading(self) -> list[int]:
        """The states that read nothing, each after those of them that it leads to."""
        graph = {number: state.targets for number, state in enumerate(self.states) if state.kind != Kind.READ}
        return [number for number in TopologicalSorter(graph).static_order() if number in graph and number != ACCEPT]

    def _reserve(self) -> int:
        if len(self.states) == MOST_STATES:
            raise TooLarge
        self.states.append(self.states[ACCEPT])
        return len(self.states) - 1

    def _state(self, kind: Kind, *targets: int, argument: int = 0) -> int:
        state = State(kind, targets, argument)
        if state not in self._numbers:
            number = self._numbers[state] = self._reserve()
            self.states[number] = state
        return self._numbers[state]

    def _entry(self, node: tree.Node, after: int, if_empty: int) -> int:
        """The state that matches the node and goes on to `after`, or to `if_empty` if it has read nothing.

        The two differ inside a loop: a round that reads nothing is the last. So no circle reads nothing.
        """
        self._steps += 1
        if self._steps > 25 * MOST_STATES:  # repeats of nothing take time, and no states
            raise TooLarge
        key = node, after, if_empty
        if key not in self._entries:
            self._entries[key] = self._build(node, after, if_empty)
        return self._entries[key]

    def _build(self, node: tree.Node, after: int, if_empty: int) -> int:
        match node:
            case tree.Character(members):
                return self._state(Kind.READ, after, argument=self.sets.setdefault(members, len(self.sets)))
            case tree.Behind(members):
                return self._state(Kind.BEHIND, if_empty, argument=self.sets.setdefault(members, len(self.sets)))
            case tree.Ahead(body, negated):
                return self._state(Kind.AHEAD, if_empty, self._entry(body, ACCEPT, ACCEPT), argument=negated)
            case tree.Atomic(body):
                exits = self._state(Kind.LEAVE, after), self._state(Kind.LEAVE, if_empty)
                return self._state(Kind.ENTER, self._entry(body, *exits))
            case tree.Choice(options):
                entries = [self._entry(option, after, if_empty) for option in options]
                return entries[0] if len(entries) == 1 else self._state(Kind.BRANCH, *entries)
            case tree.Concatenation(parts):
                for part in reversed(parts):
                    after, if_empty = self._entry(part, after, after), self._entry(part, after, if_empty)
                return if_empty
        assert isinstance(node, tree.Repeat)
        return self._repeat(node, after, if_empty)

    def _repeat(self, node: tree.Repeat, after: int, if_empty: int) -> int:
        def optional(again: int, done: int) -> tuple[int, ...]:
            return (self._entry(node.body, again, done), done)[:: -1 if node.lazy else 1]

        if node.most is None:
            rest = self._reserve()
            self.states[rest] = State(Kind.BRANCH, optional(rest, after))
            self._numbers.setdefault(self.states[rest], rest)
            rest_if_empty = self._state(Kind.BRANCH, *optional(rest, if_empty))
        else:
            rest, rest_if_empty = after, if_empty
            for _ in range(node.most - node.least):
                branches = optional(rest, after), optional(rest, if_empty)
                rest, rest_if_empty = (self._state(Kind.BRANCH, *targets) for targets in branches)
        for _ in range(node.least):
            rest, rest_if_empty = self._entry(node.body, rest, after), self._entry(node.body, rest, if_empty)
        return rest_if_empty
