"""A text as a sequence of tokens for language models, and back.

A token is one field. Ids become offsets, so a block has the same tokens wherever it stands.
"""

from collections.abc import Iterable

from arctext.architecture import Architecture, parse
from arctext.canon.fold import NULL
from arctext.errors import ArcTextError

END = "<end>"
_LINKS = ("connect_to", "operands")


def to_tokens(architecture: Architecture) -> list[str]:
    """The text of an `architecture` as tokens for a language model: one for each field, with ids as offsets."""
    tokens = []
    for unit, line in enumerate(architecture.text.splitlines(), 1):
        for field in line.split(";")[1:]:
            name, _, value = field.partition(":")
            if name not in _LINKS:
                tokens.append(field)
            elif value != NULL:
                tokens += [f"{name}:{int(other) - unit:+}" for other in value.split("-")]
        tokens.append(END)
    return tokens


def from_tokens(tokens: Iterable[str]) -> Architecture:
    """The architecture that the `tokens` spell. A faulty sequence raises ArcTextError."""
    lines: list[str] = []
    fields: list[str] = []
    links: dict[str, list[str]] = {}
    for token in tokens:
        name, _, value = token.partition(":")
        if token == END:
            links.setdefault("connect_to", [NULL])
            fields += [f"{link}:{'-'.join(ids)}" for link, ids in links.items()]
            lines.append(";".join([f"id:{len(lines) + 1}", *fields]))
            fields, links = [], {}
        elif name in _LINKS:
            try:
                links.setdefault(name, []).append(str(len(lines) + 1 + int(value)))
            except ValueError:
                raise ArcTextError(f"the token {token[:40]!r} needs an offset, as in {name}:+1") from None
        else:
            fields.append(token)
    if fields or links:
        raise ArcTextError(f"the last unit has no {END} token")
    return parse("\n".join(lines), "<tokens>")
