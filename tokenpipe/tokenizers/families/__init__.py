"""One family a file: its options, which say what its steps are, and its class."""
