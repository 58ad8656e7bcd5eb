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
from tokenpipe.tables.merges import MergesById
from tokenpipe.tables.strings import Strings
from tokenpipe.vocab.tokens import Tokens

WORTH_KERNELS = 1 << 20  # bytes
WORTH_KEEPING = 1 << 15  # merges
_KERNELS = "tokenpipe.formats.packed_json"


class Parts(NamedTuple):
    rest: dict[str, Any]  # with None in the place of the other two
    tokens: Strings
    triples: np.ndarray  # for each merge, its three ids

    def joined(self) -> dict[str, Any]:
        tokens = Tokens([], self.tokens)
        merges = {"merges": MergesById(self.tokens, self.triples.astype(np.int64))} if self.triples.size else {}
        if "model" in self.rest:
            return self.rest | {"model": self.rest["model"] | {"vocab": tokens} | merges}
        return self.rest | {"tokens": tokens, "options": self.rest["options"] | merges}


def read_tokenizer_file(path: Path) -> Any:
    if path.stat().st_size < WORTH_KERNELS or why_no_kernels():
        return read_json(path)
    content = path.read_bytes()
    name = f"tokenizers/{hashlib.sha256(content).hexdigest()[:32]}"
    version = stamp(__name__) + stamp(_KERNELS)
    if arrays := kept_arrays(name, version):
        return _from_arrays(*arrays).joined()
    if (parts := _parts_of(content)) is None:
        return read_json(path)
    if parts.triples.shape[1] >= WORTH_KEEPING:
        keep_arrays(name, version, _as_arrays(parts))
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
    rest, tokens = np.frombuffer(json.dumps(parts.rest).encode(), np.uint8), parts.tokens
    return [rest, parts.triples, tokens.data, tokens.offsets, *map(np.asarray, tokens.lexicon)]


def _from_arrays(rest: np.ndarray, triples: np.ndarray, data: np.ndarray, offsets: np.ndarray, *lexicon: Any) -> Parts:
    tokens = Strings(data, offsets)
    tokens.lexicon = Lexicon(*(field if field.ndim else field.item() for field in lexicon))
    return Parts(json.loads(rest.tobytes()), tokens, triples)
