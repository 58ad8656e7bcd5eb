"""The names that transformers' users type, against transformers."""

import pytest
import torch
import transformers

import tokenpipe as tp


@pytest.fixture(scope="module", params=["google-bert/bert-base-uncased", "openai-community/gpt2"])
def both(request):
    return tp.from_pretrained(request.param), transformers.AutoTokenizer.from_pretrained(request.param)


def test_the_usual_lines_give_the_same(both):
    ours, theirs = both
    ids = torch.tensor([[*theirs.encode("Héllo , it's me"), theirs.unk_token_id]] * 2)
    for line in [
        len,
        lambda tok: tok.get_vocab(),
        lambda tok: [getattr(tok, f"{role}_token_id") for role in ["unk", "bos", "eos", "cls", "sep", "mask"]],
        lambda tok: [tok.convert_tokens_to_ids(each) for each in ["the", "no such", ["a", "no such"], []]],
        lambda tok: [tok.convert_ids_to_tokens(each) for each in [7, ids[0], ids[0].numpy(), []]],
        lambda tok: tok.convert_ids_to_tokens(ids[0].tolist(), skip_special_tokens=True),
        lambda tok: [tok.batch_decode(ids), tok.batch_decode(ids.tolist(), True)],
        lambda tok: tok.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        lambda tok: tok.decode(2000),
    ]:
        assert line(ours) == line(theirs)
    assert ours.batch_decode([]) == []
    with pytest.raises(ValueError, match="clean_up"):
        ours.batch_decode(ids, clean_up_tokenization_spaces=True)


def test_any_other_name_says_what_to_use(both):
    for ours in [both[0], tp.DNATokenizer()]:
        for name in dir(both[1]):
            if not name.startswith("_") and not hasattr(ours, name):
                with pytest.raises(AttributeError, match=f"has no {name}, .* (Use|Padding)"):
                    getattr(ours, name)


def test_a_tokenizer_with_a_length_is_still_a_module():
    tok = tp.WordTokenizer(["<pad>", "a", None, "b"])
    assert (len(tok), bool(tok)) == (4, True)
    assert tok.convert_tokens_to_ids("c") is None
    assert torch.jit.script(tok)(["a b"])["input_ids"].tolist() == [[1, 3]]
    tok.name_or_path = "mine"
    assert tok.name_or_path == "mine"
