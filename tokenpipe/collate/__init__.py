"""Collators: modules that turn rows into a batch with what to learn from it. One objective a file."""

from tokenpipe.collate import masked_cells, masks  # noqa: F401 (`MaskedLM` finds its subclass for cells)
from tokenpipe.collate.causal_lm import CausalLM
from tokenpipe.collate.chat import Chat
from tokenpipe.collate.collate import Collate
from tokenpipe.collate.ctc import CTC
from tokenpipe.collate.edge_pairs import EdgePairs
from tokenpipe.collate.masked_lm import MaskedLM
from tokenpipe.collate.preference import Preference
from tokenpipe.collate.question_answering import QuestionAnswering
from tokenpipe.collate.seq2seq import Seq2Seq
from tokenpipe.collate.span_corruption import SpanCorruption
from tokenpipe.collate.supervised import Classification, Regression

__all__ = [
    "CTC",
    "CausalLM",
    "Chat",
    "Classification",
    "Collate",
    "EdgePairs",
    "MaskedLM",
    "Preference",
    "QuestionAnswering",
    "Regression",
    "Seq2Seq",
    "SpanCorruption",
    "masks",
]
