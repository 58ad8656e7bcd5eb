"""From a pattern's text to its tree. The syntax is Oniguruma's default; docs/patterns.md lists it."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple

from tokenpipe.tables.regex import charsets, tree
from tokenpipe.tables.regex.charsets import EVERY, one_of
from tokenpipe.tables.regex.tree import Ahead, Atomic, Character, Choice, Concatenation, Node, Refused, Repeat

_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v", "a": "\a", "e": "\x1b", "b": "\b"}
_SHORTHANDS = {"d": "digit", "s": "space", "w": "word", "h": "xdigit"}
_NOT_NEWLINE = Character(EVERY ^ tree.NEWLINE.members)
_LINE_BREAK = Choice(
    [Concatenation([Character(one_of("\r")), tree.NEWLINE]), Character(one_of("\n\v\f\r\x85\u2028\u2029"))]
)
_KEEP = Node()
_FIXED = {
    ".": _NOT_NEWLINE,
    "^": tree.LINE_START,
    "$": tree.LINE_END,
    r"\A": tree.TEXT_START,
    r"\z": tree.TEXT_END,
    r"\Z": tree.LAST_LINE_END,
    r"\N": _NOT_NEWLINE,
    r"\O": tree.ANY,
    r"\R": Atomic(_LINE_BREAK),
}
_NOT_IMPLEMENTED = {
    r"\\[1-9](?!\d)|\\k[<']": "a back-reference",
    r"\\g[<']": "a call of a group",
    r"\\[XyY]": "a grapheme cluster",
    r"\\G": r"the anchor \G",
    r"\(\?\(": "a condition",
    r"\(\?~": "an absent group",
    r"\(\*|\(\?\{": "a callout",
}
_COUNTS = r"\{(?:(\d{1,9})|(?!,\})(\d{0,9}),(\d{0,9}))\}"


class Parsed(NamedTuple):
    context: Node | None  # what comes before a \K
    match: Node


@dataclass(eq=False)
class _AnyCase(Node):
    """A literal under (?i). What it matches depends on the literals beside it."""

    char: str


def parse(pattern: str) -> Parsed:
    parser = _Parser(pattern)
    options = parser.options("")
    if parser.at < len(pattern):
        raise parser.invalid("a ) closes no group")
    if not parser.keeps:
        return Parsed(None, _choice(options))
    parts, *others = options
    if parser.keeps == 1 and not others and _KEEP in parts:
        at = parts.index(_KEEP)
        if tree.widths(match := _choice([parts[at + 1 :]]))[0] > 0:
            return Parsed(_choice([parts[:at]]), match)
    raise Refused(r"has a \K that tokenpipe does not implement: one may stand outside any group or |, before some text")


class _Parser:
    """Recursive descent. `modes` holds the letters of the options that are on."""

    def __init__(self, pattern: str) -> None:
        self.pattern, self.at, self.groups, self.keeps = pattern, 0, 0, 0

    def take(self, expression: str) -> re.Match[str] | None:
        found = _compiled(expression).match(self.pattern, self.at)
        if found:
            self.at = found.end()
        return found

    def invalid(self, problem: str) -> Refused:
        return Refused(f"is not valid: {problem}, at position {self.at}")

    def options(self, modes: str) -> list[list[Node]]:
        options = [self.parts(modes)]
        while self.take(r"\|"):
            options.append(self.parts(modes))
        return options

    def parts(self, modes: str) -> list[Node]:
        parts: list[Node] = []
        while self.skip_comments(modes) and not self.take(r"(?=[|)])"):
            if switch := self.take(r"\(\?([imx-]+)\)"):  # it takes in the rest of the group, with any |
                parts.append(_choice(self.options(_switched(modes, switch[1]))))
            else:
                parts.append(self.repeats(self.atom(modes), modes))
        return parts

    def skip_comments(self, modes: str) -> bool:
        """Returns whether anything follows."""
        while self.take(r"\(\?#(?:[^\\)]|\\.)*\)") or ("x" in modes and self.take(r"[ \t\n\r\f]+|#[^\n]*")):
            pass
        return self.at < len(self.pattern)

    def repeats(self, node: Node, modes: str) -> Node:
        while self.skip_comments(modes):
            if sign := self.take(r"([?*+])([?+]?)"):
                least, most = int(sign[1] == "+"), 1 if sign[1] == "?" else None
                lazy, possessive = sign[2] == "?", sign[2] == "+"
            elif counts := self.take(_COUNTS):
                exactly, low, high = counts.groups()
                least, most = int(exactly or low or 0), int(exactly or high) if exactly or high else None
                if possessive := most is not None and most < least:
                    least, most = int(high), least
                lazy = not (exactly or possessive) and bool(self.take(r"\?"))  # any other ? or + is a repeat of its own
            else:
                break
            node = Repeat(_choice([[node]]), least, most, lazy)
            node = Atomic(node) if possessive else node
        return node

    def atom(self, modes: str) -> Node:
        for expression, name in _NOT_IMPLEMENTED.items():
            if self.take(expression):
                raise Refused(f"has {name}, which tokenpipe does not implement")
        if (number := _compiled(r"\\([1-9]\d{1,3})").match(self.pattern, self.at)) and int(number[1]) <= self.groups:
            raise Refused("has a back-reference, which tokenpipe does not implement")
        if self.take(rf"[?*+]|{_COUNTS}"):
            raise self.invalid("there is nothing to repeat")
        if self.take(r"\("):
            return self.group(modes)
        if self.take(r"\["):
            return self.bracket(modes)
        if fixed := self.take(r"[.^$]|\\[AzZNOR]"):
            return tree.ANY if fixed[0] == "." and "m" in modes else _FIXED[fixed[0]]
        if edge := self.take(r"\\[bB]"):
            return Ahead(tree.boundary(charsets.named(r"\w")), negated=edge[0] == r"\B")
        if self.take(r"\\K"):
            self.keeps += 1
            return _KEEP
        if (members := self.named_set(in_brackets=False)) is not None:
            return Character(members)
        code = self.code_point()
        return _AnyCase(chr(code)) if "i" in modes and code < 0x110000 else Character(charsets.between(code, code))

    def group(self, modes: str) -> Node:
        opening = self.take(r"\?(?:(<?[=!]|>)|([imx-]*):|(<\w+>|'\w+'))|(?!\?)")
        if not opening:
            raise Refused(f"has a kind of group that is not known, at position {self.at}. The options are i, m and x")
        kind, switch, _ = opening.groups()
        self.groups += kind is None and switch is None
        body = _choice(self.options(_switched(modes, switch or "")))
        if not self.take(r"\)"):
            raise self.invalid("a ( is not closed")
        if kind is None:
            return body
        return Atomic(body) if kind == ">" else Ahead(tree.behind(body) if "<" in kind else body, "!" in kind)

    def bracket(self, modes: str) -> Node:
        negated, members = self.set_body()
        if "i" in modes:
            members = charsets.in_any_case(members)
        if negated or "i" not in modes:
            return Character(members ^ EVERY * negated)
        folds = charsets.long_folds()
        longer = dict.fromkeys(folds[char] for char in charsets.among(members, "".join(folds)))
        return Choice([Character(members), *map(_in_any_case, longer)])

    def set_body(self) -> tuple[bool, int]:
        """After a [: whether the set is negated, and what it lists."""
        negated, first = bool(self.take(r"\^")), self.at
        common, members = EVERY, 0
        while self.at == first or not self.take(r"\]"):
            if self.at == len(self.pattern):
                raise self.invalid("a [ is not closed")
            if self.take("&&"):
                common, members = common & members, 0
            else:
                members |= self.set_item()
        return negated, common & members

    def set_item(self) -> int:
        if posix := self.take(r"\[:(\^?)(\w+):\]"):
            return self.lookup(f"[:{posix[2]}:]", posix[0]) ^ EVERY * bool(posix[1])
        if self.take(r"\["):
            negated, members = self.set_body()
            return members ^ EVERY * negated
        if (named := self.named_set(in_brackets=True)) is not None:
            if self.take(r"-(?!\]|&&)"):
                raise self.invalid("a range begins with a set")
            return named
        first = last = self.code_point()
        if self.take(r"-(?!\]|&&|\Z)"):
            if self.take(r"\[") or self.named_set(in_brackets=True) is not None:
                raise self.invalid("a range ends with a set")
            if (last := self.code_point()) < first:
                raise self.invalid("a range is empty")
        return charsets.between(first, last)

    def named_set(self, in_brackets: bool) -> int | None:
        if found := self.take(r"\\([dswhDSWH])"):
            name, negated = _SHORTHANDS[found[1].lower()], found[1].isupper()
        elif found := self.take(r"\\([pP])\{(\^?)([^}]*)\}"):
            name, negated = re.sub("[ _-]", "", found[3].lower()), (found[1] == "P") != bool(found[2])
        else:
            return None
        return self.lookup(r"\w" if name == "word" and not in_brackets else name, found[0]) ^ EVERY * negated

    def lookup(self, name: str, written: str) -> int:
        if not charsets.is_named(name):
            raise self.invalid(f"{written:.60} is not known")
        return charsets.named(name)

    def code_point(self) -> int:
        if digits := self.take(r"\\x\{([0-9a-fA-F]{1,8})\}|\\u([0-9a-fA-F]{4})|\\x([0-7][0-9a-fA-F])"):
            return int(digits[1] or digits[2] or digits[3], 16)
        if self.take(r"(?=\\x[89a-fA-F][0-9a-fA-F]|\\[23][0-7]{2})"):
            return self.encoded_character()
        if digit := self.take(r"\\x([0-9a-fA-F])"):
            return int(digit[1], 16)
        if digits := self.take(r"\\o\{([0-7]{1,11})\}|\\([01][0-7]{2}|[0-7]{1,2}(?![0-7]))"):
            return int(digits[1] or digits[2], 8)
        if control := self.take(r"\\(?:c|C-)([^\\])"):
            return 0x7F if control[1] == "?" else ord(control[1]) & 0x9F
        if escaped := self.take(r"\\(?![xucCM0-7]|[opP]\{)(.)"):
            return ord(_CONTROLS.get(escaped[1], escaped[1]))
        if plain := self.take(r"[^\\]"):
            return ord(plain[0])
        raise self.invalid("an escape is incomplete or not known")

    def encoded_character(self) -> int:
        """Above 7F, an escape without braces is one byte of UTF-8."""
        data = b""
        while len(data) < 4 and (byte := self.take(r"\\x([0-9a-fA-F]{2})|\\([23][0-7]{2})")):
            data += bytes([int(byte[1], 16) if byte[1] else int(byte[2], 8)])
            if len(text := data.decode(errors="ignore")) == 1 and text.encode() == data:
                return ord(text)
        raise self.invalid(r"escapes such as \xe9 are bytes, and these are not UTF-8. Write a code point as \x{e9}")


@cache
def _compiled(expression: str) -> re.Pattern[str]:
    return re.compile(expression, re.DOTALL)


def _switched(modes: str, switch: str) -> str:
    on, _, off = switch.partition("-")
    return "".join(set(modes + on) - set(off))


def _choice(options: list[list[Node]]) -> Node:
    return tree.first_of([_with_cases(parts) for parts in options])


def _with_cases(parts: list[Node]) -> list[Node]:
    nodes: list[Node] = []
    for _, group in groupby(parts, type):
        run = list(group)
        nodes += _folded("".join(part.char for part in run if isinstance(part, _AnyCase))) or run
    return nodes


def _folded(text: str) -> list[Node]:
    """Literals in any case. As in Oniguruma, ß matches ss and ss matches ß, where the longest such run goes first."""
    nodes: list[Node] = []
    folds, at = charsets.long_folds(), 0
    while at < len(text):
        runs = [text[at : at + size] for size in [3, 2, 1]]
        run = next((run for run in runs if len(run) > 1 and _folding_to(run)), runs[-1])
        if len(run) > 1:
            nodes.append(Choice([_in_any_case(run), Character(_folding_to(run))]))
        else:
            nodes.append(Choice([_in_any_case(each) for each in [run, folds.get(run)] if each]))
        at += len(run)
    return nodes


def _folding_to(text: str) -> int:
    return _long_folds_by_cases().get(tuple(map(charsets.cases_of, text)), 0)


@cache
def _long_folds_by_cases() -> dict[tuple[str, ...], int]:
    found: dict[tuple[str, ...], int] = {}
    for char, fold in charsets.long_folds().items():
        cases = tuple(map(charsets.cases_of, fold))
        found[cases] = found.get(cases, 0) | one_of(char)
    return found


def _in_any_case(text: str) -> Node:
    return Concatenation([Character(one_of(charsets.cases_of(char))) for char in text])
