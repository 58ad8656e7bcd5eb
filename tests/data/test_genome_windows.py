import copy
import gzip
import lzma
import os
import pickle
import random
import textwrap
import tracemalloc

import pysam
import pytest
import torch
from Bio import SeqIO
from Bio.Seq import reverse_complement
from hypothesis import given, settings
from hypothesis import strategies as st
from limits import full_disk
from torch.utils.data import DataLoader

from tokenpipe.data import GenomeWindows

FASTA = ">chr1 the first\nAACCG\nGTTac\ngt\n>chr2\nNNNnA\nCGTA\n"
WINDOWS = ["AACC", "GGTT", "acgt", "NNNn", "ACGT"]
BED = "chr1\t1\t10\ta name\t0\t+\nchr1\t0\t4\tb\t0\t-\nchr2\t5\t9\tc\t0\t.\n"


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture
def fasta(tmp_path):
    return write(tmp_path / "genome.fa", FASTA)


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def bgzip(path):
    pysam.tabix_compress(str(path), f"{path}.gz")
    return path.with_name(f"{path.name}.gz")


def random_genome(path, size):
    bases = "".join(random.Random(0).choices("ACGT", k=size))
    write(path, ">chr1\n" + "".join(f"{bases[at : at + 60]}\n" for at in range(0, size, 60)))
    return bases


def test_windows_tile_each_sequence_and_leave_the_tail(fasta):
    windows = GenomeWindows(fasta, 4)
    assert list(windows) == WINDOWS
    assert type(windows[0]) is str
    assert windows.coordinates(2) == ("chr1", 8, 12)
    assert windows.coordinates(-1) == windows.coordinates(torch.tensor(4)) == ("chr2", 4, 8)
    for index in 5, -6:
        with pytest.raises(IndexError, match="there are 5"):
            windows[index]


@pytest.mark.filterwarnings("ignore:.*give no window")
@settings(deadline=None, max_examples=300)
@given(
    sequences=st.lists(st.lists(st.text("ACgtNn", max_size=5), max_size=6), max_size=3),
    width=st.none() | st.integers(1, 7),
    ends=st.lists(st.sampled_from(["\n", "\r\n", " \n", "\n\n", "\r\n\r\n"]), min_size=1, max_size=3),
    length=st.integers(1, 6),
    stride=st.integers(1, 7),
    max_n=st.sampled_from([0, 0.3, 0.5, 1]),
)
def test_any_layout_equals_slicing(cache, sequences, width, ends, length, stride, max_n):
    lines, expected = [], []
    for number, pieces in enumerate([*sequences, ["ACGTAC"]]):
        name, bases = f"s{number}", "".join(pieces)
        wrapped = [bases[at : at + width] for at in range(0, len(bases), width)] if width else pieces
        lines += [f">{name}", *wrapped]
        for start in range(0, len(bases) - length + 1, stride):
            window = bases[start : start + length]
            if window.upper().count("N") / length <= max_n:
                expected.append(((name, start, start + length), window))
    text = "".join(line + ends[number % len(ends)] for number, line in enumerate(lines))
    windows = GenomeWindows(write(cache / f"{hash(text)}.fa", text), length, stride, max_n=max_n, drop_short=True)
    assert [(windows.coordinates(i), windows[i]) for i in range(len(windows))] == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FASTA,
        "# a comment\n" + FASTA,
        FASTA.rstrip(),
        FASTA.replace("\n", "\r"),
        FASTA.replace("gt\n", "gt\n;x\n"),
    ],
)
def test_fasta_as_people_save_it(fasta, text):
    assert list(GenomeWindows(write(fasta, text), 4)) == WINDOWS


@pytest.mark.parametrize(
    "lines",
    ["TGGC\nACCTC", "ACGT\nAGG \nCCTG\n", "TACC\nGTT\r\nAGTG\nCT\n", "TG\r\nTC\nGG", "CC\r\nACA\nTT\r\n"],
)
def test_lines_that_are_even_only_in_bytes(fasta, lines):
    assert "".join(GenomeWindows(write(fasta, f">a\n{lines}"), 1)) == "".join(lines.split())


def test_a_regular_file_is_not_copied(fasta, cache):
    before = set(cache.rglob("*.fa"))
    assert list(GenomeWindows(fasta, 4)) == list(GenomeWindows(bgzip(fasta), 4)) == WINDOWS
    assert set(cache.rglob("*.fa")) == before


def test_short_sequences_are_reported(fasta):
    with pytest.raises(ValueError, match=r"1 of 2 sequences are shorter .* chr2:0-9"):
        GenomeWindows(fasta, 10)
    assert list(GenomeWindows(fasta, 10, drop_short=True)) == ["AACCGGTTac"]
    with pytest.raises(ValueError, match=r"genome\.fa: the longest .* 12 bases"):
        GenomeWindows(fasta, 13)


def test_gaps_are_skipped_across_a_long_sequence(fasta):
    size, gap = 2**20 - 30, 100
    write(fasta, f">a\n{'A' * size}{'N' * gap}{'C' * size}\n")
    windows = GenomeWindows(fasta, 10, stride=1, max_n=0.5)
    assert len(windows) == 2 * (size - 4)
    assert [windows[size - 5], windows[size - 4]] == ["AAAAANNNNN", "NNNNNCCCCC"]
    with pytest.raises(ValueError, match="every window has more N"):
        GenomeWindows(write(fasta, ">a\nNNNA\n"), 4, max_n=0.5)


@pytest.mark.parametrize("max_n", [1, 0.5])
def test_memory_does_not_grow_with_the_windows(fasta, max_n):
    GenomeWindows(fasta, 4)  # imports are not what is measured
    write(fasta, ">a\n" + f"{'ACGT' * 250}\n" * 20_000)
    tracemalloc.start()
    windows = GenomeWindows(fasta, 100, stride=1, max_n=max_n)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(windows) == 20_000_000 - 99
    assert peak < 8_000_000


def test_reverse_complement_equals_biopython(fasta):
    bases = "ACGTRYKMSWBDHVNUacgtrykmswbdhvnu-"
    windows = GenomeWindows(write(fasta, f">a\n{bases}\n"), len(bases), reverse_complement=1)
    assert windows[0] == reverse_complement(bases)


def test_reverse_complement_draws_from_torch(fasta):
    def draws(probability):
        windows = GenomeWindows(fasta, 4, reverse_complement=probability)
        torch.manual_seed(0)
        return [windows[0] for _ in range(400)]

    assert draws(0.25) == draws(0.25)
    assert 70 < draws(0.25).count("GGTT") < 130
    assert set(draws(0)) == {"AACC"}
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())


@pytest.mark.parametrize(
    "text",
    [
        BED,
        "\ufeff" + BED.replace("\n", "\r\n\r\n"),
        "# note\nbrowser hide all\ntrack name=x\n" + BED,
        "Chrom\tStart\tEnd\tName\tScore\tStrand\n" + BED + "\t\t\t\n",
        BED.replace("a name", "a").replace("\t", "  "),
        BED.replace("\t", ","),
        BED.replace("\t", ";").replace("chr1", '"chr1"'),
        gzip.compress(BED.encode(), mtime=0),
    ],
    ids=["clean", "windows", "track", "header", "spaces", "commas", "quotes", "gzip"],
)
def test_bed_regions_and_strands(fasta, text):
    windows = GenomeWindows(fasta, 4, bed=write(fasta.with_suffix(".bed"), text))
    assert list(windows) == ["ACCG", "GTTa", "GGTT", "CGTA"]
    assert [windows.coordinates(i) for i in (1, 2, 3)] == [
        ("chr1", 5, 9, "+"),
        ("chr1", 0, 4, "-"),
        ("chr2", 5, 9, "."),
    ]


@pytest.mark.parametrize("separator", "\t ,")
@pytest.mark.parametrize("name", ['"peak', '"', '"a"b', "5'\"", '"peak"'])
def test_a_quote_in_a_name_does_not_swallow_the_strand(fasta, name, separator):
    bed = write(fasta.with_suffix(".bed"), separator.join(["chr1", "0", "4", name, "0", "-"]))
    assert GenomeWindows(fasta, 4, bed=bed).coordinates(0) == ("chr1", 0, 4, "-")


@pytest.mark.parametrize("separator", "\t ,")
def test_cells_quoted_as_r_writes_them(fasta, separator):
    bed = write(fasta.with_suffix(".bed"), separator.join(['"chr1"', "0", "4", '"a, b"', "0", '"-"']))
    assert GenomeWindows(fasta, 4, bed=bed).coordinates(0) == ("chr1", 0, 4, "-")


def test_flipping_a_minus_region_gives_the_plus_strand(fasta):
    bed = write(fasta.with_suffix(".bed"), BED)
    assert GenomeWindows(fasta, 4, bed=bed, reverse_complement=1)[2] == "AACC"


PEAKS = "chr1\t4\t6\ta b\t1\t+\nchr1\t0\t1\tc\t2\t-\nchr2\t8\t9\td\t3\t.\nchr1\t3\t3\te\t4\t\n"


def test_a_window_centred_on_each_region_keeps_its_columns(fasta):
    bed = write(fasta.with_name("peaks.bed"), PEAKS)
    peaks = GenomeWindows(fasta, 6, bed=bed, anchor="center", columns={"label": 4, "both": [3, 5]})
    assert [item["text"] for item in peaks] == ["CCGGTT", "GTTNNN", "CGTANN", "AACCGG"]
    assert pickle.loads(pickle.dumps(peaks))[0] == {"text": "CCGGTT", "label": "1", "both": ["a b", "+"]}
    assert (peaks[3]["both"], peaks.coordinates(1)) == (["e", ""], ("chr1", -3, 3, "-"))
    assert GenomeWindows(fasta, 15, bed=bed, anchor="center")[0] == "NNAACCGGTTacgtN"
    few = GenomeWindows(fasta, 6, bed=bed, anchor="center", columns={"label": 4}, max_n=0.4)
    assert [item["label"] for item in few] == ["1", "3", "4"]
    tiles = GenomeWindows(fasta, 1, bed=bed, columns={"label": 4}, drop_short=True)
    assert [item["label"] for item in tiles] == ["1", "1", "2", "3"]


def test_whole_regions(fasta):
    bed = write(fasta.with_name("peaks.bed"), PEAKS)
    assert list(GenomeWindows(fasta, None, bed=bed)) == ["GG", "T", "A", ""]
    assert list(GenomeWindows(fasta, None)) == ["AACCGGTTacgt", "NNNnACGTA"]
    assert list(GenomeWindows(fasta, None, max_n=0.4)) == ["AACCGGTTacgt"]
    with pytest.raises(ValueError, match="line 1: there is no column 6"):
        GenomeWindows(fasta, None, bed=bed, columns={"label": 6})
    targets = GenomeWindows(fasta, None, bed=write(bed, "chr1\t0\t2\t0\t1\t1\n"), columns={"label": range(3, 6)})
    assert list(targets) == [{"text": "AA", "label": ["0", "1", "1"]}]


def test_ranks_that_share_a_seed_flip_other_windows(fasta):
    def draws(rank):
        windows = pickle.loads(pickle.dumps(GenomeWindows(fasta, 4, reverse_complement=0.25, rank=rank)))
        torch.manual_seed(0)
        return tuple(windows[0] for _ in range(200))

    found = [draws(rank) for rank in [None, 0, 1, 2]]
    assert (found[0], len(set(found))) == (found[1], 3)
    assert all(30 < each.count("GGTT") < 70 for each in found)


def test_short_regions_are_reported(fasta):
    bed = write(fasta.with_suffix(".bed"), "chr1\t0\t3\nchr1\t2\t6\ttrain\n")
    with pytest.raises(ValueError, match=r'1 of 2 regions are shorter .* chr1:0-3.*anchor="center".*drop_short=True'):
        GenomeWindows(fasta, 4, bed=bed)
    windows = GenomeWindows(fasta, 4, bed=bed, drop_short=True)
    assert (list(windows), windows.coordinates(0)) == (["CCGG"], ("chr1", 2, 6))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1\t0\t4", r"no sequence '1'; its nearest names are \['chr1'"),
        ("chr1\t0\t13", "chr1 has 12 bases"),
        ("chr1\t8\t2", "is after the end"),
        ("chr1\t-1\t4", "whole numbers"),
        ("chr1\t0\t1,000", "whole numbers"),
        ("chr1\t0\t1e-05", "whole numbers"),
        ("chr1\t4", "whole numbers"),
        ("My peaks", "if the line is a title"),
        ("chr1\t0\t4\ta\t0\t-1", "the strand"),
    ],
)
def test_a_bad_bed_line_is_named(fasta, line, message):
    with pytest.raises(ValueError, match=rf"genome\.bed, line 4: .*{message}"):
        GenomeWindows(fasta, 4, bed=write(fasta.with_suffix(".bed"), BED + line))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.fa.gz", gzip.compress(FASTA.encode(), mtime=0), "bgzip"),
        ("a.fa.xz", lzma.compress(FASTA.encode()), "bgzip"),
        ("a.fa", FASTA + FASTA, "chr1.* a name of its own"),
        ("a.fa", "\ufeff" + FASTA + FASTA, "chr1.* a name of its own"),
        ("a.fa", ">\nACGT\n", "no name"),
        ("a.fa", "", "no bases"),
        ("a.fa.gz", "", "0 bytes"),
        ("a.fa", FASTA.encode("utf-16-le"), "UTF-16"),
        ("a.fa", "<html>\n", "line 1"),
    ],
    ids=["gzip", "xz", "repeated", "repeated-bom", "unnamed", "empty", "empty-gzip", "utf-16", "html"],
)
def test_a_bad_genome_is_named(tmp_path, name, content, message):
    for _ in range(2):  # a failure leaves no index to be trusted
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            GenomeWindows(write(tmp_path / name, content), 4)


@pytest.mark.parametrize("cut", [28, 40, 10_000], ids=["end-marker", "checksum", "block"])
def test_a_truncated_bgzip_is_named(fasta, cut):
    random_genome(fasta, 200_000)
    packed = bgzip(fasta)
    with pytest.raises(ValueError, match=r"genome\.fa\.gz.*cut short"):
        GenomeWindows(write(packed, packed.read_bytes()[:-cut]), 4)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"length": 0}, ValueError),
        ({"length": 4.0}, TypeError),
        ({"stride": -1}, ValueError),
        ({"reverse_complement": True}, TypeError),
        ({"reverse_complement": float("nan")}, ValueError),
        ({"max_n": 50}, ValueError),
        ({"anchor": "middle"}, ValueError),
        ({"anchor": "center", "length": None}, ValueError),
        ({"stride": 2, "anchor": "center"}, ValueError),
        ({"stride": 2, "length": None}, ValueError),
        ({"columns": {"label": 3}}, ValueError),
        ({"columns": {"text": 3}, "bed": "a.bed"}, ValueError),
        ({"columns": {"label": "score"}, "bed": "a.bed"}, TypeError),
    ],
)
def test_a_bad_option_is_named(fasta, options, error):
    with pytest.raises(error, match=next(iter(options))):
        GenomeWindows(fasta, **{"length": 4, **options})


def test_nothing_is_written_beside_the_genome(fasta):
    fasta.parent.chmod(0o555)
    try:
        assert list(GenomeWindows(fasta, 4)) == WINDOWS
        assert list(fasta.parent.iterdir()) == [fasta]
    finally:
        fasta.parent.chmod(0o755)


def test_a_cache_that_cannot_be_written_is_named(fasta, monkeypatch):
    with full_disk(0), pytest.raises(OSError, match=r"index of .*genome\.fa cannot be written.*XDG_CACHE_HOME"):
        GenomeWindows(fasta, 4)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(fasta))  # a file stops even root, as permissions would not
    with pytest.raises(OSError, match=r"cannot be written to .*\.cache.*Set XDG_CACHE_HOME"):
        GenomeWindows(fasta, 4)


def test_a_stale_index_is_not_trusted(fasta):
    pysam.faidx(str(fasta))
    pickled = pickle.dumps(GenomeWindows(fasta, 4))
    os.utime(write(fasta, ">other\nTTTTGGGG\n"), (0, 0))  # older than every index
    assert list(GenomeWindows(fasta, 4)) == ["TTTT", "GGGG"]
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickled)[0]


def test_a_copy_works_from_another_folder(fasta, monkeypatch):
    monkeypatch.chdir(fasta.parent)
    windows = GenomeWindows(fasta.name, 4)
    monkeypatch.chdir(fasta.parent.parent)
    assert list(copy.deepcopy(windows)) == WINDOWS


@pytest.mark.parametrize(
    ("method", "pack"), [("fork", str), ("fork", bgzip), pytest.param("spawn", bgzip, marks=pytest.mark.full)]
)
def test_workers_after_use_in_the_parent(fasta, method, pack):
    bases = random_genome(fasta, 300_000)
    windows = GenomeWindows(pack(fasta), 100)
    assert windows[0] == bases[:100]
    loader = DataLoader(windows, 50, collate_fn="".join, num_workers=2, multiprocessing_context=method)
    assert "".join(loader) == bases
    assert windows[1500] == bases[150_000:150_100]


@pytest.mark.parametrize("pack", [str, bgzip])
@pytest.mark.parametrize("name", ["GCF_001457455.1_NCTC11397_genomic.fna.gz", "KK037166.fna.gz"])
def test_real_genomes_read_as_in_htslib(data, fasta, name, pack):
    write(fasta, gzip.decompress((data / "dna" / name).read_bytes()))
    with pysam.FastaFile(str(fasta)) as reference:
        [sequence], [size] = reference.references, reference.lengths
        every = [reference.fetch(sequence, start, start + 1000) for start in range(0, size - 999, 777)]
    assert list(GenomeWindows(pack(fasta), 1000, 777, max_n=0.1)) == [
        window for window in every if window.upper().count("N") <= 100
    ]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("width", [1, 7, 60])
def test_long_windows_up_to_the_last_base(tmp_path, line_end, width):
    draw = random.Random(width)
    sequences = ["".join(draw.choices("ACGTn", k=size)) for size in [4200, 4211]]
    lines = [line for n, bases in enumerate(sequences) for line in [f">{n}", *textwrap.wrap(bases, width)]]
    (path := tmp_path / "long.fa").write_bytes(line_end.join(lines).encode())
    windows = GenomeWindows(path, 4000, 1)
    assert list(windows) == [bases[at : at + 4000] for bases in sequences for at in range(len(bases) - 3999)]
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(ValueError, match="has changed"):
        windows[-1]


def test_a_real_file_of_many_sequences(data):
    path = data / "dna/biopython/ls_orchid.fasta"
    with path.open() as file:
        expected = [(record.id, record.seq[:500]) for record in SeqIO.parse(file, "fasta")]
    windows = GenomeWindows(path, 500)
    assert [(windows.coordinates(i)[0], windows[i]) for i in range(len(windows))] == expected


def test_positions_that_were_written_as_floats_and_a_short_scaffold(tmp_path):
    (fasta := tmp_path / "long.fa").write_text(">a\n" + "ACGT" * 50_000 + "\n>scaffold\nAC\n")
    assert len(GenomeWindows(fasta, 1000)) == 200
    (bed := tmp_path / "r.bed").write_text("a\t1e+05\t2e+05\na\t10.0\t1.200000000000000000e+01\n")
    windows = GenomeWindows(fasta, None, bed=bed)
    assert [windows.coordinates(at) for at in range(2)] == [("a", 100_000, 200_000), ("a", 10, 12)]
    for rounded in "1.2346e+05", "1E+05", "2.5":
        bed.write_text(f"a\t0\t{rounded}\n")
        with pytest.raises(ValueError, match="plain digits"):
            GenomeWindows(fasta, None, bed=bed)
