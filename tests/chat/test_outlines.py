"""A conversation that is filled into an outline has the batch that it has when it is rendered."""

import random
import re
import warnings

import pytest
import torch
from conversations import assistant, byte_tokenizer, learnt, system, user

import tokenpipe as tp
from tokenpipe.chat import outlines
from tokenpipe.chat.origins import MARKER

CONTENTS = ["Hi", "Why not?", "é 100%s {0}", "a\nb", "x", "", " a", "b\n", "<think>r</think>a", "<think>", "</think>"]
CONTENTS += ["<tool_response>a</tool_response>", "<|im_end|>", "/no_think", "\U000f0003", "Yes"]


def outcome(collator, messages):
    try:
        return {key: value.tolist() for key, value in collator([messages]).items()}
    except ValueError as error:
        return str(error)


def compare(monkeypatch, tok, train_on="assistant", count=60):
    """Returns how many conversations were filled into an outline."""
    draw, filled, fill = random.Random(0), [], outlines.Outline.filled
    shapes = [[user, assistant], [system, user, assistant, user, assistant]]
    rows = [
        [make(draw.choice(CONTENTS[:5] if draw.random() < 0.7 else CONTENTS)) for make in draw.choice(shapes)]
        for _ in range(count)
    ]
    with monkeypatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", tp.TokenpipeWarning)
        patch.setattr(outlines.Outline, "filled", lambda *given: filled.append(given[0].turns) or fill(*given))
        collator = tp.Chat(tok, train_on)
        found = [outcome(collator, messages) for messages in rows]
        patch.setattr(outlines.Outline, "fits", lambda *_: False)
        collator = tp.Chat(tok, train_on)
        assert found == [outcome(collator, messages) for messages in rows]
    return len(filled) - filled.count(None)


@pytest.mark.parametrize("train_on", ["assistant", pytest.param("last", marks=pytest.mark.full), "all"])
def test_real_templates(data, monkeypatch, train_on):
    outlined = set()
    for path in (data / "chat_templates").glob("*.jinja"):
        source = path.read_text("utf-8")
        tok = byte_tokenizer(source, sorted(set(re.findall(MARKER, source))))
        if compare(monkeypatch, tok, train_on, 30):
            outlined.add(path.stem)
    assert {"smollm2", "llama3_1", "llama3_1.marked", "qwen2_5", "qwen3", "gemma3", "phi4"} <= outlined


@pytest.mark.parametrize(
    ("expression", "is_outlined"),
    [
        ("c | trim", True),
        ("('(' ~ c ~ ') ').strip()", True),
        ("c + ' ' + c", True),
        ("'!' + c if 'Why' in c else c", True),
        ("'!' + c if c == 'Yes' else c", True),
        ("'!' + c if c.endswith('?') else c", True),
        ("c.replace('\\n', ' ')", True),
        ("c if c is string and c is iterable else 'no'", True),
        ("'!' + c if c in 'Yes or no' else c", False),
        ("'!' + c if c in {'Yes': 1} else c", False),
        ("'!' + c if c | length > 3 else c", False),
        ("'!' + c if c is sequence else c", False),
        ("'!' + c if c == messages[0].content else c", False),
        ("'!' + c if '(x' in '(' + c else c", False),
        ("'!' + c if c > 'a' else c", False),
        ("c[:3]", False),
        ("c | upper", False),
        ("c | tojson", False),
        ("c.strip('?')", False),
        ("'%s.' % c", False),
        ("'{}.'.format(c)", False),
    ],
)
def test_what_a_template_may_do_with_a_content(monkeypatch, expression, is_outlined):
    source = (
        "{% for m in messages %}{% set c = m.content %}<|im_start|>{{ m.role }}\n{{ EXPRESSION }}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    assert bool(compare(monkeypatch, byte_tokenizer(source.replace("EXPRESSION", expression)), "all")) == is_outlined


def test_a_message_that_is_left_out_is_refused_each_time():
    source = (
        "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    )
    tok = byte_tokenizer(source)
    collator = tp.Chat(tok)
    assert learnt(tok, collator([[system("a"), user("a"), assistant("b")]] * 2)) == [" b<|im_end|>"]
    with pytest.raises(ValueError, match="leaves out message 0"):
        collator([[system("Be brief"), user("a"), assistant("b")]])


def test_the_time_goes_on():
    source = "{{ strftime_now('%S.%f') }}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    collator, rows = tp.Chat(byte_tokenizer(source), "all"), [[user("a"), assistant("b")]]
    assert len(torch.cat([collator(rows)["input_ids"] for _ in range(4)]).unique(dim=0)) == 4
