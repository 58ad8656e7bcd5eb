"""What tells whether two tokenizers give a document the same ids."""

import hashlib
import json
from dataclasses import fields
from typing import Any

from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options

# Of the options that all families have, only these change ids, besides those that the facts below cover.
_IRRELEVANT = {field.name for field in fields(Options)} - {
    "parse_special_tokens",
    "added_tokens",
    "normalizer",
    "pre_tokenizer",
}
# These were False by default, and are now unset. Token files from then still fit a tokenizer with default options.
_EARLIER_DEFAULTS = {"rna": False, "match_case": False}


def fingerprint(tokenizer: Tokenizer, **changes: Any) -> str:
    """Options at their defaults are left out, so that a release which adds one keeps old fingerprints."""
    spec, defaults = tokenizer.row_encoder.spec, tokenizer.options_class().to_plain()
    options = spec.options.to_plain() | changes
    for each in [options, defaults]:  # unset gives the ids of False
        each["parse_special_tokens"] = bool(each["parse_special_tokens"])
    facts = {
        "family": tokenizer.family,
        "tokens": spec.vocabulary.tokens,
        "special_ids": sorted(spec.vocabulary.special_ids.values()),
        "unknown": [spec.vocabulary.on_unknown, spec.vocabulary.unknown_id],
        "options": {
            name: value
            for name, value in options.items()
            if name not in [*_IRRELEVANT, *spec.options.same_ids]
            and value not in (defaults[name], _EARLIER_DEFAULTS.get(name, defaults[name]))
        },
    }
    return "sha256:" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
