"""From expression matrices to ranked ids: all that is about genes, and not about text."""

from tokenpipe.cells.gene import GeneTokenizer

__all__ = ["GeneTokenizer"]
