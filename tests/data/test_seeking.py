"""A stream reads little to resume, and a rank parses only its own share."""

import gzip
import json
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packed_rows import TOK, listed, packer, texts_of, write_lines

import tokenpipe as tp
from tokenpipe.readers import chunks

TEXTS = texts_of(3000, 6)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr("tokenpipe.data.sources._CHUNK_BYTES", 1000)


@pytest.fixture
def parsed(monkeypatch):
    """The lines that were parsed."""
    lines, parse = [], chunks._documents
    monkeypatch.setattr(chunks, "_documents", lambda reader, some: lines.extend(some) or parse(reader, some))
    return lines


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_ranges_of_bytes_give_the_lines_of_the_file(name, ending, tmp_path):
    texts = [*TEXTS[:200], "", "é" * 1500, "x\u2028y", *TEXTS[:99]]
    lines = texts if name == "a.txt" else [" ", *(json.dumps(text, ensure_ascii=False) for text in texts)]
    (tmp_path / name).write_bytes(("\ufeff" + ending.join(lines)).encode())
    assert next(iter(tp.TextStream(tmp_path / name, list, 999))) == texts


@pytest.mark.parametrize("bad", [b'"a", "b"', b"[1", b"7", b'"\\ud800"', b'"\xff"'])
def test_a_bad_line_is_named(bad, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", TEXTS[:300])
    path.write_bytes(path.read_bytes() + bad + b'\n"c"\n')
    with pytest.raises(ValueError, match=r"a\.jsonl, line 301"):
        list(tp.TextStream(path, list, 9))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize("steps", [None, 1])
def test_a_rank_parses_only_its_own_share(name, steps, parsed, tmp_path):
    data = write_lines(tmp_path / "a.jsonl", TEXTS).read_bytes()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(data))
    options = {"world_size": 8, "uneven_ranks": True, "steps_per_epoch": steps}
    rows = [
        row
        for rank in range(8)
        for batch in tp.TextStream(tmp_path / name, list, 375, rank=rank, **options)
        for row in batch
    ]
    assert len(parsed) <= len(TEXTS) * (1 if steps is None else 1.2)
    assert steps or sorted(rows) == sorted(TEXTS)


@pytest.mark.parametrize("buffer", [0, 50])
@pytest.mark.parametrize("pack", [None, "concat", "best_fit"])
@pytest.mark.parametrize("kind", ["jsonl", "gz", "parquet", "tokens", "mixture"])
def test_it_resumes_by_seeking(kind, pack, buffer, parsed, tmp_path):
    source = path = write_lines(tmp_path / "a.jsonl", TEXTS)
    if kind == "gz":
        source = [tmp_path / f"{number}.jsonl.gz" for number in range(10)]
        for number, file in enumerate(source):
            file.write_bytes(gzip.compress(b"".join(path.read_bytes().splitlines(True)[number::10])))
    elif kind == "parquet":
        pq.write_table(pa.table({"text": TEXTS}), source := tmp_path / "a.parquet", row_group_size=100)
    elif kind != "jsonl":
        source = tp.encode_files(TOK, path, tmp_path / "tokens", shard_bytes=9000)
        source = source if kind == "tokens" else tp.Mixture([path, source, TEXTS[:5]], [3, 2, 1])

    def batches():
        collator = packer(pack, 4) if pack else tp.CausalLM(TOK)
        return iter(tp.TextStream(source, collator, 50, shuffle_buffer=buffer, seed=1, steps_per_epoch=999))

    first = batches()
    for skipped in 7, 40, 30:
        list(islice(first, skipped))
        state, expected, second = first.state_dict(), listed(islice(first, 12)), batches()
        parsed.clear()
        second.load_state_dict(state)
        found = listed(islice(second, 1))
        assert len(parsed) < 1200
        assert found + listed(islice(second, 11)) == expected
