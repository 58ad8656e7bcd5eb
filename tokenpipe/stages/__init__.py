"""The steps of a tokenizer: their settings, and their definitions in stock PyTorch operations."""
