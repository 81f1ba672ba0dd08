"""Lays out a generated statement for reading: double quotes, and long lines broken inside brackets."""

import re

WIDTH = 112  # 120 columns, less a method's indentation

# A string, a run of plain characters, a run of spaces, or a bracket.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s'"()\[\]{}]+|\s+|.""")
_STEP = "    "
_MOVED = 30  # characters


def laid_out(statement: str, width: int = WIDTH) -> str:
    tokens = [_double_quoted(token) for token in _TOKEN.findall(statement)]
    text = "".join(tokens)
    if len(text) <= width:
        return text
    words, depths = _words(tokens)
    start = _expression_start(words)
    has_space_outside_brackets = 0 in depths[start + 1 :]
    if start and has_space_outside_brackets:
        words[start] = "(" + words[start]
        words[-1] += ")"
    lines = [" ".join(words[: start + 1])]
    for word in words[start + 1 :]:
        if len(lines[-1]) + 1 + len(word) > width:
            lines[-1:] = _broken(lines[-1], word)
        elif lines[-1].endswith("("):
            lines[-1] += word
        else:
            lines[-1] += " " + word
    if statement.endswith("\n"):
        lines.append("")
    return "\n".join(lines)


def _expression_start(words: list[str]) -> int:
    if words[0] == "return":
        return 1
    return 2 if words[1:2] == ["="] else 0


def _broken(line: str, word: str) -> list[str]:
    """The line, and a next one with the word. An argument such as `groups=6 * width` goes to the next line whole."""
    kept, comma, rest = line.rpartition(", ")
    is_half_an_argument = len(rest) < _MOVED and not rest.endswith(",") and set(rest).isdisjoint("'\"()")
    if comma and is_half_an_argument:
        return [kept + ",", f"{_STEP}{rest} {word}"]
    return [line, _STEP + word]


def _double_quoted(token: str) -> str:
    if token[0] == "'" and '"' not in token and "\\" not in token:
        return f'"{token[1:-1]}"'
    return token


def _words(tokens: list[str]) -> tuple[list[str], list[int]]:
    """The runs of tokens between spaces, and how many brackets are open before each."""
    words, depths, depth = [""], [0], 0
    for token in tokens:
        if token.isspace():
            words.append("")
            depths.append(depth)
        else:
            words[-1] += token
            depth += (token in "([{") - (token in ")]}")
    return (words, depths) if words[-1] else (words[:-1], depths[:-1])
