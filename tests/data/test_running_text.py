"""ContiguousBatches and Mixture: the true next tokens, the right shares, and the same batches after a restart."""

import json
import pickle
from collections import Counter
from itertools import islice

import pytest
import torch
from locations import TESTS
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp

TEXTS = [" ".join(f"w{number}_{word}" for word in range(number % 7)) for number in range(60)]
TOK = tp.WordTokenizer.fit(TEXTS)
ROWS = TOK.encode_batch(TEXTS, add_special_tokens=False)
A, B = [f"a{number}" for number in range(40)], [f"b{number}" for number in range(5)]
FIXED = tp.Ragged(torch.arange(1, 41), torch.tensor([0, 7, 7, 30, 40]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("running")
    for number in range(3):
        lines = [json.dumps({"text": text}) for text in TEXTS[20 * number : 20 * number + 20]]
        (place / f"{number}.jsonl").write_text("\n".join(lines))
    tp.encode_files(TOK, sorted(place.iterdir()), place / "tokens", field="text", shard_bytes=1000)
    assert len(list((place / "tokens").glob("*.ids.npy"))) > 1
    return place / "tokens"


def plain(batches):
    return [{key: value.tolist() for key, value in batch.items()} for batch in batches]


@pytest.mark.parametrize("separator", [None, 0, 1])
@pytest.mark.parametrize(("size", "length", "ranks"), [(1, 1, 1), (3, 5, 1), (2, 4, 3), (1, 150, 1)])
def test_rows_continue_with_the_true_next_tokens(folder, separator, size, length, ranks):
    for documents in [ROWS, tp.TokenDataset(folder)]:
        rows = ROWS.tolist() if documents is ROWS else [row.tolist() for row in documents]
        text = [each for row in rows for each in row + [separator] * (separator is not None)]
        parts = [
            tp.ContiguousBatches(documents, size, length, separator, rank=r, world_size=ranks) for r in range(ranks)
        ]
        assert {len(list(part)) for part in parts} == {len(parts[0])} == {(len(text) - 1) // (size * length * ranks)}
        for key, shift in [("input_ids", 0), ("targets", 1)]:
            joined = torch.cat([torch.cat([batch[key] for batch in part], 1) for part in parts]).flatten().tolist()
            assert joined == text[shift : shift + len(joined)]


def test_token_files_are_separated_by_their_closing_id(folder):
    documents = tp.TokenDataset(folder)
    closed = tp.EdgePairs(TOK, pack="concat", max_length=150)(list(documents))["targets"][0].tolist()
    assert next(iter(tp.ContiguousBatches(documents, 1, 150)))["input_ids"][0].tolist() == closed


def test_token_files_without_a_closing_id_need_a_separator():
    documents = tp.TokenDataset(TESTS / "released" / "a9b3428-data" / "tokens")
    with pytest.raises(ValueError, match=r"an earlier tokenpipe.*separator=tok.eos_id"):
        tp.ContiguousBatches(documents, 1, 4)


def test_shuffled_ranks_share_all_windows_in_a_new_order_each_epoch():
    documents = tp.Ragged(torch.arange(1201), torch.tensor([0, 1201]))
    ranks = [tp.ContiguousBatches(documents, 5, 4, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    epochs = [torch.cat([batch["input_ids"][:, 0] for rank in ranks for batch in rank]).tolist() for _ in range(2)]
    assert epochs[0] != epochs[1] != sorted(epochs[0]) == sorted(epochs[1]) == list(range(0, 1200, 4))
    ranks[0].set_epoch(0)
    assert next(iter(pickle.loads(pickle.dumps(ranks[0]))))["input_ids"][:, 0].tolist() == epochs[0][:5]


@pytest.mark.parametrize(
    ("workers", "persistent"), [(0, False), (2, False), pytest.param(3, True, marks=pytest.mark.full)]
)
def test_workers_and_restarts_change_no_batch(folder, workers, persistent):
    def batches():
        return tp.ContiguousBatches(tp.TokenDataset(folder), 2, 10, TOK.eos_id, shuffle=True)

    def loader():
        return StatefulDataLoader(batches(), batch_size=None, num_workers=workers, persistent_workers=persistent)

    alone, first, second = batches(), loader(), loader()
    expected = [plain(alone) for _ in range(3)]
    assert plain(first) == expected[0]
    assert plain(islice(first, 3)) == expected[1][:3]
    second.load_state_dict(first.state_dict())
    assert [plain(second), plain(second)] == [expected[1][3:], expected[2]]


def test_a_saved_state_still_resumes():
    saved = json.loads((TESTS / "contiguous_state.json").read_text())
    epoch = iter(tp.ContiguousBatches(FIXED, 2, 3, 0, True, seed=5))
    epoch.load_state_dict(saved["state"])
    assert plain(epoch) == saved["rest"]
    for changes, message in [({"length": 4}, "length=4"), ({"checksum": 1}, "other data"), ({"version": 99}, "newer")]:
        with pytest.raises(ValueError, match=message):
            epoch.load_state_dict(saved["state"] | changes)


def test_bad_documents_are_named(folder):
    for arguments, message in [
        ((TEXTS, 2, 2), "encode_batch"),
        ((ROWS, 100, 100), "Lower batch_size"),
        ((tp.TokenDataset(folder, length=4), 2, 2), "without length="),
        ((tp.TokenDataset(folder), 2, 2, 10_000), "not an id"),
        ((tp.Ragged(torch.zeros(9), torch.tensor([0, 9])), 2, 2), "integer ids"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tp.ContiguousBatches(*arguments)
    with pytest.raises(ValueError, match="would add it again"):
        tp.ContiguousBatches(tp.Ragged(torch.tensor([5, 1, 6, 1]), torch.tensor([0, 2, 4])), 1, 2, 1)


@pytest.mark.parametrize("kind", [tp.EdgePairs, tp.CausalLM])
@pytest.mark.parametrize("pack", [None, "concat"])
def test_windows_are_never_taken_for_documents(folder, kind, pack):
    collator = kind(TOK, pack=pack, max_length=16, return_attention_mask=True)
    assert list(tp.TextStream(tp.TokenDataset(folder), collator, 4))
    with pytest.raises(ValueError, match="ContiguousBatches"):
        list(tp.TextStream(tp.TokenDataset(folder, length=8), collator, 4))


def mixed(sources, weights=None, when_exhausted="repeat", **options):
    return tp.TextStream(
        tp.Mixture(sources, weights, when_exhausted=when_exhausted), list, 4, uneven_ranks=True, **options
    )


@pytest.mark.parametrize("buffer", [0, 100])
def test_every_batch_of_a_mixture_has_the_weights(buffer):
    for rank in range(8):  # more readers than B has documents
        stream = mixed([A, B, ["c"]], [3, 1, 0], shuffle_buffer=buffer, rank=rank, world_size=8)
        assert Counter(row[0] for row in next(iter(stream))) == {"a": 3, "b": 1}


def test_when_a_source_runs_out():
    rows = [row for batch in mixed([A, B]) for row in batch]
    assert (rows[::2], rows[1::2]) == (A, (B * 8)[:39])
    streams = [mixed([A, B, []], when_exhausted="drop", rank=rank, world_size=3) for rank in range(3)]
    assert sorted(row for stream in streams for batch in stream for row in batch) == sorted(A + B)
    with pytest.raises(ValueError, match="Source 1 of the Mixture has no documents"):
        list(mixed([A, []]))


@pytest.mark.parametrize("options", [{}, {"pack": "concat", "max_length": 6}, {"max_length": 3}])
def test_a_mixture_of_files_lists_and_ids_resumes(folder, options):
    def loader(weights=(2, 1, 1)):
        mixture = tp.Mixture([folder.parent / "0.jsonl", tp.TokenDataset(folder), TEXTS[50:]], weights)
        stream = tp.TextStream(mixture, tp.EdgePairs(TOK, **options), 4, field="text", shuffle_buffer=8, seed=1)
        return StatefulDataLoader(pickle.loads(pickle.dumps(stream)), batch_size=None)

    first, second, other = loader(), loader(), loader((1, 1, 1))
    batches = iter(first)
    list(islice(batches, 7))
    second.load_state_dict(first.state_dict())
    other.load_state_dict(first.state_dict())
    assert plain(second) == plain(batches) != []
    with pytest.raises(ValueError, match="other data"):
        list(other)


def test_a_batch_may_mix_texts_and_ids():
    ids, collator = torch.tensor(ROWS.tolist()[3]), tp.CausalLM(TOK)
    assert plain([collator([TEXTS[2], ids]), collator([ids, TEXTS[2]])]) == plain(
        map(collator, [TEXTS[2:4], TEXTS[3:1:-1]])
    )


def test_each_file_of_a_mixture_takes_the_options_that_it_has_a_use_for(tmp_path):
    files = {"a.txt": "é\nb\n\nc\n", "b.csv": "id,body\n1,ü\n", "c.fa": ">x\nAC\nGT\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, "latin-1")
    text, table, fasta = (tmp_path / name for name in files)
    options = {"field": "body", "document": "paragraph", "encoding": "latin-1"}
    stream = mixed([text, tp.Mixture([table]), [fasta]], when_exhausted="drop", **options)
    assert list(pickle.loads(pickle.dumps(stream))) == [["é\nb", "ü", "ACGT", "c"]]
    with pytest.raises(ValueError, match="has no fields"):
        mixed([text, fasta], **options)
    with pytest.raises(ValueError, match="document= is for"):
        mixed([A, B], document="file")


@pytest.mark.parametrize("options", [{}, {"field": "body"}, {"pack": "concat", "max_length": 6}])
def test_dicts_mix_with_texts_and_ids(folder, options):
    def ids(rows):
        mixture = tp.Mixture([TEXTS[50:], rows, tp.TokenDataset(folder)])
        return [batch["input_ids"].tolist() for batch in tp.TextStream(mixture, tp.EdgePairs(TOK, **options), 4)]

    assert ids([{options.get("field", "text"): text, "id": 1} for text in TEXTS[:9]]) == ids(TEXTS[:9])


def test_a_generator_that_runs_out_never_changes_the_weights():
    with pytest.raises(ValueError, match="Source 0 of the Mixture has run out"):
        list(mixed([iter("ab"), list("UVWXYZ")]))
    assert list(mixed([iter("ab"), list("UVWXYZ")], when_exhausted="drop")) == [list("aUbV"), list("WXYZ")]
    assert list(mixed([iter("abcd"), list("UV")])) == [list("aUbV"), list("cUd")]


@pytest.mark.parametrize("arguments", [("a.txt",), ([],), ([A, B], [1]), ([A, B], [0, 0]), ([A], [-1]), ([A], "1")])
def test_a_bad_mixture_is_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=r"source|weights"):
        tp.Mixture(*arguments)
