"""Steps that turn ids back into text."""
