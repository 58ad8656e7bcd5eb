"""What a model learns from a batch. One objective a file, each a `Collator` that uses only its contract."""
