"""Files that run without tokenpipe: every family on every route, collators, cells, and real models."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import random_pipelines
import torch
import transformers
from families import CASES
from locations import ROOT
from tiers import full_except
from torch import nn

import tokenpipe as tp
from tokenpipe.export.signatures import inputs_of

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")

LINES = ["the cat sat on the mat", "a dog", "the dog sat"]
WORDS = tp.WordTokenizer.fit(LINES)
ROUTES = {".pt": tp.export.torchscript, ".pt2": tp.export.program, ".onnx": tp.export.onnx}
# One of each pipeline. The other cases differ from these only in their tables.
FAMILIES = ["parsed_specials", "captions", "lowercase_characters", "dna", "kmers", "overlapping_kmers", "wordpiece"]
FAMILIES += ["bpe_gpt2", "bpe_cl100k", "character_bpe", "unigram", "genes_and_pieces"]

# Each runs the jobs that `run_elsewhere` left in its folder, without tokenpipe.
RUNNERS = {
    ".pt": """
        sys.modules["numba"] = None
        import torch
        model = torch.jit.load(path)
        def run(job):
            return model(job["texts"].tolist())
    """,
    ".pt2": """
        sys.modules["numba"] = sys.modules["transformers"] = None
        import torch
        model = torch.export.load(path).module()
        def run(job):
            return model(torch.from_numpy(job["values"]), torch.from_numpy(job["offsets"]))
    """,
    ".onnx": """
        sys.modules["torch"] = None
        import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 4
        session = onnxruntime.InferenceSession(path, options)
        def run(job):
            results = session.run(None, {name: job[name] for name in ["values", "offsets"]})
            return dict(zip([output.name for output in session.get_outputs()], results))
    """,
}


@pytest.fixture
def run_elsewhere(python, tmp_path):
    def run(path, batches):
        for number, texts in enumerate(batches):
            text = tp.Ragged.from_texts(texts)
            np.savez(tmp_path / f"{number}.npz", texts=np.array(texts, object), **vars(text))
        python(f"""
        import sys, numpy as np
        path, sys.modules["tokenpipe"] = {path.name!r}, None
        {RUNNERS[path.suffix]}
        for number in range({len(batches)}):
            results = run(np.load(f"{{number}}.npz", allow_pickle=True))
            arrays = {{key: np.array(value.tolist()).reshape(value.shape) for key, value in results.items()}}
            np.savez(f"{{number}}.out.npz", **arrays)
        """)
        return [dict(np.load(tmp_path / f"{number}.out.npz")) for number in range(len(batches))]

    return run


def loaded(path):
    """The file as a function of tensors, which gives its outputs as a list."""
    if path.suffix == ".pt2":
        module = torch.export.load(path).module()
        return lambda *tensors: torch.utils._pytree.tree_leaves(module(*tensors))
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    return lambda *tensors: [
        torch.from_numpy(array) for array in session.run(None, dict(zip(names, map(np.asarray, tensors), strict=True)))
    ]


def tensors(*sides):
    return [part for texts in sides for part in vars(tp.Ragged.from_texts(texts)).values()]


@pytest.mark.parametrize("suffix", ROUTES)
@pytest.mark.parametrize("name", full_except(FAMILIES, "dna"))
def test_every_family_runs_without_tokenpipe(name, suffix, tmp_path, run_elsewhere):
    (case,) = [case for case in CASES if case.name == name]
    path = tmp_path / f"tok{suffix}"
    ROUTES[suffix](case.tok, path)
    random = np.random.default_rng(0)
    large = ["".join(random.choice(np.array(case.fragments, object), 200)) for _ in range(20)]
    large *= 1_100_000 // len("".join(large).encode()) + 1
    batches = [[""], case.sample[:1], [], case.sample, large]
    for texts, found in zip(batches, run_elsewhere(path, batches), strict=True):
        expected = case.tok(texts)
        assert found.keys() == expected.keys()
        assert all(np.array_equal(found[key], expected[key]) for key in expected)


def test_torchscript_copies_no_layout_code_into_forward():
    """Its first two calls take time for each operation there."""
    graph = str(torch.jit.script(WORDS).inlined_graph)
    assert "aten::nonzero" in graph
    assert "aten::stack" not in graph  # as in `fill_template`


def test_calls_through_interfaces_outlive_freezing_and_a_second_saving(tmp_path):
    model, path = Classifier(WORDS).eval(), tmp_path / "model.pt"
    scripted = torch.jit.script(model)
    for module in [scripted, torch.jit.freeze(scripted)]:
        for _ in range(2):
            module.save(path)
            module = torch.jit.load(path)
        with torch.no_grad():
            for _ in range(3):  # the third runs the optimized code
                torch.testing.assert_close(module(LINES), model(LINES))


@pytest.mark.full
def test_a_program_skips_the_steps_that_known_words_do_not_need(tmp_path):
    tp.export.program(tp.WordPieceTokenizer.fit(LINES, 60), tmp_path / "tok.pt2")
    program, counts = loaded(tmp_path / "tok.pt2"), []
    for text in ["the dog", "the dögs"]:
        with torch.profiler.profile() as profile:
            program(*tensors([text]))
        counts.append(sum(event.cpu_parent is None for event in profile.events()))
    assert counts[0] < 0.6 * counts[1]


@pytest.mark.full
@pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")
@pytest.mark.parametrize("name", FAMILIES if "EXAMPLES" in os.environ else ["character_bpe"])  # each takes minutes
def test_aotinductor_compiles_a_program(name, tmp_path):
    (case,) = [case for case in CASES if case.name == name]
    tp.export.program(case.tok, tmp_path / "tok.pt2")
    program = torch.export.load(tmp_path / "tok.pt2")
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "compiled.pt2"))
    compiled = torch._inductor.aoti_load_package(package)
    for texts in [[""], case.sample[:1], [], case.sample, case.sample * 50]:
        torch.testing.assert_close(compiled(*tensors(texts)), dict(case.tok(texts)))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", 40)) // 20))
def test_a_random_pipeline_scripts_and_exports(seed, tmp_path):
    reference, draw = random_pipelines.pipeline(seed)
    tok, texts = tp.from_transformers(reference, parse_special_tokens=True), random_pipelines.texts(draw, 30)
    expected, scripted = tok(texts, return_offsets=True), torch.jit.script(tok)
    torch.testing.assert_close(scripted(texts, return_offsets=True), expected)
    assert scripted.decode_batch(expected["input_ids"]) == tok.decode_batch(expected["input_ids"])
    suffix = [".pt2", ".onnx"][seed % 2]
    ROUTES[suffix](tok, tmp_path / f"tok{suffix}")
    assert torch.equal(loaded(tmp_path / f"tok{suffix}")(*tensors(texts))[0], expected["input_ids"])


class Classifier(nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer = tokenizer
        self.embedding, self.positions = nn.Embedding(tokenizer.vocab_size, 8), nn.Parameter(torch.randn(32, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, texts: list[str]) -> torch.Tensor:
        batch = self.tokenizer(texts, max_length=32)
        states = self.embedding(batch["input_ids"]) + self.positions[: batch["input_ids"].size(1)]
        return self.layer(states, src_key_padding_mask=tp.masks.key_padding(batch)).sum(1)


class Recurrent(nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.pairs = tp.EdgePairs(tokenizer)
        self.embedding, self.recurrent = nn.Embedding(tokenizer.vocab_size, 8), nn.LSTM(8, 8, batch_first=True)

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.recurrent(self.embedding(self.pairs(texts)["input_ids"]))[0]


class BothWays(Recurrent):
    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self.recurrent = nn.GRU(8, 8, num_layers=2, bidirectional=True, batch_first=True)


@pytest.mark.full
@pytest.mark.parametrize("suffix", ROUTES)
@pytest.mark.parametrize("kind", [Classifier, Recurrent, BothWays])
def test_one_model_class_serves_every_route(kind, suffix, tmp_path):
    model, path = kind(WORDS), tmp_path / f"model{suffix}"
    ROUTES[suffix](model.train(), path, examples=LINES)
    assert all(part.training for part in model.children())
    for texts in [["dog"], ["the cat " * 40, "", "a"] * 3]:
        found = torch.jit.load(path)(texts) if suffix == ".pt" else loaded(path)(*tensors(texts))[0]
        torch.testing.assert_close(found, model.eval()(texts), atol=1e-4, rtol=1e-4)


CHARACTERS = tp.CharTokenizer.fit(LINES)
MODULES = {
    "left": lambda: tp.CausalLM(CHARACTERS, padding_side="left", pad_to_multiple_of=8, dtype=torch.int32),
    "packed": lambda: tp.EdgePairs(CHARACTERS, pack="concat", max_length=7),
    "masked": lambda: tp.MaskedLM(CHARACTERS, span=2).eval(),
    "classes": lambda: tp.Classification(CHARACTERS, 2, max_length=9, padding="max_length"),
    "pairs_seq2seq": lambda: tp.Seq2Seq(CHARACTERS, tp.CharTokenizer.fit(["dog"]), max_length=9),
    "pairs_ctc": lambda: tp.CTC(CHARACTERS, spaces=9),
    "pairs_offsets": lambda: tp.CharTokenizer.fit(LINES, max_length=12, return_offsets=True),
}


@pytest.mark.full
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
@pytest.mark.parametrize("name", MODULES)
def test_collators_and_pairs(name, suffix, tmp_path):
    module, path = MODULES[name](), tmp_path / f"module{suffix}"
    ROUTES[suffix](module, path, examples=[("a", "b")] if name == "pairs_offsets" else None)
    sides = [LINES * 3, LINES[::-1] * 3][: 1 + name.startswith("pairs")]
    torch.testing.assert_close(loaded(path)(*tensors(*sides)), list(module(*sides).values()))


@pytest.mark.parametrize("suffix", full_except([".pt2", ".onnx"], ".pt2"))
@pytest.mark.parametrize("expression", full_except([None, "rank", "bins", "normalized"], None))
def test_cells(expression, suffix, tmp_path):
    genes = [f"G{number}" for number in range(3000)]
    tok = tp.GeneTokenizer(["<pad>", "<cls>", "<mask>", *genes], medians=dict.fromkeys(genes[::2], 2), max_length=500)
    cells = tok.for_genes([*genes[::-1], "G0", "other"], expression=expression, missing_median="keep").eval()
    counts = torch.poisson(torch.full([200, 3002], 0.7), torch.Generator().manual_seed(0))
    path, is_dense, sparse = tmp_path / f"cells{suffix}", expression == "rank", counts.to_sparse_csr()
    ROUTES[suffix](cells, path, examples=counts[:3] if is_dense else None)
    inputs = [counts] if is_dense else [sparse.crow_indices(), sparse.col_indices(), sparse.values()]
    torch.testing.assert_close(loaded(path)(*inputs), list(cells(counts).values()))


@pytest.mark.full
def test_cells_with_their_zeros(tmp_path):
    genes = [f"G{number}" for number in range(20)]
    cells = tp.GeneTokenizer.fit([genes]).for_genes(genes, include_zeros="always").eval()
    counts = torch.poisson(torch.ones(30, 20), torch.Generator().manual_seed(0))
    tp.export.onnx(cells, tmp_path / "cells.onnx", examples=counts[:3])
    torch.testing.assert_close(loaded(tmp_path / "cells.onnx")(counts), list(cells(counts).values()))


@pytest.mark.full
def test_annotated_cells_from_rows_of_a_dataset(tmp_path):
    import onnxruntime

    tok = tp.GeneTokenizer(["<pad>", "A", "B"], annotation_tokens=["male"])
    cells, path = tok.for_genes(["A", "B"], annotations={"sex": None}, prepend_annotations=False), tmp_path / "c.onnx"
    row = {"gene_ids": ("A", "B"), "columns": np.array([0, 1]), "counts": np.array([1.0, 2]), "sex": "male"}
    tp.export.onnx(cells, path, examples=[row])
    inputs = {"indptr": [0, 2], "indices": [0, 1], "data": np.float32([1, 2]), "annotations": [[3]]}
    ids, annotations = onnxruntime.InferenceSession(path).run(["input_ids", "output_annotations"], inputs)
    assert (ids.tolist(), annotations.tolist()) == ([[2, 1]], [[3]])


@pytest.mark.parametrize(
    ("module", "examples", "texts"),
    [
        (tp.Classification(WORDS, ["no", "yes"]), [("a", "yes")], (["a"],)),
        (tp.Classification(WORDS, 2), [("a", "dog", 1)], (["a"], ["dog"])),
        (tp.CausalLM(WORDS, field="body"), [{"body": "a", "id": 1}], (["a"],)),
        (tp.CausalLM(WORDS, field=("prompt", "completion")), None, None),
    ],
)
def test_a_collators_examples_are_rows_as_it_takes_them(module, examples, texts):
    inputs = inputs_of(module, examples)
    assert inputs.examples == texts
    assert ("pair_values" in inputs.dimensions) == (texts != (["a"],))


class Unpadding(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenizer = WORDS

    def forward(self, texts):
        return *tp.masks.varlen(self.tokenizer(texts)), None, self.tokenizer.vocab_size


@pytest.mark.full
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_compiled_model_whose_outputs_are_not_all_tensors(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    ROUTES[suffix](torch.compile(Unpadding(), backend="eager"), path)
    bounds, longest, *_, size = loaded(path)(*tensors(LINES))
    assert (bounds.tolist(), longest, size) == ([0, 6, 8, 11], 6, WORDS.vocab_size)


@pytest.mark.parametrize("suffix", full_except([".pt2", ".onnx"], ".pt2"))
def test_a_tokenizer_with_a_chat_template(suffix, tmp_path):
    tok, path = tp.CharTokenizer.fit(LINES, specials=["<end>"]), tmp_path / f"tok{suffix}"
    tok.chat_template = "{% for message in messages %}{{ message.content }}<end>{% endfor %}"
    ROUTES[suffix](tok, path)
    torch.testing.assert_close(loaded(path)(*tensors(LINES)), list(tok(LINES).values()))
    with pytest.raises(ValueError, match="ends with the special token"):
        tok(["a dog<end>"])


@pytest.mark.full
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_what_the_module_refuses_fails_in_the_file(suffix, tmp_path):
    path = tmp_path / f"tok{suffix}"
    ROUTES[suffix](tp.WordTokenizer.fit(LINES, on_unknown="error", max_length=3, truncation="error"), path)
    run = loaded(path)
    for inputs, message in [
        (tensors(["a zebra"]), "not in the vocabulary"),
        (tensors(["a a a a"]), "more than max_length=3"),
        ([torch.tensor([0xFF], dtype=torch.uint8), torch.tensor([0, 1])], "not valid UTF-8|Out of range"),
        ([tensors(["a a"])[0], torch.tensor([0, 3, 1, 3])], "never fall|[Oo]ut of|negative"),
    ]:
        with pytest.raises(Exception, match=message):
            run(*inputs)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenizer = WORDS

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.tokenizer([text.upper() for text in texts])["input_ids"]


class Diverging(Counting):
    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.tokenizer(texts)["input_ids"] + int(torch.jit.is_scripting())


class Branching(Counting):
    def forward(self, texts: list[str]) -> torch.Tensor:
        ids = self.tokenizer(texts)["input_ids"]
        return ids if ids.sum() > 9 else -ids


class Decoding(Counting):
    def forward(self, texts: list[str]) -> list[str]:
        return self.tokenizer.decode_batch(self.tokenizer(texts)["input_ids"])


class Scaling(Counting):
    def forward(self, texts: list[str], scale: float) -> torch.Tensor:
        return self.tokenizer(texts)["input_ids"] * scale


class Packing(Recurrent):
    def forward(self, texts: list[str]) -> torch.Tensor:
        batch = self.pairs(texts)
        inputs, lengths = self.embedding(batch["input_ids"]), batch["attention_mask"].sum(1)
        return self.recurrent(nn.utils.rnn.pack_padded_sequence(inputs, lengths, True, False))[1][0]


class WithBert(Counting):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
        self.bert = transformers.BertModel(transformers.BertConfig(vocab_size=WORDS.vocab_size, **sizes))

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.bert(self.tokenizer(texts)["input_ids"]).pooler_output


class Broken(Counting):
    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.tokenizer(texts)["input_ids"].view(0)


@pytest.mark.parametrize(
    ("route", "module", "error", "message"),
    [
        (tp.export.torchscript, tp.MaskedLM(CHARACTERS), ValueError, r"random numbers.*eval\(\)"),
        (tp.export.torchscript, Diverging(), ValueError, "not saved.*differs"),
        (tp.export.program, tp.EdgePairs(WORDS, pack="best_fit", max_length=4), ValueError, 'Use pack="concat"'),
        (tp.export.onnx, Counting(), ValueError, "hand its texts to a tokenizer"),
        (tp.export.program, Branching(), ValueError, r"(?s)that the text decides.*if ids.sum\(\) > 9"),
        (tp.export.torchscript, Broken(), ValueError, "Give examples="),
        (tp.export.torchscript, tp.CausalLM(WORDS, keep="id"), ValueError, "no fields for keep="),
        (tp.export.program, Packing(WORDS), ValueError, "pack_padded_sequence.*tp.export.torchscript"),
        (tp.export.onnx, Packing(WORDS), ValueError, "pack_padded_sequence"),
        (tp.export.torchscript, WithBert(), ValueError, "BertModel of transformers.*tp.export.program"),
        (tp.export.program, Decoding(), ValueError, "returns strings"),
        (tp.export.program, Scaling(), TypeError, "'scale' a default"),
        (tp.export.onnx, nn.Linear(1, 1), TypeError, "holds no tokenpipe tokenizer"),
    ],
)
def test_a_refusal_gives_its_reason_and_leaves_the_old_file(route, module, error, message, tmp_path, capsys):
    (tmp_path / "old").write_text("good")
    with pytest.raises(error, match=message):
        route(module, tmp_path / "old")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]
    assert capsys.readouterr().err == ""


class Truncating(nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer = tokenizer

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.tokenizer(texts, max_length=4)["input_ids"]


@pytest.mark.parametrize(
    ("wrapped", "options", "warns"),
    [
        (lambda tok: tok, {}, True),
        pytest.param(lambda tok: tok, {"max_length": 4}, False, marks=pytest.mark.full),
        pytest.param(lambda tok: tok, {"truncation": "none"}, False, marks=pytest.mark.full),
        pytest.param(tp.EdgePairs, {}, True, marks=pytest.mark.full),
        pytest.param(lambda tok: tp.EdgePairs(tok, max_length=4), {}, False, marks=pytest.mark.full),
        (Truncating, {}, False),
    ],
)
def test_a_file_whose_rows_can_outgrow_the_model_comes_with_a_warning(wrapped, options, warns, tmp_path, recwarn):
    tp.export.torchscript(wrapped(tp.WordTokenizer.fit(LINES, model_max_length=6, **options)), tmp_path / "file")
    assert sum("tok.max_length = 6" in str(warning.message) for warning in recwarn) == warns


@pytest.mark.full
def test_a_pretrained_sentiment_model_gives_its_pipelines_predictions(tmp_path, run_elsewhere):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    pipeline = transformers.pipeline("text-classification", name, device="cpu")

    class Sentiment(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokenizer, self.model = tp.from_pretrained(name, max_length=512), pipeline.model

        def forward(self, texts):
            return self.model(**self.tokenizer(texts))

    texts = ["A wonderful, moving film!", "Dull; I wanted my money back.", "", "Café naïveté 😀 isn't bad. " * 90]
    expected = pipeline(texts, truncation=True)
    for suffix in [".pt2", ".onnx"]:
        ROUTES[suffix](Sentiment(), tmp_path / f"sentiment{suffix}")
        (found,) = run_elsewhere(tmp_path / f"sentiment{suffix}", [texts])
        scores, classes = torch.from_numpy(found["logits"]).softmax(1).max(1)
        assert [pipeline.model.config.id2label[index] for index in classes.tolist()] == [e["label"] for e in expected]
        assert scores.tolist() == pytest.approx([each["score"] for each in expected], abs=1e-4)


@pytest.mark.full
@pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")
def test_the_cpp_example_as_the_docs_build_it(tmp_path):
    docs = ROOT / "docs"
    (commands,) = re.findall(r"```sh\n(.*?)```", (docs / "export.md").read_text(encoding="utf-8"), re.DOTALL)
    shutil.copy(docs / "serve.cpp", tmp_path)
    tok = tp.WordTokenizer.fit(["the café is open"])
    tp.export.torchscript(tok, tmp_path / "tokenizer.pt")
    commands = commands.replace("$(python ", f"$({sys.executable} ")
    printed = subprocess.check_output(["bash", "-ec", commands], cwd=tmp_path, text=True)
    rows = [list(map(int, line.split())) for line in printed.splitlines()]
    assert rows == tok(["the café", "is open now"])["input_ids"].tolist()


@pytest.mark.parametrize("suffix", full_except(list(ROUTES), ".pt"))
def test_a_full_disk_is_an_error_and_leaves_the_old_file(suffix, python, tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / f"tok{suffix}").write_text("old")
    python(f"""
        import resource, pytest, tokenpipe as tp

        tok = tp.DNATokenizer()
        tok(["A"])
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(OSError, match="too large"):
            tp.export.{ROUTES[suffix].__name__}(tok, {str(path)!r})
    """)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.full
@pytest.mark.parametrize("suffix", ROUTES)
@pytest.mark.parametrize("logged", [None, True])
def test_logged_counts_in_a_file(suffix, logged, tmp_path):
    cells = tp.GeneTokenizer(["<pad>", "A", "B"]).for_genes(["A", "B"], medians={"A": 1, "B": 4}, logged=logged)
    counts = torch.tensor([[3.0, 40], [1, 1]])
    ROUTES[suffix](cells, tmp_path / f"cells{suffix}", examples=counts.log1p() if logged else counts)
