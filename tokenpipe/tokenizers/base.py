"""What every tokenizer offers. A family adds its tables, by overriding the `_build_*` methods."""

from functools import partial
from typing import TYPE_CHECKING, Any, Optional, Union

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tokenpipe.files import StrPath
from tokenpipe.formats.components import Components
from tokenpipe.formats.folder import OWN_FILE, write_folder
from tokenpipe.ops import engine, layout, stage, utf8
from tokenpipe.ops.decoder import Decoder, merge_repeats, shorten
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.indexing import first_set
from tokenpipe.ops.layout import Template
from tokenpipe.ops.stage import Tokens
from tokenpipe.ops.text import admit, pack
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import batching
from tokenpipe.tokenizers.alignment import Alignment, Spans, align, character_spans, describe_unknown
from tokenpipe.tokenizers.device import CPU, deliver
from tokenpipe.tokenizers.display import TokenDisplay, display_tokens
from tokenpipe.tokenizers.options import check_names
from tokenpipe.tokenizers.request import CALL_OPTIONS, Request, adds_keys, override
from tokenpipe.tokenizers.rows import Text, holds_ids, one_row, read_ids, read_lengths, read_text, text_column, unzip
from tokenpipe.tokenizers.saving import Described
from tokenpipe.tokenizers.spec import Spec, first_id, lacks, need
from tokenpipe.tokenizers.standard_files import as_transformers, standard_files


class Tokenizer(Described):
    """The base of all families: text in, a dict of tensors out."""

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
    _request: Request
    _template: Template
    _types_pairs: bool  # whether pairs get token_type_ids unasked
    _pair_types: list[int]  # of each token in the middle of a pair, and then of the rest
    _meets_unknown: bool  # whether the encoder may leave a token for `on_unknown` to settle
    if TYPE_CHECKING:
        _encoder: Encoder
        _decoder: Decoder

    def _build_encoder(self, spec: Spec) -> Encoder:
        raise NotImplementedError

    def _build_presplit_encoder(self, spec: Spec) -> Encoder:
        """For words that came already split."""
        return self._encoder

    def _build_template(self, spec: Spec) -> Template:
        return Template([], [], [])

    def _joiner(self, spec: Spec) -> str:
        """What `decode` puts between tokens."""
        return ""

    def _build_decoder(self, spec: Spec, encoder: Encoder) -> Decoder:
        first, joiner = [(token or "").encode() for token in spec.tokens], self._joiner(spec).encode()
        return spec.decoder(first, [joiner + token for token in first] if joiner else first)

    def _shows_words(self) -> bool:
        """Whether decoded tokens tell where words begin."""
        return True

    def _components(self, spec: Spec) -> Components:
        """The same steps, for a tokenizer.json."""
        raise NotImplementedError

    def _build(self, spec: Spec) -> dict[str, Any]:
        ids, options = spec.role_ids, spec.options
        opening, middle, closing, _ = self._build_template(spec)
        encoder = self._build_encoder(spec)
        return {f"{role}_id": token_id for role, token_id in ids.items()} | {
            "pad_id": ids["eos"] if ids["pad"] is None else ids["pad"],
            "vocab_size": len(spec.vocab),
            "on_unknown": spec.on_unknown,
            "_request": options.request(len(spec.vocab)),
            "_template": Template(opening * options.add_bos, middle, closing * options.add_eos),
            "_types_pairs": False,
            "_pair_types": [0] * len(middle) + [1],
            "_meets_unknown": spec.on_unknown != "unk",
            "_encoder": encoder,
            "_decoder": self._build_decoder(spec, encoder),
        }

    def forward(
        self,
        texts: list[str],
        pairs: Optional[list[str]] = None,
        max_length: Optional[int] = None,
        padding: Optional[str] = None,
        pad_to_multiple_of: Optional[int] = None,
        padding_side: Optional[str] = None,
        truncation: Optional[str] = None,
        dtype: Optional[torch.dtype] = None,
        add_special_tokens: Optional[bool] = None,
        spaces: Optional[int] = None,
        return_offsets: Optional[bool] = None,
        return_special_tokens_mask: Optional[bool] = None,
        return_token_type_ids: Optional[bool] = None,
    ) -> dict[str, Tensor]:
        """A padded batch. Pass the options by name; None means the tokenizer's own setting."""
        request = override(
            self._request,
            self.vocab_size,
            max_length,
            padding,
            pad_to_multiple_of,
            padding_side,
            truncation,
            dtype,
            add_special_tokens,
            spaces,
            return_offsets,
            return_special_tokens_mask,
            return_token_type_ids,
        )
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_dynamo_compiling():
                return self._compiled(request, texts, pairs)
        return self._from_texts(request, texts, pairs)

    @torch.jit.export
    def forward_bytes(
        self,
        values: Tensor,
        offsets: Tensor,
        pair_values: Optional[Tensor] = None,
        pair_offsets: Optional[Tensor] = None,
        max_length: Optional[int] = None,
        padding: Optional[str] = None,
        pad_to_multiple_of: Optional[int] = None,
        padding_side: Optional[str] = None,
        truncation: Optional[str] = None,
        dtype: Optional[torch.dtype] = None,
        add_special_tokens: Optional[bool] = None,
        spaces: Optional[int] = None,
        return_offsets: Optional[bool] = None,
        return_special_tokens_mask: Optional[bool] = None,
        return_token_type_ids: Optional[bool] = None,
    ) -> dict[str, Tensor]:
        """`forward` for the two tensors of a `Ragged` text."""
        request = override(
            self._request,
            self.vocab_size,
            max_length,
            padding,
            pad_to_multiple_of,
            padding_side,
            truncation,
            dtype,
            add_special_tokens,
            spaces,
            return_offsets,
            return_special_tokens_mask,
            return_token_type_ids,
        )
        if not torch.jit.is_scripting():  # noqa: SIM102
            if is_dynamo_compiling():
                return self._in_graph(request, values, offsets, pair_values, pair_offsets)
        return self._from_tensors(request, values, offsets, pair_values, pair_offsets)

    def encode(self, text: Any, pair: Any = None, **options: Any) -> list[int]:
        """The ids of one text, with its special tokens and cut to `max_length`."""
        return self._unpadded([text], None if pair is None else [pair], options).values.tolist()

    def encode_batch(self, texts: Any, pairs: Any = None, **options: Any) -> Ragged:
        """The rows of a batch, without padding."""
        rows = self._unpadded(texts, pairs, options)
        # Never uint8, which in a Ragged means text.
        dtype = options.get("dtype") or self._request.layout.dtype
        values = rows.values.to(self._device(), torch.int16 if dtype == torch.uint8 else dtype, copy=True)
        return Ragged(values, rows.offsets.to(values.device))

    def tokenize(self, text: Any) -> list[str]:
        """The tokens of one text, whole and with nothing added."""
        return self.vocab.lookup_tokens(self.encode(text, add_special_tokens=False, truncation="none", spaces=0))

    def show(self, text: str | list[str]) -> TokenDisplay:
        """The tokens of one text with their ids, uncut: in colour in a notebook, and as two lines if printed."""
        return display_tokens(self, text)

    @torch.jit.export
    def decode(self, ids: Union[Tensor, list[int]], skip_special_tokens: bool = False, collapse: bool = False) -> str:
        """The text of one row. `collapse` is CTC decoding: merge repeats, then drop special tokens."""
        if not torch.jit.is_scripting():
            return self._decode(read_ids([ids]), skip_special_tokens, collapse)[0]
        row = torch.tensor(ids, dtype=torch.int64) if isinstance(ids, list) else ids
        return self.decode_batch(row[None], None, skip_special_tokens, collapse)[0]

    @torch.jit.export
    def decode_batch(
        self,
        ids: Tensor,
        lengths: Optional[Tensor] = None,
        skip_special_tokens: bool = False,
        collapse: bool = False,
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
        return self._decode(rows if lengths is None else shorten(rows, lengths), skip_special_tokens, collapse)

    def save_pretrained(self, folder: StrPath) -> None:
        """Write the files for `tp.from_pretrained`, and for `AutoTokenizer`. Other files in the folder stay."""
        write_folder(standard_files(self) | {OWN_FILE: self._saved()}, folder)

    def to_transformers(self) -> Any:
        """The equal tokenizer of transformers (extra `hf`)."""
        return as_transformers(self)

    def _decode(self, ids: Ragged, skip_special_tokens: bool, collapse: bool) -> list[str]:
        text = self._decoder(merge_repeats(ids) if collapse else ids, skip_special_tokens or collapse)
        bounds: list[int] = text.offsets.tolist()
        return [utf8.to_string(text.values[bounds[row] : bounds[row + 1]]) for row in range(len(text))]

    def _from_texts(self, request: Request, texts: list[str], pairs: Optional[list[str]]) -> dict[str, Tensor]:
        device = self._device()
        if not torch.jit.is_scripting():  # noqa: SIM102
            if request is self._request and pairs is None and type(texts) is list and device is CPU:
                padded = self._by_recipe(texts)
                if padded is not None:
                    return {"input_ids": padded[0], "attention_mask": padded[1]}
        first, second = self._read(texts, pairs, device)
        return deliver(self._batch(first, second, request), device)

    def _from_tensors(
        self,
        request: Request,
        values: Tensor,
        offsets: Tensor,
        pair_values: Optional[Tensor],
        pair_offsets: Optional[Tensor],
    ) -> dict[str, Tensor]:
        device = self._device()
        first = Text(admit(Ragged(values, offsets), device), None)
        second: Optional[Text] = None
        if pair_values is not None and pair_offsets is not None:
            second = Text(admit(Ragged(pair_values, pair_offsets), device), None)
        elif pair_values is not None or pair_offsets is not None:
            raise ValueError("Pairs need both pair_values and pair_offsets.")
        return deliver(self._batch(first, second, request), device)

    def _compiled(self, request: Request, texts: Any, pairs: Any) -> dict[str, Tensor]:
        from tokenpipe.tokenizers import compiled

        if not (isinstance(texts, Ragged) and (pairs is None or isinstance(pairs, Ragged))):
            return compiled.outside_graph(self._from_texts, request, texts, pairs)
        second = (None, None) if pairs is None else (pairs.values, pairs.offsets)
        return self._in_graph(request, texts.values, texts.offsets, *second)

    def _in_graph(self, request: Request, values: Tensor, offsets: Tensor, *second: Tensor | None) -> dict[str, Tensor]:
        from tokenpipe.tokenizers import compiled

        return compiled.in_graph(self, self, request, offsets.size(0) - 1, values, offsets, *second)

    def _empty_row(self, request: Request, paired: bool) -> dict[str, Tensor]:
        return self._from_texts(request, [""], [""] if paired else None)

    def _by_recipe(self, texts: list[str]) -> tuple[Tensor, Tensor] | None:
        """The commonest call, as one step of the kernels: for a short text, the way here costs more than they do."""
        kernels = engine.kernels(texts)
        if kernels not in self._cache:
            self._cache[kernels] = self._recipe(kernels) if hasattr(kernels, "Recipe") else None
        recipe = self._cache[kernels]
        return recipe and recipe.run(texts)

    def _recipe(self, kernels: Any) -> Any:
        request, drops = self._request, self._meets_unknown and self.on_unknown == "drop"
        if drops or request.spaces or adds_keys(request):
            return None
        self._batch(Text(pack([], CPU)), None, request)  # refuses options that fit no text
        return kernels.Recipe(
            self._encoder, self._meets_unknown, self._template_for(request), request.layout, self.pad_id
        )

    def _read(self, texts: list[str], pairs: Optional[list[str]], device: torch.device) -> tuple[Text, Optional[Text]]:
        if not torch.jit.is_scripting():
            plain = pairs is None and type(texts) is list and len(texts) > 0 and type(texts[0]) is str
            if not plain:
                texts, pairs = unzip(text_column(texts), pairs)
                return read_text(texts, device), None if pairs is None else read_text(pairs, device)
        return Text(pack(texts, device), None), None if pairs is None else Text(pack(pairs, device), None)

    def _ids(self, text: Text) -> Ragged:
        """The tokens of each row, with `on_unknown` applied."""
        rows, groups = text
        ids = self._encoder.encode(rows) if torch.jit.is_scripting() else self._encoder_for(text).encode(rows)
        if groups is not None:
            ids = layout.regroup(ids, groups)
        if not self._meets_unknown:
            return ids
        if self.on_unknown == "drop":
            return layout.drop_negative(ids)
        if not torch.jit.is_scripting():
            return layout.refuse_negative(ids, partial(self._refuse_unknown, ids, text))
        self._refuse_unknown(ids, text)
        return ids

    def _refuse_unknown(self, ids: Ragged, text: Text) -> None:
        if layout.holds_negative(ids):
            row = utf8.row_of(first_set(ids.values < 0), ids.offsets)
            alone = one_row(text, row)  # to find the token takes the definition, and far more memory
            raise ValueError(describe_unknown(self._tokens(alone), alone.rows, row))

    def _row_ids(self, rows: list[str], device: torch.device) -> Ragged:
        """`_ids` for the rows of a collator, which when it is eager may be ids already."""
        if not torch.jit.is_scripting():
            if not holds_ids(rows):
                return self._ids(read_text(rows, device))
            ids = read_ids(rows)
            self._decoder.check(ids)
            return ids
        return self._ids(Text(pack(rows, device), None))

    def _opening_id(self) -> int:
        """For an objective that cannot do without one."""
        return need(first_id([self.edge_id, self.bos_id, self.cls_id]), "edge", "Opening a row")

    def _closing_id(self) -> int:
        return need(first_id([self.edge_id, self.eos_id, self.sep_id]), "edge", "Closing a row")

    def _own_opening(self) -> list[int]:
        """What a row of this tokenizer's own batch opens with."""
        opening = self._template.opening
        if stage.UNKNOWN in opening:
            raise ValueError(lacks("bos", "Unless add_bos=False, a row"))
        return opening

    def _tokens(self, text: Text) -> Tokens:
        if not torch.jit.is_scripting():
            return self._encoder_for(text)(text.rows)
        return self._encoder(text.rows)

    def _align(self, text: Text) -> Alignment:
        tokens = self._tokens(text)
        spans = self._trim(text.rows.values, tokens.ids, character_spans(tokens, text.rows))
        return align(tokens, spans, text.groups)

    def _trim(self, values: Tensor, ids: Tensor, spans: Spans) -> Spans:
        return spans

    def _encoder_for(self, text: Text) -> Encoder:
        if text.groups is None:
            return self._encoder
        if "presplit" not in self._cache:
            self._cache["presplit"] = self._build_presplit_encoder(self._spec)
        return self._cache["presplit"]

    def _template_for(self, request: Request) -> Template:
        template = self._template
        if not request.add_special_tokens:
            return Template(template.opening[:0], template.middle[:0], template.closing[:0], True)
        self._own_opening()
        if stage.UNKNOWN in template.closing:
            raise ValueError(lacks("eos", "Unless add_eos=False, a row"))
        return template

    def _assemble(self, first: Ragged, second: Optional[Ragged], request: Request) -> Ragged:
        if second is not None:
            batching.check_pairs(first, second)
        blank = need(self.blank_id, "blank", "spaces=") if request.spaces > 0 else 0
        return batching.assemble(first, second, self._template_for(request), blank, request)

    def _unpadded(self, texts: Any, pairs: Any, options: dict[str, Any]) -> Ragged:
        check_names(options, CALL_OPTIONS)
        request = override(self._request, self.vocab_size, **options)
        first, second = self._read(texts, pairs, self._device())
        return self._assemble(self._ids(first), second and self._ids(second), request)

    def _pad(self, rows: Ragged, request: Request) -> dict[str, Tensor]:
        ids, mask = layout.pad(rows, request.layout, need(self.pad_id, "pad", "A batch"), request.layout.dtype)
        return {"input_ids": ids, "attention_mask": mask}

    def _batch(self, first: Text, second: Optional[Text], request: Request) -> dict[str, Tensor]:
        batch = self._batch_of(self._ids(first), None if second is None else self._ids(second), request)
        if request.return_offsets:
            left, right = self._align(first), None if second is None else self._align(second)
            batch["offset_mapping"] = batching.offset_mapping(left, right, self._template_for(request), request)
            batch["word_ids"] = batching.word_ids(left, right, self._template_for(request), request)
        return batch

    def _batch_of(self, first: Ragged, second: Optional[Ragged], request: Request) -> dict[str, Tensor]:
        return self._with_marks(self._pad(self._assemble(first, second, request), request), first, second, request)

    def _with_marks(
        self, batch: dict[str, Tensor], first: Ragged, second: Optional[Ragged], request: Request
    ) -> dict[str, Tensor]:
        """The batch with the keys that tell the parts of a row apart, as far as they are asked for."""
        typed = request.return_token_type_ids
        if (self._types_pairs and second is not None) if typed is None else typed:
            template = self._template_for(request)
            batch["token_type_ids"] = batching.token_type_ids(first, second, template, self._pair_types, request)
        if request.return_special_tokens_mask:
            template = self._template_for(request)
            batch["special_tokens_mask"] = batching.special_tokens_mask(first, second, template, request)
        return batch
