import copy
import pickle
import random

import anndata
import numpy as np
import pytest
import torch
import transformers
from engines import on_triton_too
from models import LINES
from reference import BERTS, ROBERTA, standard_file
from scipy import sparse
from tiers import full_except
from torch.utils.data import DataLoader

import tokenpipe as tp

ALPHABET = [f"w{number}" for number in range(200)]
TOK = tp.WordTokenizer.fit(ALPHABET, mask_token="<MASK>")
ROWS = [" ".join(random.Random(row).choices(ALPHABET, k=100)) for row in range(600)]
GENES = [f"G{number}" for number in range(120)]
GENE_TOK = tp.GeneTokenizer.fit([GENES], annotation_tokens=["male", "female"], annotations={"sex": None})
COUNTS = torch.from_numpy(np.random.default_rng(0).geometric(0.1, (600, 120)) - 1)
COUNTS[1] = 0
SEXES = torch.tensor(GENE_TOK.vocab(["male", "female"] * 300))[:, None]


def chosen(batch):
    return batch["labels"] != -100


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("options", "shares"), [({}, (0.8, 0.1)), ({"mask_share": 0.5, "random_share": 0.4}, (0.5, 0.4))]
)
def test_the_shares(engine, training, options, shares):
    torch.manual_seed(0)
    batch, plain = tp.MaskedLM(TOK, **options).train(training)(ROWS), TOK(ROWS)["input_ids"]
    inputs, where = batch["input_ids"], chosen(batch)
    assert torch.equal(torch.where(where, batch["labels"], inputs), plain)
    assert where.float().mean() == pytest.approx(0.15, abs=0.005)
    assert where.float().mean(0).std() < 0.02
    masked = inputs[where] == TOK.mask_id
    replaced = inputs[where][~masked & (inputs[where] != plain[where])]
    assert (masked.float().mean(), len(replaced) / len(masked)) == pytest.approx(shares, abs=0.02)
    assert set(TOK.vocab.lookup_tokens(replaced.tolist())) <= set(ALPHABET)
    assert len(replaced.unique()) > 190


def test_special_tokens_are_never_chosen_and_each_row_has_a_label(engine):
    tok = tp.from_pretrained(BERTS[0], parse_special_tokens=True)
    rows = [("a [SEP] ☃", "b"), ("", ""), ("the cat", "")]
    assert chosen(tp.MaskedLM(tok, 1.0)(rows)).int().tolist() == [[0, 1, 0, 0, 0, 1, 0], [0] * 7, [0, 1, 1, 0, 0, 0, 0]]
    assert chosen(tp.MaskedLM(tok, 0.0)(rows)).sum(1).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "options", full_except([{}, {"span": 3}, {"whole_words": True}, {"whole_words": True, "span": 2}], {})
)
def test_a_seed_gives_the_same_masks_however_it_runs(options):
    collator = tp.MaskedLM(tp.from_pretrained(BERTS[0]), **options)

    def run(module, engine="numba"):
        torch.manual_seed(1)
        with tp.engine(engine):
            return module([*ROWS[:20], ""])

    torch.testing.assert_close(run(collator, "torch"), run(collator))
    torch.testing.assert_close(run(torch.jit.script(collator)), run(collator))


def test_masks_differ_between_workers_and_epochs_and_repeat_under_a_seed():
    def two_epochs():
        torch.manual_seed(0)
        loader = DataLoader(ROWS[:1] * 2, collate_fn=tp.MaskedLM(TOK), num_workers=2)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    masks = two_epochs()
    assert len(set(masks)) == 4
    assert two_epochs() == masks


def test_in_eval_a_row_has_one_mask_whatever_its_batch():
    collator = tp.MaskedLM(TOK, padding_side="left").eval()
    alone, among = collator([ROWS[0][:90]]), collator([ROWS[1], ROWS[0][:90]])
    for key, tensor in alone.items():
        assert torch.equal(among[key][1:, -tensor.size(1) :], tensor)


@pytest.mark.parametrize("name", [BERTS[0], ROBERTA])
def test_whole_words_are_those_of_the_reference(name):
    rows = ["Unbelievably, tokenizers misinterpret floccinaucinihilipilification (sometimes) in Zürich."] * 50
    words = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(rows[0]).word_ids()[1:-1])
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(tp.from_pretrained(name), 0.4, whole_words=True)(rows))[:, 1:-1]
    always_together = (where[:, 1:] == where[:, :-1]).all(0)
    assert torch.equal(always_together, words[1:] == words[:-1])


def test_a_lone_space_mark_belongs_to_the_word_that_it_opens():
    tok = tp.UnigramTokenizer([(token, -1) for token in ["<pad>", "<unk>", "<mask>", "▁", "a", "▁cat"]])
    assert tok.tokenize("a cat") == ["▁", "a", "▁cat"]
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(tok, whole_words=True)(["a cat"] * 50))
    assert torch.equal(where[:, 0], where[:, 1])
    assert not torch.equal(where[:, 1], where[:, 2])


def test_whole_words_end_at_any_punctuation_and_hold_a_lone_space_byte():
    rows = ["The end—of it…so «très» naïve 한국 東京"] * 80
    tok = tp.from_pretrained(standard_file(ROBERTA))
    assert "Ġ" in tok.tokenize(rows[0])
    words = torch.tensor(transformers.AutoTokenizer.from_pretrained(ROBERTA)(rows[0]).word_ids()[1:-1])
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(tok, 0.4, whole_words=True)(rows))[:, 1:-1]
    assert torch.equal((where[:, 1:] == where[:, :-1]).all(0), words[1:] == words[:-1])


def test_spans_keep_the_probability():
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(TOK, span=4)(ROWS))
    assert where.float().mean() == pytest.approx(0.15, abs=0.01)
    runs = [run for row in where.int().tolist() for run in "".join(map(str, row)).split("0")[1:-1]]
    assert all(len(run) % 4 == 0 for run in runs)


def test_each_chosen_kmer_holds_a_base_that_no_other_token_shows():
    k, bases = 6, "".join(random.Random(0).choices("ACGT", k=80))
    for row in chosen(tp.MaskedLM(tp.KmerTokenizer(k, 1))([bases] * 30))[:, 1:-1].tolist():
        shown = {start + offset for start, hidden in enumerate(row) if not hidden for offset in range(k)}
        assert any(row)
        assert all(set(range(start, start + k)) - shown for start, hidden in enumerate(row) if hidden)


def test_bert_takes_the_batch():
    tok = tp.from_pretrained(BERTS[0])
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    batch = tp.MaskedLM(tok)(LINES, LINES)
    output = transformers.BertForMaskedLM(config)(**batch)
    expected = torch.nn.functional.cross_entropy(output.logits[chosen(batch)], batch["labels"][chosen(batch)])
    torch.testing.assert_close(output.loss, expected)
    assert torch.equal(batch["token_type_ids"], tok(LINES, LINES)["token_type_ids"])


def is_gene(batch):
    return torch.isin(batch["input_ids"], torch.tensor(GENE_TOK.vocab(GENES)))


@pytest.mark.parametrize("side", ["right", "left"])
def test_cells_have_their_genes_masked_and_nothing_else(engine, side):
    cells = GENE_TOK.for_genes(GENES, expression="bins", padding_side=side)
    torch.manual_seed(0)
    batch, plain = tp.MaskedLM(cells)(COUNTS, SEXES), cells(COUNTS, SEXES)
    inputs, where = batch["input_ids"], chosen(batch)
    assert where.sum() / is_gene(plain).sum() == pytest.approx(0.15, abs=0.005)
    masked = inputs == GENE_TOK.mask_id
    assert masked.sum() / where.sum() == pytest.approx(0.8, abs=0.02)
    assert torch.equal(is_gene(batch) | masked, is_gene(plain))
    batch["input_ids"] = torch.where(where, batch.pop("labels"), inputs)
    torch.testing.assert_close(batch, plain, rtol=0, atol=0)
    assert torch.equal(chosen(tp.MaskedLM(cells, 1.0)(COUNTS, SEXES)), is_gene(plain))


@pytest.mark.parametrize("expression", ["rank", "bins", "normalized"])
def test_cells_have_their_expression_masked_and_nothing_else(engine, expression):
    cells = GENE_TOK.for_genes(GENES, expression=expression, padding_side="left")
    torch.manual_seed(0)
    batch, plain = tp.MaskedLM(cells, mask="expression")(COUNTS, SEXES), cells(COUNTS, SEXES)
    shown, where = batch["expression"], chosen(batch)
    assert where.sum() / is_gene(plain).sum() == pytest.approx(0.15, abs=0.005)
    masked = shown == -2
    assert masked.sum() / where.sum() == pytest.approx(0.8, abs=0.02)
    assert (~masked & (shown != plain["expression"])).sum() / where.sum() == pytest.approx(0.1, abs=0.02)
    assert batch["labels"].dtype == shown.dtype
    batch["expression"] = torch.where(where, batch.pop("labels"), shown)
    torch.testing.assert_close(batch, plain, rtol=0, atol=0)
    assert torch.equal(chosen(tp.MaskedLM(cells, 1.0, mask="expression")(COUNTS, SEXES)), is_gene(plain))


def test_a_random_value_is_that_of_any_gene_of_the_same_cell(engine):
    cells = GENE_TOK.for_genes(GENES[:4], expression="normalized")
    collator = tp.MaskedLM(cells, 1.0, mask="expression", mask_share=0, random_share=1)
    torch.manual_seed(0)
    shown = collator([[1, 2, 3, 4], [0, 0, 0, 0], [0, 1, 0, 0]] * 200, SEXES)["expression"]
    values, times = shown[::3, 2:6].unique(return_counts=True)
    assert (values.tolist(), times.tolist()) == ([1000, 2000, 3000, 4000], pytest.approx([200] * 4, abs=50))
    assert (shown[2::3, 2] == 10_000).all()


def test_masking_expression_needs_no_mask_token():
    cells = tp.GeneTokenizer(["<pad>", "A"]).for_genes(["A"], expression="bins", bins=5, spread_ties=False)
    batch = tp.MaskedLM(cells, mask="expression", mask_value=5, mask_share=1, ignore_index=1)([[7], [0]])
    assert (batch["expression"].tolist(), batch["labels"].tolist()) == ([[5], [0]], [[4], [1]])


@pytest.mark.parametrize("rows", [0, 20])
@pytest.mark.parametrize("mask", ["genes", "expression"])
def test_a_seed_gives_cells_the_same_masks_however_they_come(mask, rows):
    cells = GENE_TOK.for_genes(GENES, expression="rank", prepend_annotations=False, sample_genes=True, max_length=50)
    collator, counts = tp.MaskedLM(cells, mask=mask), COUNTS[:rows]
    matrix, scripted = sparse.csr_matrix(counts.numpy()), torch.jit.script(collator)
    arrays = [torch.from_numpy(array) for array in [matrix.indptr, matrix.indices, matrix.data]]

    def run(module, *inputs, engine="numba"):
        torch.manual_seed(1)
        with tp.engine(engine):
            return module(*inputs, SEXES[:rows])

    for batch in [
        *[run(collator, matrix), run(collator, counts, engine="torch"), run(collator.forward_csr, *arrays)],
        *[run(scripted, counts), run(scripted.forward_csr, *arrays)],
        *[run(pickle.loads(pickle.dumps(collator)), counts), run(copy.deepcopy(collator), counts)],
    ]:
        torch.testing.assert_close(batch, run(collator, counts), rtol=0, atol=0)


@pytest.mark.parametrize("mask", ["genes", "expression"])
def test_in_eval_a_cell_has_one_mask_and_the_given_module_is_untouched(mask):
    cells = GENE_TOK.for_genes(GENES, expression="bins", sample_genes="training", max_length=50)
    collator = tp.MaskedLM(cells, mask=mask, max_length=30, padding="max_length").eval()
    alone, among = collator(COUNTS[2:3], SEXES[2:3]), collator(COUNTS[:4], SEXES[:4])
    torch.testing.assert_close({key: tensor[2:3] for key, tensor in among.items()}, alone)
    assert (among["labels"].size(1), cells(COUNTS, SEXES)["input_ids"].size(1)) == (30, 50)
    assert (cells.training, GENE_TOK.training) == (True, True)


@pytest.mark.parametrize("mask", ["genes", "expression"])
def test_a_batch_of_cells_follows_the_collator(mask):
    collator = tp.MaskedLM(copy.deepcopy(GENE_TOK).for_genes(GENES, expression="rank"), mask=mask).to("meta")
    assert all(tensor.is_meta for tensor in collator(COUNTS, SEXES).values())


def test_cells_from_a_file(tmp_path):
    obs = {"sex": ["male", "female"] * 4, "labels": range(8)}
    anndata.AnnData(sparse.csr_matrix(COUNTS[:8].numpy()), obs, {"id": GENES}).write_h5ad(tmp_path / "a.h5ad")
    dataset = tp.CellDataset(tmp_path / "a.h5ad", genes="id", obs=["sex"])
    collator = tp.MaskedLM(GENE_TOK.for_genes(dataset.gene_ids)).eval()
    (batch,) = DataLoader(dataset, 8, collate_fn=collator, num_workers=1)
    assert (batch.pop("sex"), batch.pop("cell_index").tolist()) == (obs["sex"], list(range(8)))
    torch.testing.assert_close(batch, collator(COUNTS[:8], SEXES[:8]))
    with pytest.raises(ValueError, match="field 'labels'"):
        collator(list(tp.CellDataset(tmp_path / "a.h5ad", genes="id", obs=obs)))
    with pytest.raises(TypeError, match="obs="):
        tp.MaskedLM(collator.cells, keep="sex")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tp.MaskedLM(TOK, 15), "from 0 to 1"),
        (lambda: tp.MaskedLM(TOK, mask_share=0.8, random_share=0.3), "more than 1"),
        (lambda: tp.MaskedLM(tp.WordTokenizer.fit(["a"])), "mask_token"),
        (lambda: tp.MaskedLM(tp.DNATokenizer(), whole_words=True), "span="),
        (lambda: tp.MaskedLM(GENE_TOK.for_genes(GENES), mask="values"), "mask must be one of"),
        (lambda: tp.MaskedLM(GENE_TOK.for_genes(GENES), mask="expression"), 'expression="bins"'),
        (lambda: tp.MaskedLM(GENE_TOK.for_genes(GENES, expression="bins"), mask_value=0.5), "whole numbers"),
        (lambda: tp.MaskedLM(GENE_TOK.for_genes(GENES), max_length=2), "no room"),
        (lambda: tp.MaskedLM(tp.GeneTokenizer(["<pad>", "A"]).for_genes(["A"])), "mask_token"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@on_triton_too
@pytest.mark.parametrize(
    "tok",
    [
        tp.DNATokenizer(alphabet="ACGTNRY"),
        tp.KmerTokenizer(2),
        tp.KmerTokenizer(2, vocab=["<pad>", "<unk>", "<cls>", "<mask>", "AC", "GT", "AN", *"ACGTN"]),
        tp.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"ACGTN", "##C", "##G", "##T", "##NN"]),
    ],
)
def test_ambiguous_bases_are_neither_learnt_nor_drawn(tok, engine):
    rows, options = ["ACGTNNNN A N " * 20, "N"], {"mask_share": 0, "random_share": 1}
    ids = tok(rows)["input_ids"]
    ambiguous = torch.tensor([at for at, token in enumerate(tok.vocab) if token[-1] in "NRY"])
    batch = tp.MaskedLM(tok, 1.0, **options)(rows)
    assert torch.equal(torch.isin(batch["input_ids"], ambiguous), torch.isin(ids, ambiguous))
    assert not torch.isin(batch["labels"], ambiguous).any()
    assert chosen(batch).sum(1).bool().tolist() == [True, False]
    assert chosen(tp.MaskedLM(tok, 1.0, learn_ambiguous=True, **options)(rows))[1].any()


def test_subwords_that_were_fitted_on_a_genome_skip_n():
    tok = tp.BPETokenizer.fit(["ACGTTGCANNNNACGGT"] * 5, vocab_size=270, mask_token="<mask>")
    labels = tp.MaskedLM(tok, 1.0)(["ACGT", "NNNNN"])["labels"]
    assert (labels >= 0).any(1).tolist() == [True, False]


def test_scripted_it_skips_n_too_but_not_in_proteins_or_text():
    assert chosen(torch.jit.script(tp.MaskedLM(tp.DNATokenizer(), 1.0))(["AN"])).int().tolist() == [[0, 1, 0, 0]]
    for tok in [tp.DNATokenizer(alphabet="ACDEFGHIKLMNPQRSTVWY"), tp.CharTokenizer.fit(["A CAT CAN GO"])]:
        assert chosen(tp.MaskedLM(tok, 1.0)(["AN"])).int().tolist() == [[0, 1, 1, 0]]
