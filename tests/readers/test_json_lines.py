"""The kernel that reads JSON Lines, against Python's `json`."""

import json
import random

import pytest

import tokenpipe as tp
from tokenpipe.engines.numba import json_lines
from tokenpipe.engines.numba.array_ragged import SLACK

LETTERS = [*'ab "\\/\n\t\b\x00\x7fé日😀{}[],:', "text", "x" * 70]


def drawn(draw, depth=3):
    kind = draw.randrange(6 if depth else 4)
    if kind < 2:
        return "".join(draw.choices(LETTERS, k=draw.randrange(6)))
    if kind < 4:
        return draw.choice([None, True, False, 0, -12, 0.5, -1e-30, 1e300, 10**30])
    items = [drawn(draw, depth - 1) for _ in range(draw.randrange(4))]
    return items if kind == 4 else dict(zip(["text", "é", ""], items, strict=False))


def drawn_line(draw):
    fields = [("tëxt", "".join(draw.choices(LETTERS, k=draw.randrange(9)))), ("a", drawn(draw)), ("tëx", drawn(draw))]
    form = {"ensure_ascii": draw.random() < 0.5, "separators": draw.choice([(",", ":"), (" ,\t", " : ")])}
    return json.dumps(dict(draw.sample(fields, len(fields))), **form).encode()


def read_field(lines, field):
    return json_lines.read_field(bytearray(lines + bytes(SLACK)), field)


def texts_of(found):
    return [bytes(row).decode() for row in found[0].tolist()]


def test_sound_lines_are_all_read():
    draw = random.Random(0)
    lines = [drawn_line(draw) for _ in range(2000)]
    found = read_field(b"\n \n".join(lines) + b" \n", "tëxt")
    assert (texts_of(found), found[1]) == ([json.loads(line)["tëxt"] for line in lines], 3999)
    assert texts_of(read_field(b'""\n\n "\\u00E9\\/"\n', None)) == ["", "é/"]


def test_no_damaged_line_is_read_in_another_way():
    draw, taken = random.Random(0), 0
    for _ in range(20_000):
        line = drawn_line(draw)
        at, new = (
            draw.randrange(len(line)),
            draw.choice([b"", b"\\ud83d", *(bytes([each]) for each in b'"\\,:[]{}0-.e \t\xff')]),
        )
        line = line[:at] + new + line[at + draw.randrange(2) :]
        if found := read_field(line + b"\n", "tëxt"):
            assert texts_of(found) == [json.loads(line.decode())["tëxt"]], line
            taken += 1
    assert 1000 < taken < 19_000


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ('{"text": "a", "text": "b"}', "b"),
        ('{"Text": "b"}', "b"),
        ('{"score": NaN, "text": "b"}', "b"),
        ('{"deep": ' + "[" * 70 + "]" * 70 + ', "text": "b"}', "b"),
        ('{"text": null}', "line 3: the text must be a string"),
        ('{"text": "\\ud800"}', "line 3: the text holds a lone surrogate"),
        ('{"text": "a"} {"text": "b"}', "line 3: not valid JSON"),
    ],
)
def test_what_the_kernel_leaves_to_python(tmp_path, line, text):
    tok, path = tp.WordTokenizer(["<unk>", "a", "b"]), tmp_path / "rows.jsonl"
    path.write_text(f'{{"text": "a"}}\n\n{line}\n')
    if text.startswith("line"):
        with pytest.raises(ValueError, match=text):
            tp.encode_files(tok, path, tmp_path / "out", field="text")
    else:
        assert list(map(tok.decode, tp.encode_files(tok, path, tmp_path / "out", field="text"))) == ["a", text]
