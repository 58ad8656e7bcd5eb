"""Collators: modules that turn rows into a batch with what to learn from it."""

from tokenpipe.collate import masks
from tokenpipe.collate.collator import Collator
from tokenpipe.collate.objectives.causal_lm import CausalLM
from tokenpipe.collate.objectives.chat import Chat
from tokenpipe.collate.objectives.classification import Classification
from tokenpipe.collate.objectives.collate import Collate
from tokenpipe.collate.objectives.contrastive import Contrastive
from tokenpipe.collate.objectives.ctc import CTC
from tokenpipe.collate.objectives.edge_pairs import EdgePairs
from tokenpipe.collate.objectives.masked_lm import MaskedLM
from tokenpipe.collate.objectives.multiple_choice import MultipleChoice
from tokenpipe.collate.objectives.preference import Preference
from tokenpipe.collate.objectives.question_answering import QuestionAnswering
from tokenpipe.collate.objectives.regression import Regression
from tokenpipe.collate.objectives.seq2seq import Seq2Seq
from tokenpipe.collate.objectives.span_corruption import SpanCorruption

__all__ = [
    "CTC",
    "CausalLM",
    "Chat",
    "Classification",
    "Collate",
    "Collator",
    "Contrastive",
    "EdgePairs",
    "MaskedLM",
    "MultipleChoice",
    "Preference",
    "QuestionAnswering",
    "Regression",
    "Seq2Seq",
    "SpanCorruption",
    "masks",
]
