"""Conversations and small tokenizers for the tests of chat."""

from functools import cache

import tokenpipe as tp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PARAMETERS = {"city": {"type": "string", "description": "A city"}, "days": {"type": "integer", "description": "Ahead"}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "The forecast",
            "parameters": {"type": "object", "properties": PARAMETERS, "required": ["city"]},
        },
    }
]


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def call(arguments, number=0):
    return {"type": "function", "id": f"call0000{number}", "function": {"name": "weather", "arguments": arguments}}


def tool(content, number=0):
    return {"role": "tool", "content": content, "tool_call_id": f"call0000{number}", "name": "weather"}


CONVERSATIONS = {
    "one turn": [user("Hi"), assistant("Hello")],
    "three turns": [system("Be brief."), user(" Hi "), assistant(" Héllo\n"), user("Hi"), assistant("Hi"), user("Go")],
    "empty": [user(""), assistant(""), user("a"), assistant("")],
    "reasoning": [user("a"), assistant("b", reasoning_content="r1"), user("c"), assistant("d", reasoning_content="r2")],
    "a tool": [
        user("Rome?"),
        assistant("", tool_calls=[call({"city": "Rome", "days": 3})]),
        tool("warm"),
        assistant("Warm"),
    ],
    "a call at the end": [user("Rome?"), assistant("", tool_calls=[call({"city": "Rome"})])],
    "two calls": [
        user("Rome or Oslo?"),
        assistant("Let me see", tool_calls=[call({"city": "Rome"}), call({"city": "Oslo"}, 1)]),
        *[tool("warm"), tool("cold", 1), assistant("Rome"), user("Thanks"), assistant("Bye")],
    ],
}


def tools_of(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


@cache
def _bytes_only():
    return tp.BPETokenizer.fit(["hello there"], 300).vocab.get_itos()


def byte_tokenizer(template=CHATML, markers=("<|im_start|>", "<|im_end|>"), **options):
    """Without merges, so that any stretch of a text can be learnt."""
    tokens = [*(token for token in _bytes_only() if len(token) == 1), *dict.fromkeys(["<bos>", "<eos>", *markers])]
    return tp.BPETokenizer(tokens, [], chat_template=template, specials=list(markers), **options)


def learnt(tok, batch, row=0):
    """The texts of the stretches that have labels."""
    stretches = [[]]
    for label in batch["labels"][row].tolist():
        stretches.append([]) if label == -100 else stretches[-1].append(label)
    return [tok.decode(ids) for ids in stretches if ids]
