"""Protocol Buffers' wire format, as far as a SentencePiece model needs it. Nothing in a file is ever run."""

from collections.abc import Iterator
from typing import Any, TypeVar

Value = TypeVar("Value", int, bytes)

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class Message:
    """Fields by number. A varint is an int, and all else is bytes."""

    def __init__(self, data: bytes) -> None:
        self._fields = list(_fields(data))

    def all(self, number: int, kind: type[Value]) -> list[Value]:
        """A value of another wire type is an unknown field, and so is left out."""
        return [value for field, value in self._fields if field == number and type(value) is kind]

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
        if not number or wire_type not in (_VARINT, _SIZED, *_FIXED_SIZES):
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
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a number is cut short")
