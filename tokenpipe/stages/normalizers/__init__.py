"""Steps that rewrite the text."""
