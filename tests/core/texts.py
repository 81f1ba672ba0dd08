"""Texts of any length."""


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
