"""What the conformance suite does not reach in the Triton kernels. It all runs with a GPU, and without."""

import os
import random
import subprocess
import sys
import warnings
from contextlib import contextmanager
from functools import partial
from itertools import product

import pytest
import tokenizers
import torch
from engines import DEVICE, INTERPRETED, assert_equal, moved, needs_interpreter, needs_triton, on_triton
from families import BYTE_TOKENS, CASES, CORPUS, MERGES, TRITON_CASES, WORDPIECES
from locations import ROOT, TESTS
from tiers import full_except
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

import tokenpipe as tp
from benchmarks import corpora

WORDS = tp.WordTokenizer.fit(["a b c"])
FIXED = {"max_length": 8, "padding": "max_length"}


def drawn(parts, count, most):
    draw = random.Random(0)
    return ["".join(draw.choices(parts, k=draw.randrange(most))) for _ in range(count if INTERPRETED else 20 * count)]


def assert_as_defined(tok, rows):
    with tp.engine("torch"):
        expected = tok(rows)
    assert_equal(on_triton(tok, rows), expected)


@pytest.mark.full
@needs_triton
def test_every_kernel_compiles_for_sm_90(python, tmp_path):
    path = f"{TESTS}:{TESTS.parent}"
    python("import compile_kernels", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path), PYTHONPATH=path)


def test_without_triton_the_engine_says_so(python):
    program = """
        import sys, pytest, tokenpipe as tp

        sys.modules["triton"] = None
        tok = tp.WordTokenizer(["<pad>", "a"])
        with pytest.raises(RuntimeError, match="needs Triton 3.6"), tp.engine("triton"):
            tok(["a"])
        with tp.engine("torch"):
            assert tok.encode("a") == [1]
    """
    python(program)


@needs_triton
def test_the_engine_refuses_a_device_that_it_cannot_run_on():
    with pytest.raises(RuntimeError, match="cannot run on meta"), tp.engine("triton"):
        moved(WORDS, "meta")(["a"])


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "gpt2"},
        {"pattern": "cl100k"},
        {"pattern": "cl100k_single_digits"},
        {"digits": "individual"},
        {"digits": "runs", "add_prefix_space": True},
    ],
    ids=str,
)
def test_splitting_rules(options):
    """With a merge for any two bytes, a wrong split shows in the ids."""
    merges = list(product(BYTE_TOKENS[:256], repeat=2))
    random.Random(0).shuffle(merges)
    tok = tp.BPETokenizer([*BYTE_TOKENS[:256], *map("".join, merges), "<|endoftext|>"], merges, **options)
    parts = [*"   \n\n\r\t\u2003\x85'''.!€aAsſé日1٣½", "'s", "'S", "'ll", "'Re", "'ve", "'t", "'m", "'d", "'v", "123"]
    assert_as_defined(tok, drawn(parts, 600, 10))


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize("seed", range(2))
def test_merges_in_any_order(seed):
    """A piece of more than 256 bytes has a tree of three levels."""
    draw, tokens, merges = random.Random(seed), ["a", "b", "c"], []
    while len(merges) < 30:
        pair = tuple(draw.choices(tokens, k=2))
        if "".join(pair) not in tokens and len("".join(pair)) < 7:
            merges.append(pair)
            tokens.append("".join(pair))
    draw.shuffle(merges)
    tok = tp.BPETokenizer([*tokens, "<pad>"], merges, on_unknown="drop", ignore_merges=seed == 1)
    rows = ["".join(draw.choices(units, k=size)) for size in [2, 15, 16, 17, 33, 270] for units in ["abc", "aabz"]]
    assert_as_defined(tok, rows + tokens[-20:])


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize("family", ["wordpiece", "bpe"])
def test_added_tokens(family):
    if family == "bpe":
        tok = tp.BPETokenizer(BYTE_TOKENS, MERGES, add_prefix_space=True, parse_special_tokens=True)
    else:
        tok = tp.WordPieceTokenizer(WORDPIECES, lowercase=True, parse_special_tokens=True)
    tok.add_tokens(["a cat", "a cat at", "日本"])
    tok.add_tokens(["tax"], single_word=True)
    tok.add_tokens(["<l>"], lstrip=True)
    tok.add_tokens(["<r>"], rstrip=True, special=True)
    tok.add_tokens(["<Both>"], lstrip=True, rstrip=True, single_word=True, special=True)
    parts = ["a cat", "A Cat", " at", "tax", "TÄX", "<l>", "<L>", "<r>", "<Both>", "<both>", *"日本  \n\u3000x_é."]
    assert_as_defined(tok, drawn(parts, 250, 8))


@needs_triton
def test_the_limit_on_a_word_is_in_characters():
    tok = tp.WordPieceTokenizer([*WORDPIECES, "xxxxx", "xxxxxx"], max_word_length=5)
    assert_as_defined(tok, [letter * size for letter in "xé" for size in [4, 5, 6, 11]] + ["xxxz", "cathe"])


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize("name", ["wordpiece", "bpe_gpt2"])
def test_programs_take_turns_at_the_pieces(name, monkeypatch):
    monkeypatch.setattr("tokenpipe.engines.triton.jit.MOST_PIECE_PROGRAMS", 2)  # as it is, that takes a million pieces
    assert_as_defined(next(case.tok for case in CASES if case.name == name), drawn(["ca", "t", "x", " ", " "], 40, 30))


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize("name", [corpora.BERT, corpora.GPT2])
def test_pretrained_ids_equal_those_of_tokenizers(name):
    path = corpora.tokenizer_file(name)
    rows = [*CORPUS[:4], "Unbelievably,  tokenizers\n\nmisread 1234567 한국어"]
    rows += [] if INTERPRETED else corpora.prose()
    with tp.engine("triton"):
        ids = tp.from_pretrained(path, parse_special_tokens=True).to(DEVICE).encode_batch(rows)
    assert ids.tolist() == [row.ids for row in tokenizers.Tokenizer.from_file(path).encode_batch(rows)]


class _Reads(TorchFunctionMode):
    """Without a GPU, a wait is a call that gives a tensor's values to Python, or a size that depends on them."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        masked = function.__name__ == "__getitem__" and getattr(arguments[1], "dtype", None) == torch.bool
        if masked or function.__name__ in {"tolist", "item", "nonzero", "__bool__", "__int__", "__index__"}:
            warnings.warn("called a synchronizing operation", stacklevel=1)
        return function(*arguments, **options or {})


@contextmanager
def _warning_of_waits():
    torch.cuda.set_sync_debug_mode("warn")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def waits(call, *arguments, **options):
    """How often a call waits for the device, once it has its tables there."""
    with tp.engine("triton"):
        call(*arguments, **options)
        with warnings.catch_warnings(record=True) as caught, _Reads() if INTERPRETED else _warning_of_waits():
            warnings.simplefilter("always")
            call(*arguments, **options)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@needs_triton
@pytest.mark.parametrize("case", full_except(TRITON_CASES, "words"), ids=lambda case: case.name)
def test_a_fixed_width_needs_no_wait_and_any_other_needs_one(case):
    tok, text = moved(case.tok), tp.Ragged.from_texts(["a ACGT", ""]).to(DEVICE)
    assert waits(tok, text, **FIXED) == 0
    assert waits(tok, text) == 1


@pytest.mark.full
@needs_triton
def test_options_add_no_wait_at_a_fixed_width_and_one_at_most_otherwise():
    tok, rows = moved(tp.CharTokenizer.fit(["ab"], on_unknown="error")), ["ab", ""]
    text = tp.Ragged.from_texts(rows).to(DEVICE)
    options = {"max_length": 20, "truncation": "error", "spaces": 1}
    options |= {"return_token_type_ids": True, "return_special_tokens_mask": True}
    assert waits(tok, text, text, padding="max_length", **options) == 0
    assert waits(tp.EdgePairs(tok, **FIXED), text) == 0
    for first in [text, rows, [["a", "b"], []]]:
        assert 1 <= waits(tok, first, first, **options) <= 2
        assert 1 <= waits(tok.encode_batch, first) <= 2
        assert 1 <= waits(tp.EdgePairs(tok), first) <= 2


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize(
    ("make", "texts", "waitless"),
    [
        (partial(tp.CausalLM, padding_side="left"), 1, True),
        (partial(tp.MaskedLM, probability=0.4, span=2), 2, True),
        (tp.Seq2Seq, 2, True),
        (partial(tp.Classification, classes=2), 2, True),
        (tp.CausalLM, 2, False),
        (partial(tp.EdgePairs, pack="concat"), 1, False),
        (partial(tp.CausalLM, pack="best_fit", return_attention_mask="additive"), 1, False),
        (partial(tp.CTC, spaces=1), 2, False),
    ],
)
def test_collators_give_what_they_give_on_the_cpu(make, texts, waitless):
    tok, rows = tp.CharTokenizer.fit(CORPUS), [tp.Ragged.from_texts(["the cat", "", "é?"])] * texts
    on_device = [text.to(DEVICE) for text in rows]
    for padding, training, most_waits in [("max_length", True, 0), ("longest", False, 2)]:
        options = {} if "pack" in getattr(make, "keywords", ()) else {"padding": padding}
        collator = make(tok, max_length=20, **options).train(training)
        torch.manual_seed(0)
        expected = collator(*rows)
        torch.manual_seed(0)
        assert_equal(on_triton(collator, *on_device), expected)
        assert not waitless or waits(moved(collator), *on_device) <= most_waits


@needs_triton
def test_a_token_that_the_text_has_is_not_added_again_and_takes_no_wait():
    tok = tp.DNATokenizer(parse_special_tokens=True)
    text = tp.Ragged.from_texts(["[CLS]AC", "", "G", "[CLS]", "T[CLS]", "[CLS][CLS]A"])
    assert_equal(on_triton(tok, text.to(DEVICE), **FIXED), tok(text, **FIXED))
    assert waits(moved(tok), text.to(DEVICE), **FIXED) == 0


@needs_triton
@pytest.mark.parametrize("mask", ["genes", "expression"])
def test_ranked_cells_are_laid_out_and_masked_as_on_the_cpu(mask):
    genes = [f"G{number}" for number in range(12)]
    cells = tp.GeneTokenizer(["<pad>", "<mask>", "<cls>", *genes]).for_genes(genes, expression="rank", max_length=8)
    collator, counts = tp.MaskedLM(cells, 0.4, mask=mask).eval(), (torch.arange(36.0) % 7).view(3, 12).tril(5)
    assert_equal(on_triton(collator, counts.to(DEVICE)), collator(counts))


@needs_triton
@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork)")
@pytest.mark.parametrize(("workers", "pinned"), [(0, False), (2, True)])
def test_workers_read_and_the_device_tokenizes(workers, pinned):
    rows, pairs = drawn(["a ", "b ", "z"], 12, 12), tp.EdgePairs(WORDS, **FIXED)
    loader = DataLoader(rows, 5, collate_fn=tp.Ragged.from_texts, num_workers=workers, pin_memory=pinned)
    with tp.engine("triton"):
        batches = list(tp.DeviceLoader(loader, DEVICE, transform=moved(pairs)))
    assert_equal(batches, list(DataLoader(rows, 5, collate_fn=pairs)))
    assert {batch["targets"].device.type for batch in batches} == {DEVICE}


@needs_triton
@pytest.mark.parametrize(
    ("data", "offsets", "message"),
    [
        (b"a b", [0, 1 << 40, 3], "offsets of a Ragged must start at 0"),
        (b"a\xff", [0, 1, 2], "Row 1 is not valid UTF-8"),
        (b"a z", [0, 1, 3], "Row 1 has the token 'z'"),
        (b"a a a", [0, 5], "Row 0 has 3 tokens"),
    ],
)
def test_a_call_that_waits_anyway_explains_bad_input(data, offsets, message):
    tok = tp.WordTokenizer(WORDS.vocab, on_unknown="error", max_length=2, truncation="error")
    text = tp.Ragged(torch.tensor(list(data), dtype=torch.uint8), torch.tensor(offsets)).to(DEVICE)
    with pytest.raises(ValueError, match=message):
        on_triton(tok, text)


@needs_triton
def test_strings_get_the_clear_error_at_a_fixed_width_too():
    with pytest.raises(ValueError, match="Row 1 has the token 'z'"):
        on_triton(tp.WordTokenizer(WORDS.vocab, on_unknown="error"), ["a", "z"], **FIXED)


@needs_triton
@needs_interpreter  # on a GPU the assertion ends the process's use of CUDA: see test_cuda.py
@pytest.mark.parametrize("offsets", [[0, 1 << 40, 3], [-(1 << 40), 3], [0, 1 << 30]])
def test_a_call_that_does_not_wait_asserts(offsets):
    text = tp.Ragged(torch.tensor(list(b"a b"), dtype=torch.uint8), torch.tensor(offsets))
    with pytest.raises(RuntimeError, match="bad offsets or invalid UTF-8"):
        on_triton(WORDS, text, **FIXED)


@pytest.mark.full
@needs_triton
@needs_interpreter  # on a GPU, the benchmark itself is run
def test_the_gpu_benchmark_runs_at_a_tiny_scale(capsys):
    from benchmarks import gpu

    gpu.main(gpu.TINY)
    labels = [line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert {"bases", "words", "WordPiece", "BPE", "BPE, 0.1 kB", "DeviceLoader, triton"} <= set(labels)


def test_the_gpu_check_does_not_pass_without_a_gpu(tmp_path):
    command = [sys.executable, ROOT / "tools/gpu_check.py", tmp_path]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "nothing was checked" in done.stderr
