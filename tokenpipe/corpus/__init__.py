"""Work on whole files, here or on a Ray cluster: fitting, encoding and statistics."""

from tokenpipe.corpus.encoding import encode_files
from tokenpipe.corpus.fitting import fit_files

__all__ = ["encode_files", "fit_files"]
