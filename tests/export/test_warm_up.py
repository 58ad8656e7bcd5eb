"""What a TorchScript file does while it loads."""

import io

import pytest
import torch
from torch import nn

import tokenpipe as tp

LINES = ["the cat sat on the mat", "a dog", "the dog sat"]


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.embedding = tp.WordPieceTokenizer.fit(LINES, 40), nn.Embedding(40, 2)

    def forward(self, texts: list[str]):
        return self.embedding(self.tok(texts)["input_ids"])


def reloaded(scripted, **options):
    torch.jit.save(scripted, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()), **options)


def test_the_first_calls_have_little_to_optimize():
    scripted = torch.jit.script(Embedder())
    for loaded in [reloaded(scripted), reloaded(reloaded(scripted))]:
        assert len(str(loaded.inlined_graph).splitlines()) * 10 < len(str(scripted.inlined_graph).splitlines())
        assert all(loaded(LINES).equal(scripted(LINES)) for _ in range(3))


def test_a_loaded_file_can_be_frozen_and_saved_again():
    model = Embedder().eval()
    frozen = torch.jit.freeze(reloaded(torch.jit.script(model)))
    assert frozen(LINES).equal(model(LINES))
    assert reloaded(frozen)(LINES).equal(model(LINES))


def test_a_file_loads_without_its_data():
    assert reloaded(torch.jit.script(Embedder()), map_location="meta").embedding.weight.is_meta


@pytest.mark.parametrize(
    "make",
    [
        lambda: tp.WordTokenizer(["<pad>", "a", "dog"]),  # no unknown token
        lambda: tp.WordTokenizer(["<unk>", "a", "dog"]),  # no padding
        lambda: tp.WordTokenizer(["<pad>", "<unk>", "a", "dog"], max_length=2, truncation="error"),
        lambda: tp.BPETokenizer.fit(LINES, 270, dropout=0.5),
    ],
)
def test_a_file_loads_whatever_it_refuses_and_draws_no_numbers(make):
    tok, state = make(), torch.get_rng_state()
    loaded = reloaded(torch.jit.script(tok))
    assert torch.get_rng_state().equal(state)
    assert loaded.decode(tok.encode("a dog")) == "a dog"
