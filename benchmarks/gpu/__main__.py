"""python -m benchmarks.gpu. Unlike in `python -m benchmarks`, the peers keep all their threads."""

import gc

import torch
import triton

from benchmarks.gpu import FULL, main

if __name__ == "__main__":
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} threads, {versions}")
    gc.freeze()  # or the collections between rounds take longer than the rounds
    main(FULL)
