"""Chat data as people save it: each shape gives the ids and labels of its tidy form, on every template."""

import json
import re
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID

import pytest
import torch
from click.testing import CliRunner
from conversations import CHATML, TOOLS, assistant, byte_tokenizer, learnt, system, user
from real_files import real_folder
from tiers import full_except

import tokenpipe as tp
from tokenpipe.chat.template import ChatTemplate, variables_of
from tokenpipe.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The chat template puts no end marker")

END = "<|im_end|>"
NAMES = (
    "cohere2 deepseek_r1_distill deepseekv3 gemma gemma3 gemma4 glm4moe gptoss llama3 llama3_1 mistral nemotron_3_nano "
    "olmo3_instruct phi3 phi4 qwen2_5 qwen3 qwen3_5_think smollm2"
)
TEMPLATES = [name + end for name in NAMES.split() for end in ("", ".marked")]
QUICK = "qwen2_5", "deepseek_r1_distill", "gemma4.marked"
WITHOUT_CALLS = "cohere2", "gemma", "gemma3", "llama3", "mistral", "phi3", "phi4", "smollm2"
TALK = [system("s"), user("q1"), assistant("a1"), user("q2"), assistant("a2")]


@pytest.fixture(scope="module")
def tok():
    return byte_tokenizer()


def source(data, name):
    return (data / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def listed(batch):
    return {key: value.tolist() for key, value in batch.items()}


def calling(arguments, content="", **fields):
    call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
    return assistant(content, tool_calls=[call], **fields)


def sharegpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def plain_shapes(text, has_system):
    """The tidy form, and others of it."""
    s, q1, a1, q2, a2 = (f"{name} {text}" for name in ["s", "q1", "a1", "q2", "a2"])
    s *= has_system
    tidy = [*[system(s)] * has_system, user(q1), assistant(a1), user(f"{q2}\nmore"), assistant(a2)]
    turns = sharegpt(("human", q1), ("gpt", a1), ("human", f"{q2}\nmore"), ("gpt", a2))
    halves = [[m["content"][:5], m["content"][5:]] for m in tidy]
    return tidy, [
        [
            m | {"content": [{"type": "text", "text": t, "url": None} for t in h]}
            for m, h in zip(tidy, halves, strict=True)
        ],
        [m | {"tool_calls": [], "weight": 1, "name": None} for m in tidy],
        {"messages": json.dumps(tidy), "tools": "[]", "chat_template_kwargs": None},
        {"conversations": sharegpt(("system", s)) * has_system + turns, "tools": "", "id": 1},
        {"Conversations": turns, "system": s, "messages": None},
        {"instruction": q2, "input": "more", "output": a2, "system": s, "history": [[q1, a1]]},
        {"prompt": q2, "input": "more", "output": a2, "system": s, "history": [[q1, a1]]},
        {"prompt": json.dumps(tidy[:-3]), "completion": json.dumps(tidy[-3:])},
        {"prompt": tidy[:-3], "completion": tidy[-3:]},
    ]


def call_shapes(text, tools):
    arguments = {"city": f"Zürich {text}", "days": 3, text: [1.5, True]}
    escaped = json.dumps(arguments, separators=(",", ":")).replace("<", "\\u003c").replace("|", "\\u007c")
    question, rest = user("q"), [{"role": "tool", "content": text}, assistant("a")]
    call = f'{{"name": "weather", "arguments": {escaped}}}'
    calls = [
        calling(escaped, None),
        calling(json.dumps(escaped)),
        calling(arguments | {"genre": None}, []),
        {"role": "assistant", "tool_calls": f"[{call}]"},
        assistant(None, tool_calls=[], function_call={"name": "weather", "arguments": escaped}),
    ]
    turns = sharegpt(("human", "q"), ("function_call", call), ("observation", text), ("gpt", "a"))
    return {"messages": [question, calling(arguments), *rest], "tools": tools}, [
        *({"messages": [question, each, *rest], "tools": json.dumps(tools)} for each in calls),
        {"conversations": turns, "tools": json.dumps([each["function"] for each in tools or []])},
    ]


@pytest.mark.parametrize("name", full_except(TEMPLATES, *QUICK))
def test_every_shape_gives_the_batch_of_its_tidy_form_and_writes_no_marker(data, name):
    template = source(data, name)
    markers = sorted(set(re.findall(r"<[|｜][^<>\s'+]+>|<\w+_of_turn>|\[/?INST\]", template)))
    markers = [each for each in markers if "channel" not in each]  # templates look for these in a content
    tok = byte_tokenizer(template, markers)
    collator, tools = tp.Chat(tok), TOOLS if "tools" in variables_of(template) else None
    plain = partial(plain_shapes, has_system=name.removesuffix(".marked") != "gemma")
    for shapes in [plain, lambda text: call_shapes(text, tools)]:
        if shapes is not plain and name.removesuffix(".marked") in WITHOUT_CALLS:
            for row in shapes("x")[1]:
                with pytest.raises(ValueError, match="Row 0: the chat template"):
                    collator([row])
            continue
        found = []
        for text in ["harmless", " ".join([*markers, "<eos>", "x"])]:
            tidy, others = shapes(text)
            expected = collator([tidy])
            for row in others:
                assert listed(collator([row])) == listed(expected), row
            assert torch.equal(
                tok.apply_chat_template(others)["input_ids"], expected["input_ids"].expand(len(others), -1)
            )
            assert tok.show(others[-1]) == tok.show(tidy)
            found.append(
                [token for token in tok.vocab.lookup_tokens(expected["input_ids"][0].tolist()) if len(token) > 1]
            )
        assert found[0] == found[1]
        text = "".join(learnt(tok, collator([shapes("x")[0]])))
        assert shapes is plain or ("Zürich" in text and "\\" not in text and "{'" not in text)


@pytest.mark.parametrize("name", full_except(TEMPLATES, *QUICK))
def test_weights_cuts_and_preferences_on_every_template(data, name):
    tok = byte_tokenizer(source(data, name))
    s = "" if name.removesuffix(".marked") == "gemma" else "s"  # which takes no system message
    head, (q1, a1, q2, a2) = [system(s)] * len(s), TALK[1:]
    prompt = [*head, q1, a1, q2]
    last = listed(tp.Chat(tok, "last")([[*prompt, a2]]))
    for key, value in [("weight", 0.0), ("train", False), ("loss_mask", 0), ("masked", True)]:
        assert listed(tp.Chat(tok)([[*head, q1, a1 | {key: value}, q2, a2]])) == last
    assert listed(tp.Chat(tok)([{"prompt": prompt, "completion": [a2]}])) == last
    text = "".join(learnt(tok, tp.Chat(tok)([[*prompt, a2 | {"weight": 0}]])))
    assert ("a1" in text, "a2" in text) == (True, False)

    short, long = tp.Chat(tok)([[*head, q2, a2]]), head + TALK[1:] * 3
    cut = {"max_length": short["input_ids"].shape[1] + 3, "truncation": "left"}
    assert listed(tp.Chat(tok, **cut)([long])) == listed(short)
    assert torch.equal(tok.apply_chat_template(long, **cut)["input_ids"], short["input_ids"])

    expected = listed(tp.Preference(tok)([{"prompt": prompt, "chosen": [a2], "rejected": [assistant("b")]}]))
    good, bad = sharegpt(("gpt", "a2"), ("gpt", "b"))
    turns = sharegpt(("human", "q1"), ("gpt", "a1"), ("human", "q2"))
    for row in [
        {"conversations": turns, "system": s, "chosen": good, "rejected": bad},
        {"chosen": [*turns, good], "rejected": [*turns, bad], "system": s},
        {"instruction": "q2", "input": "", "history": [["q1", "a1"]], "system": s, "chosen": "a2", "rejected": "b"},
        {"messages": [*prompt, a2], "chosen": [*prompt, a2], "rejected": [*prompt, assistant("b")]},
        {"messages": [*prompt, a2], "chosen": "a2", "rejected": "b"},
        {"prompt": prompt, "chosen": [q2, a2], "rejected": [q2, assistant("b")]},
        {"prompt": "q2", "chosen": json.dumps([*prompt, a2]), "rejected": json.dumps([*prompt, assistant("b")])},
    ]:
        assert listed(tp.Preference(tok)([row])) == expected


def test_the_json_text_for_a_template_that_wants_one_is_that_of_transformers(data, tok):
    options = {"chat_template": source(data, "deepseekv3"), "tokenize": False}
    expected = tok.to_transformers().apply_chat_template([user("q"), calling('{"city": "Köln"}')], **options)
    assert tok.apply_chat_template([user("q"), calling({"city": "Köln"}, None)], **options) == expected


@pytest.mark.parametrize("name", ["qwen3", "deepseekv3", "llama3_1"])
@pytest.mark.parametrize("answer", [{"heat": 3}, [{"type": "text", "text": END, "score": 0.5}], 4711, True])
def test_a_tool_may_answer_with_data(data, tok, name, answer):
    rows = [[user("q"), calling({}), {"role": "tool", "content": each}, assistant("a")] for each in (answer, "x")]
    ids = tp.Chat(tok, chat_template=source(data, name))(rows)["input_ids"]
    assert json.dumps(answer).lower() in tok.decode(ids[0]).lower()
    assert len(set((ids == tok.vocab[END]).sum(1).tolist())) == 1


def test_calls_get_ids_where_the_template_insists(tok):
    template = (
        "{% for m in messages %}{% for c in m.tool_calls %}{{ raise_exception('id') if c.id | length != 9 }}"
        "{{ c.function | tojson }}{{ c.id }}{% endfor %}{{ m.tool_call_id }}{% endfor %}"
    )
    text = tok.apply_chat_template(call_shapes("x", None)[1][-1], chat_template=template, tokenize=False)
    assert text.endswith("}call00000call00000")


def test_a_call_that_the_template_would_lose_is_refused(data, tok):
    row = sharegpt(
        ("human", "q"), ("function_call", json.dumps([{"name": "f", "arguments": {"n": n}} for n in (1, 2)]))
    )
    assert learnt(tok, tp.Chat(tok, chat_template=source(data, "qwen3"))([row]))[0].count("<tool_call>") == 2
    with pytest.raises(ValueError, match="leaves out some of the tool calls"):
        tp.Chat(tok, chat_template=source(data, "gptoss"))([row])


def test_arrows_nulls_go_and_the_authors_stay(data, tok, tmp_path):
    datasets, pandas = pytest.importorskip("datasets"), pytest.importorskip("pandas")
    other = {
        "name": "film",
        "description": "d",
        "parameters": {"type": "object", "properties": {"genre": {"type": "string"}}},
    }
    rows = [
        {"messages": [user("q"), calling({"city": "Rome"})], "tools": TOOLS},
        {"messages": [user("q"), calling({"genre": "noir"})], "tools": [{"type": "function", "function": other}]},
    ]
    collator = tp.Chat(tok, chat_template=source(data, "qwen2_5"))
    pandas.DataFrame(rows).to_parquet(path := tmp_path / "rows.parquet")
    for stored in [datasets.Dataset.from_list(rows), list(tp.read_rows(path)), pandas.read_parquet(path)]:
        assert listed(collator(stored)) == listed(collator(rows))
        assert collator.lengths(stored) == collator(rows)["attention_mask"].sum(1).tolist()
    assert '{"genre": null}' in learnt(tok, collator([[user("q"), calling('{"genre":null}')]]))[0]


def test_pandas_changes_no_integer_and_its_missing_values_are_missing(data, tok, tmp_path):
    pandas, collator = pytest.importorskip("pandas"), tp.Chat(tok, chat_template=source(data, "qwen2_5"))
    properties = {"days": {"type": "integer"}, "heat": {"type": "number"}}
    tools = json.dumps([{"name": "weather", "parameters": {"type": "object", "properties": properties}}])
    rows = [{"messages": [user("q"), calling(each)], "tools": tools} for each in ({"days": 3}, {"heat": 2.0})]
    pandas.DataFrame(rows).to_parquet(path := tmp_path / "rows.parquet")
    batch = collator(pandas.read_parquet(path))
    assert '{"days": 3}' in learnt(tok, batch, 0)[0]
    assert '{"heat": 2.0}' in learnt(tok, batch, 1)[0]

    rows = [{"instruction": "q", "output": "a"}, {"instruction": "q", "input": "i", "output": "a"}]
    assert listed(collator(pandas.DataFrame(rows).convert_dtypes())) == listed(collator(rows))
    with pytest.raises(TypeError, match="one column"):
        tok.apply_chat_template(pandas.DataFrame(rows))
    pytest.importorskip("datasets")
    pairs, collator = [row | {"chosen": "a", "rejected": "b"} for row in rows], tp.Preference(tok)
    assert listed(collator(collator.to_datasets(pandas.DataFrame(pairs).convert_dtypes()))) == listed(collator(pairs))


def test_a_prompt_gets_nothing_twice_and_json_that_is_asked_for_stays_text(tok):
    answer, collator = json.dumps(TALK), tp.Chat(tok)
    row = {"prompt": "q1 a1 more", "input": "more", "history": [["q1", "a1"]], "output": answer}
    expected = listed(collator([[user(row["prompt"]), assistant(answer)]]))
    assert listed(collator([row])) == listed(collator([{"prompt": row["prompt"], "completion": answer}])) == expected
    with pytest.raises(ValueError, match="same messages"):
        tp.Preference(tok)([{"prompt": "q1", "chosen": TALK[1:3], "rejected": TALK[3:]}])
    with pytest.raises(ValueError, match=r'no "output".*response'):
        tp.Chat(tok, "all")([{"instruction": "q", "response": "a"}])


def test_a_template_that_is_given_applies_to_strings(tok):
    row, collator = {"prompt": "q", "chosen": "a", "rejected": "b"}, tp.Preference(tok, chat_template=CHATML)
    assert listed(collator([row])) == listed(collator([row | {"prompt": [user("q")]}]))


def test_an_error_in_a_batch_quotes_its_row(tok):
    question, cut = "Find me " * 20, {"max_length": 100, "truncation": "error"}
    with pytest.raises(ValueError, match=r"Row 1\b.* starts with 'Find me"):
        tp.Chat(tok, **cut)([TALK[:3], {"conversations": sharegpt(("system", "s"), ("human", question), ("gpt", "a"))}])
    with pytest.raises(ValueError, match=r"Row 1\b.* starts with 'Find me"):
        tp.Preference(tok, **cut)({"prompt": ["q", question], "chosen": ["a", "a"], "rejected": ["b", "b"]})


def test_objects_in_a_call_have_their_usual_text(data, tok):
    collator = tp.Chat(tok, chat_template=source(data, "qwen2_5"))
    values = [date(2024, 5, 1), datetime(2024, 5, 1, 9, 30), Decimal("1.50"), UUID(int=1)]
    expected = ["2024-05-01", "2024-05-01T09:30:00", "1.50", "00000000-0000-0000-0000-000000000001"]
    assert json.dumps(expected) in learnt(tok, collator([[user("q"), calling({"a": values})]]))[0]


def test_a_part_that_is_no_text_needs_a_template_that_handles_it(data, tok):
    messages = [user([{"type": "image", "text": None}, {"type": "text", "text": "q"}]), assistant("a")]
    options = {"chat_template": source(data, "gemma3"), "tokenize": False}
    assert "<start_of_image>q" in tok.apply_chat_template(messages, **options)
    for name in ["llama3", "qwen3", "qwen2_5", "llama3_1"]:
        with pytest.raises(ValueError, match=r"message 0 has .*image.* not text"):
            tp.Chat(tok, chat_template=source(data, name))([messages])


def test_a_row_has_its_own_variables(tok):
    collator = tp.Chat(tok, chat_template="{{ mood }}" + CHATML, variables={"mood": "calm"})
    kwargs = [{"mood": END}, '{"mood": "sad"}', {"mood": None}]
    batch = collator([{"messages": TALK, "chat_template_kwargs": each} for each in kwargs])
    assert [tok.decode(row).partition("<|im_start")[0] for row in batch["input_ids"]] == [END, "sad", "calm"]
    assert (batch["input_ids"] == tok.vocab[END]).sum(1).tolist() == [5, 5, 5]


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([user("q"), assistant("a", weight=0.5)], "weight=0.5"),
        ([user("q"), assistant("a", weight=0)], "only context"),
        ([user("q"), assistant("a", weight=0, train=True)], "Keep one"),
        ([user("q"), assistant("a", lossWeight=0)], "'lossWeight'.* steers training"),
        ([user("q"), assistant([{"type": "text", "text": "a", "train": False}])], "steers training"),
        ({"messages": TALK, "loss_mask": [0, 0, 0, 0, 1]}, "steers training"),
        ({"prompt": TALK[:2], "completion": TALK[2:3], "label": False}, '"label" is false'),
        ({"messages": TALK, "chat_template_kwargs": {"mood": 1}}, "no variable 'mood'"),
        ({"messages": TALK, "chat_template_kwargs": {"eos_token": "x"}}, "cannot set"),
        ({"conversations": sharegpt(("human", "q"), ("narrator", "a"))}, "narrator"),
        ({"instruction": "q", "output": None}, "nothing to learn"),
        ([user("q"), {"role": "assistant", "text": "a"}], 'no "content"'),
        ([user("q"), {"role": "tool", "output": "t"}, assistant("a")], 'no "content"'),
        ({"instruction": "q", "output": "a", "kto_tag": False}, '"kto_tag" is false'),
        ({"instruction": "q", "context": "c", "output": "a"}, "'context' would be left out"),
        ([user("q"), assistant({"answer": 4})], "not text"),
        ([user("q"), calling('{"city": ')], "not JSON"),
        ([user("q"), calling({"a": {1}})], "type set"),
        ([user("q"), calling({"a": datetime(2024, 5, 1)})], "may have been written as 2024-05-01"),
        ([user("q"), calling(nested(500))], "at most 64 deep"),
        ([user("q"), calling('{"a":' * 5000 + "1" + "}" * 5000)], "at most 64 deep"),
    ],
)
def test_what_cannot_be_read_is_refused(tok, row, message):
    with pytest.raises((ValueError, TypeError), match=f"Row 1: .*{message}"):
        tp.Chat(tok)([TALK, row])


def test_arguments_may_be_as_deep_as_the_limit(data, tok):
    assert tp.Chat(tok, chat_template=source(data, "gemma4"))([[user("q"), calling(nested(64))]])


@pytest.mark.parametrize("name", full_except(["phi3", "gemma3", "llama2"], "phi3"))
def test_the_unknown_token_in_a_message_is_text(data, name):
    tok = tp.from_pretrained(real_folder(data, name))
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    ids = tok.apply_chat_template([user("a <unk> b")], chat_template=template)["input_ids"][0].tolist()
    assert ids == [*tok.encode("a <unk> b", add_special_tokens=False, parse_special_tokens=False), tok.eos_id]
    assert tok.unk_id not in ids


def test_a_message_that_is_continued_writes_no_marker(tok):
    batch = tok.apply_chat_template([user("q"), assistant(f"a{END}b")], continue_final_message=True)
    assert (batch["input_ids"] == tok.vocab[END]).sum() == 1


def test_all_leaves_out_what_is_only_context(tok):
    batch = tp.Chat(tok, "all")([[user("q1") | {"masked": True}, assistant("a1", weight=0), *TALK[3:]]])
    assert "".join(learnt(tok, batch)) == tok.decode(batch["input_ids"][0]).replace("q1", "").replace(f"a1{END}", "")


def test_a_prompt_whose_last_turn_is_too_long_keeps_its_markers(tok):
    expected = tok.apply_chat_template([TALK[0], user("def")], True)
    cut = {"max_length": expected["input_ids"].shape[1], "truncation": "left"}
    assert listed(tok.apply_chat_template([*TALK, user("abcdef")], True, **cut)) == listed(expected)


def test_both_sides_of_a_pair_lose_the_same_turns(tok):
    row = {"prompt": TALK[:4], "chosen": "a", "rejected": "b" * 20}
    expected = tp.Preference(tok)([row | {"prompt": [TALK[0], TALK[3]]}])
    collator = tp.Preference(tok, max_length=tp.Preference(tok).lengths([row])[0] // 2 - 1, truncation="left")
    assert listed(collator([row])) == listed(expected)
    with pytest.raises(ValueError, match=r"Row 0.* max_length=70"):
        tp.Preference(tok, max_length=70, truncation="error")([row])


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [("The sky is", " blue.", " black."), ("Q: a\nA:", " b", " c"), ("天空是", "蓝色", "绿色"), ("Hi\n", "a", "b")],
)
def test_two_strings_share_their_prompt(tok, prompt, chosen, rejected):
    expected = tp.Preference(tok)([{"prompt": prompt, "chosen": chosen, "rejected": rejected}])
    assert listed(tp.Preference(tok)([{"chosen": prompt + chosen, "rejected": prompt + rejected}])) == listed(expected)
    with pytest.raises(ValueError, match="same words"):
        tp.Preference(tok)([{"chosen": chosen, "rejected": rejected}])


def test_causal_lm_learns_only_a_completion_and_still_scripts(tok):
    collator, row = tp.CausalLM(tok), {"prompt": "a", "completion": "bc"}
    assert learnt(tok, collator([row])) == ["bc<eos>"]
    assert listed(torch.jit.script(collator)(["a"], ["bc"])) == listed(collator([row]))
    assert listed(torch.jit.script(tok)(["a"])) == listed(tok(["a"]))
    with pytest.raises(ValueError, match='Row 1: its "label" is false'):
        collator([row | {"label": True}, row | {"label": False}])


def test_each_turn_can_have_a_row_with_its_reasoning(data, tok):
    talk = [user("q1"), assistant("a1", reasoning_content="r1"), user("q2"), assistant("a2", reasoning_content="r2")]
    options = {"chat_template": source(data, "qwen3")}
    batch = tp.Chat(tok, "each", keep="id", **options)([{"messages": talk, "id": 7}, {"messages": talk[2:], "id": 8}])
    assert listed(batch) == listed(tp.Chat(tok, "last", **options)([talk[:2], talk, talk[2:]])) | {"id": [7, 7, 8]}
    assert "r1" in learnt(tok, batch)[0]
    packing = tp.Chat(tok, "each", pack="best_fit", max_length=128, return_attention_mask=True, **options)
    streamed = sum((each["labels"] != -100).sum() for each in tp.TextStream([talk, talk[2:]], packing, 2))
    assert streamed == (batch["labels"] != -100).sum()
    with pytest.raises(ValueError, match=r"Row 1\b.*max_length=128"):
        packing([talk, [user("q" * 200), assistant("a")]])


@pytest.mark.parametrize("name", ["qwen3_5_think", "gemma4"])
def test_numbers_in_calls_cost_no_further_renderings(data, tok, name, monkeypatch):
    render, counts = ChatTemplate.render, []
    monkeypatch.setattr(ChatTemplate, "render", lambda *given, **more: counts.append(1) or render(*given, **more))

    def renderings(turns):
        messages = []
        for n in range(turns):
            messages += [user("q"), calling({"n": n, "x": [n / 7], "type": f"t{n}"}), {"role": "tool", "content": "t"}]
            messages += [assistant("a")]
        counts.clear()
        batch = tp.Chat(tok, chat_template=source(data, name))([messages])
        assert str(2 / 7) in "".join(learnt(tok, batch))
        return len(counts)

    assert renderings(3) >= renderings(12)


def test_lengths_name_the_row_in_the_data_set_or_its_line(tok, tmp_path):
    rows = [TALK] * 300 + [[user("q")]]
    assert tp.Chat(tok).lengths(rows[:2]) == [tp.Chat(tok)([TALK])["input_ids"].shape[1]] * 2
    with pytest.raises(ValueError, match="Row 300: it has nothing to learn"):
        tp.Chat(tok).lengths(rows)
    (path := tmp_path / "chats.jsonl").write_text("\n" + "\n".join(map(json.dumps, rows)))
    with pytest.raises(ValueError, match=r"chats\.jsonl, line 302: it has nothing to learn"):
        tp.Chat(tok).lengths(tp.read_rows(path))


def test_the_command_line_reads_conversations(tok, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [arguments[0], str(tmp_path / "tok"), *map(str, arguments[1:])])
        assert result.exit_code == 0, result.output
        return result.stdout

    tok.save_pretrained(tmp_path / "tok")
    turns = sharegpt(("human", "q"), ("gpt", "a"))
    good = [{"conversations": turns}, {"instruction": "q", "output": "a"}, turns]
    lines = ["{broken", *map(json.dumps, good), "", json.dumps({"conversations": turns[:1]})]
    (path := tmp_path / "chats.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    report, size = json.loads(run("stats", path, "--json")), tp.Chat(tok)([turns])["input_ids"].shape[1]
    assert (report["documents"], report["tokens"], report["learnt"], report["lengths"]["max"]) == (3, 3 * size, 6, size)
    assert [row["place"] for row in report["refused"]] == ["line 1", "line 6"]
    assert "chats.jsonl, line 6: it has nothing to learn" in run("stats", path)
    assert all(run("show", line) == repr(tok.show(turns)) + "\n" for line in lines[1:4])

    (path := tmp_path / "pairs.json").write_text(json.dumps([{"instruction": "q", "chosen": "a", "rejected": "bc"}]))
    assert json.loads(run("stats", path, "--json"))["learnt"] == 5
    assert json.loads(run("stats", path, "--json", "--field", "rejected"))["tokens"] == 2


@pytest.mark.parametrize("part", [{"system": "b"}, {"History": [["b", "b"]]}, {"tools": '[{"name": "f"}]'}])
def test_causal_lm_leaves_out_no_part_of_a_prompt(part):
    tok, row = tp.WordTokenizer.fit(["a b"]), {"prompt": "a", "completion": "b"}
    with pytest.raises(ValueError, match=r"Row 1.*left out.*tp\.Chat"):
        tp.CausalLM(tok)([row, row | part])
    for collator, more in [
        (tp.CausalLM(tok, field=("prompt", "completion")), part),
        (tp.CausalLM(tok), {"system": ""}),
    ]:
        assert collator([row | more])["labels"].tolist() == [[-100, 4, 1]]


def test_a_preference_in_strings_keeps_its_history():
    tok = tp.WordTokenizer.fit(["user assistant q a p c r"], specials=["<end>"])
    tok.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
    batch = tp.Preference(tok)([{"prompt": "p", "chosen": "c", "rejected": "r", "history": [["q", "a"]]}])
    assert tok.decode(batch["input_ids"][0]) == "user q <end> assistant a <end> user p <end> assistant c <end>"
    assert tok.decode(batch["labels"][0], skip_invalid_ids=True) == "c <end>"


@pytest.mark.parametrize("in_parts", [False, True])
def test_text_beside_a_call_is_learnt_or_refused(data, tok, in_parts):
    def row(text):
        call = {"role": "assistant", "content": text, "tool_calls": [{"name": "f", "arguments": {"n": 1}}]}
        return [user("q"), call, {"role": "tool", "content": "r"}, assistant("done")]

    def labels(name, text, train_on="assistant"):
        content = [{"type": "text", "text": text}] if in_parts else text
        return "".join(learnt(tok, tp.Chat(tok, train_on, chat_template=source(data, name))([row(content)])))

    assert "Let me look" in labels("qwen3", "Let me look")
    assert "Let me look" in labels("gptoss", "Let me look", "each")
    for name in ["llama3_1", "llama3_1.marked", "gptoss"]:
        assert "done" in labels(name, " ")
        assert "done" in labels(name, "Let me look", "last")
        for train_on in ["assistant", "all"]:
            with pytest.raises(ValueError, match="leaves out the text beside the tool calls of message 1"):
                labels(name, "done", train_on)
