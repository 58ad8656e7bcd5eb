"""The kernels of `stages.pre_tokenizers`."""
