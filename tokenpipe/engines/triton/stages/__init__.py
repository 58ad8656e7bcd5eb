"""The kernels of `tokenpipe.stages`."""
