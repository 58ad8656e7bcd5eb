"""A vocabulary with its options resolved: the roles of special tokens, the steps, and the layout of a batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Optional

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.formats.model_files import LAST_LABEL, WHISPER_START
from tokenpipe.formats.roles import ROLES, usual_token
from tokenpipe.formats.steps import DECODER, NORMALIZER, read_steps
from tokenpipe.layout.layout import Layout, SpecialIds, Templates, need
from tokenpipe.layout.options import CallOptions, check_options
from tokenpipe.layout.template import Template, is_text
from tokenpipe.stages.pipeline import Item, Steps, TemplateProcessing
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tokenizers.languages import language_codes, with_code, with_whisper_prompt
from tokenpipe.tokenizers.options import GUESS, Options
from tokenpipe.tokenizers.templates import given_template
from tokenpipe.vocab import Vocab, freeze
from tokenpipe.vocab.vocab import tokens_of

MOST_UNUSED_IDS = 1 << 20  # each costs as much as a token, so a file of a few bytes could ask for gigabytes


class Target(NamedTuple):
    """How a pretrained encoder-decoder takes the labels of a text."""

    template: Template
    decoder_start: Optional[int]  # None if no model is known
    lacks_language: bool


class Spec:
    """`previous` is kept as the `vocabulary` if it is equal, so that its tables are too."""

    def __init__(self, vocab: Vocab, options: Options, previous: Vocabulary | None = None) -> None:
        freeze(vocab)
        self.vocab = vocab
        self.options: Any = replace(options, **self._guessed_roles(options))
        named = {role: getattr(self.options, f"{role}_token") for role in ROLES}
        self.role_ids = {
            role: None if token is None else self.id_of(token, f"{role}_token") for role, token in named.items()
        }
        vocabulary = self._vocabulary(named)
        self.vocabulary = previous if previous is not None and previous == vocabulary else vocabulary
        if (unused := tokens_of(vocab).rest.count(None)) > MOST_UNUSED_IDS:
            raise ValueError(
                f"The vocabulary leaves {unused:,} ids unused below its largest, {len(vocab) - 1:,}, "
                f"and a tokenizer allows {MOST_UNUSED_IDS:,}. Number the tokens without such gaps."
            )
        self.steps: Steps = self._customized(self.options.steps(self))

    def id_of(self, token: str, what: str) -> int:
        if token not in self.vocab:
            raise ValueError(f"{what} {token!r} is not in the vocabulary. Add it, or name another token.")
        return self.vocab[token]

    def optional(self, *roles: str) -> list[int]:
        """For a template: the id of the first of these roles that has one, or nothing."""
        return [token_id for role in roles if (token_id := self.role_ids[role]) is not None][:1]

    def needed(self, *roles: str) -> list[int]:
        """Like `optional`, but if there is none, a call that adds it is an error."""
        return self.optional(*roles) or [UNKNOWN]

    def template(self) -> TemplateProcessing:
        """The family's, with the ends and the language that the options say."""
        template, code = self.steps.template, self.options.src_lang
        single, pair = (self._finished(items, "src_lang", code) for items in [template.single, template.pair])
        return replace(template, single=single, pair=pair)

    def target(self) -> Target:
        options, special = self.options, self.vocabulary.special_ids
        items = [item for item, _ in self._finished(self.steps.template.single, "tgt_lang", options.tgt_lang)]
        codes, start = language_codes(self.vocabulary), options.decoder_start_id
        has_code = options.tgt_lang is not None or not codes.isdisjoint(items)
        # With `parse_special_tokens`, a text may bring its own code.
        needs_code = has_code or (bool(codes) and not self.vocabulary.parse_special_tokens)
        if items[0] == special.get(WHISPER_START):  # which is no label
            start, items = items[0], items[1:]
        elif start is None and has_code:
            start = LAST_LABEL
        return Target(Template(items, True), start, needs_code and options.tgt_lang is None)

    def _finished(self, items: Sequence[Item], option: str, code: str | None) -> Sequence[Item]:
        items = with_whisper_prompt(items, self.vocabulary, self.options)
        return self._with_ends(with_code(items, self.vocabulary, option, code))

    def layout(self) -> Layout:
        options = CallOptions(*(getattr(self.options, name) for name in CallOptions._fields))
        template = self.template()
        size = self.vocabulary.size
        check_options(options, max(size, *(kind + 1 for _, kind in [*template.single, *template.pair])))
        single, single_types = map(list, zip(*template.single, strict=True))
        pair, pair_types = map(list, zip(*template.pair, strict=True))
        templates = Templates(
            Template(single, True),
            Template(pair, True),
            single_types,
            pair_types,
            template.types_pairs,
            self.options.add_eos is not False,
        )
        padding = {"pad": self.role_ids["eos"]} if self.role_ids["pad"] is None else {}
        special, from_left = SpecialIds(**self.role_ids | padding), options.truncation == "left"
        limit, first_position = self.options.model_max_length, self.options.first_position
        return Layout(options, templates, special, size, limit, from_left, first_position)

    def _customized(self, steps: Steps) -> Steps:
        """The family's steps, with those that the options give in their place."""
        options = self.options
        template = given_template(options, steps.template, partial(self.id_of, what="The template's token"))
        steps = replace(steps, template=template, trim_offsets=options.trim_offsets)
        if options.normalizer is not None:
            normalizers = read_steps(NORMALIZER, options.normalizer)
            for_words = None if steps.word_normalizers is None else normalizers
            steps = replace(steps, normalizers=normalizers, word_normalizers=for_words)
        if options.pre_tokenizer is not None:
            splitters = options.given_splitting()
            steps = replace(steps, pre_tokenizers=splitters, word_normalizers=None)
        return steps if options.decoder is None else replace(steps, decoders=read_steps(DECODER, options.decoder))

    def _with_ends(self, items: Sequence[Item]) -> Sequence[Item]:
        texts = [place for place, (item, _) in enumerate(items) if is_text(item)]
        first, last = texts[0], texts[-1]
        opening = self._end(items[:first], items[first][1], "bos", "cls", "edge")
        closing = self._end(items[last + 1 :], items[last][1], "eos", "sep", "edge")
        return [*opening, *items[first : last + 1], *closing]

    def _end(self, own: Sequence[Item], type_id: int, role: str, *other_roles: str) -> Sequence[Item]:
        wanted = getattr(self.options, f"add_{role}")
        if wanted and not own:
            token_id = next(iter(self.optional(role, *other_roles)), None)
            return [(need(token_id, role, f"add_{role}=True"), type_id)]
        return [] if wanted is False else own

    def _vocabulary(self, named: dict[str, str | None]) -> Vocabulary:
        # Every special token is an added one, which is found in a text before the model sees it.
        options = self.options
        added = {token.content: token for token in options.added_tokens}
        for token in [*named.values(), *options.specials, *(options.named_specials or {}).values()]:
            if token is not None:
                added[token] = replace(added.get(token, options.special(token)), special=True)
        ids = {token: self.id_of(token, "The added or special token") for token in added}
        special_ids = {token: ids[token] for token in added if added[token].special}
        special_ids |= {token: self.id_of(token, "The special token") for token in options.labels()}

        on_unknown = options.on_unknown or ("error" if named["unk"] is None else "unk")
        if on_unknown == "unk":
            need(self.role_ids["unk"], "unk", 'on_unknown="unk"')
        unknown_token = named["unk"] if on_unknown == "unk" else None
        parses = bool(options.parse_special_tokens)
        finds = parses and (options.normalizer is not None or options.pre_tokenizer is not None)
        unknown = on_unknown, unknown_token
        return Vocabulary(self.vocab, list(added.values()), special_ids, parses, *unknown, finds, options.buckets())

    def _guessed_roles(self, options: Options) -> dict[str, Any]:
        open_roles = [role for role in ROLES if getattr(options, f"{role}_token") is GUESS]
        if not open_roles:
            return {}
        bracketed = [token for token in self.vocab if token[:1] in "<["]
        found = {f"{role}_token": usual_token(role, bracketed) for role in open_roles}
        default = self.vocab.get_default_index()
        if "unk" in open_roles and default is not None and 0 <= default < len(self.vocab):
            found["unk_token"] = self.vocab.get_itos()[default]
        return found
