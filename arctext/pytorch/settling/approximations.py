"""Refuses a number whose last bit is in doubt, where that bit would decide a comparison or a rounding.

Python computes `L * 0.3` in float64 and a text in float32, and `linspace` has its own order of steps. That is harmless
in a factor, but `arange(L) < L * 0.3` would be wrong at some lengths.
"""

from collections.abc import Mapping

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.graph.sorting import topological
from arctext.ops import FLOAT, Node
from arctext.pytorch.settling.digits import JUMPING
from arctext.pytorch.settling.gradients import has_parameters


def check_approximations(output: Node, approximations: Mapping[Node, str]) -> None:
    """Once such a number is mixed with float data, a tie is no more likely than for any other value."""
    from_data: set[Node] = set()
    places: dict[Node, str] = {}
    for node in topological([output]):
        is_source = node.op in (ops.INPUT, ops.NOISE, ops.STATISTIC) or has_parameters(node)
        if is_source or not from_data.isdisjoint(node.inputs):
            if node.dtype == FLOAT:
                from_data.add(node)
            continue
        place = next((places[x] for x in node.inputs if x in places), approximations.get(node))
        if place is None or node is output:
            continue
        if node.op in JUMPING or node.dtype != FLOAT:
            raise UnsupportedError(
                "cannot describe the model: it rounds or compares a fraction whose last bit a text cannot keep at "
                f"every size. Use whole numbers, as in 10 * i < 3 * L, or a fixed size\n{place}".rstrip()
            )
        places[node] = place
