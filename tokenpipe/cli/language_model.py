"""The demo's model: a small recurrent language model that takes raw strings."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler

from tokenpipe.collate import EdgePairs
from tokenpipe.core.files import replacing
from tokenpipe.tokenizers import WordTokenizer

WIDTH = 128
BATCH_SIZE = 32


def python_reference() -> list[str]:
    from pydoc_data.topics import topics

    paragraphs = (" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n"))
    return [text for text in dict.fromkeys(paragraphs) if text[:1].isalpha() and text.endswith(".")]


class LanguageModel(nn.Module):
    def __init__(self, tokenizer: WordTokenizer) -> None:
        super().__init__()
        self.pairs = EdgePairs(tokenizer)
        self.unk_id = tokenizer.unk_id
        self.embedding = nn.Embedding(tokenizer.vocab_size, WIDTH)
        self.recurrent = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, tokenizer.vocab_size)

    @classmethod
    def for_texts(cls, texts: list[str]) -> "LanguageModel":
        if not texts:
            raise ValueError("There is no text to learn from.")
        torch.manual_seed(0)
        return cls(WordTokenizer.fit(texts, max_size=5000, split="basic_english"))

    def states(self, input_ids: Tensor) -> Tensor:
        return self.recurrent(self.embedding(input_ids))[0]

    def forward(self, texts: list[str]) -> Tensor:
        """For each text, the logits of the token that comes next."""
        batch = self.pairs(texts)
        last = batch["attention_mask"].sum(1) - 1
        return self.head(self.states(batch["input_ids"])[torch.arange(len(texts)), last])

    @torch.jit.export
    def complete(self, text: str, most_words: int) -> str:
        for _ in range(most_words):
            logits = self.forward([text])[0]
            logits[self.unk_id] = -torch.inf
            word = self.pairs.tokenizer.decode([int(logits.argmax())], skip_special_tokens=True)
            if word == "":
                break
            text += " " + word
        return text


def train(model: LanguageModel, texts: Any, steps: int) -> Iterator[float]:
    """Yields each step's loss."""
    sampler = RandomSampler(texts, num_samples=steps * BATCH_SIZE)
    pairs = EdgePairs(model.pairs.tokenizer, max_length=48)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for batch in DataLoader(texts, BATCH_SIZE, sampler=sampler, collate_fn=pairs):
        real = batch["attention_mask"]
        loss = functional.cross_entropy(model.head(model.states(batch["input_ids"])[real]), batch["targets"][real])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def save_and_reload(model: LanguageModel, path: Path) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")  # PyTorch's notice that TorchScript is deprecated
        with replacing(path) as temporary:
            temporary.write_bytes(torch.jit.script(model.eval()).save_to_buffer())
        return torch.jit.load(path)
