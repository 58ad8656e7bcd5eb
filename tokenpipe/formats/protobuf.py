"""Protocol Buffers' wire format, as far as a SentencePiece model needs it. Nothing in a file is ever run."""

from collections.abc import Iterator
from typing import Any, TypeVar

Value = TypeVar("Value", int, bytes)

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class Message:
    """Fields by number. A varint is an int, and all else is bytes."""

    def __init__(self, data: bytes) -> None:
        self._values: dict[tuple[int, type], list[Any]] = {}
        for number, value in _fields(data):
            self._values.setdefault((number, type(value)), []).append(value)

    def all(self, number: int, kind: type[Value]) -> list[Value]:
        """A value of another wire type is an unknown field, and so is left out."""
        return self._values.get((number, kind), [])

    def get(self, number: int, default: Value) -> Value:
        """The last value counts."""
        values = self.all(number, type(default))
        return values[-1] if values else default

    def message(self, number: int) -> "Message":
        """Where there are several, they are merged."""
        return Message(b"".join(self.all(number, bytes)))


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if not number or not (wire_type in (_VARINT, _SIZED) or wire_type in _FIXED_SIZES):
            raise ValueError("a field has an invalid tag")
        count, at = (_FIXED_SIZES[wire_type], at) if wire_type in _FIXED_SIZES else _varint(data, at)
        if wire_type == _VARINT:
            yield number, count
        elif at + count > len(data):
            raise ValueError("a field is cut short")
        else:
            yield number, data[at : at + count]
            at += count


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a number is cut short")
