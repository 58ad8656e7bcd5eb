"""Going out to Hugging Face's libraries, and coming back."""

import json
import warnings

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
from families import BYTE_TOKENS, CASES, MERGES, WORDPIECES, texts
from hypothesis import given
from hypothesis import strategies as st
from reference import BERTS, GPT2, ROBERTA, SMOL, both, standard_file, write
from tiers import full_except

import tokenpipe as tp


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def saved(request, tmp_path_factory):
    """A case, its tokenizer, and what AutoTokenizer makes of its folder, beside the config of some model."""
    case, folder = request.param, tmp_path_factory.mktemp("saved")
    drops = case.tok.on_unknown == "drop"
    tok = case.make(parse_special_tokens=True, **{"on_unknown": "unk", "unk_token": "[UNK]"} if drops else {})
    transformers.BertConfig().save_pretrained(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tok.save_pretrained(folder)
    return case, tok, transformers.AutoTokenizer.from_pretrained(folder)


@given(st.data())
def test_auto_tokenizer_gives_the_same_batch(saved, data):
    case, tok, theirs = saved
    first, second = (data.draw(st.lists(texts(case.fragments), min_size=2, max_size=2)) for _ in range(2))
    for rows in [[first], [first, [f"{text}a" for text in second]]]:
        expected = theirs(*rows, padding=True, return_token_type_ids=True, return_special_tokens_mask=True)
        ours = tok(*rows, return_token_type_ids=True, return_special_tokens_mask=True)
        assert {name: tensor.tolist() for name, tensor in ours.items()} == dict(expected)


def test_there_and_back(saved, tmp_path):
    case, tok, theirs = saved
    expected = tok.encode_batch(case.sample).tolist()
    in_memory = tok.to_transformers()
    assert in_memory(case.sample).input_ids == expected
    assert in_memory.batch_decode(expected) == tok.decode_batch(expected)
    theirs.save_pretrained(tmp_path)
    options = {"parse_special_tokens": True}
    for back in [tp.from_transformers(in_memory, **options), tp.from_pretrained(tmp_path, **options)]:
        assert (type(back), back.pad_id) == (type(tok), tok.pad_id)
        assert back.encode_batch(case.sample).tolist() == expected


@pytest.mark.parametrize("name", full_except([BERTS[0], GPT2, ROBERTA, SMOL], BERTS[0]))
def test_pretrained_tokenizers_there_and_back(name, tmp_path):
    original = transformers.AutoTokenizer.from_pretrained(name)
    tok = tp.from_transformers(original, parse_special_tokens=True)
    assert tok.add_tokens(["newword", "<new>"]) == original.add_tokens(["newword", "<new>"]) == 2
    tok.save_pretrained(tmp_path)
    rows = ["A newword, 2024 <mask> [MASK]<|im_end|>", " <new> é"], ["b", "c d"]
    options = {"return_offsets_mapping": True, "return_token_type_ids": True}
    for other in [transformers.AutoTokenizer.from_pretrained(tmp_path), tok.to_transformers()]:
        assert other(*rows).input_ids == original(*rows).input_ids == tok.encode_batch(*rows).tolist()
        assert (other.model_max_length, other.chat_template) == (original.model_max_length, original.chat_template)
        assert other(*rows, **options).offset_mapping == original(*rows, **options).offset_mapping
    assert tp.from_pretrained(tmp_path / "tokenizer.json", parse_special_tokens=True).encode(rows[0][0]) == tok.encode(
        rows[0][0]
    )


def test_the_files_of_a_folder(tmp_path):
    def names():
        return {path.name for path in tmp_path.iterdir()}

    always = {"tokenpipe.json", "tokenizer.json", "tokenizer_config.json", "vocab.json"}
    both(GPT2)[0].save_pretrained(tmp_path)
    assert names() == always | {"vocab.txt", "merges.txt"}
    assert tp.BPETokenizer(tmp_path / "vocab.txt", tmp_path / "merges.txt").encode("Hello world") == [15496, 995]
    tp.CharTokenizer.fit(["a\nb"]).save_pretrained(tmp_path)
    assert names() == always


def test_a_fixed_length_is_in_the_standard_file(tmp_path):
    tok = tp.DNATokenizer(max_length=5, padding="max_length", padding_side="left", truncation="left", add_bos=False)
    tok.save_pretrained(tmp_path)
    rows = ["ACGTAC", "a"]
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(rows)
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path)(rows, padding="max_length", truncation=True)
    assert [row.ids for row in theirs] == auto.input_ids == tok(rows)["input_ids"].tolist()


def test_unused_ids_survive():
    tok = tp.WordTokenizer({"<pad>": 0, "a": 5, "<unk>": 9})
    assert tok.to_transformers()("a b").input_ids == [5, 9]


def test_transformers_refuses_what_the_standard_file_cannot_express(tmp_path):
    tok = tp.CharTokenizer.fit(["a"], spaces=1)
    tok.save_pretrained(tmp_path)
    assert repr(tp.from_pretrained(tmp_path)) == repr(tok)
    with pytest.raises(Exception, match="cannot express spaces=1"):
        transformers.AutoTokenizer.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="cannot express spaces=1"):
        tok.to_transformers()


def test_text_that_we_drop_is_an_error_in_transformers():
    with pytest.raises(Exception, match="Missing"):
        tp.DNATokenizer(on_unknown="drop").to_transformers()("A?")


@pytest.mark.parametrize("k", [2, 6])
def test_overlapping_kmers_in_transformers(k, tmp_path):
    tok, rows = tp.KmerTokenizer(k, 1), ["ACGTTGCAACNNacguAC|GTAC?AAAAAAA", "ACGTAC CGTACG\nGTACGTA", "A", "", "é" * 7]
    tok.save_pretrained(tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(rows).input_ids == tok.encode_batch(rows).tolist()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_tokens_that_transformers_adds_to_our_folder_come_back(case, tmp_path):
    case.make(**{"on_unknown": "unk", "unk_token": "[UNK]"} if case.tok.on_unknown == "drop" else {}).save_pretrained(
        tmp_path
    )
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.add_tokens(["zq"] if "kmers" in case.name else ["zq", "a"])
    theirs.add_special_tokens({"pad_token": "<new pad>", "additional_special_tokens": ["<gene>"]})
    theirs.save_pretrained(tmp_path)
    tok, rows = tp.from_pretrained(tmp_path, parse_special_tokens=True), ["<gene>a zq cat", "zq"]
    assert (type(tok), tok.pad_id) == (type(case.tok), theirs.pad_token_id)
    assert tok.encode_batch(rows).tolist() == theirs(rows).input_ids


def test_another_tokenizer_saved_over_our_folder(tmp_path):
    tp.DNATokenizer().save_pretrained(tmp_path)
    tp.WordPieceTokenizer(WORDPIECES).to_transformers().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"another vocabulary.*tokenizer\.json.*tokenpipe\.json"):
        tp.from_pretrained(tmp_path)
    assert list(tp.from_pretrained(tmp_path / "tokenizer.json").vocab) == WORDPIECES
    assert type(tp.from_pretrained(tmp_path / "tokenpipe.json")) is tp.DNATokenizer


def test_saving_deletes_no_file_that_it_did_not_write(tmp_path):
    theirs = {"merges.txt": "a b", "vocab.txt": "mine", "chat_template.jinja": "mine"}
    tok = tp.CharTokenizer.fit(["a\nb"])  # which has none of these files
    for _ in range(2):
        write(tmp_path, theirs)
        tok.save_pretrained(tmp_path)
        assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    tok.chat_template = {"tool_use": "new"}
    tok.save_pretrained(tmp_path)
    assert (tmp_path / "chat_template.jinja.bak").read_text() == "mine"


@pytest.mark.parametrize("family", [tp.WordPieceTokenizer, tp.CharTokenizer])
def test_what_transformers_changes_in_our_folder_comes_back(family, tmp_path):
    tok = family.fit(["a b"], max_length=9)
    write(tmp_path, {"special_tokens_map.json": {"pad_token": tok.pad_token}})  # as an earlier release left it
    tok.save_pretrained(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path)
    assert torch.equal(tp.from_pretrained(tmp_path).get_extra_state(), tok.get_extra_state())

    theirs.pad_token, theirs.padding_side, theirs.truncation_side = tok.mask_token, "left", "left"
    theirs.chat_template = "new"
    theirs.save_pretrained(tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).pad_token == tok.mask_token
    opened = [tp.from_pretrained(tmp_path), tp.from_pretrained(tmp_path / "tokenizer.json")]
    for back in [*opened, tp.from_transformers(theirs)]:
        assert back(["a b", "a"])["input_ids"].tolist() == theirs(["a b", "a"], padding=True).input_ids
        assert (back.truncation, back.chat_template, back.decode([tok.pad_id], True)) == ("left", "new", "")

    write(tmp_path, {"tokenizer_config.json": "{"})
    with pytest.raises(ValueError, match=r"tokenizer_config\.json.*tokenpipe\.json"):
        tp.from_pretrained(tmp_path)
    assert tp.from_pretrained(tmp_path / "tokenpipe.json").padding_side == "right"


BPE_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", *BYTE_TOKENS, "<mask>"]
BPE_FILES = {"vocab.json": {token: index for index, token in enumerate(BPE_TOKENS)}, "merges.txt": "\n".join(MERGES)}
BERT_FILES = {"vocab.txt": "\n".join(WORDPIECES)}
MASK = {"content": "<mask>", "lstrip": False, "rstrip": True, "single_word": False, "normalized": False}


def assert_opens_as_in_transformers(folder):
    tok = tp.from_pretrained(folder, parse_special_tokens=True)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    rows = ["the Cat café 日日 zz<mask> a<|endoftext|><pad>"], ["c"]
    ours, expected = tok(*rows, return_offsets=True), theirs(*rows, return_offsets_mapping=True)
    assert ours["input_ids"].tolist() == expected.input_ids
    assert ours["offset_mapping"][0].tolist() == list(map(list, expected.offset_mapping[0]))
    for role in ["unk", "bos", "eos", "mask"]:
        assert getattr(tok, f"{role}_id") == getattr(theirs, f"{role}_token_id")


@pytest.mark.parametrize("standard", [False, True], ids=["older", "tokenizer.json"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bert", {"do_lower_case": False}),
        ("Bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("Bert", {"added_tokens_decoder": {len(WORDPIECES): MASK | {"content": "zz", "special": False}}}),
        ("DPRQuestionEncoder", {}),
        ("GPT2", {}),
        ("GPT2", {"add_prefix_space": True}),
        ("Roberta", {"add_prefix_space": True}),
    ],
    ids=str,
)
def test_the_config_counts_as_in_transformers(kind, settings, standard, tmp_path):
    config = {"tokenizer_class": f"{kind}Tokenizer"}
    write(tmp_path, (BPE_FILES if kind in ["GPT2", "Roberta"] else BERT_FILES) | {"tokenizer_config.json": config})
    if standard:
        transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    write(tmp_path, {"tokenizer_config.json": config | settings})
    assert_opens_as_in_transformers(tmp_path)


@pytest.mark.parametrize("roles", [{"mask_token": MASK}, {"cls_token": "<unk>", "sep_token": "<pad>"}], ids=str)
def test_the_special_tokens_of_an_older_folder(roles, tmp_path):
    write(tmp_path, BPE_FILES | {"config.json": {"model_type": "roberta"}, "special_tokens_map.json": roles})
    assert_opens_as_in_transformers(tmp_path)


def write_standard_folder(folder, config, change=lambda backend: None):
    model = tokenizers.models.BPE(BPE_FILES["vocab.json"], [tuple(merge.split()) for merge in MERGES])
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_special_tokens(["<mask>"])
    change(backend)
    backend.save(str(folder / "tokenizer.json"))
    write(folder, {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"} | config})
    return backend


def both_ways(folder):
    """Our tokenizer and transformers' from this folder, and each as the other library makes it."""
    tok = tp.from_pretrained(folder, parse_special_tokens=True)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    tok.save_pretrained(folder / "ours")
    theirs.save_pretrained(folder / "theirs")
    options = {"parse_special_tokens": True}
    ours = [tok, tp.from_transformers(theirs, **options), tp.from_pretrained(folder / "theirs", **options)]
    return ours, [theirs, tok.to_transformers(), transformers.AutoTokenizer.from_pretrained(folder / "ours")]


def test_the_flags_in_the_config_override_those_of_the_file(tmp_path):
    mask = MASK | {"lstrip": True, "rstrip": False, "special": True}
    write_standard_folder(tmp_path, {"added_tokens_decoder": {len(BPE_TOKENS) - 1: mask}})
    for tok, theirs in zip(*both_ways(tmp_path), strict=True):
        assert tok.tokenize("a <mask> a") == ["a", "<mask>", "Ġ", "a"]
        assert tok.encode("a <mask> a") == theirs.encode("a <mask> a")


@pytest.mark.parametrize(
    "config",
    [
        {"image_token": "<s>"},
        {"image_token": MASK | {"content": "<s>", "__type": "AddedToken"}},
        {"extra_special_tokens": {"image_token": "<s>"}},
        {"image_token": "<image>", "pad_token": "<new>", "additional_special_tokens": ["<more>"]},
    ],
    ids=str,
)
def test_named_special_tokens(config, tmp_path):
    write_standard_folder(tmp_path, config)
    ours, others = both_ways(tmp_path)
    image, text = others[0].image_token, "a<s><image>b<more>"
    for tok, theirs in zip(ours, others, strict=True):
        assert tok.encode(text) == theirs.encode(text) == others[0].encode(text)
        assert tok.named_specials == {"image_token": image} == {"image_token": theirs.image_token}
        assert tok.decode(tok.encode(f"a{image}"), skip_special_tokens=True) == "a"


@pytest.mark.parametrize("config", [{}, {"pad_token": "<s>", "padding_side": "right"}], ids=str)
def test_the_padding_of_the_file_counts_where_the_config_is_silent(config, tmp_path):
    def pad(backend):
        backend.enable_padding(direction="left", pad_id=3, pad_token="<unk>")
        backend.enable_truncation(50, direction="left")

    backend = write_standard_folder(tmp_path, config, pad)
    ours, others = both_ways(tmp_path)
    expected = others[0](["a b c", "ab"], padding=True, truncation=True, max_length=4).input_ids
    for tok, theirs in zip(ours, others, strict=True):
        assert tok(["a b c", "ab"], max_length=4)["input_ids"].tolist() == expected
        assert (tok.pad_token, tok.padding_side) == (theirs.pad_token, theirs.padding_side)
    assert tp.from_transformers(backend).pad_id == 3


def test_the_arguments_of_the_hub(tmp_path):
    with pytest.raises(OSError, match="did not give it"):
        tp.from_pretrained(BERTS[1], cache_dir=tmp_path, local_files_only=True)
    for offline in [False, True]:
        tok = tp.from_pretrained(BERTS[1], cache_dir=tmp_path, token=False, local_files_only=offline)
        assert tok.encode("Hello") == [101, 8667, 102]

    (snapshot,) = tmp_path.glob("models--*/snapshots/*")
    tp.DNATokenizer().save_pretrained(snapshot / "dna")
    cached = {"cache_dir": tmp_path, "local_files_only": True}
    for source in [BERTS[1], snapshot]:
        assert type(tp.from_pretrained(source, subfolder="dna", **cached)) is tp.DNATokenizer
        with pytest.raises(FileNotFoundError, match="subfolder 'rna'"):
            tp.from_pretrained(source, subfolder="rna", **cached)
    with pytest.raises(ValueError, match="has no revision='v2'"):
        tp.from_pretrained(snapshot, revision="v2")


def test_a_cache_that_has_only_tokenizer_json(tmp_path):
    huggingface_hub.hf_hub_download(SMOL, "tokenizer.json", cache_dir=tmp_path)
    with pytest.raises(OSError, match="not the config"):
        tp.from_pretrained(SMOL, cache_dir=tmp_path, local_files_only=True)
    for offline in [False, True]:
        tok = tp.from_pretrained(SMOL, cache_dir=tmp_path, local_files_only=offline)
        assert tok.eos_token == "<|im_end|>"
        assert tok.chat_template


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({"vocab.json": BPE_FILES["vocab.json"]}, "", "No such file.*merges.txt"),
        (BPE_FILES | {"merges.txt": ""}, "", "merges.txt is empty"),
        (BPE_FILES, "vocab.json", "pass their folder"),
        (BERT_FILES, "vocab.txt", "Pass its folder"),
    ],
)
def test_older_files_that_are_not_enough(files, source, message, tmp_path):
    write(tmp_path, files)
    with pytest.raises((OSError, ValueError), match=message):
        tp.from_pretrained(tmp_path / source)


def test_saving_replaces_a_chat_template(tmp_path):
    write(tmp_path, {"chat_template.jinja": "old"})
    for template in ["new", None]:
        tp.WordPieceTokenizer(WORDPIECES, chat_template=template).save_pretrained(tmp_path)
        assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template == template


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("normalizer", {"type": "Novel"}, "normalizer Novel"),
        ("pre_tokenizer", {"type": "Novel"}, "pre_tokenizer Novel"),
        ("decoder", {"type": "Novel"}, "decoder Novel"),
        ("post_processor", {"type": "Novel"}, "post_processor Novel"),
        ("post_processor", {"type": "BertProcessing", "cls": ["[CLS]", 999], "sep": ["[SEP]", 3]}, "id 999"),
        ("model", {"type": "Novel"}, "model Novel"),
        ("model", {"type": "WordPiece"}, "damaged"),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 1.5}, "from 0 to 1"),
    ],
)
def test_what_we_do_not_implement_is_refused_by_name(part, value, message, tmp_path):
    model = tokenizers.models.WordPiece({token: index for index, token in enumerate(WORDPIECES)})
    write(tmp_path, {"tokenizer.json": json.loads(tokenizers.Tokenizer(model).to_str()) | {part: value}})
    with pytest.raises(ValueError, match=f"Cannot open .*{message}"):
        tp.from_pretrained(tmp_path)


def test_a_tokenizer_of_plain_python_is_refused():
    with pytest.raises(TypeError, match="not backed by"):
        tp.from_transformers(transformers.ByT5Tokenizer())


def test_opening_and_saving_need_neither_library(python):
    python(f"""
        import sys

        sys.modules["transformers"] = sys.modules["tokenizers"] = None
        import tokenpipe as tp

        tp.from_pretrained({standard_file(BERTS[0])!r}).save_pretrained("saved")
        assert tp.from_pretrained("saved").encode("Hello") == [101, 7592, 102]
    """)
