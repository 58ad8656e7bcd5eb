"""The kernels of `tokenpipe.layout`."""
