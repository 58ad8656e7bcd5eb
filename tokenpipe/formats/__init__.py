"""Plain data to files and back. Nothing here builds a tokenizer, or runs code from a file."""
