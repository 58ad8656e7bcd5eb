"""Errors about the content of a tokenizer's files."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def refusing(source: object) -> Iterator[None]:
    """Name the source in an error about its content."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot open {source}: {error}") from None
    except (AttributeError, LookupError, RecursionError, StopIteration) as error:
        raise ValueError(f"Cannot open {source}: it is damaged, or not a tokenizer ({error!r:.200}).") from None
