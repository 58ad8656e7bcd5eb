"""Getting texts, genomes and cells from files, into batches, and to a device."""

from tokenpipe.data.cells import CellDataset
from tokenpipe.data.device_loader import DeviceLoader
from tokenpipe.data.genome import GenomeWindows
from tokenpipe.data.medians import gene_medians
from tokenpipe.data.sampler import TokenBudgetSampler
from tokenpipe.data.sequences import read_sequences
from tokenpipe.data.stream import TextStream
from tokenpipe.data.texts import read_texts
from tokenpipe.data.tokens import TokenDataset

__all__ = [
    "CellDataset",
    "DeviceLoader",
    "GenomeWindows",
    "TextStream",
    "TokenBudgetSampler",
    "TokenDataset",
    "gene_medians",
    "read_sequences",
    "read_texts",
]
