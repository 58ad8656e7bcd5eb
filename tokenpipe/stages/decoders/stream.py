"""Text from ids as a model generates them, up to a stop string."""

from collections.abc import Iterable
from typing import SupportsIndex

from tokenpipe.core.checks import check_integer, check_text
from tokenpipe.stages.decoders.transducer import Transducer


class DecodeStream:
    """What `tok.decode_stream()` gives. The results of each `step`, and then of `finish`, joined, equal `decode`.

    `stopped` says whether a stop string has come. The text then ends before it, and later steps give nothing.

    >>> import tokenpipe as tp
    >>> tok = tp.CharTokenizer.fit(["ab."])
    >>> stream = tok.decode_stream(stop="..")
    >>> [stream.step(token_id) for token_id in tok.encode("a.b..a", add_special_tokens=False)], stream.stopped
    (['a', '', '.b', '', '', ''], True)
    """

    def __init__(self, transducer: Transducer, stop: str | Iterable[str]) -> None:
        self.stopped = False
        self._transducer, self._state = transducer, transducer.start
        self._stops = _stop_strings(stop)
        self._first_characters = frozenset(string[0] for string in self._stops)
        self._held = ""  # may be the start of a stop string
        self._is_open = True

    def step(self, id: SupportsIndex) -> str:
        """The text that this id settles, which may be empty."""
        if not self._is_open:
            if self.stopped:
                return ""
            raise ValueError("This stream is finished. For another text, call tok.decode_stream() again.")
        if type(id) is not int:
            id = check_integer("The id of a step", id)
        text, self._state = self._state.transitions.get(id) or self._transducer.step(self._state, id)
        if not self._stops:
            return text
        if self._held or not self._first_characters.isdisjoint(text):
            text = self._before_stop(text, False)
        return text if self._state.rest == "" else text + self._before_held_stop()

    def finish(self) -> str:
        """The text that was still held back. Call it after the last id."""
        if not self._is_open:
            return ""
        self._is_open = False
        return self._before_stop(self._transducer.finish(self._state), True)

    def _before_stop(self, text: str, final: bool) -> str:
        """Up to the first place where a stop string begins, or may."""
        text, self._held = self._held + text, ""
        for at, character in enumerate(text):
            if character in self._first_characters:
                if text.startswith(self._stops, at):
                    self.stopped, self._is_open = True, False
                    return text[:at]
                if not final and any(string.startswith(text[at:]) for string in self._stops):
                    self._held = text[at:]
                    return text[:at]
        return text

    def _before_held_stop(self) -> str:
        """The decoder may hold back the end of a stop string, as Llama 2's does a newline. That ends the text too."""
        if not self._state.is_shared:
            return ""
        rest = self._transducer.finish(self._state).rstrip("\ufffd")  # which may yet become a character
        return self.finish() if rest and any(string in self._held + rest for string in self._stops) else ""


def _stop_strings(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    if stop is not None and not isinstance(stop, Iterable):
        raise TypeError(f"stop must be a string or a list of strings, not {stop!r:.60}.")
    strings = (stop,) if isinstance(stop, str) else tuple(() if stop is None else stop)
    for string in strings:
        check_text(string, "A stop string")
        if not string:
            raise ValueError("A stop string cannot be empty, since every text begins with that.")
    return strings
