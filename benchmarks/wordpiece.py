"""bert-base-uncased against tokie and both versions of tokenizers."""

from functools import partial

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import Table, cores


def main() -> None:
    path = corpora.tokenizer_file(corpora.BERT)
    makers = {
        "tokenpipe": partial(tp.from_pretrained, path),
        "tokie": partial(peers.with_tokie, path, 0),
        "tokenizers 1.0": partial(peers.with_tokenizers_1, path, 0),
        "tokenizers 0.23": partial(peers.with_tokenizers_0, path, 0),
    }
    with cores(1):
        table = Table("WordPiece")
        for name, read in corpora.KINDS.items():
            table.race(name, makers, read(), 256)
