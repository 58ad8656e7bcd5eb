"""The tokenizers of the conformance suite, each with its oracle. A new family adds its cases here."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import oracles
import torch
from hypothesis import strategies as st
from tokenizers import models
from tokenizers.pre_tokenizers import ByteLevel

import tokenpipe as tp
from tokenpipe.tables.patterns import EXPRESSIONS

CORPUS = [
    "the cat sat on the mat, a b c.",
    "It's 3.5 o'clock; (really)! \"Don't\" stop?",
    "ΟΔΟΣ οδος οδοσ Σ ΑΣ. İstanbul i̇stanbul Straße café naïve Ⱥ",
    "日本語 хорошо 😀 достопримечательности a\0 a\0\0 ǅ",
    " ".join("x" * size for size in [7, 8, 9, 15, 16, 17, 63, 64, 65, 256, 257]),
]
FRAGMENTS = [
    *" ".join(CORPUS).split(),
    *"  \t\n\r\x0b\x1c\x85\xa0\u2028\u3000\u200b\ufeff\u0301\xad'.,:\"_-ΣσςA\u212a\U0001d400",
    *[
        "<PAD>",
        "<UNK>",
        "<pad>",
        "[MASK]",
        "[mask]",
        "[PAD]",
        "[",
        "<br />",
        "<BR",
        " />",
        "<x>",
        "<x><y>",
        "y><",
    ],
]


def known_here(char):
    """The shipped tables are Unicode 15.1, and Python's may be older or newer."""
    return unicodedata.category(char) == unicodedata.ucd_3_2_0.category(char) not in ("Cn", "Cs")


def texts(fragments=FRAGMENTS):
    part = st.sampled_from(fragments) | st.sampled_from([" ", " " * 30]) | st.characters().filter(known_here)
    return st.lists(part, max_size=40).map("".join)


@dataclass
class Case:
    name: str
    make: Callable  # options -> tokenizer
    split: Callable  # text -> tokens
    specials: list
    template: tuple = ([], [], [])  # opening, middle, closing
    fragments: list = field(default_factory=lambda: FRAGMENTS)
    sample: list = field(default_factory=lambda: [*CORPUS, "", " ", "the <PAD> [MASK] zebra"])
    has_triton_kernels: bool = True  # without them, that engine runs the definitions

    def __post_init__(self):
        make = self.make

        def keeping_text(**options):
            """As the oracles and the scripted tokenizer do."""
            tok = make(**options)
            tok.parse_special_tokens = bool(tok.parse_special_tokens)
            return tok

        self.make = keeping_text

    @cached_property
    def tok(self):
        return self.make()

    @cached_property
    def scripted(self):
        return torch.jit.script(self.tok)

    def ids(self, text):
        unknown = None if self.tok.on_unknown == "drop" else self.tok.unk_id
        return oracles.ids(self.split(text), self.tok.vocab, self.specials, unknown)

    def row(self, first, second=None, **options):
        template = [self.tok.vocab(tokens) for tokens in self.template]
        return oracles.wrap(self.ids(first), None if second is None else self.ids(second), *template, **options)


def fitted(family, **fixed):
    return lambda **options: family.fit(CORPUS, **fixed | options)


WORD_SPECIALS = ["<PAD>", "<EDGE>", "<UNK>"]
OVERLAPPING = ["<x>", "<x><y>", "y><"]

CASES = [
    Case("words", fitted(tp.WordTokenizer), str.split, WORD_SPECIALS),
    Case(
        "lowercase",
        fitted(tp.WordTokenizer, lowercase=True),
        lambda text: text.lower().split(),
        WORD_SPECIALS,
    ),
    Case("basic_english", fitted(tp.WordTokenizer, split="basic_english"), oracles.basic_english, WORD_SPECIALS),
    Case(
        "parsed_specials",
        fitted(tp.WordTokenizer, split="basic_english", specials=OVERLAPPING, parse_special_tokens=True),
        oracles.with_specials(oracles.basic_english, WORD_SPECIALS + OVERLAPPING),
        WORD_SPECIALS + OVERLAPPING,
    ),
    Case("captions", fitted(tp.CaptionTokenizer, on_unknown="drop"), oracles.caption, ["[PAD]", "[MASK]"]),
]

CHAR_SPECIALS = ["[pad]", "[unk]", "[bos]", "[eos]", "▁", "[cls]", "[sep]", "[mask]"]
CHAR_TEMPLATE = (["[bos]"], ["[sep]"], ["[eos]"])
DNA_SPECIALS = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]"]
DNA_TEMPLATE = (["[BOS]"], ["[SEP]"], ["[SEP]"])
DNA = {
    "fragments": [*"ACGTNacgtnRyU-é", "ACGTTGCA", "acgtACGTAC" * 7, "NNN", "[MASK]", "[SEP]", "<mask>"],
    "sample": ["ACGTGTACNTGCACGGA", "acgtRU", "AéC", "", "A", "AC[MASK]GT", "GATTACA" * 30],
}
# Enough characters that ids need more than a byte.
WIDE_CORPUS = [*CORPUS, "".join(map(chr, [*range(32), *range(0x4E00, 0x4F00)]))]

CASES += [
    Case("characters", fitted(tp.CharTokenizer), list, CHAR_SPECIALS, CHAR_TEMPLATE, [*FRAGMENTS, "▁", "[pad]"]),
    Case(
        "lowercase_characters",
        partial(tp.CharTokenizer.fit, WIDE_CORPUS, lowercase=True, parse_special_tokens=True),
        oracles.with_specials(str.lower, CHAR_SPECIALS),
        CHAR_SPECIALS,
        CHAR_TEMPLATE,
        [*FRAGMENTS, "▁", "[pad]", "一丁"],
    ),
    Case("dna", tp.DNATokenizer, oracles.bases, DNA_SPECIALS, DNA_TEMPLATE, **DNA),
    Case(
        "ambiguous_dna",
        partial(tp.DNATokenizer, ambiguous="N", parse_special_tokens=True, on_unknown="drop"),
        oracles.with_specials(partial(oracles.bases, ambiguous=True), DNA_SPECIALS),
        DNA_SPECIALS,
        DNA_TEMPLATE,
        **DNA,
    ),
    Case("kmers", partial(tp.KmerTokenizer, 3), partial(oracles.kmers, k=3), [], (["<cls>"], ["<eos>"], []), **DNA),
    Case(
        "overlapping_kmers",
        partial(tp.KmerTokenizer, 4, 1),
        partial(oracles.overlapping_kmers, k=4),
        [],
        (["[CLS]"], ["[SEP]"], ["[SEP]"]),
        **DNA,
    ),
]

BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDPIECES = [*BERT_SPECIALS, *"acxtΣ日.,'é", "the", "ca", "caf", "хор", "xxxxxxxxx"]
WORDPIECES += [f"##{piece}" for piece in [*"atxé", "at", "he", "xx", "ошо", "x" * 17]]
MERGES = ["t h", "th e", "Ġ the", "x x", "xx xx", "Ġ Ġ", "a t", "c at", "' s", "Ã ©", "xxxx x", "1 1", ". Ċ", "Ġ c"]
BYTE_TOKENS = [*sorted(ByteLevel.alphabet()), *(merge.replace(" ", "") for merge in MERGES), "<|endoftext|>"]

CASES += [
    Case(
        "wordpiece",
        partial(tp.WordPieceTokenizer, WORDPIECES),
        partial(oracles.wordpieces, vocab=WORDPIECES),
        BERT_SPECIALS,
        (["[CLS]"], ["[SEP]"], ["[SEP]"]),
    ),
    *(
        Case(
            f"bpe_{pattern}",
            partial(tp.BPETokenizer, BYTE_TOKENS, MERGES, pattern=pattern),
            partial(oracles.bpe, expression=EXPRESSIONS[pattern], merges=MERGES),
            [],
            fragments=[*FRAGMENTS, "1111", "'s", "'LL", "<|endoftext|>"],
        )
        for pattern in ["gpt2", "cl100k"]
    ),
]

UNSPLIT = {"pre_tokenizer": {"type": "Metaspace", "split": False}}
LETTER_MERGES = [("t", "h"), ("th", "e"), ("▁", "the"), ("x", "x"), ("xx", "xx"), ("▁", "▁"), ("a", "t"), (".", "▁")]
LETTERS = ["<unk>", "</s>", *"▁acehtx.é日", *map("".join, LETTER_MERGES), *(f"<0x{byte:02X}>" for byte in range(256))]
SCORED = [(token, -3.3 - 0.7 * (number % 7)) for number, token in enumerate(LETTERS[:-256])]
LETTER_IDS = {token: number for number, token in enumerate(LETTERS)}

CASES += [
    Case(
        "character_bpe",
        partial(tp.BPETokenizer, LETTERS, LETTER_MERGES, byte_fallback=True, **UNSPLIT),
        oracles.by_model(models.BPE(LETTER_IDS, LETTER_MERGES, byte_fallback=True)),
        [],
        has_triton_kernels=False,
    ),
    Case(
        "unigram",
        partial(tp.UnigramTokenizer, SCORED, **UNSPLIT),
        oracles.by_model(models.Unigram(SCORED, 0)),
        [],
        has_triton_kernels=False,
    ),
]

GENE_SPECIALS = ["<pad>", "<unk>", "<cls>", "<sep>", "<mask>"]
GENE_TEMPLATE = (["<cls>"], ["<sep>"], ["<sep>"])
GENES = [
    *GENE_SPECIALS,
    "ENSG00000000003",
    "ENSG00000000005",
    "MT-CO1",
    "RP11-34P13.3",
    "HLA-B",
    "Actb",
    "x" * 17 + "1",
]
GENES_AND_PIECES = [*GENES, "cell", "é", "x", "##s", "##1", "##l", "##x", "##-", "##B"]
GENE = {
    "fragments": [*FRAGMENTS, *GENES, *GENES, "cell", "s", "1", "l", "-", "B", "<cell>", "male", "female", "##s"],
    "sample": ["ENSG00000000003 MT-CO1", "RP11-34P13.3\tHLA-B  B", "", "cells Actbl MT-CO11", "<cell> female <pad>"],
}

CASES += [
    Case(
        "genes",
        partial(tp.GeneTokenizer, GENES, annotation_tokens=["<cell>", "male", "B"], medians={"MT-CO1": 0.1}),
        str.split,
        GENE_SPECIALS,
        GENE_TEMPLATE,
        **GENE,
    ),
    Case(
        "genes_and_pieces",
        partial(tp.GeneTokenizer, GENES_AND_PIECES),
        partial(oracles.genes, vocab=GENES_AND_PIECES[len(GENE_SPECIALS) :]),
        GENE_SPECIALS,
        GENE_TEMPLATE,
        **GENE,
    ),
]

TRITON_CASES = [case for case in CASES if case.has_triton_kernels]
