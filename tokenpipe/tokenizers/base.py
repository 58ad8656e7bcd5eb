"""What every tokenizer offers. The work is done by its row encoder, and a family only says what its steps are."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Optional, Union

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tokenpipe.chat.messages import is_conversation
from tokenpipe.core.checks import check_flag, check_names
from tokenpipe.core.files import StrPath
from tokenpipe.core.ragged import Ragged
from tokenpipe.formats.folder import OWN_FILE, write_folder
from tokenpipe.formats.standard_files import Contents, as_transformers, standard_files
from tokenpipe.layout.batch import assemble, batch_matrices, in_windows, to_batch, unpadded_matrix
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.options import OVERRIDABLE, Overrides, overrides
from tokenpipe.layout.rows import copied, shorten
from tokenpipe.stages.decoders.stream import DecodeStream
from tokenpipe.tokenizers.chats import ChatEncoder, read_conversations, template_variables
from tokenpipe.tokenizers.device import CPU, deliver
from tokenpipe.tokenizers.display import TokenDisplay, display_conversation, display_tokens
from tokenpipe.tokenizers.rows import read_ids, read_lengths, read_row_of_ids, text_column, unzip
from tokenpipe.tokenizers.saving import SerializableModule, description_of
from tokenpipe.tokenizers.text_encoder import OWN_OPTIONS, TextEncoder
from tokenpipe.tokenizers.transformers_names import (
    TransformersMethods,
    check_return_tensors,
    read_padding,
    read_truncation,
)

_BATCH_OPTIONS = frozenset(name for name in OVERRIDABLE if name.startswith(("pad", "return_")))
_NOT_FOR_LISTS = _BATCH_OPTIONS | {"dtype"}


class Tokenizer(TransformersMethods, SerializableModule):
    """The base of all families: text in, a dict of tensors out."""

    input_kind = "text"

    vocab_size: int
    pad_id: Optional[int]
    unk_id: Optional[int]
    bos_id: Optional[int]
    eos_id: Optional[int]
    cls_id: Optional[int]
    sep_id: Optional[int]
    mask_id: Optional[int]
    edge_id: Optional[int]
    blank_id: Optional[int]

    def forward(
        self,
        texts: list[str],
        pairs: Optional[list[str]] = None,
        max_length: Optional[int] = None,
        padding: Union[str, bool, None] = None,
        pad_to_multiple_of: Optional[int] = None,
        padding_side: Optional[str] = None,
        truncation: Union[str, bool, None] = None,
        dtype: Optional[torch.dtype] = None,
        add_special_tokens: Optional[bool] = None,
        spaces: Optional[int] = None,
        return_offsets: Optional[bool] = None,
        return_special_tokens_mask: Optional[bool] = None,
        return_token_type_ids: Optional[bool] = None,
        overlap: Optional[int] = None,
        return_sequence_ids: Optional[bool] = None,
        return_position_ids: Optional[bool] = None,
        parse_special_tokens: Optional[bool] = None,
        return_tensors: Optional[str] = None,
    ) -> dict[str, Tensor]:
        """A padded batch. Pass the options by name; None means the tokenizer's own setting."""
        cut: Optional[str] = None
        if truncation is not None:
            cut, max_length = read_truncation(truncation, max_length, self.row_encoder.layout)
        if return_tensors is not None:
            check_return_tensors(return_tensors)
        given = (
            max_length,
            None if padding is None else read_padding(padding),
            pad_to_multiple_of,
            padding_side,
            cut,
            dtype,
            add_special_tokens,
            spaces,
            return_offsets,
            return_special_tokens_mask,
            return_token_type_ids,
            overlap,
            return_sequence_ids,
            return_position_ids,
        )
        if not torch.jit.is_scripting():
            if is_dynamo_compiling():
                return self._compiled(texts, pairs, given, parse_special_tokens)
            encoder = (
                self.row_encoder if parse_special_tokens is None else self.row_encoder.parsing(parse_special_tokens)
            )
            device = self.output_device()
            if pairs is None and type(texts) is list and device is CPU:
                batch = encoder.fused(given, batch_matrices)(texts)
                if batch is not None:
                    return batch
            return deliver(to_batch(encoder.read(*unzip(text_column(texts), pairs), given, device, False)), device)
        self._check_parsing(parse_special_tokens)
        device = self.output_device()
        return deliver(to_batch(self.row_encoder.read(texts, pairs, given, device, False)), device)

    @torch.jit.export
    def forward_bytes(
        self,
        values: Tensor,
        offsets: Tensor,
        pair_values: Optional[Tensor] = None,
        pair_offsets: Optional[Tensor] = None,
        max_length: Optional[int] = None,
        padding: Union[str, bool, None] = None,
        pad_to_multiple_of: Optional[int] = None,
        padding_side: Optional[str] = None,
        truncation: Union[str, bool, None] = None,
        dtype: Optional[torch.dtype] = None,
        add_special_tokens: Optional[bool] = None,
        spaces: Optional[int] = None,
        return_offsets: Optional[bool] = None,
        return_special_tokens_mask: Optional[bool] = None,
        return_token_type_ids: Optional[bool] = None,
        overlap: Optional[int] = None,
        return_sequence_ids: Optional[bool] = None,
        return_position_ids: Optional[bool] = None,
        parse_special_tokens: Optional[bool] = None,
        return_tensors: Optional[str] = None,
    ) -> dict[str, Tensor]:
        """`forward` for the two tensors of a `Ragged` text."""
        cut: Optional[str] = None
        if truncation is not None:
            cut, max_length = read_truncation(truncation, max_length, self.row_encoder.layout)
        if return_tensors is not None:
            check_return_tensors(return_tensors)
        given = (
            max_length,
            None if padding is None else read_padding(padding),
            pad_to_multiple_of,
            padding_side,
            cut,
            dtype,
            add_special_tokens,
            spaces,
            return_offsets,
            return_special_tokens_mask,
            return_token_type_ids,
            overlap,
            return_sequence_ids,
            return_position_ids,
        )
        pair: Optional[Ragged] = None
        if pair_values is not None and pair_offsets is not None:
            pair = Ragged(pair_values, pair_offsets)
        elif pair_values is not None or pair_offsets is not None:
            raise ValueError("Pairs need both pair_values and pair_offsets.")
        if not torch.jit.is_scripting():
            if is_dynamo_compiling():
                return self._compiled(Ragged(values, offsets), pair, given, parse_special_tokens)
            if parse_special_tokens is not None:
                return Tokenizer.forward(self, Ragged(values, offsets), pair, *given, parse_special_tokens)  # type: ignore[arg-type]
        self._check_parsing(parse_special_tokens)
        device = self.output_device()
        return deliver(to_batch(self.row_encoder.read_bytes(Ragged(values, offsets), pair, given, device)), device)

    def encode(self, text: Any, pair: Any = None, **options: Any) -> Any:
        """The ids of one text, with its special tokens and cut to `max_length`.

        A list; or with `return_tensors="pt"`, a tensor of one row.
        """
        if options and (kind := options.pop("return_tensors", None)) is not None:
            check_return_tensors(kind)
            return self.encode_batch([text], None if pair is None else [pair], **options).values[None]
        if options and not _NOT_FOR_LISTS.isdisjoint(options):
            _warn_of_unused("encode gives a plain list of ids", options, _NOT_FOR_LISTS)
        if pair is None and type(text) is str and "parse_special_tokens" not in options:
            given = _overrides(options, self.row_encoder.layout) if options else OWN_OPTIONS
            batch = self.row_encoder.fused(given, unpadded_matrix)([text], np.ndarray.tolist)
            if batch is not None:
                return batch["input_ids"][0]
        return self._unpadded([text], None if pair is None else [pair], options)[0].values.tolist()

    def encode_batch(self, texts: Any, pairs: Any = None, **options: Any) -> Ragged:
        """The rows of a batch, without padding."""
        check_return_tensors(options.pop("return_tensors", None))
        _warn_of_unused("encode_batch gives only ids, unpadded", options, _BATCH_OPTIONS)
        rows, dtype = self._unpadded(texts, pairs, options)
        # Never uint8, which in a Ragged means text.
        return copied(rows, torch.int16 if dtype == torch.uint8 else dtype).to(self.output_device())

    def tokenize(self, text: Any) -> list[str]:
        """The tokens of one text, whole and with nothing added."""
        return self.vocab.lookup_tokens(self.encode(text, add_special_tokens=False, truncation="none", spaces=0))

    def apply_chat_template(
        self,
        messages: Any,
        add_generation_prompt: bool = False,
        tools: Any = None,
        tokenize: bool = True,
        *,
        chat_template: str | None = None,
        continue_final_message: bool = False,
        parse_special_tokens: bool | None = None,
        **variables: Any,
    ) -> Any:
        """The batch of one conversation or a list of them, or else their text. What a message spells stays text.

        Other arguments are the options of a call, or the template's variables.
        """
        if check_flag("add_generation_prompt", add_generation_prompt) and continue_final_message:
            raise ValueError("add_generation_prompt opens a new turn, and continue_final_message does not. Pass one.")
        options = {name: variables.pop(name) for name in OVERRIDABLE if name in variables}
        chats = ChatEncoder(self.row_encoder, chat_template, template_variables(variables), parse_special_tokens)
        conversations, is_one = read_conversations(messages, tools)
        rendered = chats.render(conversations, add_generation_prompt, continue_final_message)
        if not tokenize:
            _warn_of_unused("tokenize=False gives text", options, frozenset(OVERRIDABLE))
            return rendered[0].text if is_one else [each.text for each in rendered]
        given = _overrides({"add_special_tokens": False} | options, self.row_encoder.layout)
        return deliver(to_batch(chats.rows(rendered, given)), self.output_device())

    def show(self, text: Any) -> TokenDisplay:
        """The tokens of one text with their ids, uncut: in colour in a notebook, and as lines if printed.

        Of a conversation, what `Chat` learns is marked.
        """
        if is_conversation(text) or (isinstance(text, Mapping) and "messages" in text):
            return display_conversation(self.row_encoder, text)
        return display_tokens(self.row_encoder, text)

    @torch.jit.export
    def decode(
        self,
        ids: Union[Tensor, list[int], int],
        skip_special_tokens: bool = False,
        collapse: bool = False,
        skip_invalid_ids: bool = False,
        stop_at_eos: bool = False,
    ) -> str:
        """The text of one row, or of one id. `collapse` is CTC decoding: merge repeats, then drop special tokens.

        `skip_invalid_ids` drops ids that no token has, such as `ignore_index`. `stop_at_eos` ends before the first eos.
        """
        if not torch.jit.is_scripting():
            rows = self.row_encoder.trim(read_row_of_ids(ids), skip_invalid_ids, stop_at_eos)
            return self.row_encoder.decode(rows, skip_special_tokens, collapse)[0]
        if isinstance(ids, Tensor):
            row = torch.atleast_1d(ids)
        elif isinstance(ids, int):
            row = torch.tensor([ids])
        else:
            row = torch.tensor(ids, dtype=torch.int64)
        return self.decode_batch(row[None], None, skip_special_tokens, collapse, skip_invalid_ids, stop_at_eos)[0]

    @torch.jit.export
    def decode_batch(
        self,
        ids: Tensor,
        lengths: Optional[Tensor] = None,
        skip_special_tokens: bool = False,
        collapse: bool = False,
        skip_invalid_ids: bool = False,
        stop_at_eos: bool = False,
    ) -> list[str]:
        """The text of each row, as far as its length if that is given. Eager, rows may be lists or a Ragged."""
        if not torch.jit.is_scripting():
            rows = read_ids(ids)
            if lengths is not None:
                lengths = read_lengths(lengths)
        else:
            if ids.dim() != 2 or ids.is_floating_point():
                raise TypeError("decode takes one row of integer ids, and decode_batch a matrix of them.")
            rows = Ragged(ids.flatten().long(), torch.arange(ids.size(0) + 1, device=ids.device) * ids.size(1))
        rows = rows if lengths is None else shorten(rows, lengths)
        rows = self.row_encoder.trim(rows, skip_invalid_ids, stop_at_eos)
        return self.row_encoder.decode(rows, skip_special_tokens, collapse)

    def decode_stream(self, skip_special_tokens: bool = False, stop: str | Iterable[str] = ()) -> DecodeStream:
        """Decodes one id at a time, as a model generates them, and ends before the first of the `stop` strings."""
        skips = check_flag("skip_special_tokens", skip_special_tokens)
        return DecodeStream(self.row_encoder.tables.transducer(skips), stop)

    def save_pretrained(self, folder: StrPath) -> None:
        """Write the files for `tp.from_pretrained`, and for `AutoTokenizer`. Other files in the folder stay."""
        write_folder(standard_files(self._contents()) | {OWN_FILE: self._as_json()}, folder)

    def to_transformers(self) -> Any:
        """The equal tokenizer of transformers (extra `hf`)."""
        return as_transformers(self._contents())

    def current_encoder(self) -> TextEncoder:
        return self.row_encoder

    def _contents(self) -> Contents:
        spec = self.row_encoder.spec
        steps = replace(spec.steps, template=spec.template())
        return Contents(description_of(self.family, spec), steps, spec.vocabulary)

    def _unpadded(self, texts: Any, pairs: Any, options: dict[str, Any]) -> tuple[Ragged, torch.dtype]:
        encoder = self.row_encoder.parsing(options.pop("parse_special_tokens", None))
        if options.get("overlap") is not None:
            raise TypeError(
                "encode and encode_batch give one row for each text. For windows, call tok(texts, overlap=)."
            )
        given = _overrides(options | {"return_offsets": False}, encoder.layout)
        rows = encoder.read(*unzip(text_column(texts), pairs), given, self.output_device(), False)
        if rows.layout.options.overlap is not None:  # the tokenizer's own
            rows = rows._replace(layout=rows.layout._replace(options=rows.layout.options._replace(overlap=None)))
        return assemble(in_windows(rows)), rows.layout.options.dtype

    def _check_parsing(self, parses: Optional[bool]) -> None:
        if parses is not None and parses != self.row_encoder.parses_special:
            raise ValueError("A scripted tokenizer has one pipeline. Set parse_special_tokens before you script it.")

    def _compiled(self, texts: Any, pairs: Any, given: Overrides, parses: bool | None) -> dict[str, Tensor]:
        from tokenpipe.tokenizers import compiled

        if not (parses is None and isinstance(texts, Ragged) and (pairs is None or isinstance(pairs, Ragged))):
            return compiled.outside_graph(Tokenizer.forward, self, texts, pairs, *given, parses)
        tensors = texts.values, texts.offsets, *((None, None) if pairs is None else (pairs.values, pairs.offsets))
        return compiled.in_graph(self, self, "forward_bytes", given, texts.offsets.size(0) - 1, *tensors)


def _warn_of_unused(reason: str, options: dict[str, Any], unused: frozenset[str]) -> None:
    if given := ", ".join(f"{name}={value!r}" for name, value in options.items() if name in unused and value):
        warnings.warn(f"{reason}, so {given} has no effect. Call tok(texts, {given}) instead.", stacklevel=3)


def _overrides(options: dict[str, Any], layout: Layout) -> Overrides:
    check_names(options, OVERRIDABLE)
    if "padding" in options or "truncation" in options:
        cut, max_length = read_truncation(options.get("truncation"), options.get("max_length"), layout)
        options = options | {
            "padding": read_padding(options.get("padding")),
            "truncation": cut,
            "max_length": max_length,
        }
    return overrides(**options)
