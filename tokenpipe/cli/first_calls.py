"""Small calls that make Numba compile what later calls need: a kernel is compiled for the types that it first meets."""

import base64
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import tokenpipe as tp
from tokenpipe.formats.large_json import WORTH_KERNELS

TEXTS = ["A cat sat, 12 times.", "ACGT é"]
# The smallest table of SentencePiece's that is sound: a trie of one unit, and so no rule.
NO_RULES = base64.b64encode(bytes([4, 0, 0, 0, 0, 0, 0, 0])).decode()
NORMALIZERS = [
    *({"type": name} for name in ["NFC", "Strip", "ByteLevel"]),
    *({"type": name, "precompiled_charsmap": NO_RULES} for name in ["Precompiled", "SentencePieceCharsmap"]),
    *({"type": "Replace", "pattern": {kind: "``"}, "content": '"'} for kind in ["String", "Regex"]),
]
PRE_TOKENIZERS = [
    *({"type": name} for name in ["UnicodeScripts", "Metaspace", "FixedLength"]),
    *({"type": "Split", "pattern": {kind: "``"}} for kind in ["String", "Regex"]),
]
DECODERS = [{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]


def sample_tokenizers() -> list[tp.Tokenizer]:
    """Between them, these use the kernel of every family, and of every step that tokenizer.json has."""
    letters = ["<pad>", "<unk>", "<mask>", "a", "t", "at"]
    roles: dict[str, Any] = {"pad_token": "<pad>", "unk_token": "<unk>", "mask_token": "<mask>"}
    steps: dict[str, Any] = {"normalizer": NORMALIZERS, "pre_tokenizer": PRE_TOKENIZERS, "decoder": DECODERS}
    return [
        tp.WordTokenizer.fit(TEXTS, split="basic_english", parse_special_tokens=True),
        tp.WordTokenizer.fit(TEXTS, ngrams=2),
        tp.WordTokenizer.fit(TEXTS, ngrams=2, hash_buckets=8),
        tp.CharTokenizer.fit(TEXTS),
        tp.CharTokenizer.fit(["".join(map(chr, range(256)))], pre_tokenizer={"type": "Whitespace"}),  # wider ids
        tp.DNATokenizer(),
        tp.KmerTokenizer(3),
        tp.KmerTokenizer(3, 1),
        tp.GeneTokenizer([*letters, "##a"]),
        tp.WordPieceTokenizer(letters, **roles),
        tp.BPETokenizer(letters, ["a t"], add_prefix_space=True, **roles),
        tp.BPETokenizer(letters, ["a t"], **roles, **steps),
        tp.UnigramTokenizer([(token, -1.0) for token in letters], **roles),
        tp.BPETokenizer(letters, ["a t"], dropout=0.5, **roles),
        tp.BPETokenizer(letters, ["a t"], dropout=0.5, **roles, **steps),
        tp.UnigramTokenizer([(token, -1.0) for token in letters], alpha=0.5, **roles),
        _from_a_large_file(letters),
    ]


def _from_a_large_file(tokens: list[str]) -> tp.Tokenizer:
    """Kernels read a tokenizer.json only if it is large."""
    model = {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}, "merges": ["a t"]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps({"model": model}).ljust(WORTH_KERNELS), encoding="utf-8")
        return tp.from_pretrained(folder)


def make_first_calls(tok: tp.Tokenizer) -> None:
    lists: Any = [[0, 1], [1, 0]]
    calls: list[Callable[[], Any]] = [
        lambda: tok.encode(TEXTS[0]),
        lambda: tok.encode_batch(TEXTS),
        lambda: tok(TEXTS),
        lambda: tok(TEXTS, TEXTS, return_token_type_ids=True),
        lambda: tok(TEXTS, return_offsets=True),
        lambda: tok([text.split() for text in TEXTS]),
        lambda: tok(tp.Ragged.from_texts(TEXTS)),
        lambda: tok.decode([0, 1]),
        lambda: tok.decode_batch(torch.tensor(lists)),
        lambda: tok.decode_batch(lists),
        lambda: tp.CausalLM(tok)(TEXTS),
        lambda: tp.EdgePairs(tok)(TEXTS),
        lambda: tp.MaskedLM(tok)(TEXTS),
        lambda: _encode_files(tok),
    ]
    if isinstance(tok, tp.GeneTokenizer):
        genes = [token for token in tok.vocab if token[0] != "<"][:2]
        calls.append(lambda: tok.for_genes(genes)(torch.ones(1, len(genes))))
    if isinstance(tok, tp.DNATokenizer | tp.KmerTokenizer):
        calls.append(lambda: tok.one_hot(TEXTS))
    for call in calls:
        with suppress(TypeError, ValueError):  # it lacks a special token for this call, or refuses such rows
            call()


def _encode_files(tok: tp.Tokenizer) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in [("sample.txt", TEXTS), ("sample.jsonl", map(json.dumps, TEXTS))]:
            Path(folder, name).write_text("\n".join(lines) + "\n", encoding="utf-8")
            tp.encode_files(tok, Path(folder, name), Path(folder, f"tokens of {name}"))
