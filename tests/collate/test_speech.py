"""wav2vec2's tokenizer against transformers', and CTC with audio."""

import json

import numpy as np
import pytest
import torch
import transformers

import tokenpipe as tp

TOKENS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
TEXTS = ["HELLO WORLD", " IT'S  A|B ", "", "É 1\tX"]
TOK = tp.CharTokenizer(TOKENS, blank_token="<pad>", word_delimiter="|", add_bos=False, add_eos=False)


def frames(size):
    """Mostly blanks, special tokens and delimiters, so that repeats and ends of each kind come up."""
    ids = torch.randint(size, (200, 9), generator=torch.Generator().manual_seed(0))
    return torch.cat([ids, ids % 7, ids[:1] * 0])


@pytest.mark.parametrize("form", ["published", "saved", "lower", "tuned"])
def test_folders_equal_transformers(tmp_path, form):
    tokens = [*TOKENS[4:], "CH", "[UNK]", "[PAD]"] if form == "tuned" else TOKENS
    (tmp_path / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    options = {"tuned": {"unk_token": "[UNK]", "pad_token": "[PAD]"}, "lower": {"do_lower_case": True}}.get(form, {})
    reference = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", **options)
    if form == "published":
        (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    else:
        reference.save_pretrained(tmp_path)
    opened = tp.from_pretrained(tmp_path)
    opened.save_pretrained(tmp_path / "ours")
    texts, ids = TEXTS + {"lower": ["Hello you"], "tuned": ["A CH ACHE"]}.get(form, []), frames(len(reference))
    for tok in [opened, tp.from_pretrained(tmp_path / "ours")]:
        assert tok.encode_batch(texts).tolist() == reference(texts)["input_ids"]
        assert tok.decode_batch(ids, collapse=True) == reference.batch_decode(ids)
        assert tok.blank_id == reference.pad_token_id


def test_the_delimiter_is_a_space_on_every_route():
    ids, stream, row = frames(32), TOK.decode_stream(), TOK.encode(" A  B ")
    assert (
        TOK.decode(row) == "".join(stream.step(each) for each in row) == TOK.to_transformers().decode(row) == " A  B "
    )
    assert TOK.to_transformers().encode(" A  B ") == row
    assert torch.jit.script(TOK).decode_batch(ids, collapse=True) == TOK.decode_batch(ids, collapse=True)
    assert TOK.decode([1, 4, 5, 0, 5, 5, 3, 4], collapse=True, skip_special_tokens=True) == "EE"
    fitted = tp.CharTokenizer.fit(["a b"], word_delimiter="|")
    assert " " not in fitted.vocab
    assert fitted.encode("a b", add_special_tokens=False) == fitted.vocab(list("a|b"))


def test_a_vocabulary_for_speech_reads_spaces_and_the_other_case():
    assert tp.CharTokenizer(TOKENS).tokenize("hello He") == list("HELLO|HE")
    assert tp.CharTokenizer.fit(["é a"], word_delimiter="|").tokenize("É A") == list("é|a")
    assert tp.CharTokenizer(TOKENS, match_case=False, word_delimiter=None).tokenize("h ") == ["<unk>"] * 2
    assert tp.CharTokenizer(["<unk>", "a", "B", "|"]).tokenize("Ab") == ["<unk>"] * 2  # it has both cases
    assert tp.CharTokenizer(["a", "#", "|"]).decode([0, 2]) == "a|"
    for delimiter in ["_", "<s>"]:
        with pytest.raises(ValueError, match="word_delimiter"):
            tp.CharTokenizer(TOKENS, word_delimiter=delimiter)


def test_transcripts_alone():
    for collator in [tp.CTC(TOK), torch.jit.script(tp.CTC(TOK))]:
        batch = {key: value.tolist() for key, value in collator(["A T", "E"]).items()}
        labels = [[7, 4, 6], [5, -100, -100]]
        assert batch == {"labels": labels, "targets": labels, "target_lengths": [3, 1]}
    for options in [{"spaces": 2}, {"max_length": 9}]:
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            tp.CTC(TOK, **options)(["A"])


@pytest.mark.parametrize(
    ("make", "key", "rest"),
    [
        (torch.ones, "input_values", ()),
        (np.ones, "input_values", ()),
        (lambda size: [1.0] * size, "input_values", ()),
        (lambda size: {"array": np.ones(size)}, "input_values", ()),
        (lambda size: torch.ones(1, size), "input_values", ()),
        (lambda size: torch.ones(size, 2), "input_features", (2,)),
    ],
)
def test_audio_is_padded(make, key, rest):
    rows = [{"audio": make(3), "text": "A T"}, {"audio": make(5), "text": "E"}]
    batch = tp.CTC(TOK, field=("audio", "text"), pad_to_multiple_of=4)(rows)
    assert (batch[key].shape, batch[key].dtype) == ((2, 8, *rest), torch.float32)
    assert torch.equal(batch[key].reshape(2, 8, -1)[..., 0], batch["attention_mask"].float())
    assert batch["input_lengths"].tolist() == batch["attention_mask"].sum(1).tolist() == [3, 5]
    kept = tp.CTC(TOK, keep="audio")(rows)
    assert torch.equal(kept["audio"], batch[key][:, :5])
    assert torch.equal(kept["labels"], batch["labels"])
    assert kept["audio_lengths"].tolist() == [3, 5]


def test_bad_audio_is_named():
    with pytest.raises(ValueError, match=r"Row 1 has the shape \(4, 6\)"):
        tp.CTC(TOK)([(torch.ones(4, 5), "A"), (torch.ones(4, 6), "A")])
    with pytest.raises(ValueError, match="over max_length"):
        tp.CTC(TOK, max_length=3)([(torch.ones(4), "A")])


@pytest.mark.parametrize(
    ("clip", "problem"), [(torch.zeros(2, 9), "one channel"), (np.zeros((9, 2)), "one channel"), ([5, 7], "floats")]
)
def test_a_model_of_waveforms_refuses_stereo_and_integers(clip, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        tp.CTC(tp.from_pretrained("facebook/wav2vec2-base-960h"))([(clip, "a")])


@pytest.mark.parametrize("options", [{"max_length": 8}, {"max_length": 96, "padding": "max_length"}])
def test_lengths_in_tokens_leave_the_features_of_whisper_alone(options):
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extractor(np.ones(800), sampling_rate=16000, return_tensors="pt")["input_features"]
    collator = tp.Seq2Seq(tp.from_pretrained("openai/whisper-tiny"), truncation="right", **options)
    for row in [features, features[0]]:
        batch = collator([(row, "a " * 100)])
        assert torch.equal(batch["input_features"], features)
        assert batch["labels"].size(1) == options["max_length"]


@pytest.mark.parametrize("options", [{}, {"group_tokens": False}, {"skip_special_tokens": True}])
def test_frames_of_words_and_characters_equal_transformers(options):
    name, ids = "facebook/wav2vec2-base-960h", frames(32)
    if "skip_special_tokens" in options:  # transformers drops those frames, and so shifts all that follow
        ours = tp.from_pretrained(name).batch_decode([[1, 0, 5, 3, 4, 6]], output_word_offsets=True, **options)
        assert [tuple(word.values()) for word in ours.word_offsets[0]] == [("E", 2, 3), ("T", 5, 6)]
        return
    options |= {"output_char_offsets": True, "output_word_offsets": True}
    lengths = torch.arange(len(ids)) % 9 + 1
    rows = [row[:length] for row, length in zip(ids.tolist(), lengths, strict=True)]
    theirs = transformers.AutoTokenizer.from_pretrained(name).batch_decode(rows, **options)
    assert tp.from_pretrained(name).batch_decode(ids, lengths=lengths, **options) == dict(theirs)


def test_frames_of_subwords():
    tok = tp.from_pretrained("openai-community/gpt2", blank_token="<|endoftext|>")
    ids = [each for token in tok.encode("Hi Kellermann 😀") for each in (token, token, tok.blank_id)]
    (words,) = tok.batch_decode([ids], output_word_offsets=True).word_offsets
    assert [word["word"] for word in words] == ["Hi", "Kellermann", "😀"]
    assert (words[1]["start_offset"], words[2]["end_offset"]) == (3, len(ids) - 1)
    with pytest.raises(ValueError, match="lengths must"):
        tok.batch_decode([ids], output_word_offsets=True, lengths=[16000])


@pytest.mark.parametrize(
    "text",
    [
        " No times.",
        "<|0.00|> Zoë sang.<|1.50|><|2.00|> 東京<|3.00|>",
        "<|0.00|> One<|9.00|><|9.00|> two<|28.00|><|0.00|> three<|4.00|><|0.50|> four<|1.00|>",
        "<|0.00|> One<|9.00|><|9.00|> two<|21.00|><|22.00|><|0.00|> three<|4.00|><|4.00|> four<|6.00|>",
    ],
)
def test_timestamps_equal_transformers(text):
    tok, theirs = (
        tp.from_pretrained("openai/whisper-tiny"),
        transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny"),
    )
    rows = [theirs.encode(text), [*theirs.get_prompt_ids("Names", return_tensors="np").tolist(), *theirs.encode(text)]]
    for skips in [True, False]:
        for timed in [True, False]:
            options = {"skip_special_tokens": skips, "decode_with_timestamps": timed}
            assert tok.batch_decode(rows, **options) == [theirs.decode(row, **options) for row in rows]
    for ours, row in zip(tok.batch_decode(rows, True, output_offsets=True), rows, strict=True):
        wanted = theirs.decode(row, skip_special_tokens=True, output_offsets=True)
        for each in wanted["offsets"]:
            each["timestamp"] = pytest.approx(each["timestamp"])
        assert ours == wanted
    unfinished = tok.batch_decode([tok.encode("<|1.00|> Cut")], output_offsets=True)[0]["offsets"]
    assert unfinished == [{"text": " Cut", "timestamp": (1.0, None)}]


def test_whisper_trains_with_the_loss_of_transformers():
    name, texts = "openai/whisper-tiny", [" Hello there, Zoë.", "<|0.00|> Yes.<|1.00|>"]
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).eval()
    processor = transformers.AutoProcessor.from_pretrained(name)
    clips = list(np.random.default_rng(0).normal(size=(2, 8000)))
    features = processor.feature_extractor(clips, sampling_rate=16000, return_tensors="pt")["input_features"]
    labels = []
    for text, is_timed in zip(texts, [False, True], strict=True):
        processor.tokenizer.set_prefix_tokens("en", "transcribe", is_timed)
        labels.append(torch.tensor(processor.tokenizer.encode(text)[1:]))
    labels = torch.nn.utils.rnn.pad_sequence(labels, True, -100)
    collator = tp.Seq2Seq(tp.from_pretrained(name, language="en", task="transcribe"))
    batch = collator({"input_features": features.tolist(), "text": texts})
    assert torch.equal(batch["labels"], labels)
    stored = [
        {"input_features": a, "labels": [50258, *b[b >= 0].tolist()]} for a, b in zip(features, labels, strict=True)
    ]
    torch.testing.assert_close(collator(stored), batch)
    torch.testing.assert_close(tp.Seq2Seq(tp.from_pretrained(name, language="fr"))(stored), batch)
    with torch.no_grad():
        torch.testing.assert_close(model(**batch).loss, model(features, labels=labels).loss)


def test_decode_gives_the_times_and_frames_of_one_row():
    row = TOK.vocab(["H", "H", "I", "|", "A"])
    output = TOK.decode(torch.tensor(row), output_word_offsets=True)
    assert output.text == "HI A"
    assert output.word_offsets[1] == {"word": "A", "start_offset": 4, "end_offset": 5}
    with pytest.raises(torch.jit.Error, match="eager"):
        torch.jit.script(TOK).decode(row, output_word_offsets=True)
    ours, theirs = (
        load("openai/whisper-tiny") for load in (tp.from_pretrained, transformers.AutoTokenizer.from_pretrained)
    )
    ids = theirs.encode("<|0.00|> Hello.<|1.50|><|2.00|> Bye.<|3.00|>")
    for option in ["decode_with_timestamps", "output_offsets"]:
        assert ours.decode(ids, True, **{option: True}) == theirs.decode(ids, True, **{option: True})
        with pytest.raises(ValueError, match="only one"):
            ours.decode(ids, collapse=True, **{option: True})
