"""The texts of the benchmarks, each as a part to warm on and a part to time."""

import gettext
import os
import re
import sysconfig
import tarfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

import tokenpipe as tp
from tokenpipe.cli.language_model import python_reference

Corpus = tuple[list[str], list[str]]
BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"


def path(name: str) -> Path:
    if not os.environ.get("TOKENPIPE_TEST_DATA"):
        raise SystemExit("Set TOKENPIPE_TEST_DATA to the folder of real files; docs/development.md lists them.")
    return Path(os.environ["TOKENPIPE_TEST_DATA"], name)


def tokenizer_file(name: str) -> str:
    """From the hub; or for a machine without a network, from the folder that TOKENPIPE_PRETRAINED names."""
    folder = os.environ.get("TOKENPIPE_PRETRAINED")
    if not folder:
        return hf_hub_download(name, "tokenizer.json")
    file = Path(folder, name.split("/")[1], "tokenizer.json")
    if not file.is_file():
        raise FileNotFoundError(
            f"{file} is missing. Fetch it: hf download {name} {file.name} --local-dir {file.parent}"
        )
    return str(file)


@cache
def scratch_folder() -> TemporaryDirectory:
    return TemporaryDirectory()


def real_tokenizer_file(name: str) -> str:
    """The tokenizer.json in one of the archives among the real files."""
    with tarfile.open(path(f"tokenizers/{name}.tar.xz")) as archive:
        archive.extractall(scratch_folder().name, filter="data")  # its config names the pad token
    return str(Path(scratch_folder().name, name, "tokenizer.json"))


def prose() -> list[str]:
    """WikiText where the real files are at hand, and else the paragraphs of Python's language reference."""
    return _lines("wikitext2.test.txt") if os.environ.get("TOKENPIPE_TEST_DATA") else python_reference()


def _lines(name: str) -> list[str]:
    return [line for line in tp.read_texts(path(f"text/{name}")) if line.strip()]


def wikitext() -> Corpus:
    """Paragraphs and headings, of 430 bytes on average."""
    return _lines("wikitext2.valid.txt"), _lines("wikitext2.test.txt")


def shakespeare() -> Corpus:
    """Short lines, of 33 bytes on average."""
    lines = _lines("tinyshakespeare.txt")
    return lines[: len(lines) // 2], lines[len(lines) // 2 :]


def udhr(*languages: str) -> Corpus:
    """The two halves of each translation, without the rows that are ASCII."""
    by_language: dict[str, list[str]] = {}
    table = path("text/udhr.tsv")
    for language, text in zip(tp.read_texts(table, 0), tp.read_texts(table, 1), strict=True):
        if not text.isascii() and (not languages or language in languages):
            by_language.setdefault(language, []).append(text)
    texts = by_language.values()
    first_halves = [row for rows in texts for row in rows[: len(rows) // 2]]
    return first_halves, [row for rows in texts for row in rows[len(rows) // 2 :]]


@cache
def python_library() -> Corpus:
    """Code, comments and docstrings between blank lines. The two parts are different modules."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    parts = [re.split(r"\n\s*\n", module.read_text(encoding="utf-8")) for module in modules]
    parts = [[block for block in blocks if len(block) <= 2000] for blocks in parts]
    return [row for rows in parts[::2] for row in rows], [row for rows in parts[1::2] for row in rows]


@cache
def translations(*languages: str) -> Corpus:
    """Django's messages that are not ASCII, five to a row. The two parts have no message in common."""
    messages: dict[str, None] = {}
    for catalogue in sorted(Path(str(files("django"))).rglob("*.mo"), key=lambda file: (file.parts[-3], file)):
        if not languages or catalogue.parts[-3] in languages:
            with catalogue.open("rb") as file:
                texts = vars(gettext.GNUTranslations(file))["_catalog"]
            messages |= dict.fromkeys(text for key, text in texts.items() if key and not text.isascii())
    listed = list(messages)
    rows = [" ".join(listed[start : start + 5]) for start in range(0, len(listed), 5)]
    return rows[::2], rows[1::2]


def installed_code(megabytes: int) -> list[str]:
    """The Python and C++ files of the installed packages, up to this size."""
    texts, left = [], megabytes * 10**6
    for file in sorted(Path(sysconfig.get_path("purelib")).rglob("*")):
        if file.suffix in (".py", ".pyi", ".h") and file.is_file() and left > 0:
            texts.append(file.read_text(encoding="utf-8", errors="replace"))
            left -= len(texts[-1])
    return texts


def english() -> Corpus:
    """All the prose at hand, about 7 MB. Half of it is the installed packages' documentation, with its code."""
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*"))
    manuals = (file for file in files if file.is_file() and (file.suffix in (".md", ".rst") or file.name == "METADATA"))
    paragraphs = (re.split(r"\n\s*\n", file.read_text(encoding="utf-8", errors="replace")) for file in manuals)
    documentation = [*python_reference(), *dict.fromkeys(row for rows in paragraphs for row in rows)]
    return [row for half in [*wikitext(), *shakespeare()] for row in half], documentation


# What a headline figure is a range over.
KINDS = {"WikiText": wikitext, "Python": python_library, "Translations": translations}


def repeated(target: Path, megabytes: int, corpus: Corpus | None = None) -> Path:
    """A large file: a corpus, or else WikiText, over and over."""
    block = "".join(f"{row}\n" for part in corpus or wikitext() for row in part).encode()
    with target.open("wb") as file:
        file.writelines([block] * round(megabytes * 1e6 / len(block)))
    return target
