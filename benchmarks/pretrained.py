"""The tokenizers of today's models against the Rust libraries."""

from functools import partial

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.harness import Table, cores

ARCHIVES = {"Llama 3": "llama3", "Qwen 3": "qwen3", "gpt-oss": "gpt-oss", "DeepSeek V3": "deepseek-v3"}
ARCHIVES |= {"Llama 2": "llama2", "Gemma 3": "gemma3"}


def tokenizer_files() -> dict[str, str]:
    files = {label: corpora.real_tokenizer_file(name) for label, name in ARCHIVES.items()}
    return files | {"XLM-R": corpora.tokenizer_file("FacebookAI/xlm-roberta-base")}


def main() -> None:
    table = Table("Pretrained tokenizers")
    with cores(1):
        for label, path in tokenizer_files().items():
            # Some peers cannot add special tokens, and others cannot leave them out.
            ours = partial(tp.from_pretrained, path, add_special_tokens=False, padding_side="right")
            pad_id = ours().pad_id
            makers = {
                name: partial(make, peers.without_template(path), pad_id) for name, make in peers.QUICKEST.items()
            }
            for name in ["Python", "Translations"]:
                table.race(f"{label}, {name}", {"tokenpipe": ours} | makers, corpora.KINDS[name](), 256)
