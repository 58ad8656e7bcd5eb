"""The commands, as a user types them."""

import fcntl
import json
import os
import re
import shlex
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from corpus_files import TEXTS, documents, whole_ids, write_cells, write_texts
from locations import ROOT
from tiers import full_except

import tokenpipe as tp
from tokenpipe.cli import main
from tokenpipe.cli.fit import KINDS
from tokenpipe.corpus import statistics


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_tokenizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_texts(Path("a.txt"))
    tp.WordTokenizer.fit(["a b c"]).save_pretrained("abc")


def run(command, code=0, **options):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result.output


def result_of(command):
    return json.loads(run(f"{command} --json").splitlines()[-1])  # warnings come first


def test_help_has_examples_and_does_not_import_torch(python):
    printed = python("""
        import sys, tokenpipe
        from tokenpipe.cli import main
        for command in [[], *([name] for name in main.commands)]:
            main([*command, "--help"], standalone_mode=False)
        assert set(tokenpipe.__all__) <= set(dir(tokenpipe))
        assert not {"torch", "numpy", "numba"} & set(sys.modules)

        from tokenpipe.tokenizers.word import WordTokenizer
        from torch.utils.data.datapipes.iter import IterableWrapper
        assert list(IterableWrapper(["a"]).tokenize(WordTokenizer(["a"]))) == [[0]]
        from tokenpipe import *
        assert export.onnx and masks.__name__ and callable(engine) and not hasattr(tokenpipe, "Tokeniser")
    """)
    assert printed.count("Examples:") == len(main.commands) + 1


def test_the_commands_in_the_docs():
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    Path("corpus.txt").write_text("the cat sat\nthe dog sat down\na cat\n")
    sessions = re.findall(r"^\$ tokenpipe (.*)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE)
    assert len(sessions) > 4
    for command, printed in sessions:
        assert run(command) == printed


@pytest.mark.parametrize("kind", KINDS)
def test_fit_then_encode(kind):
    rarest = "" if kind == "kmer" else "--min-freq 2"  # every k-mer has an id
    size = result_of(f"fit a.txt --kind {kind} --out tok {rarest} -o on_unknown=drop")["vocab_size"]
    tok = tp.from_pretrained("tok")
    assert (tok.family, tok.vocab_size, tok.on_unknown) == (kind, size, "drop")
    assert result_of("encode tok a.txt --out tokens")["tokens"] == sum(map(len, whole_ids(tok)))
    assert documents(tp.TokenDataset("tokens", tokenizer=tok)) == whole_ids(tok)
    assert result_of("stats tok a.txt")["lengths"]["max"] == int(tok.encode_batch(TEXTS).lengths().max())


def test_fit_takes_a_column_number_a_size_and_options():
    Path("a.tsv").write_text("x\tB b A\ny\tb a c\n")
    run("fit a.tsv --field 1 --kind word --vocab-size 5 -o lowercase=True --out tok")
    assert list(tp.from_pretrained("tok").vocab)[3:] == ["b", "a"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[("fit a.txt --kind word --out .", name) for name in ["tokenizer.json", "vocab.txt", "spiece.model"]],
        pytest.param("export abc --format torchscript", "tokenizer.pt", marks=pytest.mark.full),
        pytest.param("demo a.txt --steps 1 --out model.pt", "model.pt", marks=pytest.mark.full),
    ],
)
def test_a_command_replaces_nothing_without_force(command, name):
    Path(name).write_text("precious")
    before = sorted(Path().iterdir())
    assert "pass --force" in run(command, 1)
    assert (Path(name).read_text(), sorted(Path().iterdir())) == ("precious", before)
    run(f"{command} --force")


def test_fit_saves_beside_a_model():
    Path("config.json").write_text("{}")
    run("fit a.txt --kind word --out .")


def test_verify():
    run("encode abc a.txt --out tokens")
    assert result_of("verify tokens") == {"folder": "tokens", "documents": len(TEXTS)}
    path = Path("tokens/00000.ids.npy")
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    assert "the checksum is wrong for 00000.ids.npy" in run("verify tokens", 1)


def test_real_captions(data):
    run(f"fit {data}/captions/Mar1and2_RandomTest-regular.json --kind caption --field caption --out tok")
    assert result_of("show tok 'Full floor.'")["tokens"] == ["full", "floor", "."]


def test_show_and_decode():
    assert result_of("show abc 'a z'") == {"tokens": ["a", "<UNK>"], "ids": [3, 2]}
    assert "\x1b[" in run("show abc a", color=True)
    assert result_of("show abc")["roles"]["unk"] == {"token": "<UNK>", "id": 2}
    assert run("decode abc '[3, 4]' 0 --skip-special-tokens") == "a b\n"
    assert CliRunner().invoke(main, ["decode", "abc"], "3 4\n\n5\n").output == "a b\n\nc\n"


def test_a_text_cannot_steer_the_terminal():
    hostile = "\x1b]0;title\x07\x9b2J\u202e"
    tp.WordTokenizer.fit([hostile]).save_pretrained("tok")
    Path("b.txt").write_text(hostile, encoding="utf-8")
    for command, code in [
        (f"show tok '{hostile}'", 0),
        ("show tok", 0),
        ("stats abc b.txt", 0),
        ("encode abc b.txt --out tokens -o on_unknown=error", 1),
    ]:
        printed = re.sub(r"\x1b\[\d+m", "", run(command, code, color=True))
        assert r"\x1b]0;title\x07\x9b2J\u202e" in printed
        assert printed.replace("\n", "").isprintable()
    assert run("decode tok 3") == f"{hostile}\n"  # into a pipe, exactly


@pytest.mark.parametrize("on_unknown", ["unk", "error", "drop"])
def test_stats_count_unknown_tokens_whatever_becomes_of_them(on_unknown):
    Path("b.txt").write_text("a é z é\n\nb é\n", encoding="utf-8")
    report = result_of(f"stats abc b.txt -o on_unknown={on_unknown}")
    assert (report["documents"], report["tokens"], report["unknown_rate"]) == (3, 6, 4 / 6)
    assert report["commonest_unknowns"] == [{"token": "é", "count": 3}, {"token": "z", "count": 1}]
    assert report["lengths"]["max"] == (1 if on_unknown == "drop" else 4)


def test_stats_say_when_they_spell_only_some_unknown_tokens(monkeypatch):
    monkeypatch.setattr(statistics, "SPELLED_AT_ONCE", 10)
    Path("b.txt").write_text("zebra zebra zebra\n")
    assert result_of("stats abc b.txt")["commonest_unknowns"] == [{"token": "zebra", "count": 1}]
    assert "among 1 of them" in run("stats abc b.txt")


def test_stats_on_cutting_and_padding():
    tp.CharTokenizer.fit(["a"], max_length=3).save_pretrained("tok")
    Path("b.txt").write_text("\naaaaaa\n")  # 2 and 8 tokens
    report = result_of("stats tok b.txt --max-length 4 --batch-size 2")
    assert [(part["to"], part["documents"]) for part in report["histogram"]] == [(2, 1), (4, 0), (8, 1)]
    # One batch in four has two short rows.
    assert list(report["max_lengths"][0].values()) == pytest.approx([4, 0.5, 0.4, 1 - 3 / 3.5, 0.25])
    Path("b.txt").write_text("")
    assert run("stats tok b.txt").startswith("0 documents")


def test_stats_of_cells():
    write_cells("cells.h5ad")
    tp.GeneTokenizer.fit([" ".join(f"G{number}" for number in range(18))]).save_pretrained("tok")
    assert "18 of 20 columns match" in run("stats tok cells.h5ad")
    assert [report["unknown"] for report in result_of("stats tok cells.h5ad")["genes"].values()] == [["G18", "G19"]]


@pytest.mark.parametrize("kind", full_except(["torchscript", "pt2", "onnx"], "torchscript"))
def test_export(kind):
    if kind != "torchscript" and torch.__version__ < "2.13":
        pytest.skip("open sizes need a newer torch.export")
    path, text = result_of(f"export abc --format {kind} -o max_length=2")["out"], tp.Ragged.from_texts(["c b a"])
    if kind == "torchscript":
        ids = torch.jit.load(path)(["c b a"])["input_ids"]
    elif kind == "pt2":
        ids = torch.export.load(path).module()(text.values, text.offsets)["input_ids"]
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        (ids,) = session.run(["input_ids"], {"values": text.values.numpy(), "offsets": text.offsets.numpy()})
    assert ids.tolist() == [[5, 4]]


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit none.txt --kind word --out tok", 2, "'none.txt' does not exist"),
        ("fit a.txt --out tok", 2, "Missing option '--kind'"),
        ("fit a.txt --kind char --vocab-size 9 --out tok", 2, "takes no --vocab-size"),
        ("fit a.txt --kind word --out tok -o lowercas=true", 1, "Did you mean lowercase?"),
        ("fit a.csv --kind word --out tok", 1, "Pass --field one of ['id', 'text']"),
        ("fit a.h5ad --kind gene --out tok --min-freq 9999", 1, "Nothing was learnt"),
        ("fit a.h5ad --kind gene --out tok --layer counts", 1, "X (leave --layer out), --layer 'flipped'"),
        ("show ./none", 1, "No saved tokenizer"),
        ("show abc -o lowercase", 2, "NAME=VALUE"),
        ("decode abc 3 x", 1, "'x' is not an id"),
        ("decode abc 99", 1, "id 99"),
        ("export abc --format pt2 --out none/a.pt2", 1, "No such folder"),
        ("--verbose", 2, "No such option"),
    ],
)
def test_an_error_is_one_line(command, code, message):
    write_texts(Path("a.csv"))
    write_cells("a.h5ad")
    (line,) = run(command, code).splitlines()
    assert message in line


def on_a_terminal(command, **environment):
    """What a new process prints, and what it draws on its standard error."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "tokenpipe", *command.split()]
    printed = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, check=True, env=os.environ | environment
    ).stdout
    os.close(theirs)
    drawn = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while data := terminal.read(4096):
            drawn += data
    return printed, drawn


def test_a_terminal_gets_a_progress_bar():
    printed, drawn = on_a_terminal("encode abc a.txt --out tokens --json")
    assert json.loads(printed)["documents"] == len(TEXTS)
    assert b"0%|" in drawn


def test_compile():
    assert result_of("compile abc -o max_length=4") == {"tokenizers": 1}
    assert "Options need a TOKENIZER" in run("compile -o max_length=4", 2)


@pytest.mark.full
def test_the_samples_that_are_compiled_have_every_kernel_that_encodes():
    from tokenpipe.cli.first_calls import sample_tokenizers
    from tokenpipe.engines.numba.stages.kernels import KERNELS

    stages = [stage for tok in sample_tokenizers() for stage in tok.modules()]
    encoding = {kind for kind in KERNELS if not re.search("decoders|spelling|sentencepiece", kind.__module__)}
    assert encoding <= set(map(type, stages))


@pytest.mark.full
def test_compile_covers_the_kernels_that_are_no_stages(python):
    program = """
        from tokenpipe.cli import main
        from tokenpipe.engines.numba import json_lines
        from tokenpipe.engines.numba.layout import one_hot
        from tokenpipe.formats import packed_json

        main(["compile"], standalone_mode=False)
        for kernel in [json_lines._read_lines, one_hot._fill, packed_json._read_vocab, packed_json._read_merges]:
            assert kernel.signatures, kernel
    """
    python(program)


@pytest.mark.full
def test_a_terminal_is_told_of_compiling_until_the_cache_is_filled(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert on_a_terminal("compile abc", **cache)[1].count(b"is compiling its kernels") == 1
    assert b"compiling" not in on_a_terminal("encode abc a.txt --out tokens", **cache)[1]


def test_the_help_cuts_no_summary_short():
    printed = " ".join(run("--help").split("Commands:")[1].split())
    for command in main.commands.values():
        assert command.help.split("\n")[0] in printed


@pytest.mark.parametrize(
    ("name", "content", "text", "tokens"),
    [
        ("vocab.txt", "<unk>\nthe\ncat\n", "the cats", ["the", "<unk>"]),
        ("vocab.txt", "[UNK]\ncat\n##s\n", "cats", ["cat", "##s"]),
        ("vocab.json", '{"<unk>": 0, "a": 1, "model": 2}', "a model", ["a", "model"]),
        ("vocab.json", '["<unk>", "a", "b"]', "ab", ["a", "b"]),
    ],
)
def test_a_bare_vocabulary_opens(name, content, text, tokens):
    Path(name).write_text(content)
    assert result_of(f"show {name} '{text}'")["tokens"] == tokens
    assert run(f"show {name} --kind word --json").startswith('{"kind": "word"')
    assert "bare vocabulary" in run("show abc --kind word", 2)


def test_how_files_are_read():
    Path("train.de").write_bytes("für\nsie\n\nihn\n".encode("latin-1"))
    assert "--format txt" in run("stats abc train.de", 1)
    assert "--encoding latin-1" in run("stats abc train.de --format txt", 1)
    how = "train.de --format txt --encoding latin-1 --document paragraph"
    run(f"fit {how} --kind word --out de")
    assert result_of("show de für")["tokens"] == ["für"]
    assert result_of(f"stats de {how}")["documents"] == result_of(f"encode de {how} --out ids")["documents"] == 2
