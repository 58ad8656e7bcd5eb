"""Limits of the system, for the length of a block."""

import resource
from contextlib import contextmanager


@contextmanager
def limited(kind, most):
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, limits)


def full_disk(room):
    """No file can grow past `room` bytes. Python ignores the signal for that, so the write raises an OSError."""
    return limited(resource.RLIMIT_FSIZE, room)
