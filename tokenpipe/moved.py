"""The import paths of earlier releases. Pickles name classes by their path."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

# Old path -> new path, both within the package. None: a pickle holds one, but it is now built anew on loading.
MOVED = {
    "collate.causal_lm.CausalLM": "collate.objectives.causal_lm.CausalLM",
    "collate.chat.Chat": "collate.objectives.chat.Chat",
    "collate.classification.Classification": "collate.objectives.classification.Classification",
    "collate.collate.Collate": "collate.objectives.collate.Collate",
    "collate.ctc.CTC": "collate.objectives.ctc.CTC",
    "collate.edge_pairs.EdgePairs": "collate.objectives.edge_pairs.EdgePairs",
    "collate.masked_lm.MaskedLM": "collate.objectives.masked_lm.MaskedLM",
    "collate.masked_lm._MaskedCells": "collate.objectives.masked_lm.MaskedLM",
    "collate.preference.Preference": "collate.objectives.preference.Preference",
    "collate.question_answering.QuestionAnswering": "collate.objectives.question_answering.QuestionAnswering",
    "collate.seq2seq.Seq2Seq": "collate.objectives.seq2seq.Seq2Seq",
    "collate.span_corruption.SpanCorruption": "collate.objectives.span_corruption.SpanCorruption",
    "collate.supervised.classification.Classification": "collate.objectives.classification.Classification",
    "collate.supervised.regression.Regression": "collate.objectives.regression.Regression",
    "data.contiguous._EpochCounter": None,
    "data.sequences.IndexedFasta": "readers.indexed_fasta.IndexedFasta",
    "data.sequences._Sequences": "readers.sequences._Sequences",
    "data.shards.Part": "data.sharding.Part",
    "data.texts._Texts": "readers.texts._Texts",
    "ops.layout.Layout": None,
    "ops.layout.Template": None,
    "ragged.Ragged": "core.ragged.Ragged",
    "readers.rows.read_rows": "readers.dict_rows.read_rows",
    "tokenizers.annotations.Annotator": None,
    "tokenizers.bpe.BPETokenizer": "tokenizers.families.bpe.BPETokenizer",
    "tokenizers.caption.CaptionTokenizer": "tokenizers.families.caption.CaptionTokenizer",
    "tokenizers.cells.Cells": "cells.cells.Cells",
    "tokenizers.char.CharTokenizer": "tokenizers.families.char.CharTokenizer",
    "tokenizers.columns.MatchReport": "cells.columns.MatchReport",
    "tokenizers.dna.DNATokenizer": "tokenizers.families.dna.DNATokenizer",
    "tokenizers.gene.GeneTokenizer": "cells.gene.GeneTokenizer",
    "tokenizers.kmer.KmerTokenizer": "tokenizers.families.kmer.KmerTokenizer",
    "tokenizers.request.Request": None,
    "tokenizers.word.WordTokenizer": "tokenizers.families.word.WordTokenizer",
    "tokenizers.wordpiece.WordPieceTokenizer": "tokenizers.families.wordpiece.WordPieceTokenizer",
}


class Discarded:
    def __new__(cls, *fields: Any) -> "Discarded":
        return super().__new__(cls)


def moved_name(module: str, name: str) -> Any:
    """A module's `__getattr__`, for the names that it once had."""
    old = f"{module}.{name}".removeprefix("tokenpipe.")
    if old not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if (new := MOVED[old]) is None:
        return Discarded
    home, _, name = new.rpartition(".")
    return getattr(import_module(f"tokenpipe.{home}"), name)


class _OldModules(MetaPathFinder, Loader):
    """Python asks this finder last, so only for modules that are gone."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_old = any(f"tokenpipe.{old}".startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = lambda name: moved_name(module.__name__, name)


sys.meta_path.append(_OldModules())
