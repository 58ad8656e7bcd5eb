"""tiktoken's files of ranks, against `tiktoken`."""

import base64
from random import Random

import pytest
import tiktoken
import transformers
from real_files import real_folder
from reference import assert_rows
from tiers import full_except

import tokenpipe as tp
from tokenpipe.tables.patterns import EXPRESSIONS

POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|"
    r"\s+(?!\S)|\s"
)
ALPHABET = "aaabbb  11\né'"


def random_ranks(seed):
    """In no trained order: a token may rank before its parts, have several splits, or none."""
    random = Random(seed)
    longer = sorted({"".join(random.choices(ALPHABET, k=random.randint(2, 5))).encode() for _ in range(400)})
    random.shuffle(longer)
    return {token: rank for rank, token in enumerate([*(bytes([byte]) for byte in range(256)), *longer])}


def written(ranks, folder):
    path = folder / "some.tiktoken"
    path.write_text("".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()))
    return path


@pytest.mark.parametrize("pattern", full_except(["gpt2", "cl100k", POSSESSIVE, r"[ab]+|\d"], "gpt2", r"[ab]+|\d"))
def test_ids_and_decoding(pattern, tmp_path):
    ranks, specials, random = random_ranks(pattern), {"<|endoftext|>": 1000, "<|x|>": 1003}, Random(0)
    tok = tp.BPETokenizer.from_tiktoken(written(ranks, tmp_path), pattern=pattern, specials=specials)
    expression = EXPRESSIONS.get(pattern, pattern)
    reference = tiktoken.Encoding("some", pat_str=expression, mergeable_ranks=ranks, special_tokens=specials)
    rows = ["".join(random.choices([*ALPHABET, *specials], k=random.randrange(40))) for _ in range(200)]
    rows += ["".join(random.choices("ab", k=30)) for _ in range(50)]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            assert_rows(
                rows, tok.encode_batch(rows, parse_special_tokens=False).tolist(), reference.encode_ordinary_batch(rows)
            )
    tok.parse_special_tokens = True
    ids = reference.encode_batch(rows, allowed_special="all")
    assert (tok.encode_batch(rows).tolist(), tok.decode_batch(ids)) == (ids, reference.decode_batch(ids))
    assert tok.eos_id == 1000
    tok.save_pretrained(tmp_path / "saved")
    assert tp.from_pretrained(tmp_path / "saved").encode_batch(rows).tolist() == ids
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(rows).input_ids == ids


def test_special_tokens_without_ids_follow_the_ranks(tmp_path):
    path = written({b"a": 0, b"b": 4}, tmp_path)
    tok = tp.BPETokenizer.from_tiktoken(path, pattern="gpt2", specials=["<|a|>", "<|b|>"], template="<|b|> $A")
    assert tok.encode("ba") == [6, 4, 0]


@pytest.mark.parametrize(
    ("text", "specials", "message"),
    [
        ("", {}, "empty"),
        ("YQ== 0\nYg==\n", {}, "line 2 is not a token"),
        ("YQ== 0\nYQ== 1\n", {}, "line 2 repeats"),
        ("YQ== 0\nYg== 0\n", {}, "both have id 0"),
        ("YQ== 0\n", {"<s>": 0}, "has the id 0"),
        ("YQ== 0\n", {"a": 1}, "ordinary one already"),
    ],
)
def test_wrong_files_are_refused(text, specials, message, tmp_path):
    (tmp_path / "ranks").write_text(text)
    with pytest.raises(ValueError, match=f"ranks: .*{message}"):
        tp.BPETokenizer.from_tiktoken(tmp_path / "ranks", pattern="gpt2", specials=specials)


@pytest.mark.full
def test_llama_3(data):
    path = real_folder(data, "llama3-tiktoken") / "tokenizer.model"
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, path.read_text().splitlines())}
    reference = tiktoken.Encoding("llama", pat_str=EXPRESSIONS["cl100k"], mergeable_ranks=ranks, special_tokens={})
    rows = (data / "text/udhr.tsv").read_text(encoding="utf-8").splitlines()
    tok = tp.BPETokenizer.from_tiktoken(path, pattern=EXPRESSIONS["cl100k"])
    assert_rows(
        rows, tok.encode_batch(rows, parse_special_tokens=False).tolist(), reference.encode_ordinary_batch(rows)
    )
