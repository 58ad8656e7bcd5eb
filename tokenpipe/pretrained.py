"""Opening a saved tokenizer, or one of transformers', whatever its family."""

import json
from typing import Any

from tokenpipe.cells import GeneTokenizer
from tokenpipe.cells.files import read_gene_files
from tokenpipe.cells.geneformer import dictionaries_in, read_geneformer
from tokenpipe.core.files import StrPath
from tokenpipe.core.storage.urls import StorageOptions, as_path, is_url
from tokenpipe.formats.configs import NAMED_KEY, ROLE_KEYS, name_of
from tokenpipe.formats.description import Description
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.folder import read_source
from tokenpipe.formats.hub import known_folder, local_path
from tokenpipe.formats.hugging_face import OWN_KEY, from_hugging_face
from tokenpipe.formats.model_files import LANGUAGE_CLASSES, model_options, read_model_config
from tokenpipe.formats.object_stores import downloaded
from tokenpipe.formats.standard_files import tokenizer_json
from tokenpipe.tokenizers import (
    BPETokenizer,
    CaptionTokenizer,
    CharTokenizer,
    DNATokenizer,
    KmerTokenizer,
    UnigramTokenizer,
    WordPieceTokenizer,
    WordTokenizer,
)
from tokenpipe.tokenizers.attributes import refuse_if_ignored
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.saving import contents_of, vocab_of
from tokenpipe.tokenizers.spec import Spec

_CLASSES: list[type[Tokenizer]] = [
    WordTokenizer,
    CaptionTokenizer,
    CharTokenizer,
    DNATokenizer,
    KmerTokenizer,
    WordPieceTokenizer,
    BPETokenizer,
    UnigramTokenizer,
    GeneTokenizer,
]
FAMILIES = {family.family: family for family in _CLASSES}


def from_pretrained(
    source: StrPath,
    *,
    subfolder: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: StrPath | None = None,
    local_files_only: bool = False,
    force_download: bool = False,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Any:
    """The tokenizer in a folder, a tokenizer.json, a SentencePiece model, or on the Hugging Face hub.

    `options` replace the saved ones. The other arguments say where the files are, as in transformers.
    `source` may also be a URL of fsspec, with its `storage_options`.
    """
    if is_url(source):
        if revision not in (None, "main"):
            raise ValueError(f"{source} is a URL, which has no revision={revision!r}. Leave revision out.")
        url = as_path(source, storage_options)
        with downloaded(url / subfolder if subfolder else url) as path:
            return from_pretrained(path, **options)
    path = local_path(
        as_path(source) if str(source).startswith("file://") else source,
        subfolder or "",
        revision,
        token=token,
        cache_dir=cache_dir,
        local_files_only=local_files_only,
        force_download=force_download,
    )
    if dictionaries_in(path):
        return _build(read_geneformer(path), source, options)
    return _build(read_source(path, {"GeneTokenizer": read_gene_files}, _tokenizer_json), source, options)


def from_transformers(tokenizer: Any, **options: Any) -> Any:
    """The equal of a tokenizer of transformers, or of `tokenizers`."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    source = type(tokenizer).__name__
    if not hasattr(backend, "to_str"):
        raise TypeError(f"{source} is not backed by `tokenizers`. Pass its vocabulary to one of tokenpipe's classes.")
    config = {} if backend is tokenizer else _config_of(tokenizer)
    description = from_hugging_face(json.loads(backend.to_str()), config, source)
    if config and OWN_KEY not in config:  # its steps are as its class built them, so the class adds only these options
        folder, name = known_folder(str(tokenizer.name_or_path)), name_of({"tokenizer_class": source})
        _, tokens, _, found = description
        found |= model_options(read_model_config(folder) if folder else {}, name, tokens, found)
        if name in LANGUAGE_CLASSES:
            found |= {key: getattr(tokenizer, key, None) for key in ["src_lang", "tgt_lang", "language", "task"]}
    return _build(description, source, options)


def _config_of(tokenizer: Any) -> dict[str, Any]:
    names = [*ROLE_KEYS, "padding_side", "truncation_side", "model_max_length", "model_input_names", "chat_template"]
    config = {name: getattr(tokenizer, name) for name in names} | {NAMED_KEY: tokenizer.special_tokens_map}
    return config | {key: value for key, value in tokenizer.init_kwargs.items() if key == OWN_KEY}


def _tokenizer_json(description: Description) -> dict[str, Any]:
    """As `save_pretrained` writes it."""
    options = FAMILIES[description.family].options_class.of(description.options)
    return tokenizer_json(contents_of(description.family, Spec(options.extended(vocab_of(description)), options)))[0]


def _build(description: Description, source: object, options: dict[str, Any]) -> Tokenizer:
    if description.family not in FAMILIES:
        raise ValueError(f"{source} holds a tokenizer of the unknown family {description.family!r}. Upgrade tokenpipe.")
    family = FAMILIES[description.family]
    family.options_class.check_names(options)
    with refusing(f"{source} with {options!r:.200}" if options else source):
        tokenizer = family(
            vocab=vocab_of(description),
            **description.options | family.options_class.completed(description.options, options),
        )
    for name in options:
        refuse_if_ignored(name, tokenizer.row_encoder.spec.options)
    return tokenizer
