"""The collators that release a9b3428 added, and the calls whose results must never change.

Run as a program with that release on the path, it writes their fixtures:

    python tests/released_collators.py tests/released/a9b3428-collators
"""

import json
import sys
import warnings
from pathlib import Path

import torch
from released_calls import COUNTS, GENES, LINES, PAIRS, TEXTS, plain, tokenizers

import tokenpipe as tp

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
CHATS = [[{"role": "user", "content": asked}, {"role": "assistant", "content": answer}] for asked, answer in PAIRS]
QUESTION = {"question": "a", "context": "the cat the cafe a dog", "answers": {"text": ["dog"], "answer_start": [19]}}
ARGUMENTS = {
    "chat": [CHATS],
    "packed_chat": [CHATS],
    "additive": [TEXTS],
    "no_mask": [TEXTS],
    "packed_edge_pairs": [TEXTS],
    "preference": [[{"prompt": CHATS[0][:1], "chosen": "sat", "rejected": "the end"}]],
    "collate": [[{"caption": "the cat sat", "number": 3}]],
    "regression": [[{"text": "the cat", "low": "0.5", "high": 2}]],
    "multi_label": [[("the cat", "a|c")]],
    "question_answering": [[QUESTION]],
    "span_corruption": [LINES],
    "masked_windows": [TEXTS],
    "transcripts": [["the cat", "a"]],
    "cell_classes": [torch.tensor(COUNTS), {"type": ["T", "B", "T"]}],
    "cell_numbers": [torch.tensor(COUNTS), {"age": [1, 2, 3]}],
}


def collators():
    toks = tokenizers()
    bpe, pieces, cells = toks["bpe"], toks["wordpiece"], toks["gene"].for_genes(GENES)
    sentinels = tp.WordTokenizer.fit(LINES, specials=["<extra_id_0>", "<extra_id_1>"])
    return {
        "chat": tp.Chat(bpe, "last", chat_template=TEMPLATE, padding_side="left"),
        "packed_chat": tp.Chat(bpe, chat_template=TEMPLATE, pack="best_fit", max_length=56),
        "additive": tp.CausalLM(
            bpe, pack="concat", max_length=4, return_attention_mask="additive", mask_dtype=torch.half
        ),
        "no_mask": tp.CausalLM(bpe, pack="best_fit", max_length=8, return_attention_mask=False),
        "packed_edge_pairs": tp.EdgePairs(toks["word"], pack="concat", max_length=5),
        "preference": tp.Preference(bpe, chat_template=TEMPLATE),
        "collate": tp.Collate(pieces, "caption", "number", max_length=4, overlap=1),
        "regression": tp.Regression(pieces, ["low", "high"]),
        "multi_label": tp.Classification(pieces, ["a", "b", "c"], multi_label=True),
        "question_answering": tp.QuestionAnswering(pieces, max_length=9, overlap=2, return_offsets=True),
        "span_corruption": tp.SpanCorruption(sentinels, 0.3).eval(),
        "masked_windows": tp.MaskedLM(pieces, 0.3, max_length=6, overlap=1, rank=1).eval(),
        "transcripts": tp.CTC(toks["char"]),
        "cell_classes": tp.Classification(cells, ["B", "T"], label_field="type", max_length=4),
        "cell_numbers": tp.Regression(cells, "age"),
    }


def results_of(name, collator):
    """JSON has no infinity, which an additive mask holds."""
    batch = collator(*ARGUMENTS[name])
    return plain({key: value.nan_to_num() if value.is_floating_point() else value for key, value in batch.items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, made = Path(sys.argv[1]), collators()
    folder.mkdir()
    torch.save(made, folder / "collators.pt")
    lines = [f'"{name}": {json.dumps(results_of(name, each), separators=(",", ":"))}' for name, each in made.items()]
    (folder / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
