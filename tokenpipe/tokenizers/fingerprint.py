"""What tells whether two tokenizers give a document the same ids."""

import hashlib
import json
from dataclasses import fields

from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options

# The options that shape batches or decoding. So do all of the base class's, but for those that are added below.
_IRRELEVANT = {field.name for field in fields(Options)} - {"parse_special_tokens"} | {
    *["template", "template_types", "trim_offsets", "model_max_length", "chat_template", "decoding"],
    *["expression", "bins", "annotations", "prepend_annotations", "sample_genes", "spread_ties", "include_zeros"],
}


def fingerprint(tokenizer: Tokenizer) -> str:
    """Options at their defaults are left out, so that a release which adds one keeps old fingerprints."""
    spec, defaults = tokenizer._spec, tokenizer.options_class().to_plain()
    facts = {
        "family": tokenizer.family,
        "tokens": spec.tokens,
        "special_ids": sorted(spec.special_ids.values()),
        "unknown": [spec.on_unknown, spec.unknown_id],
        "options": {
            name: value
            for name, value in spec.options.to_plain().items()
            if name not in _IRRELEVANT and value != defaults[name]
        },
    }
    return "sha256:" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
