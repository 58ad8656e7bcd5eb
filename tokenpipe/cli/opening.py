"""The argument TOKENIZER: what `from_pretrained` opens, or a bare vocabulary."""

import re
from pathlib import Path
from typing import Any

import click

import tokenpipe as tp
from tokenpipe.cli.parameters import given_storage_options
from tokenpipe.core.storage.urls import as_path, is_url

_SPECIAL = re.compile(r"<.+>|\[.+\]")
# A family, and the share of a vocabulary's tokens that must match for it to be chosen. The first that fits counts.
_SIGNS = [
    ("wordpiece", re.compile(r"##[^#].*"), 0.02),
    ("bpe", re.compile(r"Ġ.+|.+</w>"), 0.1),
    ("unigram", re.compile(r"▁.+"), 0.1),
    ("gene", re.compile(r"ENS[A-Z]*G\d+"), 0.5),
    ("dna", re.compile(r"[ACGTUN]"), 1),
    ("kmer", re.compile(r"[ACGTUN]+"), 1),
    ("char", re.compile(r".", re.DOTALL), 1),
]


def open_tokenizer(source: str, kind: str | None, options: dict[str, Any]) -> Any:
    from tokenpipe.formats.folder import is_bare_vocabulary
    from tokenpipe.formats.object_stores import downloaded
    from tokenpipe.pretrained import FAMILIES

    path = as_path(source, given_storage_options())
    if is_url(path):
        with downloaded(path) as local:
            return open_tokenizer(str(local), kind, options)
    if not is_bare_vocabulary(path):
        if kind is not None:
            raise click.UsageError(f"--kind is for a file with a bare vocabulary, and {source} is none.")
        return tp.from_pretrained(source, **options)
    vocab = tp.Vocab.load(path)
    tokens = [token for token in vocab if token and not _SPECIAL.fullmatch(token)]
    kind = kind or _evident_kind(tokens, path)
    if kind == "bpe" and "merges" not in options:
        if not path.with_name("merges.txt").is_file():
            raise ValueError(
                f"A BPE vocabulary needs its merges. Put merges.txt beside {source}, or pass -o merges=PATH."
            )
        options = options | {"merges": path.with_name("merges.txt")}
    if kind == "unigram" and "scores" not in options:
        raise ValueError(
            f"A Unigram vocabulary needs its scores. Pass its .model file or tokenizer.json, not {source}."
        )
    if kind == "kmer" and tokens:
        options = {"k": max(map(len, tokens))} | options
    tokenizer: Any = FAMILIES[kind](vocab=path if kind == "gene" else vocab, **options)  # medians may lie beside it
    # A family may add tokens around a text that this vocabulary lacks.
    if tokenizer.add_bos and "add_bos" not in options and tokenizer.bos_id is None and tokenizer.cls_id is None:
        tokenizer.add_bos = False
    if tokenizer.add_eos and "add_eos" not in options and tokenizer.eos_id is None and tokenizer.sep_id is None:
        tokenizer.add_eos = False
    return tokenizer


def _evident_kind(tokens: list[str], path: Path) -> str:
    for kind, sign, share in _SIGNS:
        if tokens and sum(bool(sign.fullmatch(token)) for token in tokens) >= share * len(tokens):
            return kind
    if path.with_name("merges.txt").is_file():
        raise ValueError(f"{path} may hold whole words, or go with the merges.txt beside it. Pass --kind word or bpe.")
    return "word"
