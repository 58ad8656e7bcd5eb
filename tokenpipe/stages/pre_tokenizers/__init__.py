"""Steps that split the text into the pieces that a model takes."""
