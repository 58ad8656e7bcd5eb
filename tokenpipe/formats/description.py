"""The one saved form of a tokenizer: a JSON object, in its folder, its checkpoint and its pickle alike."""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenpipe.vocab.tokens import Tokens

FORMAT = "tokenpipe"
VERSION = 3
# A tokenizer that was saved before version 3 may lack these options, whose defaults were then different.
_EARLIER_DEFAULTS: dict[str, dict[str, Any]] = {
    "char": {"word_delimiter": None, "match_case": False},
    "dna": {"rna": False},
    "kmer": {"rna": False},
    "gene": {"logged": False, "spread_ties": False, "unknown_annotation": "unk"},
}


class Description(NamedTuple):
    family: str
    tokens: Sequence[str | None]  # by id
    default_index: int | None
    options: dict[str, Any]


def to_json(description: Description) -> bytes:
    fields = description._asdict()
    tokens = list(fields.pop("tokens"))  # last, so that the head of the file is worth reading
    return _with_checksum(_dumped({"format": FORMAT, "version": VERSION, **fields, "tokens": tokens}))


def has_its_checksum(saved: bytes) -> bool:
    return _with_checksum(saved.rpartition(b', "crc32"')[0] + b"}") == saved


def _with_checksum(saved: bytes) -> bytes:
    return saved[:-1] + b', "crc32": %d}' % zlib.crc32(saved)


def _dumped(data: dict[str, Any]) -> bytes:
    return json.dumps(data, ensure_ascii=False).encode(errors="surrogatepass")


def from_plain(data: Any, source: object) -> Description:
    """The description in parsed JSON, which came from `source`."""
    check_format(data, FORMAT, VERSION, source, "a tokenizer saved by tokenpipe")
    kinds: dict[str, Any] = {"family": str, "tokens": list | Tokens, "default_index": int | None, "options": dict}
    for name, kind in kinds.items():
        if name not in data or not isinstance(data[name], kind):
            raise ValueError(f'{source} is damaged: its "{name}" is missing or of the wrong type.')
    # The checksum is of the content, so a file may be indented or get other line ends. Older files have none.
    if "crc32" in data and data["crc32"] != zlib.crc32(_dumped({key: data[key] for key in data if key != "crc32"})):
        raise ValueError(
            f"{source} is damaged: its content does not match its checksum. Fetch or write it again. "
            'If you have edited it, remove its field "crc32".'
        )
    description = Description(**{name: data[name] for name in kinds})
    options = description.options
    if data["version"] < 2:  # there true was the default, and added nothing to a template
        options = options | {name: None for name in ["add_bos", "add_eos"] if options.get(name) is True}
    if data["version"] < 3:
        options = upgraded_gene_options(_EARLIER_DEFAULTS.get(description.family, {}) | options)
    return description._replace(options=options)


def upgraded_gene_options(options: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, True meant "training" for these."""
    names = ["sample_genes", "spread_ties", "include_zeros"]
    return options | {name: "training" for name in names if options.get(name) is True}


def check_format(data: Any, name: str, newest: int, source: object, what: str) -> None:
    """Each of our JSON formats opens with its name and its version."""
    if not isinstance(data, dict) or data.get("format") != name or type(data.get("version")) is not int:
        raise ValueError(f"{source} is not {what}.")
    if not 1 <= data["version"] <= newest:
        raise ValueError(
            f"{source} has format version {data['version']}, and this tokenpipe reads up to {newest}. "
            "Upgrade tokenpipe."
        )
