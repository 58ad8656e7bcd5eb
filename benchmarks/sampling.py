"""N-grams against a dict in Python, and sampled subwords against `tokenizers` and `sentencepiece`."""

import json
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
import torch
from huggingface_hub import hf_hub_download

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Batch, Table, cores, padded_lists, race


def bigrams_by_hand(tok: tp.Tokenizer) -> Callable[[list[str]], Batch]:
    get, unknown = tok.vocab.get_stoi().get, tok.unk_id

    def run(rows: list[str]) -> Batch:
        lists = [
            [get(token, unknown) for token in chain(words, map(" ".join, pairwise(words)))]
            for words in map(str.split, rows)
        ]
        offsets = np.cumsum([0, *map(len, lists)])
        ids = np.fromiter(chain.from_iterable(lists), np.int64, offsets[-1])
        return {"input_ids": torch.from_numpy(ids), "offsets": torch.from_numpy(offsets[:-1])}

    return run


def with_dropout(path: str) -> Callable[[list[str]], Batch]:
    data = json.loads(Path(path).read_bytes())
    encode = tokenizers.Tokenizer.from_str(
        json.dumps(data | {"model": data["model"] | {"dropout": 0.1}})
    ).encode_batch_fast
    return lambda rows: padded_lists([row.ids for row in encode(rows)], 0)


def with_sentencepiece(path: str) -> Callable[[list[str]], Batch]:
    encode = sentencepiece.SentencePieceProcessor(model_file=path, num_threads=1).encode
    return lambda rows: padded_lists(encode(rows, enable_sampling=True, alpha=0.1, nbest_size=-1), 0)


def as_text(tok: Any, batch: Batch) -> Batch:
    """The tokens differ by chance, but they spell the same text."""
    return vars(tp.Ragged.from_texts(tok.decode_batch(batch["input_ids"], batch["attention_mask"].sum(1))))


def main() -> None:
    with cores(1):
        table = Table("Words and bigrams, as bags")
        for name, read in corpora.KINDS.items():
            tok = tp.WordTokenizer.fit(read()[0], ngrams=2)
            makers = {
                "tokenpipe": partial(tp.Collate, tok, padding="none"),
                "dict + NumPy": partial(bigrams_by_hand, tok),
            }
            table.row(name, race(makers, *read(), 256))

        table, gpt2 = Table("Sampled subwords"), corpora.tokenizer_file(corpora.GPT2)
        t5 = hf_hub_download("google-t5/t5-small", "spiece.model")
        for label, path, option, peer in [
            ("GPT-2", gpt2, "dropout", with_dropout),
            ("T5", t5, "alpha", with_sentencepiece),
        ]:
            ours = partial(tp.from_pretrained, path, add_special_tokens=False, **{option: 0.1})
            for name, read in corpora.KINDS.items():
                makers = {"tokenpipe": ours, "the library": partial(peer, path)}
                warm, timed = read()
                speeds = race(makers, warm[:256], timed, 256, rounds=min(ROUNDS, 3), compared=partial(as_text, ours()))
                table.row(f"{label}, {name}", speeds)
