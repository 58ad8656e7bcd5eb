"""Packed rows by number: documents on disk -> the spans of each row -> the source and the order -> a batch."""
