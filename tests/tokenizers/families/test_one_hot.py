import numpy as np
import pytest
import torch
from engines import on_triton_too
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenpipe as tp

TOK = tp.DNATokenizer()
SCRIPTED = torch.jit.script(tp.DNATokenizer())


def spelled(tensor):
    assert tensor.sum(2).le(1).all()
    return ["".join("ACGT"[at.argmax()] if at.any() else "-" for at in row.float()) for row in tensor]


@on_triton_too
def test_channels_are_in_the_order_acgt(engine):
    found = TOK.one_hot(["ACGT", "uNé"])
    assert found.dtype == torch.float32
    assert found.tolist() == [torch.eye(4).tolist(), [[0, 0, 0, 1], *[[0] * 4] * 3]]
    assert (TOK.one_hot([]).shape, TOK.one_hot([""]).shape, TOK.one_hot("AC").shape) == (
        (0, 0, 4),
        (1, 0, 4),
        (1, 2, 4),
    )


@settings(deadline=None)
@given(
    st.lists(st.text("ACGTacgtN \0é🧬", max_size=12).map(lambda row: row * len(row)), max_size=4),
    st.none() | st.integers(1, 9),
    st.sampled_from(["left", "right"]),
    st.sampled_from(["left", "right", "none"]),
    st.none() | st.just(4),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.uint8, torch.bool, torch.int64]),
)
def test_every_engine_cuts_and_pads_alike(rows, length, side, truncation, multiple, dtype):
    cut = {"left": slice(length and -length, None), "right": slice(length), "none": slice(None)}[truncation]
    letters = ["".join(base if base in "ACGT" else "-" for base in row[cut].upper()) for row in rows]
    width = -(-max(map(len, letters), default=0) // (multiple or 1)) * (multiple or 1)
    expected = [(str.rjust if side == "left" else str.ljust)(row, width, "-") for row in letters]
    options = {"max_length": length, "padding_side": side, "truncation": truncation, "pad_to_multiple_of": multiple}
    with tp.engine("torch"):
        defined = TOK.one_hot(rows, dtype=dtype, **options)
    assert (spelled(defined), defined.dtype) == (expected, dtype)
    for tok in [TOK, SCRIPTED]:
        torch.testing.assert_close(tok.one_hot(rows, dtype=dtype, **options), defined, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("tok", "expected"),
    [
        (tp.DNATokenizer(fold_case=False), "A-TT--"),
        (tp.DNATokenizer(rna=False), "ACT---"),
        (tp.DNATokenizer(rna=True), "ACTTT-"),
        (tp.DNATokenizer(alphabet="NTGCA", ambiguous="N"), "ACTTT-"),
        (tp.DNATokenizer(max_length=8, padding="max_length", padding_side="left"), "--ACTTT-"),
        (tp.KmerTokenizer(3), "ACTTT-"),
        (tp.KmerTokenizer(3, 1, rna=True, max_length=4), "ACTT"),
    ],
)
def test_it_follows_the_tokenizers_options(tok, expected):
    assert spelled(tok.one_hot(["AcTUuR"])) == [expected]


def test_it_takes_other_containers_and_follows_the_device():
    for rows in [[{"text": "AC"}], np.array(["AC"]), tp.Ragged.from_texts(["AC"])]:
        assert spelled(TOK.one_hot(rows)) == ["AC"]
    assert tp.DNATokenizer().to("meta").one_hot(["AC"]).is_meta


def test_what_has_no_one_hot_form_is_refused(engine):
    for call, message in [
        (lambda: tp.DNATokenizer(alphabet="ACDEFGHIKLMNPQRSTVWY").one_hot(["A"]), "not one of nucleotides"),
        (lambda: tp.KmerTokenizer(3, max_length=4).one_hot(["A"]), "counts k-mers"),
        (lambda: TOK.one_hot(["A", "ACG"], max_length=2, truncation="error"), "Row 1 has 3 bases"),
        (lambda: tp.DNATokenizer(max_batch_tokens=3).one_hot(["A", "ACG"]), "max_batch_tokens"),
        (lambda: TOK.one_hot([[7, 8]]), "not ids"),
        (lambda: TOK.one_hot(["A", None]), "Row 1"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_real_reads_equal_a_table_lookup(data):
    reads = [bases for _, bases in tp.read_sequences(data / "dna/biopython/ls_orchid.fasta")]
    table = np.zeros((256, 4), np.float32)
    table[list(b"ACGT")] = np.eye(4)
    padded = [list(read.ljust(max(map(len, reads))).encode()) for read in reads]
    assert np.array_equal(TOK.one_hot(reads), table[padded])
