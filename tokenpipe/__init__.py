"""Tokenizers that are PyTorch modules."""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenpipe import moved  # noqa: F401 (it registers the old import paths)

if TYPE_CHECKING:
    from tokenpipe import export
    from tokenpipe.cells import GeneTokenizer
    from tokenpipe.cells.medians import gene_medians
    from tokenpipe.collate import (
        CTC,
        CausalLM,
        Chat,
        Classification,
        Collate,
        Collator,
        Contrastive,
        EdgePairs,
        MaskedLM,
        MultipleChoice,
        Preference,
        QuestionAnswering,
        Regression,
        Seq2Seq,
        SpanCorruption,
        masks,
    )
    from tokenpipe.core.notices import TokenpipeWarning
    from tokenpipe.core.ragged import Ragged
    from tokenpipe.corpus import encode_files, fit_files
    from tokenpipe.data import (
        CellDataset,
        ContiguousBatches,
        DeviceLoader,
        GenomeWindows,
        Mixture,
        PackedDataset,
        TextStream,
        TokenBudgetSampler,
        TokenDataset,
        VariantWindows,
    )
    from tokenpipe.engines.choice import engine
    from tokenpipe.inputs.words import Words
    from tokenpipe.pretrained import from_pretrained, from_transformers
    from tokenpipe.readers import read_rows, read_sequences, read_texts
    from tokenpipe.tokenizers import (
        BPETokenizer,
        CaptionTokenizer,
        CharTokenizer,
        DNATokenizer,
        KmerTokenizer,
        Tokenizer,
        UnigramTokenizer,
        WordPieceTokenizer,
        WordTokenizer,
    )
    from tokenpipe.vocab import Vocab, build_vocab_from_iterator
else:
    # Names are loaded on first use, so that `tokenpipe --help` does not wait for torch.

    def __getattr__(name: str) -> object:
        if name == "export":
            return import_module("tokenpipe.export")
        if name in __all__:
            for home in [
                "tokenizers",
                "core.ragged",
                "core.notices",
                "vocab",
                "inputs.words",
                "engines.choice",
                "pretrained",
                "cells.medians",
                "readers",
                "collate",
                "data",
                "corpus",
            ]:
                if name in vars(module := import_module(f"tokenpipe.{home}")):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'tokenpipe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING", "import_module", "moved"})


__all__ = [
    "CTC",
    "BPETokenizer",
    "CaptionTokenizer",
    "CausalLM",
    "CellDataset",
    "CharTokenizer",
    "Chat",
    "Classification",
    "Collate",
    "Collator",
    "ContiguousBatches",
    "Contrastive",
    "DNATokenizer",
    "DeviceLoader",
    "EdgePairs",
    "GeneTokenizer",
    "GenomeWindows",
    "KmerTokenizer",
    "MaskedLM",
    "Mixture",
    "MultipleChoice",
    "PackedDataset",
    "Preference",
    "QuestionAnswering",
    "Ragged",
    "Regression",
    "Seq2Seq",
    "SpanCorruption",
    "TextStream",
    "TokenBudgetSampler",
    "TokenDataset",
    "Tokenizer",
    "TokenpipeWarning",
    "UnigramTokenizer",
    "VariantWindows",
    "Vocab",
    "WordPieceTokenizer",
    "WordTokenizer",
    "Words",
    "build_vocab_from_iterator",
    "encode_files",
    "engine",
    "export",
    "fit_files",
    "from_pretrained",
    "from_transformers",
    "gene_medians",
    "masks",
    "read_rows",
    "read_sequences",
    "read_texts",
]
