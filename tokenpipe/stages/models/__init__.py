"""Steps that turn pieces of text into ids."""
