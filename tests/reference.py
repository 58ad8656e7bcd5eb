"""Comparing with `tokenizers` 0.23, the reference for pretrained families."""

import json
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import tokenpipe as tp

BERTS = [f"google-bert/bert-base-{kind}" for kind in ["uncased", "cased", "multilingual-cased"]]
GPT2, ROBERTA, SMOL = "openai-community/gpt2", "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["wikitext2.valid.txt", "wikitext2.test.txt", "tinyshakespeare.txt", "udhr.tsv"]
EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]


@cache
def standard_file(name):
    return hf_hub_download(name, "tokenizer.json")


def content(name):
    return json.loads(Path(standard_file(name)).read_bytes())


@cache
def both(name, parse=False):
    """Ours and the reference. `parse` is whether special tokens count in a text."""
    reference = tokenizers.Tokenizer.from_file(standard_file(name))
    reference.encode_special_tokens = not parse
    reference.no_padding()
    reference.no_truncation()
    return tp.from_pretrained(name, parse_special_tokens=parse), reference


def both_from(data):
    reference = tokenizers.Tokenizer.from_str(json.dumps(data))
    return tp.from_transformers(reference, parse_special_tokens=True), reference


def assert_same(tok, reference, rows, skips=(False, True), **options):
    """Ids on both engines; offsets, words and types; and decoding."""
    expected = reference.encode_batch(rows, is_pretokenized=bool(rows) and isinstance(rows[0], list))
    ids = [row.ids for row in expected]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            assert_rows(rows, tok.encode_batch(rows, **options).tolist(), ids)
    for start in range(0, len(rows), 500):
        part = slice(start, start + 500)
        batch = tok(rows[part], return_offsets=True, return_token_type_ids=True, **options)
        lengths = batch["attention_mask"].sum(1).tolist()
        for name, read in [
            ("offset_mapping", lambda row: list(map(list, row.offsets))),
            ("word_ids", lambda row: [-1 if word is None else word for word in row.word_ids]),
            ("token_type_ids", lambda row: row.type_ids),
        ]:
            ours = [row[:length].tolist() for row, length in zip(batch[name], lengths, strict=True)]
            assert_rows(rows[part], ours, list(map(read, expected[part])), name)
    for skip in skips:
        assert_rows(rows, tok.decode_batch(ids, None, skip), reference.decode_batch(ids, skip), "decode")


def assert_rows(rows, ours, theirs, what="ids"):
    for row, a, b in zip(rows, ours, theirs, strict=True):
        if a != b:
            at = max(next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b)) - 2, 0)
            pytest.fail(f"{what} of {row!a:.300} from {at}: {a[at : at + 8]!a} != {b[at : at + 8]!a}")


def sweep(form):
    """Every code point in the given surroundings, many to a row."""
    return ["".join(form.replace("_", c) for c in EVERY_CHARACTER[at : at + 256]) for at in range(0, 1112064, 256)]


def write(folder, files):
    for name, value in files.items():
        content = value if isinstance(value, str | bytes) else json.dumps(value)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
