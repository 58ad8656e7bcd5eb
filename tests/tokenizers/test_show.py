from html.parser import HTMLParser

import pytest
from families import CASES

import tokenpipe as tp


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_shows_its_ids(case):
    for text in case.sample[:3]:
        shown, ids = case.tok.show(text), list(map(str, case.tok.encode(text, truncation="none", spaces=0)))
        assert Page(shown).texts[1::2] == repr(shown).split("\n")[1].split() == ids


def test_markup_in_known_and_unknown_tokens_stays_text():
    tok = tp.WordTokenizer.fit(["<script>alert(1)</script> &amp;"])
    page = Page(tok.show('<script>alert(1)</script> &amp; "><img/src=x>'))
    assert page.texts[::2] == ["<script>alert(1)</script>", "&amp;", '<UNK>("><img/src=x>)']
    assert page.tags == {"div", "span", "br", "small"}


def test_unknown_tokens_tell_their_text_between_special_ones():
    tok = tp.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "##b"], max_length=3)
    expected = "[CLS] [UNK](é) a ##b [UNK](zz) [SEP]\n2     1        4 5   1         3"
    assert repr(tok.show("é ab zz")) == repr(tok.show(["é", "ab zz"])) == expected


def test_spaces_and_control_characters_are_spelled_out():
    tok = tp.CharTokenizer.fit([" \n\x1b\u202e"], add_bos=False, add_eos=False)
    assert Page(tok.show(" \n\x1b\u202e")).texts[::2] == ["␣", r"\n", r"\x1b", r"\u202e"]


def test_empty_long_and_bad_texts():
    tok = tp.WordTokenizer.fit(["a"])
    assert Page(tok.show("")).texts == []
    assert repr(tok.show("a " * 2500)).endswith("3 3\n... and 1,500 more")
    assert len(Page(tok.show("a " * 2500)).texts) == 2001
    with pytest.raises(TypeError, match="NoneType"):
        tok.show(None)
