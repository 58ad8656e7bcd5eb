"""The files that come with a single-cell model: its vocabulary's folder, medians, aliases and label mappings."""

import math
import os
import re
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from tokenpipe.cells.geneformer import dictionaries_in, read_geneformer
from tokenpipe.core.files import read_json, read_lines
from tokenpipe.formats.configs import ROLE_KEYS, listed_added, read_config
from tokenpipe.formats.description import Description
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.folder import OWN_FILE, read_source
from tokenpipe.formats.hugging_face import OWN_KEY, with_config
from tokenpipe.formats.standard_classes import vocabulary_file
from tokenpipe.formats.tokenizer_json import with_added_tokens
from tokenpipe.vocab import Vocab
from tokenpipe.vocab.pickles import read_pickle

ANNOTATION_FILE = "annotation_tokens.txt"
_GENE_LIKE = re.compile(r"[A-Z][A-Z0-9._-]*")  # nothing else tells an added gene from an added label


def read_gene_folder(folder: Path) -> Description:
    """Like `read_source`, but a bare vocabulary is one of genes."""
    if dictionaries_in(folder):
        return read_geneformer(folder)
    if not (folder / OWN_FILE).is_file() and OWN_KEY not in (config := read_config(folder)):
        return read_gene_files(folder, config)
    description = read_source(folder, {})
    if description.family != "gene":
        raise ValueError(f"{folder} holds a {description.family} tokenizer. Open it with tp.from_pretrained.")
    return description


def read_gene_files(folder: Path, config: dict[str, Any]) -> Description:
    """A vocabulary with the files of transformers beside it."""
    listed = read_annotation_tokens(folder / ANNOTATION_FILE) if (folder / ANNOTATION_FILE).is_file() else []
    with refusing(folder):
        vocab = Vocab.load(vocabulary_file(folder, ["vocab.txt", "vocab.json"]))
        tokens, added = with_added_tokens(vocab, listed_added(config))
        found = with_config(Description("gene", tokens, None, {}), config, only_added=False).options
    options = {name: found[name] for name in [*ROLE_KEYS, "specials", "padding_side", "truncation"] if name in found}
    labels = [entry["content"] for entry in added if not _GENE_LIKE.fullmatch(entry["content"])]
    labels = [token for token in labels if token not in options.values()]
    return Description("gene", tokens, None, options | {"annotation_tokens": list(dict.fromkeys(labels + listed))})


def read_annotation_tokens(source: Any) -> Any:
    """The lines of a file. Anything else is the tokens already, perhaps as pandas holds them."""
    if not isinstance(source, str | os.PathLike):
        return source.tolist() if hasattr(source, "tolist") else source
    return [token for line in read_lines(source, unpack=False) if (token := line.strip())]


def read_medians(source: Any) -> dict[str, float] | None:
    """From a mapping, a .json file or a pickle. NaN, the median of nothing, is no median."""
    if source is None:
        return None
    medians, place = _mapping(source, "medians", "gene id -> median")
    for gene, median in medians.items():
        if not isinstance(gene, str):
            raise TypeError(f"{place}: its keys must be gene ids, which are strings, unlike {gene!r:.60}.")
        is_number = type(median) is float or (isinstance(median, Real) and not isinstance(median, bool))
        if median is not None and not (is_number and (1e-30 < median < 1e30 or median != median)):
            raise ValueError(
                f"{place}: the median of {gene} is {median!r:.60}, not a positive number. Correct or remove it."
            )
    return {str(gene): float(median) for gene, median in medians.items() if median and not math.isnan(median)}


def read_aliases(source: Any) -> dict[str, str | None]:
    """From a mapping, a .json file or a pickle. A table's empty cell, be it None, NaN or "", becomes None."""
    given, place = _mapping(source, "aliases", "symbol -> gene id")
    aliases = {}
    for name, gene in given.items():
        if not (isinstance(gene, str) or is_missing(gene)):
            raise TypeError(f"{place}: {name!r} maps to {gene!r:.60}. It must map to one gene id, or to None.")
        if isinstance(name, str):
            aliases[str(name)] = None if is_missing(gene) else str(gene) or None
        elif not is_missing(name):  # tables of genes list some that have no symbol
            raise TypeError(f"{place}: its keys must be the names of columns, which are strings, unlike {name!r:.60}.")
    return aliases


def is_missing(value: Any) -> bool:
    """pandas has three values for that."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def read_annotations(source: Any) -> dict[str, dict[str, str]] | None:
    """For each name, its label -> token mapping: given as that, as a file, or as None for no renaming."""
    if source is None:
        return None
    if not isinstance(source, Mapping) or not all(isinstance(name, str) for name in source):
        raise TypeError(f'annotations must be a dict such as {{"sex": None, "tissue": mapping}}, not {source!r:.60}.')
    annotations = {}
    for name, given in source.items():
        tokens, place = _mapping({} if given is None else given, f"annotations[{name!r}]", "label -> token")
        for label, token in tokens.items():
            if not isinstance(token, str):
                raise ValueError(f"{place}: {label!r} maps to {token!r:.60}. It must map to a token, as a string.")
        annotations[name] = {str(label): str(token) for label, token in tokens.items()}
    return annotations


def _mapping(source: Any, name: str, what: str) -> tuple[dict[Any, Any], object]:
    """The mapping, and what to call it in an error."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "items"):  # a pandas Series serves too
            raise TypeError(f"{name} must be a {what} mapping or the path of one, not {source!r:.60}.")
        return dict(source.items()), name
    content = read_json(source) if Path(source).suffix.lower() == ".json" else read_pickle(source)
    if not isinstance(content, dict):
        raise ValueError(f"{source} does not hold a {what} mapping. Save one plain dict, as JSON or as a pickle.")
    return content, source
