"""Texts of any length, and texts past each limit."""

import random
from functools import partial

from arctext import limits


def conv_line(number, targets, mode="Direct", channels=(8, 8)):
    return (
        f"id:{number};in_size:8-8-{channels[0]};out_size:8-8-{channels[1]};kernel:3-3;stride:1-1;"
        "padding:0-1-0-1-0-1-0-1;dilation:1;groups:1;act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;"
        f"connect_to:{'-'.join(map(str, targets)) or 'Null'};input_mode:{'Null' if number == 1 else mode}\n"
    )


def chain(units):
    """No two lines are alike."""
    return "".join(conv_line(n, [n + 1] * (n < units), channels=(n, n + 1)) for n in range(1, units + 1))


def residual_chain(units):
    """Every third unit sums the two before it."""

    def targets(n):
        return [m for m in ([n + 1, n + 2] if n % 3 == 1 else [n + 1]) if m <= units]

    return "".join(conv_line(n, targets(n), "Direct" if n % 3 else "Addition") for n in range(1, units + 1))


def twin_chains(units):
    """Two identical branches, so that every unit between the ends needs the tie-break."""
    branches = (conv_line(n, [min(n + 2, units)]) for n in range(2, units))
    return conv_line(1, [2, 3]) + "".join(branches) + conv_line(units, [], "Addition")


def mf_line(number, name, targets, size="1", attributes="", mode="Direct", in_size=None):
    in_size = "Null" if mode == "Null" else in_size or size
    links = "-".join(map(str, targets)) or "Null"
    return (
        f"id:{number};name:{name};in_size:{in_size};out_size:{size};{attributes}connect_to:{links};input_mode:{mode}\n"
    )


def many_constants():
    """Each is within the limit, and all together are not."""
    size, ids = 30_000_000, range(3, 300)
    lines = [mf_line(n, "Constant", [2], f"[{size}]", f"values:{n}..{n + size - 1};", "Null") for n in ids]
    return mf_line(1, "Input", [2], size, mode="Null") + mf_line(2, "Add", [], size, mode="Operands") + "".join(lines)


def doubling_concatenations():
    lines = [
        mf_line(n, "Concat", [n + 1] * (n < 39), 2 ** (n - 1), f"operands:{n - 1}-{n - 1};", "Operands")
        for n in range(2, 40)
    ]
    return mf_line(1, "Input", [2], mode="Null") + "".join(lines)


def symmetric_layers(width=1500):
    """Two layers joined by three random matchings: no refinement helps, and no symmetry prunes the search."""
    rng, output = random.Random(0), 2 * width + 2
    matchings = [rng.sample(range(width + 2, output), width)]
    while len(matchings) < 3:
        new = rng.sample(matchings[0], width)
        if all(len(set(column)) == len(column) for column in zip(*matchings, new)):
            matchings.append(new)
    dropout = partial(mf_line, name="Dropout", attributes="rate:0.5;")
    return "".join([
        mf_line(1, "Input", range(2, width + 2), mode="Null"),
        *(dropout(n, targets=targets) for n, targets in enumerate(zip(*matchings), 2)),
        *(dropout(n, targets=[output], mode="Addition") for n in range(width + 2, output)),
        mf_line(output, "Mul", [], mode="Operands"),
    ])  # fmt: skip


PAST_LIMITS = {
    "bytes": lambda: "#" * (limits.TEXT_BYTES + 1),
    "units": lambda: "id:1\n" * (limits.UNITS + 1),
    "connections": lambda: conv_line(1, range(2, limits.EDGES + 9)),
    "connections once flattened": doubling_concatenations,
    "one constant": lambda: mf_line(1, "Constant", [], attributes="values:0*999999999999-1;", mode="Null"),
    "many constants": many_constants,
    "labelling work": symmetric_layers,
    "parameters": lambda: "id:1;in_size:100000;out_size:100000;dropout:0;act_fun:Null;connect_to:Null;input_mode:Null",
    "one tensor": lambda: mf_line(1, "Expand", [], "999999-999999-1", in_size="1-1-1").replace("Direct", "Null"),
    "axes": lambda: mf_line(1, "Input", [], "-".join("1" * 99), mode="Null"),
    "nesting": lambda: mf_line(1, "Output", [], attributes=f"form:{'(' * 9999};"),
}
