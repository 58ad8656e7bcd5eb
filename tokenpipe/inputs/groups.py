"""A field that holds several texts in each row, such as the choices of a question."""

from typing import Any

import numpy as np

from tokenpipe.core.errors import row_error


def flattened(groups: list[Any], name: str) -> tuple[list[str], int]:
    """The texts of all rows in one list, and how many each row has."""
    for number, group in enumerate(groups):
        if not isinstance(group, list | tuple | np.ndarray) or not all(isinstance(text, str) for text in group):
            raise row_error(number, f" must have a list of strings as its {name}, not {group!r:.60}.", TypeError)
        if len(group) != len(groups[0]) or len(group) == 0:
            raise row_error(number, f" has {len(group)} {name}. Each row needs as many as row 0, and at least one.")
    return [text for group in groups for text in group], len(groups[0]) if groups else 1
