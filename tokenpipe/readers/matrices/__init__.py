"""Matrices of cells x genes, read by rows: from anndata's files and objects, and from Cell Ranger's files."""
