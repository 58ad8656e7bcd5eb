"""From files to rows: text, JSON, tables, Parquet, sequences, BED and matrices of cells.

To add a kind of file, subclass `Source`, `TextSource` or `RowSource` (source.py) and list its endings in kinds.py.
"""

from tokenpipe.readers.dict_rows import read_rows
from tokenpipe.readers.sequences import read_sequences
from tokenpipe.readers.texts import read_texts

__all__ = ["read_rows", "read_sequences", "read_texts"]
