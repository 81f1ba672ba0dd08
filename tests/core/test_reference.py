"""The format page lists the operations as their records define them."""

from collections import defaultdict

from arctext.graph.fields import REQUIRED
from arctext.ops import OPS


def attribute(name, kind):
    default = (
        ""
        if kind.default is REQUIRED
        else "=none"
        if kind.default in (None, (), "")
        else f"={kind.write(kind.default)}"
    )
    return f"`{name}{default}`" + (f" ({', '.join(kind.options)})" if kind.options else "")


def operations_table():
    names = defaultdict(list)
    for op in sorted(OPS.values(), key=lambda op: op.name.lower()):
        fields = " ".join(attribute(name, kind) for name, kind in op.fields.items() if name != "given_weights")
        names[fields].append(f"**{op.name}**" if op.activation else op.name)
    rows = (f"| {', '.join(group)} | {fields} |\n" for fields, group in names.items())
    return "| Operation | Attributes |\n|---|---|\n" + "".join(rows)


def test_the_table_of_operations_is_current(request):
    page = (request.config.rootpath / "docs" / "format.md").read_text("utf-8")
    assert operations_table() in page, f"docs/format.md should hold:\n{operations_table()}"
