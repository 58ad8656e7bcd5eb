"""A decoder as a machine that takes one id at a time. It keeps its transitions, so most steps are one lookup."""

from array import array
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from tokenpipe.stages.decoders.incremental import feeds_of
from tokenpipe.stages.decoders.merging import FuseTokens
from tokenpipe.stages.decoders.table import DecodingTable
from tokenpipe.tables.token_kinds import SPECIAL

MOST_TRANSITIONS = 1 << 17  # about 20 MB


@dataclass(slots=True, eq=False)
class State:
    # What is left of the last token, if anything: where the text ends here, and where it goes on. None at the start.
    ending: tuple[bytes, ...] | None
    of_feeds: tuple[Any, ...]
    is_shared: bool  # unless a feed holds a bytearray, which the next step changes
    transitions: "dict[int, tuple[str, State]]" = field(default_factory=dict)
    rest: str | None = None  # the result of `finish`, once that is known


class Transducer:
    def __init__(self, table: DecodingTable, skip_special_tokens: bool) -> None:
        pool, offsets, used, kinds, _, starts = table.arrays
        self._pool, self._starts = pool.tobytes(), starts.tolist()
        self._offsets, self._used = array("q", offsets.astype("int64").tobytes()), used.tobytes()
        self._skipped = ((kinds == SPECIAL) & skip_special_tokens).tobytes()
        self._feeds = feeds_of(table.operations)
        self._needs_whole_tokens = bool(table.operations) and not isinstance(table.operations[0], FuseTokens)
        self._states: dict[Any, State] = {}
        self._transition_count = 0
        self.start = self._state(None, (None,) * len(self._feeds))

    def step(self, state: State, token_id: int) -> tuple[str, State]:
        """The text that this id settles, and the next state. Look in `state.transitions` first."""
        if not (0 <= token_id < len(self._used) and self._used[token_id]):
            size = len(self._skipped)
            raise ValueError(f"No token has the id {token_id} (the vocabulary's size is {size}). Leave it out.")
        if self._skipped[token_id]:
            return "", state
        tokens, ending = self._spell(state.ending, token_id)
        text, of_feeds = self._feed(state, tokens, False)
        transition = text, self._state(ending, of_feeds)
        if self._transition_count >= MOST_TRANSITIONS:
            self._forget()
        if state.is_shared and transition[1].is_shared:
            state.transitions[token_id] = transition
        self._transition_count += 1
        return transition

    def finish(self, state: State) -> str:
        """The text that is still held back, if no id follows."""
        if state.rest is None:
            state.rest = self._feed(state, [state.ending[0]] if state.ending else [], True)[0]
        return state.rest

    def _spell(self, ending: tuple[bytes, ...] | None, token_id: int) -> tuple[list[bytes], tuple[bytes, ...]]:
        """A token may be spelled in another way at the end of a text. What both ways share is settled."""
        pool, offsets, place = self._pool, self._offsets, 0 if ending is None else 2
        last, inner = self._starts[place] + token_id, self._starts[place + 1] + token_id
        as_last = pool[offsets[last] : offsets[last + 1]]
        before = [ending[1]] if ending else []
        if last == inner:
            return [*before, as_last], ()
        as_inner = pool[offsets[inner] : offsets[inner + 1]]
        if self._needs_whole_tokens:
            return before, (as_last, as_inner)
        shared = commonprefix([as_last, as_inner]) or b""  # noqa: RUF071 (these are no paths)
        return [*before, shared], (as_last[len(shared) :], as_inner[len(shared) :])

    def _feed(self, state: State, pieces: list[bytes], final: bool) -> tuple[str, tuple[Any, ...]]:
        following = list(state.of_feeds)
        for number, feed in enumerate(self._feeds):
            if not (pieces or final):
                break
            following[number], pieces = feed(following[number], pieces, final)
        return b"".join(pieces).decode(), tuple(following)

    def _state(self, ending: Any, of_feeds: tuple[Any, ...]) -> State:
        if bytearray in map(type, of_feeds):
            return State(ending, of_feeds, False)
        key = ending, of_feeds
        return self._states.get(key) or self._states.setdefault(key, State(ending, of_feeds, True))

    def _forget(self) -> None:
        states, self._states, self._transition_count = self._states, {}, 0
        for state in [self.start, *states.values()]:
            state.transitions.clear()
