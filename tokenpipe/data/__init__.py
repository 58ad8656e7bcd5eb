"""Datasets, samplers, streams and `DeviceLoader`. The `read_` functions can be imported from here too."""

from tokenpipe.cells.medians import gene_medians
from tokenpipe.data.cells import CellDataset
from tokenpipe.data.contiguous import ContiguousBatches
from tokenpipe.data.device_loader import DeviceLoader
from tokenpipe.data.genome import GenomeWindows
from tokenpipe.data.mixture import Mixture
from tokenpipe.data.sampler import TokenBudgetSampler
from tokenpipe.data.stream import TextStream
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.readers import read_rows, read_sequences, read_texts

__all__ = [
    "CellDataset",
    "ContiguousBatches",
    "DeviceLoader",
    "GenomeWindows",
    "Mixture",
    "TextStream",
    "TokenBudgetSampler",
    "TokenDataset",
    "gene_medians",
    "read_rows",
    "read_sequences",
    "read_texts",
]
