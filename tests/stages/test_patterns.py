"""Regular expressions, `Split` and `Replace`, against `tokenizers`."""

import json
import os
import random
import re

import pytest
import tiktoken
import tokenizers
import torch
from real_files import real_folder
from reference import EVERY_CHARACTER, assert_rows, assert_same
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

import tokenpipe as tp
from tokenpipe.tables import unicode
from tokenpipe.tables.patterns import EXPRESSIONS, FAST_PATTERNS
from tokenpipe.tables.regex.tiktoken_syntax import from_tiktoken_syntax

EXAMPLES = int(os.environ.get("EXAMPLES", 40))
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LETTERS = [*"aaabbbcABsStf11  \n\r.'-]é²ßſ日😀\u0301\u200d", "ss", "ffi", "ﬃ", "'ll"]
BYTES = {char: number for number, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SYNTAX = [
    r"a{,2}",
    r"a{2}?",
    r"a{2}+",
    r"a{2,1}a",
    r"a{2,2}?",
    r"a{,}",
    r"{",
    r"]}",
    r"a{1,2}+a",
    r"a?+a",
    r"a*?+",
    r"a**",
    r"(?>a|ab)c",
    r"(?>(?>a*)b|a)+c",
    r"(|a)*",
    r"(a|b*)*c",
    r"[]a]",
    r"[^]a]",
    r"[a-]",
    r"[\w-]",
    r"[a-c-e]",
    r"[--a]",
    r"[a-c&&[^b]]",
    r"[^a&&b]",
    r"[[:^alpha:]]",
    r"[[:punct:]]",
    r"[[a]-c]",
    r"[:alpha:]",
    r"[\b\1]",
    r"\w",
    r"[\w]",
    r"\W",
    r"\p{Word}",
    r"\h",
    r"\R",
    r"\N",
    r"\O",
    r"\pL",
    r"\p{^L}",
    r"\P{^L}",
    r"\p{Han}",
    r"\p{Emoji}",
    r"\p{Extended_Pictographic}",
    r"\p{In_Basic-Latin}",
    r"\xc3\xa9",
    r"\x{e9}",
    r"\u00e9",
    r"\141\12",
    r"\o{141}",
    r"\cJ",
    r"\x{110000}",
    r"[\x{80}-\x{7fffffff}]",
    r"\303\251",
    r"^",
    r"$",
    r"\A",
    r"\z",
    r"\Z",
    r"\b",
    r"\B",
    r"^\s+|\s+$",
    r"(?m).",
    r"(?<=a|^)b",
    r"(?<![ab]|\b).",
    r"(?<=a+)b",
    r"(?=a(?!b))\w+",
    r"a\Kb",
    r"a+\Ka*b",
    r"\b\Ka",
    r"a(?i)b|c",
    r"(?i)ß",
    r"(?i)ss",
    r"(?i)sss",
    r"(?i)ffi",
    r"(?i)[ß]",
    r"(?i)[^ß]",
    r"(?i)\p{Lu}",
    r"(?i)[\p{Lu}]t",
    r"(?i)[^a]",
    r"(?i-i:a)",
    r"(?i)s+",
    r"(?<name>a)(?'other'b)",
    r"a(?#note)+",
]


def texts(draw, count, lengths=(0, 1, 2, 3, 5, 9, 30)):
    return ["".join(draw.choices(LETTERS, k=draw.choice(lengths))) for _ in range(count)]


def random_pattern(draw, depth=3):
    def part():
        if draw.random() < 0.15:
            return draw.choice(["^", "$", r"\b", r"\B", r"\A", r"\z", "(?<=a)", r"(?<!\s)"])
        if depth and draw.random() < 0.1:
            return f"(?{draw.choice('=!')}{random_pattern(draw, depth - 1)})"
        atom = draw.choice([*"aaabbc. 1é", r"\s", r"\S", r"\w", r"\n", "[ab]", "[^a]", r"\p{L}"])
        if depth and draw.random() < 0.3:
            atom = f"({draw.choice(['', '?>', '?i:'])}{random_pattern(draw, depth - 1)})"
        return atom + draw.choice(
            [""] * 12 + ["?", "*", "+", "??", "*?", "+?", "?+", "*+", "++", "{2}", "{1,3}", "{2,}", "{0,2}?"]
        )

    return "|".join("".join(part() for _ in range(draw.randint(1, 3))) for _ in range(draw.choice([1, 1, 2, 3])))


def reference_of(normalizer=None, splitters=()):
    """Each byte is a token, so the words show the pieces, and the offsets show the origins."""
    reference = tokenizers.Tokenizer(models.BPE(BYTES | {"<pad>": 256}, []))
    reference.normalizer, reference.decoder = normalizer, decoders.ByteLevel()
    reference.pre_tokenizer = pre_tokenizers.Sequence([*splitters, pre_tokenizers.ByteLevel(False, use_regex=False)])
    return reference


def ours_of(reference):
    return tp.from_transformers(reference, pad_token="<pad>")


def assert_same_matches(pattern, rows):
    marker = decoders.Replace(Regex(pattern), "•")
    tok = tp.BPETokenizer(BYTES, [], normalizer={"type": "Replace", "pattern": {"Regex": pattern}, "content": "•"})
    expected = [marker.decode([row]) for row in rows]
    for engine in ["numba", "torch"]:
        with tp.engine(engine):
            assert_rows(rows, tok.decode_batch(tok.encode_batch(rows)), expected, pattern)


def test_each_piece_of_syntax():
    rows = [*texts(random.Random(0), 150), "aaaaa", "a{,}{]}", "pL", "aab abc aB C"]
    for pattern in [*SYNTAX, "", "(?x) a + \\  # note\n [ ]", O200K]:
        assert_same_matches(pattern, rows)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 6))])
def test_random_patterns(seed):
    draw = random.Random(seed)
    for _ in range(EXAMPLES):
        assert_same_matches(random_pattern(draw, 2), texts(draw, 400, range(8)))  # Oniguruma gives up on long ones


@pytest.mark.parametrize("pattern", [r"\d{1,3}", r"'[^']*'", r"1+(?=a)", r"(11)*$", O200K])
def test_long_runs_where_a_guess_at_the_state_stays_wrong(pattern):
    rows = ["1" * 5000 + "a", "'" + "1" * 3001 + "'1'" + "é" * 999, " " * 2000 + "\n", "", "a" + "1" * 700]
    assert_same_matches(pattern, rows + texts(random.Random(0), 2, [3000]))


def test_long_stretches_where_a_pattern_cannot_match():
    """The kernel skips those."""
    draw = random.Random(0)

    def row():
        gaps = ("".join(draw.choices("z-ж語🙂", k=draw.choice([0, 1, 4, 7, 16, 70]))) for _ in range(draw.randrange(6)))
        return "".join(gap + "".join(draw.choices("aab1 é日😀", k=draw.randrange(4))) for gap in gaps)

    chosen = [r"\d{1,3}", "[日😀]+", " {2,}", "(?<=a)b", "(?<!a)b", "😀(?!é)", "a*", "ab|a(?=1)", "^a", "a$", "q"]
    for pattern in [*chosen, *(random_pattern(draw, 0) for _ in range(EXAMPLES // 4))]:
        assert_same_matches(pattern, [row() for _ in range(200)])


@pytest.mark.parametrize("expressions", FAST_PATTERNS, ids=range(len(FAST_PATTERNS)))
def test_the_patterns_that_have_a_faster_kernel(expressions):
    """Runs of any length start at every place in a block of the kernel."""
    reference = reference_of(splitters=[pre_tokenizers.Split(Regex(each), "isolated") for each in expressions])
    tok, draw = ours_of(reference), random.Random(0)
    units = [*"aaAZsStlLrevd'''  \n\r\t//!_1٣²жЖǅʰ日ぁ・゛\u3040\u3099\u0301\ufe0f\u200d\0\xa0\u3000ſ😀«", "'ll", "'rE"]

    def row():
        pool = draw.sample(units, draw.choice([3, 5, 8, len(units)]))
        return "".join(draw.choice(pool) * draw.choice([1] * 20 + [2, 3, 4, 7, 70]) for _ in range(draw.randrange(40)))

    rows = [row() for _ in range(50 * EXAMPLES)]
    batch = tok(rows, return_offsets=True)
    ours = [words[mask].tolist() for words, mask in zip(batch["word_ids"], batch["attention_mask"], strict=True)]
    assert_rows(rows, ours, [row.word_ids for row in reference.encode_batch(rows)])


@pytest.mark.parametrize("name", ["gpt-oss", "deepseek-v3"])
def test_real_files_have_the_patterns_of_the_faster_kernel(data, name):
    splitters = json.loads((real_folder(data, name) / "tokenizer.json").read_bytes())["pre_tokenizer"]["pretokenizers"]
    assert tuple(step["pattern"]["Regex"] for step in splitters[:-1]) in FAST_PATTERNS


def test_a_long_list_of_words():
    words = [*(f"<extra_id_{number}>" for number in range(1000)), "ab", "a", "abc", *map(chr, range(0x6000, 0x6800))]
    assert_same_matches("|".join(words), ["<extra_id_999><extra_id_1000>", "abc a 日本"])


def test_a_pattern_that_makes_other_engines_backtrack():
    tok = tp.BPETokenizer(BYTES, [], pattern=r"(a|aa)+b|(a*)*c|a")
    assert len(tok.encode("a" * 100_000)) == 100_000


@pytest.mark.parametrize("invert", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split(behavior, invert):
    rows = texts(random.Random(0), 60, (0, 1, 2, 5, 30, 200))
    for pattern in ["a", "é", "aa", "", *map(Regex, [r"[ab]|\s+", "a*", r"\b", EXPRESSIONS["cl100k"]])]:
        splitters = [pre_tokenizers.Split("1", "merged_with_next"), pre_tokenizers.Split(pattern, behavior, invert)]
        reference = reference_of(splitters=splitters)
        assert_same(ours_of(reference), reference, rows)


@pytest.mark.parametrize("content", ["", "é", "more than sixteen bytes"])
def test_replace(content):
    rows = texts(random.Random(0), 60, (0, 1, 2, 5, 30, 200))
    for pattern in ["a", "é", "aa", "", *map(Regex, [r"\s+", "a*", "^|$"])]:
        characters = ["<pad>", *sorted({*"".join(rows), *content})]  # ByteLevel would fail on text put at the start
        reference = tokenizers.Tokenizer(models.BPE({char: number for number, char in enumerate(characters)}, []))
        reference.normalizer = normalizers.Replace(pattern, content)
        reference.decoder = decoders.Sequence([decoders.Replace(pattern, "_"), decoders.Fuse()])
        assert_same(ours_of(reference), reference, rows)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_fast_paths_equal_the_tables(name):
    rows = texts(random.Random(0), 50 * EXAMPLES)
    tokens = ["<unk>", *{row[start : start + size] for row in rows for start in range(9) for size in range(1, 5)}]
    fast, tables = (
        tp.WordTokenizer(tokens, pre_tokenizer={"type": "Split", "pattern": {"Regex": form % EXPRESSIONS[name]}})
        for form in ["%s", "(?:%s)"]
    )
    assert_rows(rows, fast.encode_batch(rows).tolist(), tables.encode_batch(rows).tolist())


@pytest.mark.full
def test_sets_hold_the_characters_that_oniguruma_gives_them():
    draw = random.Random(0)
    rows = ["".join(EVERY_CHARACTER[:0x3400] + draw.sample(EVERY_CHARACTER, 10_000))]
    names = draw.sample([name for name in unicode.facts("regex")["names"] if name.isalnum()], EXAMPLES)
    for pattern in [r"\w", r"[\W]", r"\b", r"\d", r"\s", r"(?i)[^\p{Lu}]", *(rf"\p{{{name}}}" for name in names)]:
        assert_same_matches(pattern, rows)


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")
@pytest.mark.parametrize("route", [tp.export.torchscript, tp.export.program, tp.export.onnx])
def test_exports(route, tmp_path):
    replace = {"type": "Replace", "pattern": {"String": "aa"}, "content": ""}
    tok = tp.WordTokenizer(["<pad>", "<unk>", "111", "1", "a"], pattern=r"\d{1,3}", normalizer=replace)
    route(tok, tmp_path / "file", examples=["1" * 2002, "", "é 11aa11 aaa"])  # it checks the file on these


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "back-reference"),
        (r"(?<n>a)\k<n>", "back-reference"),
        (r"(a)\g<1>", "a call of a group"),
        (r"(?<=ab)c", "lookbehind of more than one character"),
        (r"\X", "grapheme cluster"),
        (r"a\K|b", r"a \\K"),
        (r"(?s).", "options are i, m and x"),
        (r".{30}a", "too large"),
        (r"(a{999}){999}", "too large"),
        (r"(((){99999}a?){99999}){99999}", "too large"),
        ("(" * 2000, "nested too deeply"),
        (r"\p{Klingon}", "Klingon. is not known"),
        (r"[\x80-\xff]", "not UTF-8"),
        *((pattern, "is not valid") for pattern in ["(a", "a)", "[a", "[]", "*a", "[b-a]", r"[a-\d]", "a\\", r"\u12"]),
    ],
    ids=lambda text: text[:20],
)
def test_patterns_that_are_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        tp.BPETokenizer(BYTES, [], pattern=pattern)


@pytest.mark.parametrize("step", [{"pattern": {"Glob": "*"}}, {"pattern": {"String": 1}}, {"behavior": "Joined"}])
def test_settings_that_are_refused(step):
    with pytest.raises(ValueError, match=json.dumps(step).split('"')[1]):
        tp.WordTokenizer(["a"], pre_tokenizer={"type": "Split", "pattern": {"String": "a"}} | step)


def test_escape():
    text = "".join(map(chr, range(128))) + "é\x85"
    for pattern in [re.escape(text), f"(?x){re.escape(text)}", f"[{re.escape(text)}]{{130}}"]:
        assert tp.WordTokenizer(["<unk>", text], pattern=pattern).encode(text * 2) == [1, 1]


@pytest.mark.parametrize(
    "pattern",
    [
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s",
        r"^\w+|\pL{2}?|(?P<n>[\xe9\u{61}b]){1,2}+b|\W$|[[:alpha:]1]+|\p{Script=Han}",
        r"c(?i)ss|[ß]|\p{Lu}t|[^a]b|(?-i:a)+|(?s:..)$",
        r"(?m)^..|.$|\b\w\B.|[]a]+",
    ],
)
def test_tiktokens_syntax(pattern):
    rows = [row for row in texts(random.Random(0), 400, (1, 2, 5, 9)) if row]
    spans = [row.encode() for row in rows]
    pieces = {span[start:end] for span in spans for end in range(len(span) + 1) for start in range(end)}
    ranks = {piece: rank for rank, piece in enumerate(sorted(pieces))}
    theirs = tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    splitter = pre_tokenizers.Split(Regex(from_tiktoken_syntax(pattern)), "removed", invert=True)
    expected = [[ranks[piece.encode()] for piece, _ in splitter.pre_tokenize_str(row)] for row in rows]
    assert_rows(rows, expected, list(map(theirs.encode_ordinary, rows)))
    assert_same_matches(from_tiktoken_syntax(pattern), rows)
