"""Learning subwords from the counts of words. The same counts give the same tokens, in whatever order they come."""
