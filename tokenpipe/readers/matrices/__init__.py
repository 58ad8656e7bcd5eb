"""Matrices of cells x genes, read by rows: from anndata's files and objects, Cell Ranger's files, and loom."""
