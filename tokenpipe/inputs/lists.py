"""A list that was written into one cell of a table: by Python, by NumPy or as JSON."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_PART = re.compile(
    r"""(?P<dtype>,\s*dtype=[^()]*)
    | (?P<opening>(?:np\.\w+|array|tensor)?\(|[\[{])
    | (?P<closing>[])}])
    | (?P<value>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.+-]+)
    | (?P<other>\S)""",
    re.VERBOSE,
)
_SPELLINGS = {"nan": "None", "inf": "1e999", "-inf": "-1e999", "np.True_": "True", "np.False_": "False"}
_UNREADABLE = ValueError, SyntaxError, TypeError, RecursionError, MemoryError


def parse_list(text: str) -> Any:
    """The list or dict that the text spells, or else None. No code is run."""
    text = text.strip()
    if not (text.startswith(("[", "{", "(", "array(", "tensor(")) and text.endswith(("]", "}", ")"))):
        return None
    with suppress(*_UNREADABLE):
        return json.loads(text)
    parts, follows_value = [], False
    for match in _PART.finditer(text):
        kind, part = match.lastgroup, match[0]
        if kind == "dtype":
            continue
        # NumPy writes no commas, and Python would read ['a' 'b'] as ['ab'].
        parts += [","] * (follows_value and kind in ("opening", "value"))
        parts.append(part[-1] if kind == "opening" else _SPELLINGS.get(part, part))
        follows_value = kind in ("closing", "value")
    try:
        value = ast.literal_eval("".join(parts))
    except _UNREADABLE:
        return None
    if "..." in parts and len(parts) > 3:
        raise ValueError(
            f"NumPy has left out most of the list {text!r:.60} when the table was written. Write the table again "
            "with array.tolist() in each cell, or as Parquet"
        )
    return list(value) if isinstance(value, tuple) else value if isinstance(value, list | dict) else None
