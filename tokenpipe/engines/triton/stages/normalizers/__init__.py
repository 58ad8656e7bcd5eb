"""The kernels of `stages.normalizers`."""
