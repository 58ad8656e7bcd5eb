"""A small corpus in each kind of file."""

import csv
import gzip
import json
from random import Random

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

_WORDS = ["the", "cat", "sat,", '"down"', "é", "日本", "😀", "a\u2028b", *(f"w{number}" for number in range(300))]
TEXTS = [" ".join(Random(row).choices(_WORDS, k=row % 9)) for row in range(400)]
ENDINGS = [".txt", ".txt.gz", ".json", ".jsonl", ".jsonl.gz", ".csv", ".parquet"]
GENES = [f"G{number}" for number in range(20)]
COUNTS = np.random.default_rng(0).poisson(0.7, (300, len(GENES))).astype(np.float32)


def write_texts(path, texts=TEXTS):
    """Returns the field to read."""
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), path, row_group_size=50)
        return "text"
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        if ".txt" in path.name:
            file.writelines(f"{text}\n" for text in texts)
            return None
        if ".jsonl" in path.name:
            file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        elif ".json" in path.name:
            json.dump([{"text": text} for text in texts], file)
        else:
            csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    return "text"


def write_cells(path):
    var = pd.DataFrame({"symbol": [gene.lower() for gene in GENES]}, index=GENES)
    anndata.AnnData(sparse.csr_matrix(COUNTS), var=var, layers={"flipped": COUNTS[::-1].copy()}).write_h5ad(path)
    return path


def whole_ids(tok, texts=TEXTS):
    return tok.encode_batch(texts, add_special_tokens=False, truncation="none", spaces=0).tolist()


def documents(dataset):
    return [dataset[index].tolist() for index in range(len(dataset))]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
