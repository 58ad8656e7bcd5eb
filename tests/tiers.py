"""The two halves of the suite: `make test` covers every feature once, and `make test-full` runs what is marked full."""

import pytest


def full_except(values, *quick):
    """Parameters that are marked full, except the `quick` ones. A value that has a `name` is chosen by it."""
    names = [getattr(value, "name", value) for value in values]
    assert all(name in names for name in quick), f"{quick} are not all among {names}"
    marks = [[] if name in quick else [pytest.mark.full] for name in names]
    return [pytest.param(value, marks=mark) for value, mark in zip(values, marks, strict=True)]
