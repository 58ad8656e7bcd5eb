"""The tokens that stand for no definite text: in a vocabulary of nucleotides, those with N or another IUPAC code."""

import numpy as np

_CODES = b"NRYSWKMBDHVX"
_OTHER_SIGNS = b"ACGTUI -.*"  # I is inosine. Some decoders put a space before each token


def ambiguous_tokens(pool: np.ndarray, offsets: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """A flag for each token, from the bytes that spell them. Only the `ordinary` ones count, and no <marker>.

    The vocabulary itself shows that it is of nucleotides, so subwords that were fitted on a genome are covered too.
    """
    text, starts, sizes = pool[offsets[0] : offsets[-1]], offsets[:-1] - offsets[0], np.diff(offsets)
    ordinary = ordinary & (sizes > 0)
    ordinary[ordinary] = ~np.isin(text[(starts + sizes - 1)[ordinary]], list(b">]"))
    seen = np.zeros(256, bool)
    has_all_bytes = (ordinary & (sizes == 1)).sum() >= 128  # as byte-level BPE has, whatever it was fitted on
    seen[text[(ordinary & (sizes > has_all_bytes)).repeat(sizes)]] = True
    letters = bytes(np.flatnonzero(seen).tolist())
    capitals = set(letters.upper())
    # A small vocabulary of lower-case words may have only letters that are IUPAC codes too.
    allowed = set(_CODES + _OTHER_SIGNS) if set(b"ACG") <= set(letters) else set(b"ACGTUN")
    if not (set(b"ACG") <= capitals <= allowed and capitals & set(b"TU")):
        return np.zeros(len(ordinary), bool)
    ambiguous = np.zeros(len(ordinary), bool)
    ambiguous[starts.searchsorted(np.flatnonzero(np.isin(text, list(_CODES + _CODES.lower()))), "right") - 1] = True
    return ambiguous & ordinary
