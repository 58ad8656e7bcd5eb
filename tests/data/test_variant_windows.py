import gzip
import math
import pickle
import random

import pysam
import pytest
import torch
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.readers import vcf as vcf_reader

pytestmark = pytest.mark.usefixtures("cache")

CHR1 = "AACCGGTTACgtacGATTRCA"
HEADER = """##fileformat=VCFv4.2
##contig=<ID=chr1>
##contig=<ID=chr2>
##FILTER=<ID=low,Description="">
##INFO=<ID=AF,Number=A,Type=Float,Description="">
##INFO=<ID=AD,Number=R,Type=Integer,Description="">
##INFO=<ID=DP,Number=1,Type=Integer,Description="">
##INFO=<ID=DB,Number=0,Type=Flag,Description="">
##INFO=<ID=SIG,Number=.,Type=String,Description="">
##INFO=<ID=CI,Number=2,Type=Integer,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tsample
"""
SITES = [
    "chr1 5 rs1 G T,GAA 29.5 PASS AF=0.1,0.25;AD=7,8,9;DP=24;DB;SIG=benign,other;CI=-1,2",
    "chr1 7 . TTA T . low .",
    "chr2 1 rs3 T C 3 . AF=.;SIG=pathogenic",
]
FIELDS = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "AF", "AD", "INFO/DP", "DB", "SIG", "CI"]


@pytest.fixture
def fasta(tmp_path):
    (path := tmp_path / "genome.fa").write_text(f">chr1\n{CHR1}\n>chr2\nTGCA\n")
    return path


def write_vcf(folder, sites, header=HEADER):
    lines = ["\t".join([*site.split(), ".", ".", "."][:8]) + "\tGT\t0/1\n" for site in sites]
    (path := folder / "calls.vcf").write_text(header + "".join(lines))
    return path


def pairs(dataset):
    return [(item["reference"], item["alternate"]) for item in dataset]


def test_each_allele_has_an_item_of_the_same_length(fasta, tmp_path):
    dataset = tp.VariantWindows(fasta, write_vcf(tmp_path, SITES), 6)
    assert pairs(dataset) == [("ACCGGT", "ACCTGT"), ("ACCGGT", "ACCGAA"), ("CGGTTA", "CGGTCg"), ("NNNTGC", "NNNCGC")]
    assert (dataset.coordinates(-1), dataset.dropped) == (("chr2", -3, 3), 0)
    assert pairs(pickle.loads(pickle.dumps(dataset))) == pairs(dataset)


def test_an_allele_has_its_own_values(fasta, tmp_path):
    dataset = tp.VariantWindows(fasta, write_vcf(tmp_path, SITES), 4, FIELDS)
    nan = math.nan
    assert repr([[item[field] for field in FIELDS] for item in dataset]) == repr(
        [
            ["chr1", 5, "rs1", "G", "T", 29.5, "PASS", 0.1, 8, 24, True, "benign,other", [-1, 2]],
            ["chr1", 5, "rs1", "G", "GAA", 29.5, "PASS", 0.25, 9, 24, True, "benign,other", [-1, 2]],
            ["chr1", 7, ".", "TTA", "T", nan, "low", nan, nan, nan, False, ".", [nan, nan]],
            ["chr2", 1, "rs3", "T", "C", 3.0, ".", nan, nan, nan, False, "pathogenic", [nan, nan]],
        ]
    )


def test_missing_values_pass_the_default_collation(fasta, tmp_path):
    batches = DataLoader(tp.VariantWindows(fasta, write_vcf(tmp_path, SITES), 4, FIELDS), batch_size=2)
    assert [(batch["ID"], batch["SIG"]) for batch in batches][1] == ([".", "rs3"], [".", "pathogenic"])


def test_numbers_are_those_that_the_file_spells(fasta, tmp_path):
    vcf = write_vcf(tmp_path, ["chr1 5 . G T,A . . AF=1e-60,0.123456789;DP=2148352434;CI=1.5,."])
    items = [[item["AF"], item["DP"], item["CI"]] for item in tp.VariantWindows(fasta, vcf, 4, ["AF", "DP", "CI"])]
    assert repr(items) == "[[1e-60, 2148352434, [1.5, nan]], [0.123456789, 2148352434, [1.5, nan]]]"
    vcf = write_vcf(tmp_path, ["chr1 5 . G T . . END=9"], HEADER.replace("ID=DP", "ID=END"))
    assert tp.VariantWindows(fasta, vcf, 4, "END")[0]["END"] == 9


@pytest.mark.parametrize(
    ("ending", "field", "message"),
    [("benign . .", "QUAL", "QUAL is 'benign'"), (". . DP=high", "DP", "DP is 'high'"), (". . NEW", "NEW", "a flag")],
)
def test_a_value_that_would_be_misread_is_refused_if_it_is_asked_for(fasta, tmp_path, ending, field, message):
    vcf = write_vcf(tmp_path, [f"chr1 5 . G T {ending}"])
    assert len(tp.VariantWindows(fasta, vcf, 4)) == 1
    with pytest.raises(ValueError, match=f"line 13: .*{message}"):
        tp.VariantWindows(fasta, vcf, 4, field)


def test_items_go_into_collators(fasta, tmp_path):
    tok, vcf = tp.DNATokenizer(), write_vcf(tmp_path, SITES)
    dataset = tp.VariantWindows(fasta, vcf, 6, {"label": "DB", "AF": "AF", "ID": "ID"})
    collator = tp.Collate(tok, field="alternate", keep=["AF", "ID"])
    (batch,) = DataLoader(dataset, 4, collate_fn=collator, num_workers=1)
    assert torch.equal(batch["input_ids"], tok([alternate for _, alternate in pairs(dataset)])["input_ids"])
    assert (batch["AF"][1], batch["ID"]) == (0.25, ["rs1", "rs1", ".", "rs3"])
    both = tp.Contrastive(tok, fields=["reference", "alternate"])(list(dataset))
    assert torch.equal(both["alternate_input_ids"], batch["input_ids"])
    labels = tp.Classification(tok, [False, True], field=("reference", "alternate"))(list(dataset))["labels"]
    assert labels.tolist() == [1, 1, 0, 0]


def test_soft_masked_and_ambiguous_bases(fasta, tmp_path):
    vcf = write_vcf(tmp_path, ["chr1 11 . G A", "chr1 1 . a c", "chr1 19 . A T", "chr1 19 . N T"])
    assert pairs(tp.VariantWindows(fasta, vcf, 3)) == [("Cgt", "Cat"), ("NAA", "NCA"), *[("TRC", "TTC")] * 2]


def test_alleles_without_bases_are_left_out_only_when_asked(fasta, tmp_path):
    sites = ["chr1 5 . G *,T . . AF=0.5,0.25", *(f"chr1 5 . G {alt}" for alt in ["<DEL>", ".", "G]chr2:2]", "G."])]
    for site in sites:
        with pytest.raises(ValueError, match=r"line 13: the ALT .* drop_symbolic=True"):
            tp.VariantWindows(fasta, write_vcf(tmp_path, [site]), 4)
    dataset = tp.VariantWindows(fasta, write_vcf(tmp_path, sites), 4, "AF", drop_symbolic=True)
    assert (list(dataset), dataset.dropped) == ([{"reference": "CCGG", "alternate": "CCTG", "AF": 0.25}], 5)


@pytest.mark.parametrize("form", ["gzip", "bgzip", "bcf", "windows", "blocks"])
def test_every_form_of_a_file_gives_the_same(fasta, tmp_path, form, monkeypatch):
    vcf, other = write_vcf(tmp_path, SITES), tmp_path / "other.vcf.gz"
    expected = repr(list(tp.VariantWindows(fasta, vcf, 6, FIELDS)))
    if form == "gzip":
        other.write_bytes(gzip.compress(vcf.read_bytes()))
    elif form == "bgzip":
        pysam.tabix_compress(str(vcf), str(other))
    elif form == "bcf":
        other = tmp_path / "other.bcf"
        with pysam.VariantFile(vcf) as source, pysam.VariantFile(other, "wb", header=source.header) as target:
            for record in source:
                target.write(record)
    elif form == "windows":
        (other := vcf).write_bytes(vcf.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    else:
        other = vcf
        monkeypatch.setattr(vcf_reader, "_LINES_AT_ONCE", 2)
    assert repr(list(tp.VariantWindows(fasta, other, 6, FIELDS))) == expected
    if form in ("gzip", "bgzip", "bcf"):
        other.write_bytes(other.read_bytes()[:-30])
        with pytest.raises(ValueError, match="cut short"):
            tp.VariantWindows(fasta, other, 6)


def test_a_bare_list_of_variants(fasta, tmp_path, capfd):
    (vcf := tmp_path / "list.vcf").write_text("chr1\t5\tx\tG\tT\nchr2\t2\ty\tG\tA\t.\t.\tgene=b\n")
    items = tp.VariantWindows(fasta, vcf, 1, ["ID", "gene"])
    assert [list(item.values()) for item in items] == [["G", "T", "x", "."], ["G", "A", "y", "b"]]
    assert capfd.readouterr().err == ""


def test_a_choice_of_chromosomes(fasta, tmp_path):
    assert len(tp.VariantWindows(fasta, write_vcf(tmp_path, SITES), 4, exclude_chromosomes="chr2")) == 3
    assert len(tp.VariantWindows(fasta, write_vcf(tmp_path, [*SITES, "decoy 1 . A C"]), 4, chromosomes=["chr2"])) == 1


@pytest.mark.parametrize(
    ("site", "options", "message"),
    [
        ("chr1 5 . A T", {}, r"line 13: REF is A at chr1:5, but the genome has G there.*another assembly"),
        ("chr1 5 . N T", {}, "another assembly"),
        ("chr2 4 . AC A", {}, "positions 1 to 4.*another assembly"),
        ("chr2 0 . T A", {}, "positions 1 to 4"),
        ("1 5 . G T", {}, r"no sequence '1'.*\['chr1'\].*Ensembl"),
        ("1 5 . G T", {"chromosomes": "chr1"}, "Ensembl"),
        ("chr1 5e0 . G T", {}, "line 13.*plain digits"),
        ("chr1 5 . G T,C . . AF=0.5", {"fields": "AF"}, "line 13: AF is declared with Number=A"),
        ("chr1 5 . G T,C . . X=1,2", {"fields": "X"}, "Declare it"),
        ("chr1 5 . G T", {"fields": "af"}, r"no field 'af'.*\['AF'"),
        ("chr1 5 . G T", {"fields": {"reference": "REF"}}, "another name"),
        ("chr1 5 . G T", {"chromosomes": "chr2"}, "no alternate allele"),
    ],
)
def test_bad_input_is_named(fasta, tmp_path, site, options, message):
    with pytest.raises(ValueError, match=message):
        tp.VariantWindows(fasta, write_vcf(tmp_path, [site]), 4, **options)


@pytest.mark.parametrize("length", [1, 8, 101])
def test_windows_of_a_real_genome_are_those_of_the_edited_genome(data, tmp_path, length):
    ((name, genome),), draw = tp.read_sequences(data / "dna/MT-human.fa"), random.Random(0)
    genome, edits = genome.upper(), []
    for at in [0, len(genome) - 1, *draw.sample(range(len(genome)), 200)]:
        allele = "".join(draw.choices("ACGT", k=draw.choice([1, 1, 3, 70])))
        edits.append((at, genome[at : at + draw.choice([1, 1, 4, 150])], allele))
    vcf = write_vcf(tmp_path, [f"{name} {at + 1} . {old} {new}" for at, old, new in edits])

    def window(text, at):
        return ("N" * (length // 2) + text + "N" * length)[at : at + length]

    expected = [(window(genome, at), window(genome[:at] + new + genome[at + len(old) :], at)) for at, old, new in edits]
    found = pairs(tp.VariantWindows(data / "dna/MT-human.fa", vcf, length))
    assert [(reference.upper(), alternate.upper()) for reference, alternate in found] == expected
