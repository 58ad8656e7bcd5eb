"""The tokenizers of models of DNA. Most are classes in a folder's own code, with no file for their vocabulary.

That code is never run here. So each class's rules are written out, and a config that contradicts them is refused.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokenpipe.formats import configs
from tokenpipe.formats.configs import Config, content_of
from tokenpipe.formats.description import Description
from tokenpipe.formats.templates import FIRST, SECOND
from tokenpipe.tables.alphabets import BASES, every_kmer
from tokenpipe.tables.merges import byte_alphabet

SPECIAL_TOKENS = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]"]
_HYENA_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ["pad", "unk", "bos", "cls", "sep", "mask"]}
_EVO_SIZE, _EVO_SPECIALS = 512, {"eos_token": "<eos>", "pad_token": "<pad>"}  # the bytes 0 and 1
_EVO_TYPES = re.compile("stripedhyena|evo", re.IGNORECASE)
_MARKER = re.compile(r"<.+>|\[.+\]")


def read_dna_class(folder: Path, config: Config) -> tuple[Description, Config] | None:
    """Also returns the config with the class's defaults. None if it names no such class."""
    code = config.get("auto_map")
    code = code.get("AutoTokenizer") if isinstance(code, dict) else code
    in_code = code[0].rpartition(".")[2] if isinstance(code, list) and code and isinstance(code[0], str) else None
    read = _CLASSES.get(configs.name_of(config | {"tokenizer_class": config.get("tokenizer_class") or in_code}) or "")
    if read is None or (found := read(folder, config)) is None:
        return None
    tokens = found[0].tokens
    for entry in configs.listed_added(found[1]):
        if entry["id"] < len(tokens) and tokens[entry["id"]] != entry["content"]:
            raise ValueError(
                f"its config gives {entry['content']!r} the id {entry['id']}, which is {tokens[entry['id']]!r} in the "
                "published class, so its code was changed. Pass its tokens to tp.DNATokenizer(vocab=[...])."
            )
    return found


def _hyena(folder: Path, config: Config, fold_case: bool) -> tuple[Description, Config]:
    """Caduceus took HyenaDNA's tokenizer, and added that it puts a text in capitals."""
    config = _HYENA_ROLES | {"eos_token": "[SEP]", "padding_side": "left"} | config
    end = content_of(config["sep_token"])
    options = {"fold_case": fold_case, "rna": False, "template": [FIRST, end, SECOND, end]}
    return Description("dna", [*SPECIAL_TOKENS, *config.get("characters", "ACGTN")], None, options), config


def _evo(folder: Path, config: Config) -> tuple[Description, Config] | None:
    """An id is a byte of UTF-8. Other models call their class ByteTokenizer too, and number the bytes otherwise."""
    named = [content_of(config.get(key)) for key in configs.ROLE_KEYS]
    is_other = not _EVO_TYPES.search(config.get("model_type", "evo")) or any(folder.glob("*vocab*"))
    if is_other or any(token not in (None, "\0", "\1") for token in named):
        return None
    letters = byte_alphabet()
    tokens = [*_EVO_SPECIALS.values(), *letters[2:], *(f"<unused{at}>" for at in range(len(letters), _EVO_SIZE))]
    options: dict[str, Any] = {"fold_case": False, "rna": False, "template": [FIRST, SECOND]}
    options |= {"normalizer": [{"type": "ByteLevel"}], "decoder": [{"type": "ByteLevel"}]}
    added = {key: entry for key, entry in config.get("added_tokens_decoder", {}).items() if key not in ("0", "1")}
    roles = dict.fromkeys(configs.ROLE_KEYS) | _EVO_SPECIALS
    return Description("dna", tokens, None, options), config | roles | {"added_tokens_decoder": added}


def as_kmers(tokens: list[str | None], template: list[str]) -> Description | None:
    """The Nucleotide Transformer names ESM's class, which takes the longest token at each place.

    If the tokens are every k-mer and the single bases, that is to read k-mers side by side.
    """
    markers = [token for token in tokens if token and _MARKER.fullmatch(token)]
    others = {token for token in tokens if token} - set(markers)
    k = max(map(len, others), default=0)
    if k < 2 or len(others) < 4**k or others - {"N"} != {*every_kmer(k), *BASES}:
        return None
    options = {"k": k, "stride": None, "fold_case": False, "rna": False, "fuse_unknown": True}
    return Description("kmer", tokens, None, options | {"template": template, "specials": markers})


_CLASSES: dict[str, Callable[[Path, Config], tuple[Description, Config] | None]] = {
    "hyenadna": partial(_hyena, fold_case=False),
    "caduceus": partial(_hyena, fold_case=True),
    "byte": _evo,
}
