"""URLs in the place of paths: s3fs against moto."""

import gzip
import io
import json
from collections import Counter

import object_store
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from packed_rows import TOK, listed, packer, real_ids, texts_of, unstacked
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.cli import main

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("cache")]
TEXTS = texts_of(400)
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


@pytest.fixture(scope="module")
def store():
    with object_store.served() as served:
        pq.write_table(pa.table({"text": TEXTS}), table := io.BytesIO(), row_group_size=50)
        files = {"a.jsonl": LINES, "b.jsonl.gz": gzip.compress(LINES), "c.parquet": table.getvalue()}
        files["d.csv"] = "\n".join(["text", *TEXTS]).encode()
        served.files.pipe({f"bucket/raw/{name}": data for name, data in files.items()})
        served.how = {"storage_options": served.options}
        tp.encode_files(
            TOK, "s3://bucket/raw/a.jsonl", "s3://bucket/tokens", field="text", shard_bytes=3000, **served.how
        )
        yield served


def test_the_readers_and_fitting(store):
    assert list(tp.read_texts("s3://bucket/raw/*", "text", **store.how)) == TEXTS * 4
    assert [row["text"] for row in tp.read_rows("s3://bucket/raw/c.parquet", **store.how)] == TEXTS
    fitted = tp.fit_files(tp.WordTokenizer, ["s3://bucket/raw/[bc]*"], field="text", **store.how)
    assert list(fitted.vocab) == list(tp.WordTokenizer.fit(TEXTS * 2).vocab)
    for url in "s3://bucket/none.txt", "s3://bucket/*.txt":
        with pytest.raises(FileNotFoundError, match="s3://bucket/"):
            tp.read_texts(url, **store.how)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_in_workers_and_with_dropped_connections(start, store):
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    stream = tp.TextStream(["s3://bucket/raw/[abc]*"], list, 50, field="text", **store.how)
    store.drops = 2
    assert sorted(row for batch in DataLoader(stream, None, **workers) for row in batch) == sorted(TEXTS * 3)
    dataset = tp.PackedDataset(tp.TokenDataset("s3://bucket/tokens", **store.how), packer(), shuffle=False)
    assert store.drops == 0
    store.drops = 2
    rows = [row for batch in DataLoader(dataset, 9, **workers) for row in unstacked(batch)]
    assert store.drops == 0
    assert listed(rows) == listed(unstacked(packer()(TEXTS)))


def test_a_rank_fetches_only_its_ranges(store):
    store.files.pipe("bucket/large.jsonl", LINES * 250)
    store.gets.clear()
    stream = tp.TextStream(
        "s3://bucket/large.jsonl", len, 99, field="text", rank=1, world_size=4, uneven_ranks=True, **store.how
    )
    assert sum(stream) == pytest.approx(len(TEXTS) * 250 / 4, rel=0.1)
    assert sum(size for _, size in store.gets) < len(LINES) * 250 * 0.4


def test_a_corpus_larger_than_the_cache_is_fetched_once_a_pass(store, cache):
    files = tp.TokenDataset("s3://bucket/tokens", cache_bytes=9000, **store.how)
    with pytest.warns(tp.TokenpipeWarning, match="shards_at_once"):
        tp.PackedDataset(files, packer())
    store.gets.clear()
    ids = []
    for batch in DataLoader(tp.PackedDataset(files, packer(), shards_at_once=2), 4):
        ids += real_ids(unstacked(batch))
    assert sum(path.stat().st_size for path in (cache / "shards").iterdir()) <= 9000
    assert sorted(ids) == sorted(real_ids(unstacked(packer()(TEXTS))))
    assert set(Counter(path for path, _ in store.gets).values()) == {1}


def test_a_damaged_shard_and_a_changed_file_are_noticed(store):
    store.files.copy("bucket/tokens/", "bucket/damaged/", recursive=True)
    data = store.files.cat("bucket/damaged/00000.ids.npy")
    store.files.pipe("bucket/damaged/00000.ids.npy", data[:-2] + b"\7\0")
    with pytest.raises(ValueError, match=r"00000\.ids\.npy is damaged \(its checksum"):
        tp.TokenDataset("s3://bucket/damaged", **store.how)[0]
    for text in "w1 w2", "w3 w4":
        store.files.pipe("bucket/e.txt", text.encode())
        assert real_ids(tp.PackedDataset("s3://bucket/e.txt", packer(), **store.how))[:2] == TOK.encode(text)


@pytest.mark.parametrize("output_format", ["tokenpipe", "megatron"])
def test_an_interrupted_upload_does_not_open_and_is_finished_by_the_same_call(output_format, store):
    def encode():
        options = {"field": "text", "shard_bytes": 9000, "output_format": output_format}
        return tp.encode_files(TOK, "s3://bucket/raw/a.jsonl", out, **options, **store.how)

    out = f"s3://bucket/{output_format}"
    store.refused_upload = "00002.offsets.npy" if output_format == "tokenpipe" else ".bin"
    with pytest.raises(OSError, match=out):
        encode()
    with pytest.raises((ValueError, OSError), match=r"unfinished|No such file"):
        tp.TokenDataset(out, tokenizer=TOK, **store.how)
    store.refused_upload = None
    dataset = encode()
    dataset.verify()
    assert [TOK.decode(row) for row in dataset] == TEXTS


def test_a_tokenizer_and_the_commands(store):
    store.refused_upload = "tokenpipe.json"
    with pytest.raises(OSError, match="s3://bucket/tok"):
        TOK.save_pretrained("s3://bucket/tok", **store.how)
    with pytest.raises(ValueError, match="interrupted"):
        tp.from_pretrained("s3://bucket/tok", **store.how)
    store.refused_upload = None
    TOK.save_pretrained("s3://bucket/tok", **store.how)
    assert tp.from_pretrained("s3://bucket/tok", **store.how).chat_template == TOK.chat_template
    options = [f"--storage-option={name}={value}" for name, value in store.options.items()]
    for command, printed in [
        ("fit s3://bucket/raw/*.csv --field text --kind word --out s3://bucket/cli/tok", "Saved"),
        ("encode s3://bucket/cli/tok s3://bucket/raw/d.csv --field text --out s3://bucket/cli/tokens", "400 documents"),
        ("verify s3://bucket/cli/tokens", "match"),
        ("stats s3://bucket/cli/tok s3://bucket/cli/tokens", "400 documents"),
        ("decode s3://bucket/cli/tok/tokenpipe.json s3://bucket/cli/tokens 1", TEXTS[1]),
    ]:
        assert printed in CliRunner().invoke(main, [*command.split(), *options]).output
