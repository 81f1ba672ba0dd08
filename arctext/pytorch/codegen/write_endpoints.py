"""Code for parameters, constants, noise and conversions."""

import re
import textwrap

from arctext.graph.fields import FLOAT32_MAX, number_text
from arctext.ops import (
    BOOL,
    CAST,
    CONSTANT,
    DETACH,
    FLOAT,
    INT,
    NOISE,
    PARAMETER,
    POSITIONS,
    SIZE,
    STATISTIC,
    fixed_values,
)
from arctext.ops.endpoints import is_table
from arctext.pytorch.codegen.initialisation import initial_value
from arctext.pytorch.codegen.site import DTYPES, Site, literal, typed, writes


@writes(PARAMETER, STATISTIC)
def _write_learned(site: Site) -> str:
    node = site.node
    start = initial_value(node)
    if node.op is PARAMETER:
        site.setup.append(f"{site.attribute} = nn.Parameter({start})")
    else:
        site.setup.append(f'self.register_buffer("{node.name}", {start})')
    return site.attribute


@writes(CONSTANT)
def _write_constant(site: Site) -> str:
    node, values = site.node, site.attrs["values"]
    like = "widened(self.like)" if site.attrs["exact"] else "self.like"
    if not is_table(node):
        dtype = "" if node.dtype == FLOAT else f", dtype={DTYPES[node.dtype]}"
        return f"{like}.new_full({literal(node.shape)}, {typed(values, node.dtype)}{dtype})"
    runs = fixed_values.spaced(values)
    _, low, high, _ = fixed_values.summary(values)
    holds_bound = max(-low, high) == FLOAT32_MAX and not site.attrs["exact"]
    if holds_bound:  # it stands for the end of the module's own range, to which infinity is clamped
        runs = runs.replace(number_text(FLOAT32_MAX), "inf")
    text = _string_source(runs)
    if site.attrs["exact"] and node.dtype == FLOAT:  # it is no buffer, since `half()` would round one
        site.setup.append(f"{site.attribute} = table({text}, {literal(node.shape)}, torch.float64)")
        return f"{site.attribute}.to({like})"
    dtype = {FLOAT: "torch.get_default_dtype()", INT: DTYPES[INT], BOOL: DTYPES[BOOL]}[node.dtype]
    site.setup.append(
        f'self.register_buffer("{node.name}", table({text}, {literal(node.shape)}, {dtype}), persistent=False)'
    )
    if holds_bound:
        return f"{site.attribute}.clamp({typed(-FLOAT32_MAX, FLOAT)}, {typed(FLOAT32_MAX, FLOAT)})"
    return site.attribute


def _string_source(text: str) -> str:
    """A long one is broken at spaces into literals, a line each, which Python joins again."""
    lines = re.findall(r".{1,100}(?: |$)", text)
    if len(lines) == 1:
        return repr(text)
    return "\n" + textwrap.indent("\n".join(map(repr, lines)), "    ")


@writes(CAST)
def _write_cast(site: Site) -> str:
    from_integers = site.node.dtype == FLOAT and site.node.inputs[0].dtype == INT
    return f"{site.x}.to({'widened(self.like).dtype' if from_integers else DTYPES[site.node.dtype]})"


@writes(NOISE)
def _write_noise(site: Site) -> str:
    function = "randn" if site.attrs["distribution"] == "Normal" else "rand"
    return f"torch.{function}({literal(site.node.shape)}, dtype=self.like.dtype, device=self.like.device)"


writes(POSITIONS)(lambda site: f"torch.arange({literal(site.node.shape[0])}, device=self.like.device)")
writes(SIZE)(lambda site: f"torch.full((), {literal(site.attrs['value'])}, device=self.like.device)")
writes(DETACH)(lambda site: f"{site.x}.detach()")
