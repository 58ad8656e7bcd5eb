"""What runs a pipeline in an eager call: the definitions, or kernels that equal them."""
