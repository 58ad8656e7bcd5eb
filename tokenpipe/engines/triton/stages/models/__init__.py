"""The kernels of `stages.models`."""
