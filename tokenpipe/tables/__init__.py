"""Unicode and lookup tables: NumPy arrays that are built once and read by every engine."""
