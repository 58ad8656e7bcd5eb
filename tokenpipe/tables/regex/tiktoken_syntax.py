"""tiktoken's patterns are in Rust's syntax, where much that Oniguruma also reads has another meaning."""

import re

_TOKEN = re.compile(
    r"""\\[pPxuU]\{[^}]*\} | \\[pP]. | \\x\w\w | \\u\w{4} | \\U\w{8} | \\.
    | \[:\^?\w+:\] | \[\^?\]? | -- | ~~
    | \(\?[a-zA-Z-]+[:)] | \(\?P[<=] | \(\?
    | (?:[?*+] | \{\d*,?\d*\})\??\+? | .""",
    re.VERBOSE | re.DOTALL,
)
_WORD = r"[\w\p{Join_Control}]"
_BOUNDARY = f"(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD})"
_ESCAPES = {r"\w": _WORD, r"\W": f"[^{_WORD}]"}
_ANCHORS = {
    r"\b": f"(?:{_BOUNDARY})",
    r"\B": f"(?!{_BOUNDARY})",
    r"\<": f"(?<!{_WORD})(?={_WORD})",
    r"\>": f"(?<={_WORD})(?!{_WORD})",
    r"\Z": r"(?=\n*\z)",
}


def from_tiktoken_syntax(pattern: str) -> str:
    r"""The pattern in Oniguruma's syntax.

    >>> print(from_tiktoken_syntax(r"\pN{1,3}+|\s++$"))
    (?>\p{N}{1,3})|\s++\z
    """
    written: list[str] = []
    groups: list[tuple[int, str]] = []  # of each open one: where it begins in `written`, and the modes outside it
    modes, atom, brackets = "", 0, 0  # `atom` is where the last thing begins that can be repeated
    for token in _TOKEN.findall(pattern):
        is_atom = brackets or token[0] not in "()|?*+{"
        if brackets:
            brackets += _opens_bracket(token) - (token == "]")
            written.append(_in_brackets(token))
        elif token[0] in "?*+" or (token[0] == "{" and len(token) > 1):
            written[atom:] = [_repeated("".join(written[atom:]), token)]
        elif token == ")" and groups:
            atom, modes = groups.pop()
            written.append(token)
        elif token[0] == "(":
            if not token.endswith(")"):
                groups.append((len(written), modes))
            modes = _switched(modes, token)
            written.append("(?:" if token.endswith(":") else "" if token.endswith(")") else token.replace("P", ""))
        else:
            atom, brackets = len(written), int(_opens_bracket(token))
            written.append(_atom(token, modes))
        if "i" in modes and is_atom and not brackets:  # each by itself, or else ss would match ß
            written[atom:] = [_in_any_case("".join(written[atom:]))]
    return "".join(written)


def _opens_bracket(token: str) -> bool:
    return token[0] == "[" and not token.startswith("[:")


def _switched(modes: str, opening: str) -> str:
    if opening == "(?P=":
        raise ValueError("The pattern has a back-reference, which tokenpipe does not implement.")
    on, _, off = opening[2:-1].partition("-") if opening[-1] in ":)" else ("", "", "")
    if set(on) - set("imsu") or "u" in off:
        raise ValueError(f"Of the options in tiktoken's patterns, tokenpipe takes i, m and s, and not {opening}.")
    return "".join(set(modes + on) - set(off))


def _repeated(atom: str, repeat: str) -> str:
    if repeat[0] != "{" and len(repeat) < 3:
        return atom + repeat
    plain = re.sub(r"^(\{\d+\})\?", r"\1", repeat.removesuffix("+")).replace("{,}", "*")
    return f"(?>{atom}{plain})" if repeat.endswith("+") else atom + plain


def _in_any_case(atom: str) -> str:
    if atom.isascii() and len(atom) == 1:
        return f"(?i:[{atom}])" if atom.isalpha() else atom
    # Only a negated set is sure to match a single character.
    return f"(?i:{atom})" if atom.startswith(("[^", "(", r"\A", r"\z")) else f"(?:(?!(?i:[^{atom}]))[\\s\\S])"


def _atom(token: str, modes: str) -> str:
    if token == ".":
        return r"[\s\S]" if "s" in modes else token
    if token == "^":
        return r"(?<![^\n])" if "m" in modes else r"\A"
    if token == "$":
        return token if "m" in modes else r"\z"
    return _ANCHORS.get(token) or _escape(token)


def _in_brackets(token: str) -> str:
    if token in ["--", "~~"]:
        raise ValueError(f"tokenpipe does not implement {token} between sets. Write [a&&[^b]] for [a--b].")
    if posix := re.fullmatch(r"\[:(\^?)(\w+):\]", token):
        return rf"[{posix[1]}[:{posix[2]}:]&&\p{{ASCII}}]"
    return _escape(token)


def _escape(token: str) -> str:
    if found := re.fullmatch(r"\\([pP])\{?(?i:(?:sc|script|gc|general_category)[=:])?([^}]+)\}?", token):
        return rf"\{found[1]}{{{found[2]}}}"
    if found := re.fullmatch(r"\\[xuU]\{?(\w+)\}?", token):
        return rf"\x{{{found[1]}}}"
    return _ESCAPES.get(token, token)
