"""Sampled subwords: their distributions against `tokenizers` and `sentencepiece`, and when they apply."""

import json
import pickle
import random
from collections import Counter
from functools import cache

import pytest
import sentencepiece
import tokenizers
import torch
from conversations import CHATML, assistant, user
from real_files import real_folder
from reference import GPT2, content
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp

TEXT = "the lower newest widest river, the é日 lowest"
CORPUS = [TEXT, "low lower lowest new newer newest wide wider"] * 3
DRAWS = 20_000


def assert_same_distribution(ours, theirs):
    """By a chi-squared test, which a right sampler fails less than once in a hundred million runs."""
    ours, theirs = Counter(map(tuple, ours)), Counter(map(tuple, theirs))
    cells = [(ours[key], theirs[key]) for key in ours | theirs if ours[key] + theirs[key] >= 40]
    cells.append((ours.total() - sum(a for a, _ in cells), theirs.total() - sum(b for _, b in cells)))
    # A case with few common outcomes would show little. Only our draws are seeded, so only they are asked.
    assert sum(a >= 150 for a in ours.values()) >= 4
    assert sum((a - b) ** 2 / max(a + b, 1) for a, b in cells) < len(cells) + 6 * (2 * len(cells)) ** 0.5 + 25


@pytest.mark.parametrize(
    ("name", "text", "dropout"),
    [
        ("gpt2", " unrelated", 0.1),
        ("gpt2", "aaaaaaa", 0.5),
        ("llama3", " thereafter", 0.3),
        ("llama2", "in the 語", 0.6),
    ],
)
def test_dropout_has_the_distribution_of_tokenizers(request, name, text, dropout):
    if name == "gpt2":
        data = content(GPT2)
    else:
        data = json.loads((real_folder(request.getfixturevalue("data"), name) / "tokenizer.json").read_bytes())
    reference = tokenizers.Tokenizer.from_str(json.dumps(data | {"model": data["model"] | {"dropout": dropout}}))
    torch.manual_seed(0)
    ours = tp.from_transformers(reference).encode_batch([text] * DRAWS).tolist()
    assert_same_distribution(ours, [row.ids for row in reference.encode_batch_fast([text] * DRAWS)])


@pytest.mark.parametrize(("text", "alpha"), [("hello", 0.1), ("this is 語語 it", 0.5), ("there", 0.0)])
def test_alpha_has_the_distribution_of_sentencepiece(data, text, alpha):
    (path,) = real_folder(data, "sp-google-test").glob("*.model")
    reference = sentencepiece.SentencePieceProcessor(model_file=str(path))
    torch.manual_seed(0)
    ours = tp.from_pretrained(path, alpha=alpha, add_special_tokens=False).encode_batch([text] * DRAWS).tolist()
    assert_same_distribution(ours, reference.encode([text] * DRAWS, enable_sampling=True, alpha=alpha, nbest_size=-1))


@cache
def saved(kind):
    options = {"specials": ["<mask>", "<|im_start|>", "<|im_end|>"], "chat_template": CHATML}
    if kind == "unigram":
        return pickle.dumps(tp.UnigramTokenizer.fit(CORPUS, 50, alpha=0.1, **options))
    if kind == "bytes":
        return pickle.dumps(tp.BPETokenizer.fit(CORPUS, 300, dropout=0.3, **options))
    affixes = {"suffix": "</w>", "byte_fallback": True} if kind == "affixes" else {}
    return pickle.dumps(tp.BPETokenizer.fit(CORPUS, 330, dropout=0.3, byte_level=False, **affixes, **options))


def sampler(kind="bytes"):
    return pickle.loads(saved(kind))


def seeded(function, *arguments, seed=0, **options):
    torch.manual_seed(seed)
    return {key: value.tolist() for key, value in function(*arguments, **options).items()}


@pytest.mark.parametrize("kind", ["bytes", "letters", "affixes", "unigram"])
def test_a_seed_gives_the_same_tokens_on_each_engine_and_scripted(kind):
    tok, draw = sampler(kind), random.Random(0)
    rows = ["".join(draw.choices([*TEXT.split(), " ", " ", "z"], k=draw.randrange(12))) for _ in range(60)]
    for options in [{}, {"return_offsets": True}] if kind == "bytes" else [{}]:
        batch = seeded(tok, rows, **options)
        with tp.engine("torch"):
            assert seeded(tok, rows, **options) == batch
        assert seeded(torch.jit.script(tok), rows, **options) == batch
    assert batch != seeded(tok, rows, seed=1, **options)
    sampled, plain = tok.encode_batch(rows), tok.eval().encode_batch(rows)
    assert tok.decode_batch(sampled) == tok.decode_batch(plain)


@pytest.mark.parametrize("kind", ["bytes", "letters", "unigram"])
def test_offsets_are_those_of_the_sampled_tokens(engine, kind):
    tok, text = sampler(kind), "lowest,newer"
    batch = tok([text] * 20, return_offsets=True, add_special_tokens=False)
    for ids, spans, mask in zip(batch["input_ids"], batch["offset_mapping"], batch["attention_mask"], strict=True):
        for token, (start, end) in zip(tok.vocab.lookup_tokens(ids[mask]), spans[mask].tolist(), strict=True):
            assert token.removeprefix("▁") in (text[start:end], "")


def test_threads_and_chunks_change_no_draw():
    tok, rows, threads = sampler(), [TEXT * 20] * 600, torch.get_num_threads()
    expected = seeded(tok, rows)
    torch.set_num_threads(4)
    try:
        assert seeded(tok, rows) == expected
    finally:
        torch.set_num_threads(threads)


CALLS = {
    "encode": lambda tok: (tok, lambda: tok.encode(TEXT)),
    "a call": lambda tok: (tok, lambda: tok([TEXT])["input_ids"].tolist()),
    "chat": lambda tok: (tok, lambda: tok.apply_chat_template([user(TEXT)])["input_ids"].tolist()),
}
COLLATORS = {
    "CausalLM": (tp.CausalLM, TEXT, "input_ids"),
    "a completion": (tp.CausalLM, (TEXT, " low"), "input_ids"),
    "MaskedLM": (tp.MaskedLM, TEXT, "attention_mask"),
    "a target": (tp.Seq2Seq, ("l", TEXT), "labels"),
    "tagging": (lambda tok: tp.Classification(tok, 2), (TEXT.split(), [0] * 8), "labels"),
    "Chat": (tp.Chat, [user("l"), assistant(TEXT)], "labels"),
}


def varies(call):
    return len({str(call()) for _ in range(12)}) > 1


@pytest.mark.parametrize("name", CALLS)
def test_a_tokenizer_samples_only_in_training(name):
    tok, call = CALLS[name](sampler())
    assert varies(call)
    tok.eval()
    state = torch.get_rng_state()
    assert not varies(call)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("name", COLLATORS)
def test_a_collator_samples_only_if_it_and_its_tokenizer_train(name):
    make, row, key = COLLATORS[name]
    collator = make(tok := sampler())
    for collator_trains, tokenizer_trains in [(True, True), (False, True), (True, False), (True, True)]:
        collator.train(collator_trains), tok.train(tokenizer_trains)
        assert varies(lambda: collator([row])[key].tolist()) == (collator_trains and tokenizer_trains)


@pytest.mark.parametrize("kind", ["bytes", "unigram"])
def test_what_is_stored_or_exported_is_never_sampled(tmp_path, cache, kind):
    tok, path = sampler(kind), tmp_path / "a.txt"
    plain = sampler(kind).eval().encode(TEXT, add_special_tokens=False)
    path.write_text(f"{TEXT}\n" * 20)
    assert [row.tolist() for row in tp.encode_files(tok, path, tmp_path / "tokens")] == [plain] * 20
    collator = tp.CausalLM(tok, pack="concat", max_length=32, return_attention_mask=True)
    fixed = tp.CausalLM(sampler(kind).eval(), pack="concat", max_length=32, return_attention_mask=True)
    assert len(tp.PackedDataset(tmp_path / "tokens", collator)) == len(tp.PackedDataset([TEXT] * 20, fixed))
    with pytest.raises(ValueError, match="cannot sample"):
        tp.PackedDataset(path, collator)
    tp.export.torchscript(tok, tmp_path / "tok.pt")
    assert torch.jit.load(tmp_path / "tok.pt").train()([TEXT], add_special_tokens=False)["input_ids"].tolist() == [
        plain
    ]
    assert tok.to_transformers().encode(TEXT, add_special_tokens=False) == plain
    tok.save_pretrained(tmp_path / "saved")
    assert varies(lambda: tok.encode(TEXT))
    assert varies(lambda loaded=tp.from_pretrained(tmp_path / "saved"): loaded.encode(TEXT))  # noqa: B008


@pytest.mark.parametrize("options", [{}, {"pack": "concat", "max_length": 24, "return_attention_mask": True}])
def test_a_stream_samples_and_resumes_exactly(options):
    def stream(tok):
        return tp.TextStream(
            [f"{TEXT} {number}" for number in range(300)], tp.CausalLM(tok, **options), batch_size=4, seed=0
        )

    def listed(batches):
        return [batch["input_ids"].tolist() for batch in batches]

    first, resumed = (StatefulDataLoader(stream(sampler()), batch_size=None) for _ in range(2))
    whole, batches = listed(stream(sampler())), iter(first)
    assert listed(next(batches) for _ in range(70)) == whole[:70]
    resumed.load_state_dict(first.state_dict())
    assert listed(resumed) == whole[70:]
    assert whole != listed(stream(sampler().eval()))


def test_bad_settings_are_refused():
    for name, value, kind in [("dropout", 1.5, "bytes"), ("dropout", float("nan"), "bytes"), ("alpha", -1, "unigram")]:
        with pytest.raises(ValueError, match=name):
            setattr(sampler(kind), name, value)
