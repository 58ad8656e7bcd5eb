"""Long rows as windows, against `tokenizers`' overflow; and the call arguments of transformers."""

import json
import os
import pickle
import random

import pytest
import tokenizers
import torch
import transformers
from engines import assert_equal, needs_interpreter, needs_triton

import tokenpipe as tp

WORDS = ["a", "b", "cd", "é", "who", "abab"]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "e", "who", "##a", "##b", "##d"]
PAIR = "[CLS] $A [SEP] $B [SEP]"
WINDOWS = {"max_length": 9, "overlap": 2, "truncation": "only_second"}
QUESTIONS, CONTEXTS = ["who", "who a", "b"], ["a b cd é abab a b", "", "b a " * 9]


def bert(**options):
    return tp.WordPieceTokenizer(TOKENS, **options)


def text(draw, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(0, most)))


def overflow(reference, firsts, seconds, max_length, overlap, strategy, side):
    """The windows of each row. Encoded whole first: `encode` may stop early under truncation."""
    for row, first in enumerate(firsts):
        reference.no_truncation()
        texts = [first] if seconds is None else [first, seconds[row]]
        encodings = [reference.encode(each, add_special_tokens=False) for each in texts]
        reference.enable_truncation(max_length, stride=overlap or 0, strategy=strategy, direction=side)
        whole = reference.post_process(*encodings)
        for window in [whole, *(whole.overflowing if overlap is not None else [])]:
            yield row, window


@pytest.mark.parametrize(
    ("route", "template"), [("numba", PAIR), ("torch", PAIR), ("scripted", PAIR), ("numba", "$B [SEP] [SEP] $A")]
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_windows_are_the_overflow_of_tokenizers(route, side, template):
    tok, draw = bert(truncation=side, template=template, single_template="[CLS] $A [SEP]"), random.Random(17)
    reference = tokenizers.Tokenizer.from_str(tok.to_transformers().backend_tokenizer.to_str())
    call, cut, refused = torch.jit.script(tok) if route == "scripted" else tok, 0, 0
    for _ in range(int(os.environ.get("EXAMPLES", 60))):
        count, max_length = draw.randint(1, 3), draw.randint(8, 16)
        strategy = draw.choice(["longest_first", "only_first", "only_second"])
        overlap, padding_side = draw.choice([None, 0, 1, 2, 3]), draw.choice(["left", "right"])
        firsts = [text(draw, 3 if strategy == "only_second" else 14) for _ in range(count)]
        seconds = [text(draw, 3 if strategy == "only_first" else 14) for _ in range(count)]
        seconds = None if draw.random() < 0.3 else seconds
        options = {"max_length": max_length, "overlap": overlap, "truncation": strategy, "padding_side": padding_side}
        options |= {"return_offsets": True, "return_sequence_ids": True, "return_special_tokens_mask": True}
        try:
            expected = list(overflow(reference, firsts, seconds, max_length, overlap, strategy, side))
        except BaseException as error:  # some of its refusals are panics
            if "stride" not in str(error) and "Truncation error" not in str(error):
                raise
            with pytest.raises((ValueError, torch.jit.Error), match="must keep at least"):
                call(firsts, seconds, **options)
            refused += 1
            continue
        with tp.engine("torch" if route == "torch" else "numba"):
            batch = call(firsts, seconds, **options)
        assert len(batch["input_ids"]) == len(expected)
        assert ("row_index" in batch) == (overlap is not None)
        for number, (row, window) in enumerate(expected):
            own = {
                key: value[number][batch["attention_mask"][number]] for key, value in batch.items() if value.dim() > 1
            }
            assert own["input_ids"].tolist() == window.ids
            assert list(map(tuple, own["offset_mapping"].tolist())) == window.offsets
            assert own["word_ids"].tolist() == [-1 if word is None else word for word in window.word_ids]
            assert own["special_tokens_mask"].tolist() == window.special_tokens_mask
            is_added = torch.tensor(window.special_tokens_mask)
            if template == PAIR:
                assert own["sequence_ids"].equal((is_added.cumsum(0) - 1).masked_fill(is_added == 1, -1))
            assert overlap is None or batch["row_index"][number] == row
        cut += len(expected) > count
    assert cut > max(10, refused)


def test_no_token_of_a_very_long_text_is_lost():
    tok, long = bert(max_length=10, overlap=0), "a b cd " * 2000
    batch = tok([long], return_special_tokens_mask=True)
    whole = tok.encode(long, truncation="none", add_special_tokens=False)
    assert batch["input_ids"][~batch["special_tokens_mask"]].tolist() == whole
    assert tok.encode("a b") == tok(["a b"])["input_ids"][0].tolist()
    for call in [tok.encode, tok.encode_batch]:
        with pytest.raises(ValueError, match="makes several windows"):
            call(long)
    assert tok([])["row_index"].shape == (0,)
    assert "row_index" not in tok([long], truncation=False)


@needs_triton
@needs_interpreter
def test_windows_on_triton():
    options = WINDOWS | {"return_sequence_ids": True, "return_position_ids": True}
    with tp.engine("triton"):
        found = bert()(QUESTIONS, CONTEXTS, **options)
    assert_equal(found, bert()(QUESTIONS, CONTEXTS, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlap": 1}, "needs a max_length"),
        ({"overlap": 1, "max_length": 9, "truncation": "none"}, "needs a max_length"),
        ({"overlap": -1, "max_length": 9}, "at least 0"),
        ({"overlap": 9, "max_length": 9}, "less than max_length"),
        ({"overlap": 6, "max_length": 9}, "no room for text"),
        (WINDOWS | {"overlap": 4}, "Row 1 has texts of 2 and 18"),
        (WINDOWS | {"spaces": 1}, "spaces="),
        ({"padding": False}, "equally long"),
        ({"return_tensors": "np"}, 'only be "pt"'),
        ({"truncation": 1}, "truncation must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        bert()(["a", "a b"], ["b", "b a " * 9], **options)


def test_cells_refuse_windows():
    genes = ["<pad>", "<mask>", "<cls>", "<sep>", "A", "B"]
    with pytest.raises(ValueError, match="does not work here"):
        tp.GeneTokenizer(genes, max_length=4, overlap=1).for_genes(["A", "B"])
    with pytest.raises(TypeError, match="overlap= is for texts"):
        tp.MaskedLM(tp.GeneTokenizer(genes).for_genes(["A", "B"]), max_length=4, overlap=1)


def test_other_refusals():
    tok = bert(max_batch_tokens=50)
    tok(["a"], max_length=9, overlap=1)
    with pytest.raises(TypeError, match="overlap must be an integer"):
        tok(["a"], max_length=9, overlap=True)
    with pytest.raises(ValueError, match="windows are over max_batch_tokens"):
        tok(["a " * 40], max_length=9, overlap=6)
    with pytest.raises(TypeError, match="For windows"):
        tok.encode("a", max_length=9, overlap=0)
    with pytest.raises(ValueError, match="on the left"):
        bert(truncation="only_first").truncation_side = "left"


def test_the_options_are_saved(tmp_path):
    tok = bert(**WINDOWS, return_sequence_ids=True, return_position_ids=True)
    tok.save_pretrained(tmp_path)
    for other in [tp.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok))]:
        assert_equal(other(QUESTIONS, CONTEXTS), tok(QUESTIONS, CONTEXTS))
    written = json.loads((tmp_path / "tokenizer.json").read_text())["truncation"]
    assert (written["strategy"], written["stride"]) == ("OnlySecond", 2)


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")
@pytest.mark.parametrize(
    ("route", "kind"), [("onnx", "pairs"), ("program", "single"), ("torchscript", "collator"), ("onnx", "single")]
)
def test_windows_export(route, kind, tmp_path):
    """An export is compared with its module on the examples, and on texts that are empty or refused."""
    module, examples = tp.CharTokenizer.fit(QUESTIONS + CONTEXTS, specials=["<unk>"]), CONTEXTS
    module.max_length, module.overlap, module.return_position_ids = 12, 2, True
    if kind == "single":
        module.truncation, module.padding = "left", "max_length"
    else:
        module.truncation, examples = "only_second", list(zip(QUESTIONS, CONTEXTS, strict=True))
        module.return_sequence_ids = kind == "pairs"
    module = tp.QuestionAnswering(module, return_offsets=True) if kind == "collator" else module
    getattr(tp.export, route)(module, tmp_path / "file", examples=examples)


@pytest.mark.full
def test_windows_compile_into_one_graph():
    tok, rows = bert(), tp.Ragged.from_texts(CONTEXTS)

    def call(values, offsets):
        return tok.forward_bytes(values, offsets, max_length=9, overlap=2, padding=True, truncation=True)

    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(rows.values, rows.offsets), tok(CONTEXTS, max_length=9, overlap=2))


def test_classification_and_masking_work_on_windows():
    tok = bert(max_length=6, overlap=1)
    expected = tok(CONTEXTS)
    numbers = expected["row_index"].tolist()
    rows = [{"text": text, "label": 2 - row, "id": f"r{row}", "weight": row} for row, text in enumerate(CONTEXTS)]
    batch = tp.Classification(tok, 3, keep=["id", "weight"])(rows)
    assert batch["labels"].tolist() == [2 - row for row in numbers]
    assert batch["weight"].tolist() == numbers
    assert batch["id"] == [f"r{row}" for row in numbers]
    tagged = tp.Classification(bert(), 4, max_length=5, overlap=1)([(["a", "cd", "b", "a"], [0, 1, 2, 3])])
    assert tagged["labels"].tolist() == [[-100, 0, 1, -100, -100], [-100, -100, 2, 3, -100]]
    masked = tp.MaskedLM(tok)(CONTEXTS)
    assert masked["labels"].where(masked["labels"] >= 0, masked["input_ids"]).equal(expected["input_ids"])
    assert masked["row_index"].tolist() == numbers


@pytest.mark.parametrize("options", [{"overlap": 1}, {"truncation": "only_first"}])
@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (tp.CausalLM, ["a b"]),
        (tp.CausalLM, [("a", "b")]),
        (tp.CausalLM, [{"input_ids": [5, 6], "labels": [5, 6]}]),
        (tp.EdgePairs, ["a b"]),
        (lambda tok: tp.Seq2Seq(tok, bert()), [("a", "b")]),
        (lambda tok: tp.CTC(tok, truncation=tok.truncation.replace("right", "left")), None),
        (tp.Chat, [[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]]),
        (tp.Preference, [{"prompt": "a", "chosen": "b", "rejected": "c"}]),
    ],
)
def test_the_other_collators_refuse_windows(make, rows, options):
    template = "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
    tok = bert(max_length=20, chat_template=template, blank_token="[MASK]")
    collator = make(tok)
    for name, value in options.items():
        setattr(tok, name, value)
    if "overlap" in options and make in (tp.CausalLM, tp.EdgePairs):
        assert collator(rows)["row_index"].tolist() == [0]
        return
    with pytest.raises(ValueError, match="does not work here"):
        make(tok)
    if rows is not None:
        with pytest.raises(ValueError, match="does not work here"):
            collator(rows)


@pytest.mark.parametrize("engine", ["numba", "torch"], indirect=True)
@pytest.mark.parametrize("padding_side", ["right", "left"])
def test_positions_are_those_of_the_answer_in_each_window_that_holds_it(engine, padding_side):
    tok, draw, rows = bert(padding_side=padding_side), random.Random(3), []
    for _ in range(40):
        before, answer, after = text(draw, 9) + " ", text(draw, 2), " " + text(draw, 9)
        answers = {"text": [answer], "answer_start": [len(before)]} if answer else {"text": [], "answer_start": []}
        rows.append({"question": "who " * draw.randint(0, 2), "context": before + answer + after, "answers": answers})
    batch = tp.QuestionAnswering(tok, max_length=14, overlap=4, return_offsets=True)(rows)
    held = 0
    for window, row in enumerate(batch["row_index"].tolist()):
        places = (batch["sequence_ids"][window] == 1).nonzero()[:, 0].tolist()
        starts, ends = ({int(batch["offset_mapping"][window, at, end]): at for at in places} for end in (0, 1))
        answers, expected = rows[row]["answers"], [int(batch["attention_mask"][window].nonzero()[0])] * 2
        for answer, start in zip(answers["text"], answers["answer_start"], strict=True):
            if start in starts and start + len(answer) in ends:
                expected, held = [starts[start], ends[start + len(answer)]], held + 1
        assert [batch["start_positions"][window], batch["end_positions"][window]] == expected
    assert 15 < held < len(batch["row_index"])


def test_the_forms_of_an_answer():
    collator = tp.QuestionAnswering(bert(), max_length=9, overlap=2)

    def positions(answers):
        batch = collator([{"question": "who", "context": "a cd b", "answers": answers}])
        assert list(batch)[2:] == ["token_type_ids", "row_index", "start_positions", "end_positions"]
        return [batch["start_positions"].item(), batch["end_positions"].item()]

    assert positions([{"text": " cd ", "answer_start": 1}]) == positions({"text": "cd", "answer_start": 2}) == [4, 5]
    assert positions([]) == [0, 0]
    assert "start_positions" not in collator([{"question": "who", "context": "a"}])
    with pytest.raises(ValueError, match="Row 0: its answer is 'cd', but at answer_start=3 its context has 'd '"):
        positions({"text": ["cd"], "answer_start": [3]})
    with pytest.raises(TypeError, match="Row 0: its answers must be"):
        positions("cd")


def test_left_padded_rows_give_the_logits_of_unpadded_ones():
    tok, rows = bert(padding_side="left"), ["a", "a b cd b"]
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=13, n_embd=8, n_layer=1, n_head=1)).eval()
    batch = tok(rows, return_position_ids=True)
    assert batch["position_ids"].tolist() == [[0, 0, 0, 0, 0, 1, 2], list(range(7))]
    torch.testing.assert_close(model(**batch).logits[0, -3:], model(**tok(rows[:1])).logits[0])


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_call_arguments_of_transformers(side):
    tok = bert(model_max_length=8, truncation=side)
    theirs, scripted = tok.to_transformers(), torch.jit.script(tok)
    for options in [
        {"padding": True},
        {"padding": True, "truncation": True},
        {"padding": True, "truncation": "longest_first", "max_length": 6},
        {"padding": "max_length", "truncation": True},
        {"padding": True, "truncation": "only_second"},
        {"padding": True, "truncation": False},
        {"padding": "longest", "truncation": "do_not_truncate"},
    ]:
        expected = theirs(QUESTIONS, ["a b cd é abab a b", "a", "b"], return_tensors="pt", **options).input_ids
        collator = tp.Classification(tok, 2, return_tensors="pt", **options)
        assert collator(QUESTIONS, ["a b cd é abab a b", "a", "b"])["input_ids"].equal(expected)
        for call in [tok, scripted]:
            found = call(QUESTIONS, ["a b cd é abab a b", "a", "b"], return_tensors="pt", **options)
            assert found["input_ids"].equal(expected)
    for options in [{"truncation": True}, {"truncation": "only_first"}, {"truncation": False, "padding": False}]:
        assert tok.encode(CONTEXTS[0], **options) == theirs.encode(CONTEXTS[0], **options)
        expected = theirs.encode(CONTEXTS[0], return_tensors="pt", **options)
        assert tok.encode(CONTEXTS[0], return_tensors="pt", **options).equal(expected)
        assert tok(CONTEXTS[:1], **options)["input_ids"].equal(expected)
    tok.chat_template = "{{ messages[0].content }}"
    chats = [[{"role": "user", "content": text}] for text in CONTEXTS]
    assert tok.apply_chat_template(chats, padding=True, truncation=True, return_tensors="pt")["input_ids"].size(1) == 8


def test_truncation_without_any_length_is_refused():
    with pytest.raises(ValueError, match="Pass max_length="):
        bert()(CONTEXTS, truncation=True)


def test_an_answer_that_is_cut_off_is_never_learnt_as_none():
    rows = [
        {"question": "who", "context": "a b a b cd", "answers": {"text": [text], "answer_start": [start]}}
        for text, start in [("a", 0), ("cd", 8)]
    ]
    with pytest.raises(ValueError, match=r"Row 1 has an answer that max_length cuts off.*overlap="):
        tp.QuestionAnswering(bert(), max_length=7)(rows)
    unanswerable = rows[1] | {"answers": []}
    assert tp.QuestionAnswering(bert(), max_length=7)([rows[0], unanswerable])["start_positions"].tolist() == [3, 0]


@pytest.mark.parametrize("pack", [None, "best_fit"])
@pytest.mark.parametrize(
    ("objective", "overlap"), [(tp.EdgePairs, 0), (tp.EdgePairs, 3), (tp.CausalLM, 1), (tp.CausalLM, 4)]
)
def test_with_overlap_each_token_is_scored_once(objective, overlap, pack):
    tok = tp.WordTokenizer.fit(map(str, range(60)))
    texts = [" ".join(map(str, range(start, end))) for start, end in [(0, 31), (31, 33), (33, 38), (38, 60)]]
    batch, whole = (
        objective(tok, max_length=6, overlap=overlap, pack=pack, return_attention_mask=True)(texts),
        objective(tok)(texts),
    )
    key, first = ("targets", 0) if objective is tp.EdgePairs else ("labels", 1)
    scored, expected = (each[key][:, first:][each[key][:, first:] >= 0].tolist() for each in (batch, whole))
    assert sorted(scored) == sorted(expected)
    assert batch["input_ids"].size(1) == 6
    with pytest.raises(ValueError, match="overlap must be at least 1"):
        tp.CausalLM(tok, max_length=6, overlap=0)(texts)
