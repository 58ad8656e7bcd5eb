"""An exported file says how to pack its inputs."""

import json

import pytest
import torch

import tokenpipe as tp

TOK = tp.CharTokenizer.fit(["hié"])


@pytest.mark.full
def test_a_script_names_its_arguments(tmp_path):
    tp.export.torchscript(TOK, tmp_path / "file", examples=[("h", "i")])
    files = {"tokenpipe.json": ""}
    torch.jit.load(tmp_path / "file", _extra_files=files)
    assert [each["name"] for each in json.loads(files["tokenpipe.json"])["inputs"]] == ["texts", "pairs"]


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")
def test_the_note_is_enough_to_run_a_program(tmp_path):
    tp.export.program(TOK, tmp_path / "file.pt2")
    files = {"tokenpipe.json": ""}
    program = torch.export.load(tmp_path / "file.pt2", extra_files=files)
    note = json.loads(files["tokenpipe.json"])
    example = note["example"]
    inputs = [torch.tensor(example[each["name"]], dtype=getattr(torch, each["dtype"])) for each in note["inputs"]]
    assert torch.equal(program.module()(*inputs)["input_ids"], TOK(example["texts"])["input_ids"])
