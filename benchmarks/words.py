"""WordTokenizer against a dict comprehension, Hugging Face's WordLevel, and torchtext where it imports."""

import copy
from collections.abc import Callable

from tokenizers import Tokenizer, models, pre_tokenizers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import Batch, Maker, Table, cores, padded_lists


def contestants(texts: list[str]) -> dict[str, Maker]:
    tok = tp.WordTokenizer.fit(texts)

    def comprehension() -> Callable[[list[str]], Batch]:
        get = tok.vocab.get_stoi().get
        return lambda rows: padded_lists([[get(word, 2) for word in row.split()] for row in rows], 0)

    def word_level() -> Callable[[list[str]], Batch]:
        peer = Tokenizer(models.WordLevel(tok.vocab.get_stoi(), "<UNK>"))
        peer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return lambda rows: padded_lists([row.ids for row in peer.encode_batch_fast(rows)], 0)

    def torchtext() -> Callable[[list[str]], Batch]:
        peer = vocab(dict.fromkeys(tok.vocab, 1))
        peer.set_default_index(2)
        lookup = peer.vocab.lookup_indices
        return lambda rows: padded_lists([lookup(row.split()) for row in rows], 0)

    makers = {"tokenpipe": lambda: copy.deepcopy(tok), "dict + NumPy": comprehension, "WordLevel": word_level}
    try:
        from torchtext.vocab import vocab
    except (ImportError, OSError):
        return makers
    return makers | {"torchtext": torchtext}


def main() -> None:
    table = Table("Words")
    with cores(1):
        for name, read in (corpora.KINDS | {"Shakespeare": corpora.shakespeare}).items():
            table.race(name, contestants(read()[0]), read(), 256)
        table.race("Shakespeare", contestants(corpora.shakespeare()[0]), corpora.shakespeare(), 1)
