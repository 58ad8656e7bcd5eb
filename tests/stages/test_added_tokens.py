"""Finding added tokens that are many, long or much alike, against `tokenizers`."""

import random

import pytest
import tokenizers
import torch
from reference import assert_rows, assert_same

import tokenpipe as tp


def pair(tokens):
    reference = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "<pad>": 1}, "<unk>"))
    reference.add_special_tokens(["<unk>", "<pad>"])
    reference.add_tokens(tokens)
    return tp.from_transformers(reference, pad_token="<pad>", parse_special_tokens=True), reference


@pytest.mark.parametrize("longest", [1, 2, 8, 31, 63, 64, 300])
def test_tokens_that_share_their_parts(longest):
    draw = random.Random(longest)
    source = "".join(draw.choices(["a", "a", "ab", "aaaa", "é", " "], k=longest + 20))

    def part():
        start = draw.randrange(20)
        return source[start : start + draw.randint(1, longest)]

    contents = dict.fromkeys([source[:longest], *(part() for _ in range(12))])
    tokens = [tokenizers.AddedToken(content, single_word=draw.random() < 0.2) for content in contents]
    assert_same(
        *pair(tokens), ["".join(part() + draw.choice(["", "b"]) for _ in range(size % 9)) for size in range(200)]
    )


@pytest.mark.parametrize(
    "token", ["a" * 3000 + "b", "a" * 1500 + "b" + "a" * 1500, "a" * 3000], ids=["end", "middle", "all"]
)
def test_a_long_token_that_nearly_matches_everywhere(token, engine):
    """To compare it at each position would take hours."""
    tok, reference = pair([token])
    rows = ["a" * 100_000 + "b" + "a" * 2000]
    assert_rows(rows, tok.encode_batch(rows).tolist(), [reference.encode(rows[0]).ids])


@pytest.mark.full
def test_long_tokens_script():
    tok, _ = pair(["a" * 40, "a" * 50 + "b"])
    assert torch.jit.script(tok)(["a" * 91 + "b", "b"])["input_ids"].tolist() == [[2, 2, 0], [0, 1, 1]]


def test_many_tokens():
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdef", k=draw.randint(4, 12))) for _ in range(10_000)]
    assert_same(*pair(words), [" ".join(draw.choices(words, k=5))[3:] for _ in range(200)])
