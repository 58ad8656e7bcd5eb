"""PackedDataset: the collator's own rows, each once a pass, as a function of their number."""

import json
import multiprocessing
import pickle
from collections import Counter
from random import Random

import datasets
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from packed_rows import TOK, chat, listed, packer, real_ids, texts_of, unstacked, write_lines
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.cli import main
from tokenpipe.data.packed.plans import fitted
from tokenpipe.data.packed.schedule import Schedule

pytestmark = pytest.mark.usefixtures("cache")
TEXTS = texts_of(60)
PAIRS = [{"prompt": text, "completion": "w7 w8"} for text in texts_of(40, 9)]
CHATS = [chat(text, "w7") for text in texts_of(40, 9)]


@pytest.fixture
def files(tmp_path):
    return tp.encode_files(TOK, write_lines(tmp_path / "a.jsonl", TEXTS), tmp_path / "tokens", shard_bytes=500)


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
@pytest.mark.parametrize("kind", [tp.CausalLM, tp.EdgePairs])
def test_any_source_gives_the_rows_of_the_collator(kind, pack, files, tmp_path):
    collator = packer(pack, kind=kind)
    expected = listed(unstacked(collator(TEXTS)))
    records = write_lines(tmp_path / "b.jsonl", [{"text": text} for text in TEXTS])
    sources = [files, TEXTS, TOK.encode_batch(TEXTS), datasets.Dataset.from_dict({"text": TEXTS})]
    for source in [
        *sources,
        tp.read_rows(records),
        records,
        tmp_path / "tokens",
        tmp_path / "a.jsonl",
        str(tmp_path / "[a].jsonl"),
    ]:
        dataset = tp.PackedDataset(source, collator, shuffle=False)
        assert listed(dataset) == expected
        assert listed(unstacked(next(iter(DataLoader(dataset, len(dataset)))))) == expected


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
@pytest.mark.parametrize(
    ("kind", "rows", "options"),
    [
        (tp.CausalLM, PAIRS, {}),
        (tp.CausalLM, ["w1 w2"] * 20 + TEXTS, {"truncation": "left", "dtype": torch.int32, "pad_to_multiple_of": 5}),
        (tp.CausalLM, TEXTS, {"overlap": 3}),
        (tp.Chat, CHATS, {}),
        (tp.Chat, [{"messages": chat("w3", "w4")["messages"] * 2}] * 20, {"train_on": "each"}),
        (tp.MaskedLM, ["", *TEXTS, ""], {}),
    ],
)
def test_what_is_learnt_is_what_the_collator_would_have_learnt(kind, rows, options, pack):
    collator = packer(pack, kind=kind, **options).eval()
    assert listed(tp.PackedDataset(rows, collator, shuffle=False)) == listed(unstacked(collator(rows)))


def test_word_labels_and_cells():
    words = [(text.split(), [1] * len(text.split())) for text in texts_of(30, 9)]
    tagger = packer("best_fit", kind=tp.Classification, classes=["a", "b"])
    genes = tp.GeneTokenizer.fit(list("ABC")).for_genes(list("ABC"), expression="rank")
    masker = packer("best_fit", 8, tp.MaskedLM, genes, mask="expression").eval()
    for rows, collator in (words, tagger), (list(torch.arange(15.0).view(5, 3) % 4), masker):
        assert listed(tp.PackedDataset(rows, collator, shuffle=False)) == listed(unstacked(collator(rows)))
    with pytest.raises(ValueError, match="no one value for labels"):
        tp.PackedDataset([("w1", "a")], tagger)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60).filter(any), st.integers(2, 20))
def test_the_index_fits_as_the_collator_does(sizes, length):
    ids = tp.Ragged(torch.arange(sum(sizes)) + 9, torch.tensor([0, *sizes]).cumsum(0))
    tok = tp.WordTokenizer(TOK.vocab, add_eos=False)
    batch = tp.Collator(tok, pack="best_fit", max_length=length, return_attention_mask=True, truncation="none")
    batch.causal = True
    index = fitted(ids.offsets.numpy()[:-1], np.array(sizes), length, "best_fit")
    spans = index["spans"].tolist()
    assert [start + at + 9 for start, size, _ in spans for at in range(size)] == real_ids(unstacked(batch(ids)))


@pytest.mark.parametrize("at_once", [None, 2])
@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_each_pass_has_each_token_once_in_another_order(pack, at_once, files):
    count = len(tp.PackedDataset(files, packer(pack), shards_at_once=at_once))
    dataset = tp.PackedDataset(files, packer(pack), size=10**9, shards_at_once=at_once)
    passes = [real_ids(dataset[number * count + at] for at in range(count)) for number in (0, 1, 10**6)]
    assert len(dataset) == 10**9
    assert len(set(map(tuple, passes))) == 3
    assert all(sorted(ids) == sorted(real_ids(unstacked(packer()(TEXTS)))) for ids in passes)
    with pytest.raises(IndexError, match="There is no row 1000000000"):
        dataset[10**9]


def test_a_run_goes_from_two_ranks_to_three_with_the_same_rows_and_masks():
    def rows(done, end, world_size, **options):
        seen = {}
        for rank in range(world_size):
            torch.manual_seed(rank + done)
            dataset = tp.PackedDataset(TEXTS, packer(kind=tp.MaskedLM, rank=rank), size=200, seed=3)
            numbers = range(done + rank, end, world_size)
            loader = DataLoader(pickle.loads(pickle.dumps(dataset)), 4, sampler=numbers, **options)
            seen |= zip(numbers, listed(row for batch in loader for row in unstacked(batch)), strict=True)
        return seen

    whole = rows(0, 200, 1)
    assert rows(0, 80, 2) | rows(80, 200, 3, num_workers=1) == whole
    assert len({repr(row) for row in whole.values()}) > 180  # a later pass has other masks


def test_equal_documents_get_different_masks():
    dataset = tp.PackedDataset(["w1 w2 w3 w4 " * 8] * 100, packer(kind=tp.MaskedLM, length=64))
    masks = torch.cat([batch["labels"] >= 0 for batch in DataLoader(dataset, 7)]).view(100, 32)
    assert len(masks.unique(dim=0)) > 90
    assert 0.12 < masks.float().mean() < 0.18
    assert listed([dataset[-1]]) == listed([dataset[49]])


def test_shards_at_once_is_refused_without_shards():
    with pytest.raises(ValueError, match="shards_at_once"):
        tp.PackedDataset(TEXTS, packer(), shards_at_once=2)


def test_ten_billion_tokens_open_and_are_shuffled_as_a_whole(tmp_path, cache):
    with (tmp_path / "train.bin").open("wb") as file:
        for billion in range(10):
            file.seek(2 * billion * 10**9)
            file.write(np.full(1 << 20, billion + 9, "<u2").tobytes())
        file.truncate(2 * 10**10)
    dataset = tp.PackedDataset(tp.TokenDataset(tmp_path / "train.bin", tokenizer=TOK), packer(length=1000))
    assert len(dataset) == 10**7
    assert not cache.exists()
    first = torch.cat([batch["input_ids"][:, 0] for batch in DataLoader(dataset, 500, sampler=range(15000))])
    assert len(first.unique()) > 5


def test_data_is_encoded_again_only_after_a_change(tmp_path, cache):
    def folder(tok=TOK, **options):
        return tp.PackedDataset(tp.read_rows(path), packer(kind=tp.Chat, tok=tok, **options)).summary()[0]["cache"]

    path = write_lines(tmp_path / "chats.jsonl", CHATS)
    first, other = folder(), pickle.loads(pickle.dumps(TOK))
    assert folder(other, length=32, pack="best_fit") == first
    other.chat_template = "w3 " + TOK.chat_template
    changed = [folder(other), folder(chat_template="w4 " + TOK.chat_template), folder(train_on="all")]
    other.chat_template, other.lowercase = TOK.chat_template, not TOK.lowercase
    changed.append(folder(other))
    write_lines(path, CHATS[::-1])
    assert len({first, *changed, folder()}) == 6

    listing = CliRunner().invoke(main, ["cache"]).output
    assert f"{first}  {path}" in listing
    assert CliRunner().invoke(main, ["cache", "--clear"]).output.startswith("Removed")
    assert json.loads(CliRunner().invoke(main, ["cache", "--json"]).output)["entries"] == []


@pytest.mark.parametrize(
    "code",
    [
        "K = {}\nclass Own(Base):\n def word(self): return K",
        "def helper(): return {}\nclass Own(Base):\n def word(self): return helper()",
        "def make(k):\n class Own(Base):\n  def word(self): return k\n return Own\nOwn = make({})",
        "class Own(Base):\n k = {}\n def word(self): return self.k",
        "class Own(Base):\n def word(self, k={}): return k",
        "class Own(Base):\n def word(self): return next({} for _ in 'a')",
    ],
)
def test_a_change_of_an_own_objective_encodes_again(code):
    class Base(tp.CausalLM):
        def objective(self, rows):
            ids = tp.Ragged(torch.full_like(rows.first.values, self.word()), rows.first.offsets)
            return super().objective(rows._replace(first=ids))

    folders = set()
    for word in 7, 8, 7:
        exec(code.format(word), names := {"Base": Base, "__name__": "own"})
        dataset = tp.PackedDataset(["w1"], packer(kind=names["Own"]))
        assert real_ids(dataset)[0] == word
        folders.add(dataset.summary()[0]["cache"])
    assert len(folders) == 2


def test_the_collator_gets_the_records_of_a_path_if_they_are_not_texts(tmp_path):
    for kind, rows, field in [(tp.Chat, CHATS, None), (tp.Chat, CHATS, "messages"), (tp.CausalLM, PAIRS, None)]:
        path, collator = write_lines(tmp_path / "a.jsonl", rows), packer(kind=kind)
        assert listed(tp.PackedDataset(path, collator, field=field)) == listed(tp.PackedDataset(rows, collator))
    with pytest.raises(ValueError, match=r"no field 'body'\. Pass field="):
        tp.PackedDataset(path, collator, field="body")


class Counting(tp.CausalLM):
    def objective(self, rows):
        with open(self.log, "a") as file:
            file.write("x" * len(rows.first))
        return super().objective(rows)


def test_one_process_encodes_while_the_others_wait(tmp_path):
    collator = packer(kind=Counting)
    collator.log = str(tmp_path / "log")
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=tp.PackedDataset, args=(TEXTS, collator)) for _ in range(3)]
    for step in "start", "join":
        for process in processes:
            getattr(process, step)()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert len((tmp_path / "log").read_text()) == len(TEXTS)


@pytest.mark.parametrize("options", [{}, {"truncation": "error"}, {"train_on": "each"}])
def test_rows_that_are_too_long_are_named_or_dropped(options, tmp_path):
    long, collator = chat("w5 " * 40, "w6"), packer("best_fit", kind=tp.Chat, **options)
    path = write_lines(tmp_path / "chats.jsonl", [long, *CHATS[:30], long, *CHATS[30:]])
    path.write_text("\n" + path.read_text())
    with pytest.raises(ValueError, match=r"2 row.*chats.jsonl, line 2 .*chats.jsonl, line 33 .*on_too_long"):
        tp.PackedDataset(tp.read_rows(path), collator)
    dataset = tp.PackedDataset(tp.read_rows(path), collator, shuffle=False, on_too_long="drop")
    assert dataset.dropped == 2
    assert listed(dataset) == listed(unstacked(collator(CHATS)))


def test_a_bad_row_is_named_by_its_place(tmp_path):
    with pytest.raises(ValueError, match="Row 40 of the list of 41 rows: it has nothing to learn"):
        tp.PackedDataset([*CHATS, {"messages": chat("w1", "w2")["messages"][:1]}], packer(kind=tp.Chat))
    (tmp_path / "a.csv").write_text('prompt,completion\n"w1\nw1",w2\n' + "w3 " * 30 + ",w4\n")
    with pytest.raises(ValueError, match=r"a\.csv, line 4 "):
        tp.PackedDataset(tp.read_rows(tmp_path / "a.csv"), packer())
    with pytest.raises(ValueError, match="has no tokens"):
        tp.PackedDataset([], packer())


@pytest.mark.parametrize(
    ("kind", "pack"), [(tp.CausalLM, "concat"), (tp.CausalLM, "best_fit"), (tp.MaskedLM, "concat")]
)
def test_no_document_is_on_both_sides_of_a_split(kind, pack, files):
    collator = packer(pack, kind=kind, **({"mask_share": 0, "random_share": 0} if kind is tp.MaskedLM else {}))
    dataset = tp.PackedDataset(files, collator)
    train, held_out = (Counter(real_ids(part)) for part in dataset.split(0.2))
    assert train + held_out == Counter(real_ids(dataset))
    assert train.keys() & held_out.keys() <= {TOK.edge_id}
    assert len(held_out.keys() - {TOK.edge_id}) == 12
    assert Counter(real_ids(tp.PackedDataset(files, collator, seed=5).split(12)[1])) == held_out


def shares(rows):
    counts = Counter(int(token[1:]) // 1000 for token in TOK.vocab.lookup_tokens(real_ids(rows)) if token[0] == "w")
    return [counts[source] / counts.total() for source in range(3)]


SOURCES = [texts_of(50, 4000), texts_of(900, 40, 1000), texts_of(3, 60, 2000)]


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_weights_are_shares_of_tokens(pack):
    tok = tp.WordTokenizer(TOK.vocab, add_eos=False)
    mixture = tp.Mixture([SOURCES[0], tp.Mixture(SOURCES[1:], [3, 2])], [1, 1])
    dataset = tp.PackedDataset(mixture, packer(pack, 64, tok=tok), size=10**9)
    stream = tp.TextStream(mixture, packer(pack, 64, tok=tok), 300, steps_per_epoch=3, shuffle_buffer=9, seed=0)
    runs = [next(iter(DataLoader(dataset, 300, sampler=range(start, start + 300)))) for start in (0, 10**8)]
    for batch in [*runs, *stream]:
        assert shares(unstacked(batch)) == pytest.approx([0.5, 0.3, 0.2], abs=0.02)
    assert [each["share"] for each in dataset.summary()] == pytest.approx([0.5, 0.3, 0.2])
    assert "50.0%" in str(dataset)


def test_weights_by_rows_are_shares_of_documents():
    dataset = tp.PackedDataset(tp.Mixture(SOURCES[:2], [1, 3], by="rows"), packer(), size=10**6)
    first, second = (each["passes"] * len(rows) for each, rows in zip(dataset.summary(), SOURCES, strict=False))
    assert second / first == pytest.approx(3, rel=0.01)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=7), st.integers(0, 99), st.booleans())
def test_no_source_repeats_or_skips_when_weights_change_or_others_run_out(sizes, seed, drops):
    random = Random(seed)
    stages = {row: [random.choice([0, 0.3, 1, 7]) for _ in sizes[1:]] + [1] for row in [0, 17, 90][: 1 if drops else 3]}
    schedule, counts = Schedule(stages, sizes, drops), [0] * len(sizes)
    for row in range(300):
        assert schedule.counts(row) == counts
        source, number = schedule.place(row)
        assert number == counts[source]
        assert stages[max(start for start in stages if start <= row)][source]
        counts[source] += 1
    if drops:
        assert schedule.counts(schedule.one_pass) == [size * (w > 0) for size, w in zip(sizes, stages[0], strict=True)]


def test_weights_change_at_a_row():
    mixture = tp.Mixture(SOURCES, {0: [1, 0, 0], 100: [0, 3, 1]})
    for rows in (
        list(tp.PackedDataset(mixture, packer(length=64), size=400)),
        unstacked(next(iter(tp.TextStream(mixture, packer(length=64), 400, steps_per_epoch=1)))),
    ):
        assert shares(rows[:100]) == [1, 0, 0]
        assert shares(rows[100:]) == pytest.approx([0, 0.75, 0.25], abs=0.02)
