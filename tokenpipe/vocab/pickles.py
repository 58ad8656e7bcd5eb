"""Read a pickle or a `torch.save` file as plain data, running no code from it.

`pickletools` parses the opcodes and a small stack machine follows them. It imports nothing and calls
nothing that the file names: an object becomes a `StandIn`. A restricted `pickle.Unpickler` would not
do, since it allocates whatever sizes a file claims and can overflow the C stack hashing a nested key.
"""

import io
import pickletools
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from tokenpipe.core.files import StrPath

_OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_SCALAR_BYTES = 1024  # a pickle can reuse one payload any number of times
_SIGNS_OF_DAMAGE = (ValueError, TypeError, LookupError, EOFError, OSError, RuntimeError, zipfile.BadZipFile)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


@dataclass(eq=False)
class StandIn:
    """What a pickle says of a class or an object that was not built."""

    name: str
    args: Any = field(default=None, repr=False)
    state: Any = field(default=None, repr=False)


def read_pickle(path: StrPath) -> Any:
    """The content as dicts, lists (tuples and sets too), strings, bytes, numbers and `StandIn`s.

    NumPy's scalars become Python's. The tensors in a `torch.save` archive are not read.
    """
    with open(path, "rb") as file:
        try:
            stream = io.BytesIO(_pickled_bytes(file, Path(path).stat().st_size))
            content = _Machine().run(stream)
            if content == _OLD_TORCH_MAGIC:  # before torch 1.6: a version and a platform, then the object
                _, _, content = (_Machine().run(stream) for _ in range(3))
            return content
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not a pickle or torch.save file ({str(error)[:100]}). "
                "If it is text, give it the ending of its format, such as .json or .txt."
            ) from None


def _pickled_bytes(file: IO[bytes], size: int) -> bytes:
    if file.read(4) != b"PK\x03\x04":
        file.seek(0)
        return file.read()
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            is_stored = entry.compress_type == zipfile.ZIP_STORED and entry.compress_size <= size
            if is_stored and entry.filename.partition("/")[2] == "data.pkl":
                return archive.read(entry)
    raise ValueError("a zip archive with no uncompressed data.pkl")


class _Machine:
    """The pickle machine, for data only."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[str, Any] = {}  # keyed by text: a file could choose integers whose hashes collide

    def run(self, stream: IO[bytes]) -> Any:
        for opcode, argument, _ in pickletools.genops(stream):
            self.step(opcode.name, argument)
        (content,) = self.stack
        return content

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's str: text or bytes
                stack.append(argument.encode("latin-1").decode(errors="surrogateescape"))

            case "MEMOIZE":
                self.memo[str(len(self.memo))] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[str(argument)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[str(argument)])
            case "MARK":
                self.below_marks.append(stack)
                self.stack = []
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self.pop_marked()

            case "EMPTY_LIST" | "EMPTY_TUPLE" | "EMPTY_SET":
                stack.append([])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self.pop(int(opcode[-1])))
            case "LIST" | "TUPLE" | "FROZENSET":
                items = self.pop_marked()
                self.stack.append(items)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self.pop(1) if opcode == "APPEND" else self.pop_marked()
                if isinstance(self.stack[-1], list):
                    self.stack[-1].extend(items)
            case "EMPTY_DICT" | "DICT":
                items = self.pop_marked() if opcode == "DICT" else []
                self.stack.append(_as_dict(items))
            case "SETITEM" | "SETITEMS":
                items = self.pop(2) if opcode == "SETITEM" else self.pop_marked()
                if isinstance(self.stack[-1], dict):
                    self.stack[-1].update(_as_dict(items))

            case "GLOBAL":
                stack.append(_named(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(_named(*self.pop(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, args, *_ = self.pop(3 if opcode == "NEWOBJ_EX" else 2)
                stack.append(_made(maker, args))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], StandIn):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(StandIn("tensor storage", stack.pop()))

            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"unsupported opcode {opcode}")

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_marked(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items


def _as_dict(items: list[Any]) -> dict[Any, Any]:
    return {_as_key(key): value for key, value in zip(items[::2], items[1::2], strict=True)}


def _as_key(key: Any) -> Any:
    """Keys that are unhashable here, or whose hashes could be made to collide, get a stand-in."""
    if isinstance(key, str | bytes | float | None) or (isinstance(key, int) and key.bit_length() <= 64):
        return key
    return StandIn("key", key)


def _named(module: Any, name: Any) -> StandIn:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a class without a name")
    return StandIn(f"{module[:100]}.{name[:100]}")


def _made(maker: Any, args: Any) -> Any:
    """What `maker(*args)` stands for."""
    match maker, args:
        case StandIn("collections.OrderedDict"), []:
            return {}
        case StandIn("collections.defaultdict"), _:
            return {}
        case StandIn("collections.Counter"), [dict() as counts]:
            return counts
        case StandIn("numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar" as name), _:
            scalar = _numpy_scalar(args)
            return StandIn(name, args) if scalar is None else scalar
        case StandIn(name), _:
            return StandIn(name, args)
    raise ValueError("a call of something that is not a class or a function")


def _numpy_scalar(args: Any) -> Any:
    """The Python value of a NumPy number or string; None for any other scalar."""
    match args:
        case [StandIn("numpy.dtype", [str(code), *_], [_, "<" | ">" | "|" as byte_order, *_]), payload]:
            raw = _short_bytes(payload)
            if raw is not None and re.fullmatch(r"b1|[iuf][248]|[iu]1", code):
                return np.frombuffer(raw, byte_order + code).item()
            if raw is not None and code.startswith("U"):
                return raw.decode("utf-32-be" if byte_order == ">" else "utf-32-le")
    return None


def _short_bytes(payload: Any) -> bytes | None:
    match payload:
        case bytes() if len(payload) <= _MAX_SCALAR_BYTES:
            return payload
        case StandIn("_codecs.encode", [str(text), "latin1"]) if len(text) <= _MAX_SCALAR_BYTES:  # protocol 2
            return text.encode("latin-1")
        case str() if len(payload) <= _MAX_SCALAR_BYTES:  # Python 2
            return payload.encode(errors="surrogateescape")
    return None
