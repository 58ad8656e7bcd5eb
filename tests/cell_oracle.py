"""What `for_genes` does to one cell, in NumPy."""

import numpy as np


def ranked(cell, names, vocab, medians=None, missing_median="drop", zeros=False):
    """The token ids in order, and the count and the median of each."""
    sums = {}
    for name, count in zip(names, np.asarray(cell, np.float32).tolist(), strict=True):
        if name in vocab and (medians is None or name in medians or missing_median == "keep"):
            sums[name] = sums.get(name, 0) + count
    genes = [name for name in sums if sums[name] or zeros]
    ids = np.array([vocab[name] for name in genes], np.int64)
    counts = np.array([sums[name] for name in genes], np.float32)
    factors = np.array([(medians or {}).get(name, 1) for name in genes], np.float32)
    order = np.lexsort([ids, -(counts / factors)])
    return ids[order], counts[order], factors[order]


def edges(counts, bins):
    return np.quantile(counts[counts > 0].astype(np.float64), np.linspace(0, 1, bins - 1))


def row(cell, names, vocab, room=None, expression=None, bins=51, **options):
    """The ids of the kept genes, and their expression."""
    ids, counts, factors = ranked(cell, names, vocab, **options)
    if expression == "bins":
        values = np.digitize(counts, edges(counts, bins)) if counts.any() else counts
    elif expression == "normalized":
        values = counts.astype(np.float64) / (np.sum(cell, dtype=np.float64) or 1) * 10_000 / factors
    else:
        values = np.linspace(1, -1, len(ids[:room]))
    return ids[:room].tolist(), values[:room].tolist()
