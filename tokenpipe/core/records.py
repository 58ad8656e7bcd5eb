"""A row that is more than its text."""

from typing import NamedTuple


class SequenceRecord(NamedTuple):
    """Of a FASTA or FASTQ file. Its type tells it from a pair of texts: as a row, it is its sequence."""

    name: str
    sequence: str
