"""What every tokenizer offers. The work is done by its row encoder, and a family only says what its steps are."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Optional, Union

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tokenpipe.chat.shapes import is_conversation, is_row
from tokenpipe.core.checks import check_flag, check_names
from tokenpipe.core.errors import for_each_row
from tokenpipe.core.files import StrPath
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.storage.urls import StorageOptions, as_path, is_url
from tokenpipe.core.transfer import CPU
from tokenpipe.formats.folder import OWN_FILE, write_folder
from tokenpipe.formats.object_stores import upload_folder
from tokenpipe.formats.standard_files import as_transformers, standard_files
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.ids import read_ids, read_lengths, read_row_of_ids
from tokenpipe.layout.batch import assemble, batch_matrices, in_windows, to_batch, unpadded_matrix
from tokenpipe.layout.layout import with_overrides
from tokenpipe.layout.options import OVERRIDABLE, CallOptions, Overrides, as_word, with_call_options  # noqa: F401
from tokenpipe.layout.ragged_ops import copied, shorten
from tokenpipe.stages.decoders.stream import DecodeStream
from tokenpipe.tokenizers.adapters.transformers_names import TransformersMethods
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.display import TokenDisplay, display_conversation, display_tokens
from tokenpipe.tokenizers.encoders.chats import ChatEncoder, read_dialogues, template_variables
from tokenpipe.tokenizers.encoders.text_encoder import OWN_OPTIONS, TextEncoder
from tokenpipe.tokenizers.saving import SerializableModule, contents_of

_BATCH_OPTIONS = frozenset(name for name in OVERRIDABLE if name.startswith(("pad", "return_"))) - {"return_tensors"}
_PARSES = OVERRIDABLE.index("parse_special_tokens")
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

    @with_call_options
    def forward(self, texts: list[str], pairs: Optional[list[str]] = None, **options: Any) -> dict[str, Tensor]:
        """A padded batch. Pass the options by name; None means the tokenizer's own setting."""
        if not torch.jit.is_scripting():
            if is_dynamo_compiling():
                return self._compiled(texts, pairs, Overrides(**options))
            values, device = (*options.values(),), self.output_device()  # a plain tuple is quicker to make
            encoder = self.row_encoder if values[_PARSES] is None else self.row_encoder.parsing(values[_PARSES])
            samples = self.training and encoder.sampling is not None
            if pairs is None and type(texts) in (list, tuple) and device is CPU and not samples:
                batch = encoder.fused(values, batch_matrices)(texts)
                if batch is not None:
                    return batch
            rows = encoder.read(*Columns(texts, pairs).texts(), Overrides(*values), device, False, samples)
            return deliver(to_batch(rows), device)
        given = Overrides(**options)
        self._check_parsing(given)
        _refuse_one_string(texts)
        device = self.output_device()
        return deliver(to_batch(self.row_encoder.read(texts, pairs, given, device, False, self.training)), device)

    @torch.jit.export
    @with_call_options
    def forward_bytes(
        self,
        values: Tensor,
        offsets: Tensor,
        pair_values: Optional[Tensor] = None,
        pair_offsets: Optional[Tensor] = None,
        **options: Any,
    ) -> dict[str, Tensor]:
        """`forward` for the two tensors of a `Ragged` text."""
        pair: Optional[Ragged] = None
        if pair_values is not None and pair_offsets is not None:
            pair = Ragged(pair_values, pair_offsets)
        elif pair_values is not None or pair_offsets is not None:
            raise ValueError("Pairs need both pair_values and pair_offsets.")
        if not torch.jit.is_scripting():
            return Tokenizer.forward(self, Ragged(values, offsets), pair, **options)  # type: ignore[arg-type]
        given, device = Overrides(**options), self.output_device()
        self._check_parsing(given)
        rows = self.row_encoder.read_bytes(Ragged(values, offsets), pair, given, device, self.training)
        return deliver(to_batch(rows), device)

    def encode(self, text: Any, pair: Any = None, **options: Any) -> Any:
        """The ids of one text, with its special tokens and cut to `max_length`.

        The result is a list, or with `return_tensors="pt"` a tensor of one row.
        """
        given = _overrides(options) if options else OWN_OPTIONS
        if options:
            if given.padding in (True, "longest"):  # one row is the longest of its batch
                given = given._replace(padding=None)
            if given.return_tensors is not None:
                return self._as_ragged([text], None if pair is None else [pair], given).values[None]
            _refuse_unused("encode gives a plain list of ids", given, _NOT_FOR_LISTS)
        if pair is None and type(text) is str and not (self.training and self.row_encoder.sampling is not None):
            batch = self._encoder_for(given).fused(given, unpadded_matrix)([text], np.ndarray.tolist)
            if batch is not None:
                return batch["input_ids"][0]
        return self._unpadded([text], None if pair is None else [pair], given)[0].values.tolist()

    def encode_batch(self, texts: Any, pairs: Any = None, **options: Any) -> Ragged:
        """The rows of a batch, without padding."""
        return self._as_ragged(texts, pairs, _overrides(options))

    def tokenize(self, text: Any) -> list[str]:
        """The tokens of one text, whole and with nothing added."""
        ids = self.encode(text, add_special_tokens=False, truncation="none", spaces=0)
        return self.row_encoder.spec.vocabulary.names_of(ids)

    def apply_chat_template(
        self,
        messages: Any,
        add_generation_prompt: bool = False,
        tools: Any = None,
        tokenize: bool = True,
        *,
        chat_template: str | None = None,
        continue_final_message: bool | str = False,
        **variables: Any,
    ) -> Any:
        """The batch of one conversation or a list of them, or else their text. What a message spells stays text.

        Other arguments are the options of a call, or the template's variables.
        """
        if check_flag("add_generation_prompt", add_generation_prompt) and continue_final_message:
            raise ValueError("add_generation_prompt opens a new turn, and continue_final_message does not. Pass one.")
        options = {name: variables.pop(name) for name in OVERRIDABLE if name in variables}
        given = Overrides(**options)
        chats = ChatEncoder(self.row_encoder, chat_template, template_variables(variables), given.parse_special_tokens)
        dialogues, is_one = read_dialogues(messages, tools)
        render = partial(chats.render, add_generation_prompt=add_generation_prompt, continues=continue_final_message)
        if tokenize:
            limits, ends = with_overrides(self.row_encoder.layout, given).options, [len(d.messages) for d in dialogues]
            dialogues = list(chats.latest_turns([dialogues], ends, limits, render, cuts_question=True)[0])
        rendered = for_each_row(render, dialogues)
        if not tokenize:
            _refuse_unused("tokenize=False gives text", given, frozenset(CallOptions._fields))
            return rendered[0].text if is_one else [each.text for each in rendered]
        given = given._replace(add_special_tokens=bool(given.add_special_tokens))
        return deliver(to_batch(chats.rows(rendered, given, self.training)), self.output_device())

    def show(self, text: Any) -> TokenDisplay:
        """The tokens of one text with their ids, uncut: in colour in a notebook, and as lines if printed.

        Of a conversation, what `Chat` learns is marked.
        """
        if is_conversation(text) or is_row(text):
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
        output_char_offsets: bool = False,
        output_word_offsets: bool = False,
        output_offsets: bool = False,
        decode_with_timestamps: bool = False,
    ) -> str:
        """The text of one row, or of one id. `collapse` is CTC decoding: merge repeats, then drop blanks.

        `skip_invalid_ids` drops ids that no token has, such as `ignore_index`. `stop_at_eos` ends before the first eos.
        With any of the last four options, it gives what `batch_decode` gives for one row.
        """
        is_timed = output_char_offsets or output_word_offsets or output_offsets or decode_with_timestamps
        if not torch.jit.is_scripting():
            rows = self.row_encoder.trim(read_row_of_ids(ids), skip_invalid_ids, stop_at_eos)
            if collapse and (output_offsets or decode_with_timestamps):
                raise ValueError("collapse is for CTC, and timestamps are Whisper's. Pass only one of them.")
            if is_timed:
                found = self.batch_decode(
                    rows,
                    skip_special_tokens,
                    output_char_offsets=output_char_offsets,
                    output_word_offsets=output_word_offsets,
                    output_offsets=output_offsets,
                    decode_with_timestamps=decode_with_timestamps,
                )
                return found[0] if isinstance(found, list) else type(found)({key: found[key][0] for key in found})
            return self.row_encoder.decode(rows, skip_special_tokens, collapse)[0]
        if is_timed:
            raise ValueError("A scripted tokenizer decodes no times or frames. Use the eager one.")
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

    def save_pretrained(self, folder: StrPath, *, storage_options: StorageOptions = None) -> None:
        """Write the files for `tp.from_pretrained`, and for `AutoTokenizer`. Other files in the folder stay.

        The folder may be a URL of fsspec, with its `storage_options`.
        """
        files = standard_files(contents_of(self.family, self.row_encoder.spec)) | {OWN_FILE: self._as_json()}
        (upload_folder if is_url(folder) else write_folder)(files, as_path(folder, storage_options))

    def to_transformers(self) -> Any:
        """The equal tokenizer of transformers (extra `hf`)."""
        return as_transformers(contents_of(self.family, self.row_encoder.spec))

    def current_encoder(self) -> TextEncoder:
        return self.row_encoder

    def _encoder_for(self, given: Overrides) -> TextEncoder:
        parses = given.parse_special_tokens
        return self.row_encoder if parses is None else self.row_encoder.parsing(parses)

    def _as_ragged(self, texts: Any, pairs: Any, given: Overrides) -> Ragged:
        _refuse_unused("This call gives only ids, without padding", given, _BATCH_OPTIONS)
        rows, dtype = self._unpadded(texts, pairs, given)
        # Never uint8, which in a Ragged means text.
        return copied(rows, torch.int16 if dtype == torch.uint8 else dtype).to(self.output_device())

    def _unpadded(self, texts: Any, pairs: Any, given: Overrides) -> tuple[Ragged, torch.dtype]:
        if given.overlap is not None:
            raise TypeError(
                "encode and encode_batch give one row for each text. For windows, call tok(texts, overlap=)."
            )
        given = given._replace(return_offsets=False)
        columns = Columns(texts, pairs).texts()
        rows = self._encoder_for(given).read(*columns, given, self.output_device(), False, self.training)
        windows = in_windows(rows)
        if len(windows.first) > len(rows.first):
            raise ValueError(
                f"This tokenizer has overlap={rows.layout.options.overlap}, so a long text makes several windows, but "
                "encode and encode_batch give one row for each text. For the windows, call tok(texts). For whole "
                'texts, pass truncation="none". For only the first windows, set tok.overlap = None.'
            )
        return assemble(windows), rows.layout.options.dtype

    def _check_parsing(self, given: Overrides) -> None:
        parses = given.parse_special_tokens
        if parses is not None and parses != self.row_encoder.parses_special:
            raise ValueError("A scripted tokenizer has one pipeline. Set parse_special_tokens before you script it.")

    def _compiled(self, texts: Any, pairs: Any, given: Overrides) -> dict[str, Tensor]:
        from tokenpipe.tokenizers.adapters import compiled

        if not (isinstance(texts, Ragged) and (pairs is None or isinstance(pairs, Ragged))):
            return compiled.outside_graph(Tokenizer.forward, self, texts, pairs, *given)
        tensors = texts.values, texts.offsets, *((None, None) if pairs is None else (pairs.values, pairs.offsets))
        return compiled.in_graph(self, self, "forward_bytes", tuple(given), texts.offsets.size(0) - 1, *tensors)


def _refuse_one_string(texts: list[str]) -> None:
    """TorchScript makes a list of characters of a bare string. Only a space among them tells that from a batch."""
    if " " not in texts[1:-1] or texts[0] == " " or texts[-1] == " ":
        return
    characters = [
        sum([int(ord(byte) & 0xC0 != 0x80) for byte in list(text)]) if len(text) <= 4 else 0 for text in texts
    ]
    if characters.count(1) == len(texts):
        raise TypeError("Each row is one character. A scripted tokenizer takes a list, so for one text pass [text].")


def _refuse_unused(reason: str, given: Overrides, unused: frozenset[str]) -> None:
    asked = [
        (name, value) for name, value in given._asdict().items() if value not in (None, False, "none", "do_not_pad")
    ]
    if listed := ", ".join(f"{name}={value!r}" for name, value in asked if name in unused):
        raise TypeError(f"{reason}, so {listed} would have no effect. Leave that out, or call tok(texts, {listed}).")


def _overrides(options: dict[str, Any]) -> Overrides:
    check_names(options, OVERRIDABLE)
    return Overrides(**options)
