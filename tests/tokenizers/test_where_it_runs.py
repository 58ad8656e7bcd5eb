import pytest
import safetensors.torch
import torch
from families import CASES
from tiers import full_except
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import tokenpipe as tp

LINES = [" ".join("abcdefg"[: size % 8]) for size in range(24)]
TOK = tp.WordTokenizer.fit(LINES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


class Model(nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer = tokenizer
        self.embedding = nn.Embedding(16, 4)

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.embedding(self.tokenizer(texts, max_length=5)["input_ids"])


def targets(batches):
    return [batch["targets"].tolist() for batch in batches]


EXPECTED = targets(tp.EdgePairs(TOK)(LINES[start : start + 8]) for start in [0, 8, 16])


@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork)")
@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_as_collate_fn(workers, context):
    options = {"num_workers": workers, "multiprocessing_context": context, "pin_memory": True}
    assert targets(DataLoader(LINES, 8, collate_fn=tp.EdgePairs(TOK), **options)) == EXPECTED


def test_in_a_datapipe():
    assert targets(IterableWrapper(LINES).batch(8).collate(tp.EdgePairs(TOK))) == EXPECTED


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("context", full_except(["fork", "spawn"], "fork"))
def test_workers_stay_on_the_cpu_and_say_so_once(python, device, context):
    printed = python(f"""
        import warnings, tokenpipe as tp
        from torch.utils.data import DataLoader

        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: print(message, flush=True)
        if __name__ == "__main__":
            pairs = tp.EdgePairs(tp.WordTokenizer.fit(["a"])).to("{device}")
            loader = DataLoader(["a"] * 4, collate_fn=pairs, num_workers=2, multiprocessing_context="{context}")
            assert [batch["targets"].device.type for batch in loader] == ["cpu"] * 4
            assert pairs(["a"])["targets"].device.type == "{device}"
    """)
    assert printed.count("tp.DeviceLoader") == 1


def test_kernels_are_loaded_before_a_fork_and_threads_survive_it(python):
    python("""
        import os, signal, sys, torch, tokenpipe as tp

        tok = tp.WordTokenizer(["<pad>", "a"])
        assert "numba" not in sys.modules
        for _ in range(2):  # the second time, the parent has threads
            torch.set_num_threads(2)
            if os.fork() == 0:
                signal.alarm(100)
                loaded = "numba" in sys.modules
                os._exit(0 if loaded and tok(["a " * 1000] * 2000)["input_ids"].numpy().all() else 1)
            assert os.wait()[1] == 0
            tok(["a " * 1000] * 2000)
    """)


@pytest.mark.full
def test_scripted_files_load_without_tokenpipe(python, tmp_path):
    jobs = [(case.scripted, case.tok, case.sample) for case in CASES]
    jobs += [(torch.jit.script(module), module, LINES) for module in [tp.EdgePairs(TOK), Model(TOK)]]
    for number, (scripted, eager, texts) in enumerate(jobs):
        scripted.save(str(tmp_path / f"{number}.pt"))
        torch.save((texts, eager(texts)), tmp_path / f"{number}.expected")
    python(f"""
        import sys, torch

        sys.modules["tokenpipe"] = sys.modules["numba"] = None
        for number in range({len(jobs)}):
            texts, expected = torch.load(f"{{number}}.expected")
            torch.testing.assert_close(torch.jit.load(f"{{number}}.pt")(texts), expected, rtol=0, atol=0)
    """)


def test_scripting_leaves_the_model_as_it_was():
    model = Model(TOK)
    torch.jit.script(model)
    assert model.tokenizer is TOK
    assert [buffer.numel() for buffer in model.buffers()] == [0]


def test_a_checkpoint_restores_a_vocabulary_of_another_size():
    trained, fresh = Model(TOK), Model(tp.WordTokenizer.fit(["z"]))
    pairs = tp.EdgePairs(fresh.tokenizer)
    fresh.load_state_dict(safetensors.torch.load(safetensors.torch.save(trained.state_dict())))
    assert torch.equal(fresh(LINES), trained(LINES))
    assert targets([pairs(LINES[:8])]) == EXPECTED[:1]


def test_built_on_the_meta_device_and_then_loaded():
    with torch.device("meta"):
        fresh = Model(tp.WordTokenizer(["<pad>"], split="basic_english"))
    trained = Model(TOK)
    fresh.load_state_dict(trained.state_dict(), assign=True)
    assert torch.equal(fresh(LINES), trained(LINES))


@needs_cuda
def test_a_model_takes_its_tokenizer_to_cuda():
    assert Model(tp.WordTokenizer.fit(LINES)).cuda()(LINES).is_cuda


def test_a_scripted_model_can_be_frozen():
    model = Model(TOK).eval()
    assert torch.equal(torch.jit.freeze(torch.jit.script(model))(LINES), model(LINES))


def test_averaged_checkpoints_keep_the_tokenizer():
    trained, fresh = Model(TOK), Model(tp.WordTokenizer.fit([]))
    fresh.load_state_dict({name: sum([tensor / 10] * 10) for name, tensor in trained.state_dict().items()})
    assert fresh.tokenizer.vocab == TOK.vocab


@pytest.mark.parametrize("average", [lambda t: (t + t) // 2, lambda t: (t + t + t) // 3, lambda t: t // 2 + t // 2])
def test_checkpoints_averaged_in_integers_are_refused(average):
    tok = tp.WordTokenizer.fit(["café"])  # after the first of them it is valid JSON, and spells "cafC)"
    with pytest.raises(ValueError, match="averaging checkpoints in integers"):
        tok.load_state_dict({name: average(tensor) for name, tensor in tok.state_dict().items()})


class Annotated(tp.WordTokenizer):
    seen: list[int]

    def __init__(self, vocab):
        super().__init__(vocab)
        self.seen = []


def test_a_subclass_with_annotations_scripts():
    scripted = torch.jit.script(Annotated(TOK.vocab))
    assert (scripted.seen, scripted(["a"])["input_ids"].tolist()) == ([], [[3]])
