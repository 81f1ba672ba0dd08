"""How tensors sit in a network's arguments and result.

A *path* finds one input among the arguments: `1-'mask'` is `args[1]["mask"]`, and `'mask'` is a keyword argument.
A *form* is the result with `*` for each tensor: `(*,None)`, `[*,*]`, `{'out'=*}`, or `<'logits'=*>` for a named tuple.
"""

import keyword
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from arctext import limits
from arctext.graph.fields import NUMBER

Key = int | str
TENSOR = ...
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}

_token = re.compile(rf"'[\w.%~]*'|{NUMBER}|\w+|\S", re.ASCII)
_words = {"*": TENSOR, "none": None, "true": True, "false": False}


class Container(NamedTuple):
    bracket: str
    keys: tuple[Key, ...]  # empty for a tuple or a list
    items: tuple[Any, ...]


def form_text(form: Any) -> str:
    if isinstance(form, Container):
        items = [form_text(item) for item in form.items]
        if form.keys:
            items = [f"{form_text(key)}={item}" for key, item in zip(form.keys, items)]
        return form.bracket + ",".join(items) + CLOSERS[form.bracket]
    if isinstance(form, str):
        return "'" + quote(form, safe="").replace("-", "%2D") + "'"
    return "*" if form is TENSOR else repr(form)


def read_form(text: str) -> Any:
    tokens = iter(_token.findall(text))
    form = _read_item(next(tokens, ""), tokens, 0)
    if next(tokens, None):
        raise ValueError("goes on after its last bracket")
    return form


def count_tensors(form: Any) -> int:
    return sum(map(count_tensors, form.items)) if isinstance(form, Container) else form is TENSOR


def path_text(path: tuple[Key, ...]) -> str:
    return "-".join(map(form_text, path))


def read_path(text: str) -> tuple[Key, ...]:
    path = tuple(_read_key(part.strip()) for part in re.split("[-,]", text))
    if len(path) > limits.NESTING:
        raise ValueError(f"nests more than {limits.NESTING} deep, which is the limit")
    return path


def _read_key(token: str) -> Key:
    if re.fullmatch(r"'[\w.%~]*'", token, re.ASCII):
        return unquote(token[1:-1])
    if re.fullmatch(r"-?\d{1,18}", token, re.ASCII):
        return int(token)
    raise ValueError(f"has {token[:20]!r} where a whole number or a quoted name belongs")


def _read_item(token: str, tokens: Iterator[str], depth: int) -> Any:
    if token.lower() in _words:
        return _words[token.lower()]
    if token not in CLOSERS:
        is_fraction = re.fullmatch(NUMBER, token, re.ASCII) and not token.lstrip("-").isdigit()
        return float(token) if is_fraction else _read_key(token)
    if depth >= limits.NESTING:
        raise ValueError(f"nests more than {limits.NESTING} deep, which is the limit")
    bracket, keys, items = token, [], []
    token = next(tokens, "")
    while token != CLOSERS[bracket]:
        if bracket in "{<":
            keys.append(_read_key(token))
            if next(tokens, "") != "=":
                raise ValueError("needs '=' after each key")
            token = next(tokens, "")
        items.append(_read_item(token, tokens, depth + 1))
        token = next(tokens, "")
        if token == ",":
            token = next(tokens, "")
        elif token != CLOSERS[bracket]:
            raise ValueError(f"needs ',' or '{CLOSERS[bracket]}' after each item")
    if len(set(keys)) < len(keys):
        raise ValueError("repeats a key")
    if bracket == "<" and not all(map(is_field_name, keys)):
        raise ValueError("has a key that cannot name a field of a named tuple")
    return Container(bracket, tuple(keys), tuple(items))


def is_field_name(key: Key) -> bool:
    return isinstance(key, str) and bool(re.fullmatch(r"[A-Za-z]\w*", key, re.ASCII)) and not keyword.iskeyword(key)
