"""The Triton engine on a GPU: from bytes on the device, from strings, and while a model trains."""

from benchmarks.gpu import from_bytes, from_strings, training
from benchmarks.gpu.scale import FULL, TINY, Scale

__all__ = ["FULL", "TINY", "main"]


def main(scale: Scale) -> None:
    for part in [from_bytes, from_strings, training]:
        part.report(scale)
