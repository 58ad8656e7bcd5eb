"""Collators: modules that turn rows into a batch with what to learn from it. One objective a file."""

from tokenpipe.collate.ctc import CTC
from tokenpipe.collate.edge_pairs import EdgePairs

__all__ = ["CTC", "EdgePairs"]
