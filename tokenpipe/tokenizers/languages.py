"""The tokens in a template that name a language: the codes of mBART and NLLB, and Whisper's language and task."""

import re
from collections.abc import Sequence
from typing import Any

from tokenpipe.core.checks import check_choice
from tokenpipe.formats.model_files import WHISPER_START
from tokenpipe.stages.pipeline import Item
from tokenpipe.stages.vocabulary import Vocabulary

_CODE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}|__(?!unk|end)[a-z]{2,3}__")
_SPOKEN = re.compile(r"<\|[a-z]{2,3}\|>")
# In the order of Whisper's tokens, which follow its start token.
_SPOKEN_NAMES = """
    english chinese/mandarin german spanish/castilian russian korean french japanese portuguese turkish polish
    catalan/valencian dutch/flemish arabic swedish italian indonesian hindi finnish vietnamese hebrew ukrainian greek
    malay czech romanian/moldavian/moldovan danish hungarian tamil norwegian thai urdu croatian bulgarian lithuanian
    latin maori malayalam welsh slovak telugu persian latvian bengali serbian azerbaijani slovenian kannada estonian
    macedonian breton basque icelandic armenian nepali mongolian bosnian kazakh albanian swahili galician marathi
    punjabi/panjabi sinhala/sinhalese khmer shona yoruba somali afrikaans occitan georgian belarusian tajik sindhi
    gujarati amharic yiddish lao uzbek faroese haitian_creole/haitian pashto/pushto turkmen nynorsk maltese sanskrit
    luxembourgish/letzeburgesch myanmar/burmese tibetan tagalog malagasy assamese tatar hawaiian lingala hausa bashkir
    javanese sundanese cantonese
""".split()  # noqa: SIM905
_TASKS = ["transcribe", "translate"]


def language_codes(vocabulary: Vocabulary) -> set[int]:
    return {token_id for token, token_id in vocabulary.special_ids.items() if _CODE.fullmatch(token)}


def with_code(items: Sequence[Item], vocabulary: Vocabulary, option: str, code: str | None) -> Sequence[Item]:
    """The template with this language code in the place of its own."""
    if code is None:
        return items
    codes, vocab = language_codes(vocabulary), vocabulary.vocab
    if not any(item in codes for item, _ in items):
        raise ValueError(
            f"{option} replaces the language code in a template, and this tokenizer's has none. Leave {option} out, or "
            'give a template with a code that is a special token, such as template="eng_Latn $A </s>".'
        )
    added = {token.content for token in vocabulary.added_tokens}
    token = next((each for each in [code, f"__{code}__"] if each in added), None)
    if token is None:
        examples = ", ".join(vocab.lookup_tokens(sorted(codes)[:3]))
        raise ValueError(f"{option}={code!r} is none of this tokenizer's language codes, which are like {examples}.")
    return [(vocab[token] if item in codes else item, kind) for item, kind in items]


def with_whisper_prompt(items: Sequence[Item], vocabulary: Vocabulary, options: Any) -> Sequence[Item]:
    """The template with `language` and `task` after its start token, in the place of any that it has."""
    if options.language is None and options.task is None:
        return items
    vocab, (start, kind) = vocabulary.vocab, items[0]
    if start != vocabulary.special_ids.get(WHISPER_START):
        raise ValueError("language and task are options of Whisper's tokenizer. For mBART and NLLB, set src_lang.")
    own = vocab.lookup_tokens([item for item, _ in items[1:3] if item >= 0])
    language = list(filter(_SPOKEN.fullmatch, own))
    task = [token for token in own if token[2:-2] in _TASKS]
    rest = items[1 + len(language) + len(task) :]
    if options.language is not None:
        name = options.language.lower().replace(" ", "_")
        named = [start + 1 + place for place, names in enumerate(_SPOKEN_NAMES) if name in names.split("/")]
        language = vocab.lookup_tokens(named) or [f"<|{name}|>"]
        if not (language[0] in vocab and _SPOKEN.fullmatch(language[0])):
            raise ValueError(f'This tokenizer has no language {options.language!r}. Name one like "french" or "fr".')
    if options.task is not None:
        check_choice("task", options.task, _TASKS)
        task = [f"<|{options.task}|>"]
    return [items[0], *((vocab[token], kind) for token in language + task), *rest]
