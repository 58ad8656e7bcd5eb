"""What a tokenizer learns from a model's folder, against transformers' tokenizers, processors and models."""

import pickle

import pytest
import torch
import transformers
from tokenizers import normalizers, processors

import tokenpipe as tp
from tokenpipe.tokenizers.fingerprint import fingerprint

SOURCES, TARGETS = ["a b c a", "b"], ["c", "b a c c b a"]
PIECES = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁a", "▁b", "▁c"]]
TINY = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
TINY |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.5}


def from_hub(name, **options):
    try:
        return tp.from_pretrained(name, **options), transformers.AutoTokenizer.from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"The hub is out of reach: {error}")


def assert_same_loss(collator, theirs, model, **options):
    expected = theirs(SOURCES, text_target=TARGETS, padding=True, return_tensors="pt", **options)
    expected["labels"][expected["labels"] == theirs.pad_token_id] = -100
    batch = collator(SOURCES, TARGETS)
    assert batch["input_ids"].tolist() == expected["input_ids"].tolist()
    assert batch["labels"].tolist() == expected["labels"].tolist()
    torch.testing.assert_close(model.eval()(**batch).loss, model(**expected).loss)


def test_bart_starts_as_it_was_trained():
    tok, theirs = from_hub("facebook/bart-large-cnn")
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(**TINY))
    for each in [tok, tp.from_transformers(theirs)]:
        assert_same_loss(tp.Seq2Seq(each), theirs, model)
    assert_same_loss(tp.Seq2Seq(tok, max_length=5), theirs, model, max_length=5, truncation=True)
    assert tok(["a"], return_position_ids=True)["position_ids"].tolist() == [[0, 1, 2]]
    known = fingerprint(tok)
    tok.decoder_start_id = None
    assert fingerprint(tok) == known
    for each in [model, model.config]:
        collator = tp.Seq2Seq(tok, model=each)
        assert_same_loss(collator, theirs, model)
    assert b"transformers" not in pickle.dumps(collator)


def test_t5_needs_no_start_id():
    tok, theirs = from_hub("google-t5/t5-small")
    config = transformers.T5Config(d_model=8, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    assert_same_loss(tp.Seq2Seq(tok), theirs, transformers.T5ForConditionalGeneration(config))


def test_pegasus_starts_with_pad(tmp_path):
    theirs = transformers.PegasusTokenizer(vocab=[PIECES[1], PIECES[2], *PIECES[3:]])
    config = transformers.PegasusConfig(vocab_size=len(theirs), **TINY)
    for each in [theirs, config]:
        each.save_pretrained(tmp_path)
    model = transformers.PegasusForConditionalGeneration(config)
    assert_same_loss(tp.Seq2Seq(tp.from_pretrained(tmp_path)), theirs, model)


@pytest.mark.parametrize("kind", ["MBart", "MBart50", "Nllb", "legacy Nllb"])
def test_language_codes(tmp_path, kind):
    if "Nllb" in kind:
        source, target, vocab = "deu_Latn", "fra_Latn", [*(token for token, _ in PIECES), *"abc"]
        theirs = transformers.NllbTokenizer(
            vocab={token: at for at, token in enumerate(vocab)},
            merges=[("▁", letter) for letter in "abc"],
            extra_special_tokens=["eng_Latn", source, target],
            legacy_behaviour="legacy" in kind,
        )
        config = transformers.M2M100Config(vocab_size=len(theirs), **TINY)
    else:
        source, target, theirs = "de_DE", "fr_XX", getattr(transformers, f"{kind}Tokenizer")(vocab=list(PIECES))
        config = transformers.MBartConfig(vocab_size=len(theirs), **TINY)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    theirs.save_pretrained(tmp_path)
    tok = tp.from_pretrained(tmp_path)
    assert tok.src_lang == theirs.src_lang
    collator = tp.Seq2Seq(tok)
    with pytest.raises(ValueError, match="tgt_lang"):
        collator(SOURCES, TARGETS)
    with pytest.raises(ValueError, match="language codes"):
        tok.src_lang = "german"
    tok.src_lang = theirs.src_lang = source
    tok.tgt_lang = theirs.tgt_lang = target
    assert tok.encode("a", "b") == theirs("a", "b")["input_ids"]
    tok.save_pretrained(tmp_path / "ours")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "ours").encode("a") == theirs.encode("a")
    config.save_pretrained(tmp_path)
    others = [tp.from_pretrained(tmp_path / "ours"), tp.from_transformers(theirs)]
    others.append(tp.from_pretrained(tmp_path, src_lang=source, tgt_lang=target))
    scripted = [torch.jit.script(collator)] if kind == "MBart" else []
    for each in [
        pickle.loads(pickle.dumps(collator)),
        tp.Seq2Seq(tok, model=model),
        *map(tp.Seq2Seq, others),
        *scripted,
    ]:
        assert_same_loss(each, theirs, model)
    assert_same_loss(tp.Seq2Seq(tok, max_length=4), theirs, model, max_length=4, truncation=True)


@pytest.mark.parametrize("option", [{"src_lang": "en_XX"}, {"tgt_lang": "en_XX"}, {"language": "en"}])
def test_a_language_needs_a_place_in_the_template(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tp.WordTokenizer(["a", "en_XX"], **option)


def test_whisper_has_its_start_token_once():
    tok, theirs = from_hub("openai/whisper-tiny", language="French", task="transcribe")
    assert tok.encode("Salut") == theirs.encode("Salut") == tp.from_transformers(theirs).encode("Salut")
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(max_source_positions=8, decoder_start_token_id=50258, **TINY)
    ).eval()
    features = torch.randn(2, 80, 16)
    tok.language, tok.task = "castilian", "translate"
    theirs.set_prefix_tokens("es", "translate")
    expected = theirs(TARGETS, padding=True, return_tensors="pt", return_attention_mask=True)
    labels = expected["input_ids"].masked_fill(expected["attention_mask"] == 0, -100)[:, 1:]
    for options in [{}, {"model": model}, {"decoder_start_id": 50258}]:
        batch = tp.Seq2Seq(tok, **options)(list(zip(features, TARGETS, strict=True)))
        assert batch["labels"].tolist() == labels.tolist()
        torch.testing.assert_close(model(**batch).loss, model(features, labels=labels).loss)
    with pytest.raises(ValueError, match="feature extractor"):
        tp.Seq2Seq(tok)([(torch.randn(100), "a")])
    for language in ["klingon", "cantonese", "translate"]:  # the second came with a later Whisper
        with pytest.raises(ValueError, match="no language"):
            tok.language = language


def test_wav2vec2_gets_what_its_feature_extractor_gives(tmp_path):
    opened, theirs = from_hub("facebook/wav2vec2-base-960h")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("facebook/wav2vec2-base-960h")
    opened.save_pretrained(tmp_path / "ours")
    tok, clips = tp.from_pretrained(tmp_path / "ours"), [torch.randn(900) / 50 + 1, torch.randn(400) / 9]
    rows = [{"audio": {"array": clip.numpy(), "sampling_rate": 16000}, "text": "HI"} for clip in clips]
    expected = extractor.pad(extractor([clip.numpy() for clip in clips], sampling_rate=16000), return_tensors="pt")
    batch = tp.CTC(tok, field=("audio", "text"))(rows)
    torch.testing.assert_close(batch["input_values"], expected["input_values"], atol=1e-4, rtol=0)
    assert "attention_mask" not in batch
    rows[1]["audio"]["sampling_rate"] = 8000
    with pytest.raises(ValueError, match="Row 1 has the sampling rate 8000"):
        tp.CTC(tok, field=("audio", "text"))(rows)

    ids = torch.randint(8, (50, 9), generator=torch.Generator().manual_seed(0))
    for options in [{}, {"group_tokens": False}]:
        assert tok.batch_decode(ids, **options) == theirs.batch_decode(ids, **options)

    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)
    transformers.Wav2Vec2Processor(extractor, theirs).save_pretrained(tmp_path)
    batch = tp.CTC(tp.from_pretrained(tmp_path))([(clip, "HI") for clip in clips])
    assert batch["attention_mask"].sum(1).tolist() == [900, 400]
    assert torch.equal(batch["input_values"][0], clips[0])


def test_collapsing_shows_an_unknown_token():
    tok = tp.CharTokenizer.fit(["caf"])
    for each in [tok, torch.jit.script(tok)]:
        assert each.decode(tok.encode("café"), collapse=True) == "caf[unk]"
        assert each.decode(tok.encode("café"), collapse=True, skip_special_tokens=True) == "caf"


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "sentence-transformers/all-mpnet-base-v2"])
def test_positions_are_those_that_the_model_counts(name):
    tok, _ = from_hub(name)
    small = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(name, **small)).eval()
    for side in ["left", "right"]:
        batch = tok(SOURCES, return_position_ids=True, padding_side=side)
        expected = model(batch["input_ids"], attention_mask=batch["attention_mask"])
        torch.testing.assert_close(model(**batch).last_hidden_state, expected.last_hidden_state)


@pytest.mark.parametrize("family", [tp.WordPieceTokenizer, tp.BPETokenizer, tp.UnigramTokenizer, tp.CharTokenizer])
def test_steps_that_transformers_changed_in_our_folder(tmp_path, family):
    tok = family.fit(SOURCES, **({} if family is tp.CharTokenizer else {"vocab_size": 300}), specials=["<x>"])
    tok.save_pretrained(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path)
    assert repr(tp.from_pretrained(tmp_path)) == repr(tok)
    theirs.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "$A <x>", "$A <x> $B", [("<x>", tok.vocab["<x>"])]
    )
    theirs.save_pretrained(tmp_path)
    for each in [tp.from_pretrained(tmp_path), tp.from_transformers(theirs)]:
        assert [each.encode("a b"), each.encode("a", "b")] == [theirs.encode("a b"), theirs.encode("a", "b")]
    theirs.backend_tokenizer.normalizer = normalizers.Replace("a", "b")
    theirs.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="normalizer was changed"):
        tp.from_pretrained(tmp_path)
