"""Getting texts and genomes from files, and batches to a device."""

from tokenpipe.data.device_loader import DeviceLoader
from tokenpipe.data.genome import GenomeWindows
from tokenpipe.data.sequences import read_sequences
from tokenpipe.data.texts import read_texts

__all__ = ["DeviceLoader", "GenomeWindows", "read_sequences", "read_texts"]
