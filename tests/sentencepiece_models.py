"""Small models, trained by `sentencepiece` itself."""

import io
from functools import cache
from random import Random

import sentencepiece

WORDS = "the cat sat on a mat and then That Cat ate 12 3.5 café naïve Привет 日本語 ab aa aaa abab (x) it's ,".split()  # noqa: SIM905
CORPUS = [" ".join(Random(row).choices(WORDS, k=8)) for row in range(200)]


@cache
def trained(model_type, **settings):
    """The bytes of the file."""
    file, size = io.BytesIO(), 90 + 256 * settings.get("byte_fallback", False)
    settings = {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=file,
        model_type=model_type,
        **{"vocab_size": size, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 3} | settings,
    )
    return file.getvalue()
