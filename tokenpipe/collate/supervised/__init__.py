"""Collators whose rows bring a label."""

from tokenpipe.collate.supervised import cells  # noqa: F401 (each finds its subclass for cells)
from tokenpipe.collate.supervised.classification import Classification
from tokenpipe.collate.supervised.regression import Regression

__all__ = ["Classification", "Regression"]
