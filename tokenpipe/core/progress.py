"""Progress bars, on the standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(items: Any = None, disable: bool | None = None, **options: Any) -> tqdm:
    """By default, only on a terminal. tqdm itself fails if there is no standard error, as under pythonw."""
    return tqdm(items, disable=sys.stderr is None or disable, **options)
