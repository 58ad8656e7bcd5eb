"""The names that transformers gives to a tokenizer's settings and methods, and what each is here."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tokenpipe.core.checks import check_choice, check_integer, check_names
from tokenpipe.formats.configs import ROLE_KEYS
from tokenpipe.inputs.ids import read_ids, read_lengths
from tokenpipe.layout.ragged_ops import interleave, shorten
from tokenpipe.tokenizers import timing


class Alias(NamedTuple):
    """An attribute that stands for an option. Both functions take the tokenizer first."""

    option: str
    to_option: Callable[[Any, Any], Any]
    read: Callable[[Any], Any]


def _renamed(option: str) -> Alias:
    return Alias(option, lambda _, value: value, lambda tokenizer: getattr(tokenizer, option))


def _id_of(role_key: str) -> Alias:
    def token(tokenizer: Any, token_id: Any) -> str | None:
        if token_id is None:
            return None
        token_id, tokens = check_integer(f"{role_key}_id", token_id), tokenizer.row_encoder.spec.vocabulary.tokens
        if not 0 <= token_id < len(tokens) or tokens[token_id] is None:
            raise ValueError(f"{role_key}_id must be the id of a token in the vocabulary, and {token_id} is not.")
        return tokens[token_id]

    return Alias(role_key, token, lambda tokenizer: getattr(tokenizer, role_key.replace("_token", "_id")))


def _truncation(tokenizer: Any, side: str) -> str:
    """To state the side that it has must not make a tokenizer cut that was told "error" or "none"."""
    check_choice("truncation_side", side, ["right", "left"])
    if side == "left" and (own := tokenizer.truncation).startswith("only_"):
        raise ValueError(
            f'To cut one text on the left, set tok.truncation = "left" and pass truncation="{own}" to a call.'
        )
    return tokenizer.truncation if side == tokenizer.truncation_side else side


ALIASES = {
    **{f"{key}_id": _id_of(key) for key in ROLE_KEYS},
    "truncation_side": Alias("truncation", _truncation, lambda tok: "left" if tok.truncation == "left" else "right"),
    "split_special_tokens": Alias(
        "parse_special_tokens", lambda _, splits: not splits, lambda tok: not tok.parse_special_tokens
    ),
    "add_bos_token": _renamed("add_bos"),
    "add_eos_token": _renamed("add_eos"),
    "additional_special_tokens": _renamed("specials"),
    "extra_special_tokens": _renamed("specials"),
    "do_lower_case": _renamed("lowercase"),
    "tokenize_chinese_chars": _renamed("split_cjk"),
}

# For the names that no option stands for.
ADVICE = {
    "max_len": "Did you mean max_length?",
    "model_input_names": "Use return_token_type_ids and return_special_tokens_mask.",
    "pad_token_type_id": "Padding always has the type id 0.",
    "clean_up_tokenization_spaces": 'Use decoding="tidy" for WordPiece, or else decoder=.',
    "additional_special_tokens_ids": "Use specials, a list of tokens.",
    "extra_special_tokens_ids": "Use specials, a list of tokens.",
    "special_tokens_map": "Use pad_token, eos_token and the like, and specials.",
    "added_tokens_decoder": "Use add_tokens().",
    "legacy": "Use normalizer= and pre_tokenizer=.",
    "stride": "Use overlap.",
    "is_split_into_words": "Leave it out: a row that is a list of strings is read as words.",
    "return_overflowing_tokens": "Use overlap, which may be 0.",
    "return_offsets_mapping": "Use return_offsets.",
    "return_tensors": 'Only a call takes it, and only "pt": a batch is always of PyTorch tensors.',
    "use_fast": "Leave it out: there is one kind of tokenizer.",
    "trust_remote_code": "Leave it out: code from a folder or the hub is never run.",
}


# Methods, and attributes that are only read.
_OURS = {
    "tok(texts)": "encode_plus batch_encode_plus prepare_for_model truncate_sequences set_truncation_and_padding",
    "a collator, such as tp.CausalLM(tok), which takes rows of ids too": "pad",
    "tp.Seq2Seq(tok)": "prepare_seq2seq_batch as_target_tokenizer",
    "tok.decode(tok.convert_tokens_to_ids(tokens))": "convert_tokens_to_string",
    "tok(texts, return_special_tokens_mask=True)": "get_special_tokens_mask",
    "tok(texts, return_token_type_ids=True)": "create_token_type_ids_from_sequences",
    'len(tok.encode(""))': "num_special_tokens_to_add",
    "tok.model_max_length": "max_len_single_sentence max_len_sentences_pair",
    "tok.specials, and tok.pad_token and the like": "all_special_tokens all_special_ids all_special_tokens_extended",
    "tok.added_tokens": "added_tokens_decoder added_tokens_encoder get_added_vocab",
    "tok.language and tok.task": "set_prefix_tokens",
    "tok.chat_template": "get_chat_template",
    "tok.apply_chat_template(messages)": "encode_message_with_chat_template sanitize_control_tokens",
    "tok.save_pretrained(folder)": "save_vocabulary save_chat_templates",
    "tp.from_pretrained(name)": "from_pretrained",
    "the family's fit(texts)": "train_new_from_iterator",
    "tok.pre_tokenizer": "add_prefix_space",
    "tok.normalizer": "strip_accents do_lower_case tokenize_chinese_chars",
}
_INSTEAD = {name: f"Use {ours}." for ours, names in _OURS.items() for name in names.split()}
_ONLY_THEIRS = """
    SPECIAL_TOKENS_ATTRIBUTES add_tokens backend backend_tokenizer build_inputs_with_special_tokens
    can_save_slow_tokenizer chat_control_tokens clean_up_tokenization convert_added_tokens convert_to_native_format
    clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output deprecation_warnings files_loaded
    get_response_parser get_sentinel_token_ids get_sentinel_tokens init_inputs init_kwargs is_fast model name_or_path
    parse_response pretrained_vocab_files_map push_to_hub register_for_auto_class response_template
    slow_tokenizer_class special_tokens_map_extended update_post_processor verbose vocab_file vocab_files_names
"""
_INSTEAD |= {name: f"Use tok.to_transformers().{name}." for name in _ONLY_THEIRS.split()}


def advice_on_missing(name: str) -> str | None:
    """For an attribute that a tokenizer lacks, if transformers' has it."""
    return _INSTEAD.get(name) or ADVICE.get(name)


def advice_on(name: str, options: Any) -> str | None:
    """What to use in the place of this name of transformers', among these `options`."""
    if name in ALIASES and ALIASES[name].option in options:
        return f"Use {ALIASES[name].option}."
    return ADVICE.get(name)


class CTCOutput(dict[str, Any]):
    """As in transformers, its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("text", "char_offsets", "word_offsets"):
            raise AttributeError(name)
        return self.get(name)


class TransformersMethods:
    """The methods of a tokenizer that go by transformers' names."""

    def __len__(self: Any) -> int:
        return self.vocab_size

    def __bool__(self) -> bool:
        """Like any module, also with an empty vocabulary."""
        return True

    def get_vocab(self: Any) -> dict[str, int]:
        """The id of every token, added ones included."""
        return self.vocab.get_stoi()

    def convert_tokens_to_ids(self: Any, tokens: str | Iterable[str]) -> Any:
        """The id of a token, or of each in a list. One that the vocabulary lacks gives `unk_id`, which may be None."""
        if isinstance(tokens, str):
            return self.vocab[tokens] if tokens in self.vocab else self.unk_id  # noqa: SIM401 (a Vocab is no dict)
        if not isinstance(tokens, Iterable):
            raise TypeError(f"A token is a string, not {tokens!r:.60}. For ids, use convert_ids_to_tokens.")
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_ids_to_tokens(self: Any, ids: Any, skip_special_tokens: bool = False) -> Any:
        """The token of an id, or of each in a row."""
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if not isinstance(ids, Iterable):
            return self.vocab.lookup_token(ids)
        skipped = self.row_encoder.spec.vocabulary.special_ids if skip_special_tokens else ()
        return [token for token in self.vocab.lookup_tokens(ids) if token not in skipped]

    def batch_decode(
        self: Any,
        sequences: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        group_tokens: bool = True,
        *,
        output_char_offsets: bool = False,
        output_word_offsets: bool = False,
        output_offsets: bool = False,
        decode_with_timestamps: bool = False,
        lengths: Any = None,
        **options: Any,
    ) -> Any:
        """`decode_batch`. A tokenizer from the folder of a CTC model merges repeats, unless `group_tokens=False`.

        For CTC, `output_char_offsets` and `output_word_offsets` add frames; `lengths` are those of the model's output.
        Whisper's timestamps are left out, unless `decode_with_timestamps`. `output_offsets` adds its segments.
        """
        if clean_up_tokenization_spaces:
            raise ValueError(f"There is no clean_up_tokenization_spaces. {ADVICE['clean_up_tokenization_spaces']}")
        rows = read_ids(sequences)
        rows = rows if lengths is None else shorten(rows, read_lengths(lengths))
        has_frames, skips = output_char_offsets or output_word_offsets, skip_special_tokens
        if has_frames and (self.blank_id is None or options):
            raise ValueError("Offsets in frames need a tokenizer with a blank_token, and the plain output of CTC.")
        if timing.timestamp_ids(self) and not (has_frames or options.get("collapse")):
            check_names(options, ["collapse", "skip_invalid_ids", "stop_at_eos"])
            rows = self.row_encoder.trim(rows, bool(options.get("skip_invalid_ids")), bool(options.get("stop_at_eos")))
            return [_transcript(self, ids, skips, decode_with_timestamps, output_offsets) for ids in rows.tolist()]
        if output_offsets or decode_with_timestamps:
            raise ValueError("Only Whisper's tokenizer has timestamps. For CTC, pass output_word_offsets=True.")
        spaced = rows
        if (has_frames or self.audio is not None) and self.blank_id is not None and "collapse" not in options:
            options["collapse"] = True
            spaced = rows if group_tokens else interleave(rows, self.blank_id, 1)  # no token is next to its like
        texts = self.decode_batch(spaced, skip_special_tokens=skips, **options)
        if not has_frames:
            return texts
        characters = [timing.character_offsets(self, frames, skips, group_tokens) for frames in rows.tolist()]
        output = CTCOutput(text=texts, **{"char_offsets": characters} if output_char_offsets else {})
        output.update({"word_offsets": list(map(timing.word_offsets, characters))} if output_word_offsets else {})
        return output


def _transcript(tokenizer: Any, ids: list[int], skips: bool, with_times: bool, with_segments: bool) -> Any:
    """Of one row of Whisper's ids."""
    spoken, timestamps = timing.without_prompt(tokenizer, ids), timing.timestamp_ids(tokenizer)
    ids = spoken if skips else ids
    if with_times:
        items = timing.timeline(tokenizer, ids, skips)
        text = "".join(item if isinstance(item, str) else f"<|{item:.2f}|>" for item in items)
    else:
        text = tokenizer.decode([token for token in ids if token not in timestamps], skips)
    if not with_segments:
        return text
    return {"text": text, "offsets": timing.segments(timing.timeline(tokenizer, spoken, True))}
