"""What ties a saved position to the settings and the data that it was saved with."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

VERSION = 2  # version 1 has no checksums, and fewer settings


def check_state(state: Mapping[str, Any], owner: str, settings: Mapping[str, Any], *, is_own: bool) -> None:
    """Raise unless `owner` saved the state with these settings. `is_own` says whether its keys fit."""
    if state.get("version") not in (1, VERSION) or not is_own:
        raise ValueError(f"This state is not a {owner}'s, or is from a newer tokenpipe.")
    for name, value in settings.items():
        if state.get(name, value) == value:
            continue
        if name == "checksum":
            raise other_data()
        raise ValueError(
            f"This state was saved with {name}={state[name]!r}, not {value!r}. "
            "Resume with the same settings, or start a new epoch with set_epoch and no state."
        )


def other_data() -> ValueError:
    return ValueError(
        "This state was saved with other data, or with the same data in another order. "
        "Resume with the same data, or start a new epoch with set_epoch and no state."
    )


def checksum(value: Any, start: int = 0) -> int:
    """The same number in every process. An object that is not plain data counts only by its class."""
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        value = value.tolist()
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float}:  # a row of ids, in one step
            return checksum(str(list(value)), start)
        for item in value:
            start = checksum(item, start)
        value = len(value)
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
        value = value.tobytes()
    if not isinstance(value, bytes):
        text = str(value) if isinstance(value, str | int | float) else type(value).__name__
        value = text.encode(errors="surrogatepass")
    return zlib.crc32(b"\0", zlib.crc32(value, start))
