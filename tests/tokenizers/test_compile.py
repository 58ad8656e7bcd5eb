"""A model that holds a tokenizer, under torch.compile and other things that are done to models."""

import copy
import io
import random
import shutil

import pytest
import torch
from families import CASES
from tiers import full_except
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import tokenpipe as tp

needs_new_torch = pytest.mark.skipif(torch.__version__ < "2.13", reason="needs a newer torch.compile")


class Model(nn.Module):
    def __init__(self, tokenizer, size=None):
        super().__init__()
        self.tokenizer, self.embedding = tokenizer, nn.Embedding(size or tokenizer.vocab_size, 8)

    def forward(self, texts):
        batch = self.tokenizer(texts)
        return (self.embedding(batch["input_ids"]) * batch["attention_mask"][:, :, None]).sum(1)


class Attending(Model):
    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)

    def forward(self, texts):
        batch = self.tokenizer(texts, max_length=9)
        return self.layer(self.embedding(batch["input_ids"]), src_key_padding_mask=~batch["attention_mask"]).sum(1)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def batches(sizes):
    draw = random.Random(0)
    return [[" ".join(draw.choices("abc", k=draw.randint(1, 9))) for _ in range(size)] for size in sizes]


@needs_new_torch
@pytest.mark.parametrize("wrapped", [lambda tok: tok, tp.EdgePairs])
def test_new_strings_are_not_compiled_anew(wrapped):
    model = Model(wrapped(tp.WordTokenizer.fit(["a b c"])), 9)
    compiled = torch.compile(model, backend="aot_eager")
    for number, texts in enumerate([["a", "b"], ["a b", "c"], ["c b a", "c"], *batches([2] * 9)]):
        with torch.compiler.set_stance("default" if number < 3 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(texts), model(texts))


@needs_new_torch
@pytest.mark.parametrize("case", full_except(CASES, "wordpiece"), ids=lambda case: case.name)
def test_from_a_ragged_it_is_one_graph_that_keeps_the_kernels(case):
    model, counter = Model(case.tok), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for texts, stance in [(case.sample, "default"), (case.sample[:3], "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(tp.Ragged.from_texts(texts)), model(texts))
    assert "tokenpipe.batch" in counter.graphs[-1].code


@pytest.mark.full
@needs_new_torch
@pytest.mark.skipif(shutil.which("c++") is None, reason="Inductor needs a C++ compiler")
def test_attention_trains_under_inductor():
    model = Attending(tp.CharTokenizer.fit(["a b c"]))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for texts in batches([4, 2, 7]):
        losses = [compiled(tp.Ragged.from_texts(texts))[:, 0].sum(), model(texts)[:, 0].sum()]
        gradients = [torch.autograd.grad(loss, model.embedding.weight) for loss in losses]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@needs_new_torch
def test_a_compiled_call_follows_its_tokenizer_and_raises_its_errors():
    tok = tp.WordTokenizer.fit(["a b c"], on_unknown="error")
    compiled, text = torch.compile(tok, backend="aot_eager", fullgraph=True), tp.Ragged.from_texts(["a b", "c"])
    torch.testing.assert_close(compiled(text, text, return_offsets=True), tok(text, text, return_offsets=True))
    for dtype in [torch.int64, torch.int16]:
        tok.dtype = dtype
        torch.testing.assert_close(compiled(text), tok(text))
    with pytest.raises(ValueError, match="Row 1 has the token 'z'"):
        compiled(tp.Ragged.from_texts(["a b", "z"]))


@needs_new_torch
def test_cells_compile():
    cells = tp.GeneTokenizer(["<pad>", "A", "B", "C"]).for_genes(["A", "B", "C"], expression="rank")
    counts = torch.tensor([[1.0, 0, 5], [0, 2, 0]])
    torch.testing.assert_close(torch.compile(cells, backend="aot_eager", fullgraph=True)(counts), cells(counts))
    from_csr = torch.compile(cells.forward_csr, backend="aot_eager", fullgraph=True)
    csr = torch.tensor([0, 2, 3]), torch.tensor([0, 2, 1]), torch.tensor([1.0, 5, 2])
    torch.testing.assert_close(from_csr(*csr), cells(counts))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_model_keeps_its_ids_whatever_is_done_to_it(case, engine):
    model, saved = Model(case.make()), io.BytesIO()
    torch.save(copy.deepcopy(model).half().state_dict(), saved)
    with torch.device("meta"):
        restored = Model(case.make())
    restored.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True), assign=True)
    with torch.autocast("cpu"):
        torch.testing.assert_close(restored.tokenizer(case.sample), case.tok(case.sample))
        assert torch.equal(restored(case.sample), model.half()(case.sample))
