"""python -m benchmarks [NAME ...]"""

import os
import sys
from importlib import import_module

NAMES = ["words", "characters", "wordpiece", "bpe", "pretrained", "calls", "threads", "genes", "collators", "corpus"]
NAMES += ["chat", "streaming", "exported", "startup", "fitting", "feeding", "windows", "sampling"]

os.environ |= {"RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
for name in sys.argv[1:] or NAMES:
    import_module(f"benchmarks.{name}").main()
