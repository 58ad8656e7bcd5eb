"""Datasets, samplers, streams and `DeviceLoader`."""

from tokenpipe.data.cells import CellDataset
from tokenpipe.data.contiguous import ContiguousBatches
from tokenpipe.data.device_loader import DeviceLoader
from tokenpipe.data.genome import GenomeWindows
from tokenpipe.data.mixture import Mixture
from tokenpipe.data.packed.dataset import PackedDataset
from tokenpipe.data.sampler import TokenBudgetSampler
from tokenpipe.data.stream import TextStream
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.data.variants import VariantWindows

__all__ = [
    "CellDataset",
    "ContiguousBatches",
    "DeviceLoader",
    "GenomeWindows",
    "Mixture",
    "PackedDataset",
    "TextStream",
    "TokenBudgetSampler",
    "TokenDataset",
    "VariantWindows",
]
