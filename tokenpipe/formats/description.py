"""The one saved form of a tokenizer: a JSON object, in its folder, its checkpoint and its pickle alike."""

import json
import zlib
from typing import Any, NamedTuple

FORMAT = "tokenpipe"
VERSION = 1


class Description(NamedTuple):
    family: str
    tokens: list[str | None]  # by id
    default_index: int | None
    options: dict[str, Any]


def to_json(description: Description) -> bytes:
    fields = description._asdict()
    tokens = fields.pop("tokens")  # last, so that the head of the file is worth reading
    return json.dumps({"format": FORMAT, "version": VERSION, **fields, "tokens": tokens}, ensure_ascii=False).encode()


def with_checksum(saved: bytes) -> bytes:
    """For a checkpoint. Arithmetic on its tensors can change letters, and still leave valid JSON."""
    return saved[:-1] + b', "crc32": %d}' % zlib.crc32(saved)


def without_checksum(state: bytes) -> bytes:
    if state.startswith(b'{"') and state.endswith(b"]}"):  # the field is optional
        return state
    saved = state.rpartition(b', "crc32"')[0] + b"}"
    if with_checksum(saved) != state:
        raise ValueError(
            "The checkpoint's tokenizer state is damaged. It is text in a uint8 tensor, so averaging checkpoints "
            'in integers destroys it. Copy each "_extra_state" entry unchanged from one of them.'
        )
    return saved


def from_plain(data: Any, source: object) -> Description:
    """The description in parsed JSON, which came from `source`."""
    check_format(data, FORMAT, VERSION, source, "a tokenizer saved by tokenpipe")
    kinds: dict[str, Any] = {"family": str, "tokens": list, "default_index": int | None, "options": dict}
    for name, kind in kinds.items():
        if name not in data or not isinstance(data[name], kind):
            raise ValueError(f'{source} is damaged: its "{name}" is missing or of the wrong type.')
    return Description(**{name: data[name] for name in kinds})


def check_format(data: Any, name: str, newest: int, source: object, what: str) -> None:
    """Each of our JSON formats opens with its name and its version."""
    if not isinstance(data, dict) or data.get("format") != name or type(data.get("version")) is not int:
        raise ValueError(f"{source} is not {what}.")
    if not 1 <= data["version"] <= newest:
        raise ValueError(
            f"{source} has format version {data['version']}, and this tokenpipe reads up to {newest}. "
            "Upgrade tokenpipe."
        )
