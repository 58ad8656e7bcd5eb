"""A backtracking engine's matches, from two scans that never go back.

Right to left, a state says which of the NFA's states can read this character and still reach a match. Left to right,
the first branch that can is taken. Both scans take one step a byte, and only a character's first byte changes a state.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tokenpipe.tables.classes import Classes, build_classes
from tokenpipe.tables.regex.charsets import partition
from tokenpipe.tables.regex.flags import EMPTY_AFTER, INSIDE, OPENS
from tokenpipe.tables.regex.nfa import ACCEPT, MOST_STATES, Kind, Nfa, TooLarge
from tokenpipe.tables.regex.parser import parse
from tokenpipe.tables.regex.tree import Refused, widths

MOST_ENTRIES = 4_000_000  # in a table
FAIL = -1


class Dfa(NamedTuple):
    """Two tables that are read at `state + symbol`. A state is the start of its row, and a scan begins in state 0.

    Symbol 0 is a later byte of a character. The first symbol of each segment has `restart` added to it, which makes
    the scan begin anew. So a row has `2 * restart` entries.
    """

    following: np.ndarray
    outputs: np.ndarray
    restart: int


class Regex(NamedTuple):
    classes: Classes  # the symbols of `leftward`
    leftward: Dfa  # gives the symbols of `rightward`
    rightward: Dfa  # gives the flags
    inert: int  # the class of the characters that have no flags and bring both scans to state 0; or 0 if none does


@lru_cache(maxsize=64)
def compile_regex(pattern: str) -> Regex:
    try:
        return _Builder(Nfa(parse(pattern))).regex()
    except Refused as error:
        problem = str(error)
    except RecursionError:
        problem = "is nested too deeply"
    except TooLarge:
        problem = f"is too large: its tables would have over {MOST_STATES:,} states or {MOST_ENTRIES:,} entries"
    raise ValueError(f"The pattern {pattern if len(pattern) <= 200 else pattern[:200] + '...'} {problem}.")


def matches_empty(pattern: str) -> bool:
    """Whether the pattern has a way to match without taking a character."""
    compile_regex(pattern)  # for its errors
    return widths(parse(pattern).match)[0] == 0


class _Builder:
    """To the right of a position, each NFA state has a score: 0 if it leads to no match.

    An atomic group takes the first branch that reaches the group's end, even if the match then fails. So inside
    groups the score counts the ends that a state reaches, from the innermost one outwards.

    Characters are of one `side` if no lookbehind tells them apart. Side 0 is also that of no character.
    """

    def __init__(self, nfa: Nfa) -> None:
        self.nfa, states = nfa, nfa.states
        self.class_of_code, in_sets = partition(list(nfa.sets))
        self.moves = [(number, *states[number]) for number in nfa.without_reading()]
        self.readers = [number for number, state in enumerate(states) if state.kind == Kind.READ]
        self.resumes = [states[number].targets[0] for number in self.readers]
        # Scores are packed into an int, a byte for each reader. These masks keep those that accept a class.
        reader_sets = [states[number].argument for number in self.readers]
        self.accepts = [int.from_bytes((row[reader_sets] * np.uint8(255)).tobytes(), "little") for row in in_sets]

        behind = {state.argument for state in states if state.kind == Kind.BEHIND}
        sides = {frozenset[int](): 0}
        holding = [frozenset(number for number in behind if row[number]) for row in in_sets]
        self.side_of_class = [sides.setdefault(sets, len(sides)) for sets in holding]
        self.sides = list(sides)
        # Where the rightward scan can stand between characters: in no match, or after a reader.
        self.places = [nfa.start, *dict.fromkeys(self.resumes)]

    def regex(self) -> Regex:
        following, side_of_state, chosen = self._leftward()
        stay = np.arange(len(following), dtype=np.int64)[:, None]
        outputs = np.hstack([0 * stay, following + 1]).astype(np.int16)
        leftward = _dfa(np.hstack([stay, following]), outputs)
        rightward = self._rightward(side_of_state, chosen)
        after_state_0 = slice(1, None, 2 * rightward.restart)
        rests = not (rightward.following[after_state_0].any() or rightward.outputs[after_state_0].any())
        inert = next((int(number) + 1 for number in np.flatnonzero(~following.any(0)) if rests), 0)
        return Regex(build_classes(self.class_of_code + 1), leftward, rightward, inert)

    def _leftward(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next state by state and class; each state's side; and by place, side and state the reader to take."""
        states = [(0, 0)]  # the scores of the readers, and the side of the character
        numbers, following, chosen = {states[0]: 0}, [], []
        widest = 2 * max(len(self.sides) * len(self.nfa.states), len(self.accepts) + 1)
        for packed, _ in states:
            if len(states) > MOST_STATES or len(states) * widest > MOST_ENTRIES:
                raise TooLarge
            scores, choices = zip(*(self._look_right(packed, side) for side in self.sides), strict=True)
            row = []
            for accepts, side in zip(self.accepts, self.side_of_class, strict=True):
                state = scores[side] & accepts, side
                row.append(numbers.setdefault(state, len(states)))
                if row[-1] == len(states):
                    states.append(state)
            following.append(row)
            chosen.append(np.array(choices, np.int32))
        sides = np.array([side for _, side in states], np.int64)
        return np.array(following, np.int64), sides, np.array(chosen, np.int64).transpose(2, 1, 0)

    def _look_right(self, packed: int, side: frozenset[int]) -> tuple[int, list[int]]:
        """The scores of the readers one character further left; and for each place its reader, ACCEPT or FAIL."""
        scores, leads_to = [0] * len(self.nfa.states), list(range(len(self.nfa.states)))
        scores[ACCEPT] = 1
        for number, score in zip(self.readers, packed.to_bytes(len(self.readers), "little"), strict=True):
            scores[number] = score
        for number, kind, targets, argument in self.moves:
            target = targets[0]
            score = scores[target]
            if kind is Kind.BRANCH:
                for target in targets:
                    if score := scores[target]:
                        break
            elif kind is Kind.BEHIND:
                score *= argument in side
            elif kind is Kind.AHEAD:
                score *= bool(scores[targets[1]]) != argument
            else:
                score = score + 1 if kind is Kind.LEAVE else max(score - 1, 0)
            scores[number], leads_to[number] = score, leads_to[target]
        packed = int.from_bytes(bytes([scores[number] for number in self.resumes]), "little")
        return packed, [leads_to[place] if scores[place] else FAIL for place in self.places]

    def _rightward(self, side_of_state: np.ndarray, chosen: np.ndarray) -> Dfa:
        """A state is a place and a side. Each array here is by place, by side and by leftward state."""
        place_numbers = {state: number for number, state in enumerate(self.places) if number}
        place_after = np.zeros(len(self.nfa.states) + 1, np.int32)  # ACCEPT and FAIL lead to no match
        place_after[self.readers] = [place_numbers[state] for state in self.resumes]
        in_match = np.array(self.places, np.int64) < self.nfa.first_of_context
        in_match[0] = False
        here = np.arange(len(self.places), dtype=np.int64)[:, None, None]
        sides = np.arange(len(self.sides), dtype=np.int64)[:, None]
        goes_on = (chosen > ACCEPT) & (here > 0)
        place = place_after[np.where(goes_on, chosen, chosen[0])]
        opens = in_match[place] & ~(goes_on & in_match[here])
        opens[0] |= chosen[0] == ACCEPT  # an empty match, which does not count where another has just ended

        flags_of_state = np.repeat(in_match[:, None] * INSIDE, len(self.sides), 1).astype(np.int8)
        flags_of_state[0] |= np.int8(EMPTY_AFTER) * (chosen[0, :, 0] == ACCEPT)
        following = np.dstack([here * len(self.sides) + sides, place * len(self.sides) + side_of_state])
        outputs = flags_of_state.ravel()[following]
        outputs[:, :, 1:] |= np.int8(OPENS) * opens
        return _dfa(*(table.reshape(flags_of_state.size, -1) for table in [following, outputs]))


def _dfa(following: np.ndarray, outputs: np.ndarray) -> Dfa:
    """From matrices by state and symbol. States that cannot be reached are left out."""
    numbers, states = np.full(len(following), -1, np.int32), [0]
    numbers[0] = 0
    for state in states:
        new = np.unique(following[state][numbers[following[state]] < 0])
        numbers[new] = len(states) + np.arange(len(new), dtype=np.int64)
        states += new.tolist()
    restart = following.shape[1]
    tables = numbers[following[states]] * np.int32(2 * restart), outputs[states]
    following, outputs = (np.hstack([table, np.broadcast_to(table[0], table.shape)]).ravel() for table in tables)
    return Dfa(following, outputs, restart)
