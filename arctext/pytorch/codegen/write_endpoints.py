"""Code for parameters, constants, noise and conversions."""

import math
import re
import textwrap

from arctext.graph.node import Node
from arctext.ops import (
    ADD,
    BOOL,
    CAST,
    CONCAT,
    CONSTANT,
    DETACH,
    EXPAND,
    FLOAT,
    INT,
    NOISE,
    PARAMETER,
    POSITIONS,
    RESHAPE,
    STATISTIC,
)
from arctext.ops.endpoints import fill_of
from arctext.pytorch.codegen.site import DTYPES, Site, literal, typed, writes


def _first_real_user(node: Node) -> tuple[Node, str]:
    """What a learned tensor is for, and its slot there if it is a given weight."""
    user = min(node.users, key=lambda user: user.unit)
    if user.op in (RESHAPE, EXPAND):
        return _first_real_user(user) if node.op in (PARAMETER, STATISTIC) else (user, "")
    slots = dict(zip(user.inputs[user.op.operands[0] :], user.slots())) if user.op.slots else {}
    return user, slots.get(node, "")


@writes(PARAMETER, STATISTIC)
def _write_learned(site: Site) -> str:
    node = site.node
    shape, sizes = literal(node.shape), [size for size in node.shape if size > 1]
    user, slot = _first_real_user(node)
    if node.op is PARAMETER and len(sizes) > 1:
        start = f"torch.randn({shape}) * {0.02 if user.op in (ADD, CONCAT) else math.prod(sizes[1:]) ** -0.5:.3g}"
    elif slot.startswith(("bias", "running_mean")) or (node.op is PARAMETER and user.op in (ADD, CONCAT)):
        start = f"torch.zeros({shape})"
    else:
        start = f"torch.ones({shape})"
    stored = f"{site.attribute} = nn.Parameter({start})"
    site.setup.append(stored if node.op is PARAMETER else f'self.register_buffer("{node.name}", {start})')
    return site.attribute


@writes(CONSTANT)
def _write_constant(site: Site) -> str:
    node = site.node
    if (fill := fill_of(node)) is not None:
        dtype = "" if node.dtype == FLOAT else f", dtype={DTYPES[node.dtype]}"
        return f"self.like.new_full({literal(node.shape)}, {typed(fill, node.dtype)}{dtype})"
    runs = re.sub(r"(?<=[\df])-", " ", site.attrs["values"])
    lines = re.findall(r".{1,100}(?: |$)", runs)
    text = repr(runs) if len(lines) == 1 else "\n" + textwrap.indent("\n".join(map(repr, lines)), "    ")
    dtype = {FLOAT: "torch.get_default_dtype()", INT: DTYPES[INT], BOOL: DTYPES[BOOL]}[node.dtype]
    values = f"table({text}, {literal(node.shape)}, {dtype})"
    site.setup.append(f'self.register_buffer("{node.name}", {values}, persistent=False)')
    return site.attribute


@writes(NOISE)
def _write_noise(site: Site) -> str:
    function = "randn" if site.attrs["distribution"] == "Normal" else "rand"
    return f"torch.{function}({literal(site.node.shape)}, dtype=self.like.dtype, device=self.like.device)"


writes(POSITIONS)(lambda site: f"torch.arange({literal(site.node.shape[0])}, device=self.like.device)")
writes(CAST)(lambda site: f"{site.x}.to({DTYPES[site.node.dtype]})")
writes(DETACH)(lambda site: f"{site.x}.detach()")
