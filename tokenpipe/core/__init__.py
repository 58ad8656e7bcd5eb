"""What every other folder builds on: `Ragged`, checks, indexing, UTF-8 and files."""
