"""Lays out a generated statement for reading: double quotes, and long lines broken inside brackets."""

import re

WIDTH = 112  # 120 columns, less a method's indentation

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s'"()\[\]{}]+|\s+|.""")
_STEP = "    "
_MOVED = 30  # characters


def laid_out(statement: str, width: int = WIDTH) -> str:
    tokens = [_double_quoted(token) for token in _TOKEN.findall(statement)]
    if len(text := "".join(tokens)) <= width:
        return text
    words, depths = _words(tokens)
    start = 1 if words[0] == "return" else 2 if words[1:2] == ["="] else 0  # where the expression starts
    if start and 0 in depths[start + 1 :]:
        words[start], words[-1] = "(" + words[start], words[-1] + ")"
    lines = [" ".join(words[: start + 1])]
    for word in words[start + 1 :]:
        if len(lines[-1]) + 1 + len(word) > width:
            # An argument such as `groups=6 * width` goes to the next line whole.
            kept, comma, rest = lines[-1].rpartition(", ")
            if comma and len(rest) < _MOVED and not rest.endswith(",") and not set(rest) & set("'\"()"):
                lines[-1], word = kept + ",", f"{rest} {word}"
            lines.append(_STEP + word)
        else:
            lines[-1] += (" " if lines[-1][-1] != "(" else "") + word
    return "\n".join(lines) + "\n" * statement.endswith("\n")


def _double_quoted(token: str) -> str:
    return f'"{token[1:-1]}"' if token[0] == "'" and '"' not in token and "\\" not in token else token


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
