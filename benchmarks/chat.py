"""`Chat` on a model's own template, against transformers on the same template with the assistant's turns marked."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import Batch, Table, cores, race

MESSAGES, BATCH = 4, 32  # of a conversation, and conversations in a batch


def conversations(texts: list[str]) -> list[list[dict[str, str]]]:
    messages = [{"role": ["user", "assistant"][at % 2], "content": text.strip()} for at, text in enumerate(texts)]
    return [messages[start : start + MESSAGES] for start in range(0, len(messages) - MESSAGES + 1, MESSAGES)]


def with_transformers(folder: str, template: str, pad_id: int) -> Callable[[Any], Batch]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, model_max_length=10**6, padding_side="right")
    tokenizer.pad_token_id = pad_id
    options = {"padding": True, "return_tensors": "np", "return_assistant_tokens_mask": True}

    def run(rows: Any) -> Batch:
        arrays = tokenizer.apply_chat_template(rows, chat_template=template, **options)
        ids, mask, learnt = (torch.as_tensor(arrays[key]) for key in ["input_ids", "attention_mask", "assistant_masks"])
        return {"input_ids": ids, "attention_mask": mask.bool(), "labels": ids.masked_fill(learnt == 0, -100)}

    return run


def without_newlines(newline: int, batch: Batch) -> Batch:
    """Marked templates also learn the newline after an end marker."""
    return batch | {"labels": batch["labels"].masked_fill(batch["labels"] == newline, -100)}


def main() -> None:
    table = Table(f"Chat, in batches of {BATCH} conversations")
    llama, qwen = (str(Path(corpora.real_tokenizer_file(name)).parent) for name in ["llama3", "qwen3"])
    models = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "llama3_1": llama, "qwen2_5": qwen}
    with cores(1):
        for name, folder in models.items():
            plain, marked = (
                corpora.path(f"chat_templates/{name}{end}.jinja").read_text("utf-8") for end in ["", ".marked"]
            )
            tok = tp.from_pretrained(folder)
            makers = {
                "tokenpipe": lambda folder=folder, plain=plain: tp.Chat(
                    tp.from_pretrained(folder), chat_template=plain
                ),
                "transformers": partial(with_transformers, folder, marked, tok.pad_id),
            }
            for label, read in {"WikiText": corpora.wikitext, "Shakespeare": corpora.shakespeare}.items():
                corpus = (rows[: 16 * MESSAGES * BATCH] for rows in read())
                inputs, compared = dict.fromkeys(makers, conversations), partial(without_newlines, tok.encode("\n")[-1])
                table.row(f"{name}, {label}", race(makers, *corpus, MESSAGES * BATCH, inputs, compared=compared))
