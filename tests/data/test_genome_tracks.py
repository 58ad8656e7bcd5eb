"""GenomeWindows with bigWig labels, shifts, splits, several files, regions in memory and .2bit."""

import pickle
from importlib.resources import files

import numpy as np
import pandas as pd
import py2bit
import pyBigWig
import pytest
import torch
from Bio.Seq import reverse_complement
from torch.utils.data import DataLoader

import tokenpipe as tp

pytestmark = pytest.mark.usefixtures("cache")

SEQUENCES = {"chr1": "AACCGGTTACGT", "chr2": "TTGACA"}
TWO_BIT, REAL_TRACK = files("py2bitTest") / "foo.2bit", files("pyBigWigTest") / "test.bw"


def write_fasta(path, sequences):
    path.write_text("".join(f">{name}\n{bases}\n" for name, bases in sequences.items()))
    return path


def write_track(path, values):
    with pyBigWig.open(str(path), "w") as file:
        file.addHeader([(name, len(each)) for name, each in values.items()])
        for name, each in values.items():
            known = np.flatnonzero(~np.isnan(each)).tolist()
            file.addEntries(name, known, values=[float(each[at]) for at in known], span=1)
    return path


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "genome.fa", SEQUENCES)


@pytest.fixture
def track(tmp_path):
    return write_track(tmp_path / "plus.bw", {"chr1": np.arange(12.0), "chr2": [8, np.nan, np.nan, np.nan, 1, 1]})


def labels(*arguments, **options):
    return [item["label"].tolist() for item in tp.GenomeWindows(*arguments, **options)]


def test_labels_for_each_base_or_bin(fasta, track):
    assert labels(fasta, 4, labels=track) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [8, 0, 0, 0]]
    assert labels(fasta, 6, labels=track, bin_size=2, crop=1) == [[[1.5], [3.5]], [[7.5], [9.5]], [[0], [0.5]]]
    assert labels(fasta, 4, bed=[("chr1", 11, 12)], anchor="center", labels=track, missing_label=-1) == [
        [9, 10, 11, -1]
    ]
    (unknown,) = labels(fasta, 6, chromosomes="chr2", labels=track, bin_size=2, missing_label=np.nan)
    np.testing.assert_equal(unknown, [[8], [np.nan], [1]])
    windows = tp.GenomeWindows(fasta, 4, labels=[track])
    assert (windows[0]["label"].shape, windows[0]["label"].dtype) == ((4, 1), torch.float32)
    loader = DataLoader(pickle.loads(pickle.dumps(windows)), 4, num_workers=1)
    assert next(iter(loader))["label"][..., 0].tolist() == labels(fasta, 4, labels=track)


def test_labels_go_into_regression(fasta, track):
    def batch(**options):
        return tp.Regression(tp.DNATokenizer())([tp.GenomeWindows(fasta, 4, **options)[1]])["labels"].tolist()

    assert batch(labels=track) == [[0, 4, 5, 6, 7, 0]]
    assert batch(labels=[track], bin_size=2) == [[[4.5], [6.5]]]
    assert batch(labels=track, crop=1) == [[[5], [6]]]
    with pytest.raises(ValueError, match="cuts it, but not its labels"):
        tp.Regression(tp.DNATokenizer(), max_length=4)([tp.GenomeWindows(fasta, 4, labels=track, bin_size=2)[1]])


def test_labels_follow_the_strand(fasta, track, tmp_path):
    minus = write_track(tmp_path / "minus.bw", {"chr1": -np.arange(12.0)})
    options = {"bed": [("chr1", 0, 4, "+"), ("chr1", 0, 4, "-")], "labels": [track, minus], "bin_size": 2}
    forward, backward = [[0.5, -0.5], [2.5, -2.5]], [[2.5, -2.5], [0.5, -0.5]]
    assert labels(fasta, 4, **options) == [forward, backward]
    assert labels(fasta, 4, reverse_complement=1.0, **options) == [backward, forward]
    assert labels(fasta, 4, strand_pairs=[(0, 1)], **options) == [forward, [[-2.5, 2.5], [-0.5, 0.5]]]


def test_labels_stay_with_their_bases_in_a_real_genome(data, tmp_path):
    ((name, genome),) = tp.read_sequences(fasta := data / "dna/MT-human.fa")
    is_gc = write_track(tmp_path / "gc.bw", {name: [float(base in "GCgc") for base in genome]})
    for item in tp.GenomeWindows(fasta, 200, reverse_complement=0.5, shift=50, labels=is_gc):
        assert torch.equal(item["label"], tp.DNATokenizer().one_hot(item["text"])[0, :, 1:3].sum(1))


def test_a_track_that_another_program_wrote(tmp_path):
    with pyBigWig.open(str(REAL_TRACK)) as file:
        means = file.stats("1", 100, 152, nBins=2, exact=True)
    track = tp.data.tracks.Tracks(str(REAL_TRACK), 26, 0, np.nan, ())
    assert track.labels("1", 100, 152, False)[:, 0].tolist() == pytest.approx(means)


def test_a_track_that_does_not_fit_is_named(fasta, track, tmp_path):
    cut = tmp_path / "cut.bw"
    cut.write_bytes(track.read_bytes()[:-40])
    partial = write_track(tmp_path / "a.bw", {"chr1": np.ones(12)})
    for options, message in [
        ({"labels": partial}, "no sequence 'chr2'.*missing_label=0"),
        ({"labels": write_track(tmp_path / "b.bw", {"1": np.ones(12)}), "missing_label": 0}, "Ensembl"),
        ({"labels": write_track(tmp_path / "c.bw", {"chr1": np.ones(13)})}, "same assembly"),
        ({"labels": cut}, "cut short"),
        ({"labels": fasta}, "not a bigWig"),
        ({"labels": track, "bin_size": 3}, "whole number of bins"),
        ({"labels": track, "strand_pairs": [(0, 1)]}, "from 0 to 0"),
        ({"bin_size": 2}, "labels="),
    ]:
        with pytest.raises(ValueError, match=message):
            tp.GenomeWindows(fasta, 4, **options)
    assert labels(fasta, 6, labels=partial, missing_label=0)[-1] == [0] * 6


def test_a_shift_is_even_and_stays_in_the_sequence(fasta):
    windows = tp.GenomeWindows(fasta, 4, shift=2)
    for index, starts in [(0, range(3)), (1, range(2, 7)), (2, range(6, 9))]:
        assert {windows[index] for _ in range(200)} == {SEQUENCES["chr1"][at : at + 4] for at in starts}
    assert windows.coordinates(1) == ("chr1", 4, 8)


def test_a_shift_follows_the_seed_and_differs_by_worker_epoch_and_rank(fasta):
    def epochs(rank):
        torch.manual_seed(0)
        windows = tp.GenomeWindows(fasta, 4, bed=[("chr1", 4, 8)] * 40, shift=4, rank=rank)
        loader = DataLoader(windows, 20, collate_fn=tuple, num_workers=2)
        return [*loader, *loader]

    assert epochs(0) == epochs(0)
    assert len({*epochs(0), *epochs(1)}) == 8


def test_a_split_by_chromosome(fasta):
    assert list(tp.GenomeWindows(fasta, 6, chromosomes=["chr2"])) == ["TTGACA"]
    assert list(tp.GenomeWindows(fasta, 6, exclude_chromosomes="chr2")) == ["AACCGG", "TTACGT"]
    regions = [("chr1", 0, 2), ("chr2", 0, 2), ("unplaced", 0, 2)]
    assert list(tp.GenomeWindows(fasta, 2, bed=regions, chromosomes="chr2")) == ["TT"]
    for options in [{"chromosomes": [2]}, {"exclude_chromosomes": "2"}]:  # or the test set would be trained on
        with pytest.raises(ValueError, match=r"no sequence '2'.*chr2"):
            tp.GenomeWindows(fasta, 4, **options)


def test_several_files_may_share_names(fasta, tmp_path):
    mouse = write_fasta(tmp_path / "mouse.fa", {"chr2": "GGGGGG", "chrX": "CCCCCC"})
    windows = pickle.loads(pickle.dumps(tp.GenomeWindows([fasta, mouse], 6, exclude_chromosomes="chr1")))
    assert list(windows) == ["TTGACA", "GGGGGG", "CCCCCC"]
    assert [windows.coordinates(at)[0] for at in range(3)] == ["genome.fa:chr2", "mouse.fa:chr2", "chrX"]
    assert list(tp.GenomeWindows(str(tmp_path / "*.fa"), 6, chromosomes="chr2")) == ["TTGACA", "GGGGGG"]
    assert list(tp.GenomeWindows([fasta, mouse], 2, bed=[("mouse.fa:chr2", 0, 2)])) == ["GG"]
    with pytest.raises(ValueError, match="several files have a sequence 'chr2'"):
        tp.GenomeWindows([fasta, mouse], 2, bed=[("chr2", 0, 2)])
    with pytest.raises(ValueError, match="twice"):
        tp.GenomeWindows([fasta, fasta], 2)


def test_regions_in_memory(fasta):
    table = pd.DataFrame({"y": [0.5, 2], "Chromosome": "chr1", "Start": [0, 1], "End": [4, 5], "Strand": ["+", "-"]})
    expected = [{"text": "AACC", "label": 0.5}, {"text": "CGGT", "label": 2}]
    rows = [("chr1", 0, 4, "a", 0.5, "+"), ("chr1", np.int64(1), 5.0, "b", 2, "-")]
    for bed, column in [(table, "y"), (table, 0), (table.to_dict("records"), "y"), (table.itertuples(), "y")]:
        assert list(tp.GenomeWindows(fasta, 4, bed=bed, columns={"label": column})) == expected
    for bed in [rows, iter(rows), pd.DataFrame(rows), np.array(rows, object)]:
        assert list(windows := tp.GenomeWindows(fasta, 4, bed=bed, columns={"label": 4})) == expected
    assert list(tp.GenomeWindows(fasta, 4, bed=map(windows.coordinates, [0, 1]))) == ["AACC", "CGGT"]
    for bed in [[("chr1", -1, 4)], [("chr1", 0.5, 4)], [("chr1", 4)], ("chr1", 0, 4), [("chr1", 0, 13)]]:
        with pytest.raises(ValueError, match="Region 0"):
            tp.GenomeWindows(fasta, 4, bed=bed)


@pytest.mark.parametrize(
    "columns",
    [
        {"chrom": "chr1", "start": 1, "end": 5, "strand": "-", "y": "a"},
        {"#chrom": "chr1", "start": 1, "end": 5, "Strand": "-", "y": "a", "z": "b"},
        {"contig": "chr1", "start": 1, "end": 5, "width": 4, "y": "a", "z": "b", "strand": "-"},
        {"seqnames": "chr1", "start": 2, "end": 5, "width": 4, "strand": "-", "y": "a"},  # R counts from 1
    ],
)
def test_headings_tell_the_strand_and_how_positions_count(fasta, tmp_path, columns):
    table, label = pd.DataFrame([columns]), list(columns).index("y")
    table.to_csv(tmp_path / "regions.csv", index=False)
    table.to_csv(tmp_path / "regions.tsv", index=False, sep="\t")
    for bed in [table, tmp_path / "regions.csv", tmp_path / "regions.tsv"]:
        windows = tp.GenomeWindows(fasta, None, bed=bed, columns={"label": label})
        assert (windows[0], windows.coordinates(0)) == ({"text": "CGGT", "label": "a"}, ("chr1", 1, 5, "-"))


@pytest.mark.parametrize("moves", [{"shift": 1}, {"reverse_complement": 0.5}])
def test_a_column_of_values_for_each_base_cannot_be_moved(fasta, moves):
    def windows(value, **options):
        return tp.GenomeWindows(fasta, 4, bed=[("chr1", 2, 6, value)], columns={"label": 3}, **options)

    for value in [[0, 0, 1, 1], np.zeros((4, 2))]:
        assert windows(value)[0]["label"] is value
        with pytest.raises(ValueError, match="one value for each base"):
            windows(value, **moves)
    assert [windows(value, **moves)[0]["label"] for value in ["open", [0, 1]]] == ["open", [0, 1]]


def test_two_bit_reads_as_in_another_library(tmp_path):
    reference = py2bit.open(str(TWO_BIT), True)
    windows = pickle.loads(pickle.dumps(tp.GenomeWindows(str(TWO_BIT), 13, 5, reverse_complement=1.0)))
    expected = [reverse_complement(reference.sequence(*windows.coordinates(at))) for at in range(len(windows))]
    assert list(windows) == list(DataLoader(windows, None, num_workers=2)) == expected
    assert set("acgtN") <= set("".join(expected))
    whole, cut = TWO_BIT.read_bytes(), tmp_path / "cut.2bit"
    for size in range(len(whole)):
        cut.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            tp.GenomeWindows(cut, 13)


@pytest.mark.parametrize(("own", "other", "script"), [("1", "chr1", "s/^>/>chr/"), ("chr1", "1", "s/^>chr/>/")])
def test_another_naming_comes_with_the_command_that_renames(tmp_path, own, other, script):
    fasta, track = write_fasta(tmp_path / "a.fa", {own: "ACGT"}), write_track(tmp_path / "a.bw", {other: np.ones(4)})
    for options in [{"bed": [(other, 0, 4)]}, {"labels": track}]:
        with pytest.raises(ValueError, match="Ensembl") as error:
            tp.GenomeWindows(fasta, 4, **options)
        assert f"sed '{script}'" in str(error.value)
