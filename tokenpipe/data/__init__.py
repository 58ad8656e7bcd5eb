"""Getting texts from files, and batches to a device."""

from tokenpipe.data.device_loader import DeviceLoader
from tokenpipe.data.texts import read_texts

__all__ = ["DeviceLoader", "read_texts"]
