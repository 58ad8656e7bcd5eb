"""The JSON of a tokenizer, ours or Hugging Face's. In a large one, tokens are `Tokens` and merges `MergesById`.

The kernels of `packed_json.py` read those. What they find in a file is kept in the cache, under the file's hash.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.files import parse_json, read_json
from tokenpipe.core.storage.cache import keep_arrays, kept_arrays
from tokenpipe.jit.stamps import stamp
from tokenpipe.jit.support import why_no_kernels
from tokenpipe.tables.lexicon import Lexicon
from tokenpipe.tables.merges import Merges, MergesById
from tokenpipe.tables.strings import Strings
from tokenpipe.vocab.tokens import Tokens

WORTH_KERNELS = 1 << 20  # bytes
WORTH_KEEPING = 1 << 15  # merges
_KERNELS = "tokenpipe.formats.packed_json"


class Parts(NamedTuple):
    rest: dict[str, Any]  # with None in the place of the other two
    tokens: Strings
    merges: MergesById

    def joined(self) -> dict[str, Any]:
        tokens = Tokens([], self.tokens)
        merges = {"merges": self.merges} if self.merges else {}
        if "model" in self.rest:
            return self.rest | {"model": self.rest["model"] | {"vocab": tokens} | merges}
        return self.rest | {"tokens": tokens, "options": self.rest["options"] | merges}


def read_tokenizer_file(path: Path) -> Any:
    if path.stat().st_size < WORTH_KERNELS or why_no_kernels():
        return read_json(path)
    content = path.read_bytes()
    name = f"tokenizers/{hashlib.sha256(content).hexdigest()[:32]}-{stamp(__name__)}-{stamp(_KERNELS)}"
    if arrays := kept_arrays(name):
        return _from_arrays(arrays).joined()
    if (parts := _parts_of(content)) is None:
        return read_json(path)
    if len(parts.merges) >= WORTH_KEEPING:
        keep_arrays(name, _as_arrays(parts))
    return parts.joined()


def parse_saved(saved: bytes, source: str) -> Any:
    """Of a checkpoint or a pickle."""
    parts = None if len(saved) < WORTH_KERNELS or why_no_kernels() else _parts_of(saved)
    return parse_json(saved.decode(errors="replace"), source) if parts is None else parts.joined()


def _parts_of(content: bytes) -> Parts | None:
    from tokenpipe.formats.packed_json import read_parts  # Numba is slow to import

    try:
        return Parts(*read_parts(content))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _as_arrays(parts: Parts) -> list[np.ndarray]:
    rest, tokens, merges = np.frombuffer(json.dumps(parts.rest).encode(), np.uint8), parts.tokens, parts.merges
    return list(map(np.asarray, [rest, tokens.data, tokens.offsets, merges.triples, *merges.table, *tokens.lexicon]))


def _from_arrays(arrays: list[Any]) -> Parts:
    rest, data, offsets, triples, *tables = (array if array.ndim else array.item() for array in arrays)
    merges = MergesById(tokens := Strings(data, offsets), triples)
    merges.table, tokens.lexicon = Merges(*tables[: len(Merges._fields)]), Lexicon(*tables[len(Merges._fields) :])
    return Parts(json.loads(rest.tobytes()), tokens, merges)
