"""Documents in which each word tells where it is from, and the way back from packed rows to documents."""

import json
from random import Random

import tokenpipe as tp

TOK = tp.WordTokenizer.fit([" ".join(f"w{number}" for number in range(3000))], specials=["<mask>", "<end>"])
TOK.chat_template = "{% for m in messages %}{{ 'w1' if m.role == 'user' else 'w2' }} {{ m.content }}<end>{% endfor %}"


def texts_of(count, longest=30, first=0):
    """Text n is the word `first + n`, several times."""
    random = Random(count)
    return [" ".join([f"w{first + number}"] * random.randint(1, longest)) for number in range(count)]


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def packer(pack="concat", length=16, kind=tp.CausalLM, tok=TOK, **options):
    return kind(tok, pack=pack, max_length=length, return_attention_mask=True, **options)


def listed(rows):
    return [{key: value.tolist() for key, value in row.items()} for row in rows]


def unstacked(batch):
    return [{key: value[at] for key, value in batch.items()} for at in range(len(batch["input_ids"]))]


def real_ids(rows):
    return [token for row in rows for token in row["input_ids"][row["attention_mask"]].tolist()]
