"""From whatever a user passes to columns of one kind each. What is ambiguous is decided here, and nowhere else."""
