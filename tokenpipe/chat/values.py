"""The values in a row as plain data, whether they come from JSON text, Arrow, pandas or a caller's objects."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

MOST_DEPTH = 64  # a template may take several of Python's frames for each level
LISTS = list, tuple, np.ndarray
_FLOATS = float, np.floating
_TOO_DEEP = f"lists and dicts may be nested at most {MOST_DEPTH} deep"


class _FromJson(dict[str, Any]):
    """Its author wrote its nulls. In any other dict, Arrow may have added them for the keys of other rows."""


def parsed(value: Any, name: str) -> Any:
    """The value of JSON text, which may have been encoded twice. Anything else stays."""
    try:
        while isinstance(value, str):
            value = json.loads(value.strip() or "null", object_hook=_FromJson, strict=False)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"{name} are a string that is not JSON: {error}, in {value!r:.60}") from None
    return value


def plain(value: Any, exact: bool = False, keeps_nulls: bool = False, depth: int = 0) -> Any:
    """A copy. Any other object becomes the name of its type, so that a template can call none of its methods.

    With `exact`, for what a model is to learn, such an object is refused.
    """
    if value is None or isinstance(value, str) or type(value) in (int, float, bool):
        return value
    if depth >= MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        items = [plain(item, exact, keeps_nulls, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(fields := fields_of(value), Mapping):
        return {
            plain(key, exact): plain(item, exact, keeps_nulls, depth + 1)
            for key, item in fields.items()
            if item is not None or keeps_nulls or type(fields) is _FromJson
        }
    if isinstance(value, Enum):
        return plain(value.value, exact, keeps_nulls, depth + 1)
    if isinstance(value, np.generic | int | float):
        unit = "datetime64[us]" if getattr(value, "dtype", None) == "datetime64[ns]" else None  # or it gives a number
        return plain(np.asarray(value, unit).item(), exact, depth=depth + 1)
    if exact and isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        raise ValueError(
            f"it has a datetime that may have been written as {value.date()} or as {value.isoformat()}. Arrow makes "
            "one of either string. Read the file with tp.read_rows, or store the arguments as a JSON string"
        )
    if isinstance(value, date | time | Decimal | UUID):
        return value.isoformat() if isinstance(value, date | time) else str(value)
    if exact:
        raise TypeError(f"it has a value of the type {type(value).__name__}, which has no usual text. Make it a string")
    return f"<{type(value).__name__}>"


def as_declared(value: Any, schema: Any) -> Any:
    """With 3 for 3.0 where the JSON schema says "integer". Arrow and pandas make fractions of a whole column."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        return {key: as_declared(item, properties.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [as_declared(item, schema.get("items")) for item in value]
    return int(value) if type(value) is float and value.is_integer() and schema.get("type") == "integer" else value


def fields_of(value: Any) -> Any:
    """Of a dataclass or a pydantic model. Anything else stays."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump() if hasattr(value, "model_dump") else value


def given_fields(fields: Mapping[Any, Any]) -> dict[Any, Any]:
    """Without those that a table has filled in with null, NaN or pandas' NA."""
    return {
        key: value
        for key, value in fields.items()
        if type(value).__name__ not in ("NoneType", "NAType") and not (isinstance(value, _FLOATS) and value != value)
    }
