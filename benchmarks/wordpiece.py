"""bert-base-uncased against tokie and both versions of tokenizers."""

from functools import partial

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import Table, cores, race
from benchmarks.startup import report_opening


def main() -> None:
    path = corpora.tokenizer_file(corpora.BERT)
    makers = {
        "tokenpipe": partial(tp.from_pretrained, path),
        "tokie": partial(peers.with_tokie, path, 0),
        "tokenizers 1.0": partial(peers.with_tokenizers_1, path, 0),
        "tokenizers 0.23": partial(peers.with_tokenizers_0, path, 0),
    }
    english, mixed = corpora.wikitext(), corpora.udhr("deu_1996", "rus", "cmn_hans")
    with cores(1):
        table = Table("WordPiece")
        for label, corpus, size in [
            ("WikiText", english, 256),
            ("WikiText", english, 1),
            ("UDHR in German, Russian and Chinese", mixed, 256),
        ]:
            table.row(f"{label}, batch {size}", race(makers, *corpus, size))
    report_opening("bert-base-uncased", path)
