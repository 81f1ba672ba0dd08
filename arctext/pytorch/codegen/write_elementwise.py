"""Code for activations, dropout and element-wise arithmetic."""

import math

from arctext import ops
from arctext.graph.fields import round_number
from arctext.ops.arithmetic import PAIRS
from arctext.pytorch.codegen.site import Site, call, is_spare, literal, typed, writes
from arctext.pytorch.spellings import ACTIVATION_ARGUMENTS

_OPERATORS = {
    ops.SUB: "-", ops.DIV: "/", ops.FLOOR_DIV: "//", ops.REMAINDER: "%", ops.LESS: "<", ops.LESS_EQUAL: "<=",
    ops.GREATER: ">", ops.GREATER_EQUAL: ">=", ops.AND: "&", ops.OR: "|", ops.XOR: "^",
}  # fmt: skip
_FUNCTIONS = {ops.EQUAL: "eq", ops.NOT_EQUAL: "ne"}


@writes(*PAIRS)
def _write_pair(site: Site) -> str:
    op, scalar = site.node.op, site.attrs["scalar"]
    operands = site.operands if scalar is None else [site.x, typed(scalar, site.node.inputs[0].dtype)]
    if op in _OPERATORS:
        return f" {_OPERATORS[op]} ".join(operands)
    if op is ops.ATAN2 and scalar is not None:
        operands[1] = f"self.like.new_full((), {operands[1]})"
    return call(f"torch.{_FUNCTIONS.get(op, op.name.lower())}", *operands)


@writes(*ops.FUNCTIONS)
def _write_function(site: Site) -> str:
    return f"torch.{site.node.op.name.lower()}({site.x})"


@writes(*ACTIVATION_ARGUMENTS)
def _write_activation(site: Site) -> str:
    op = site.node.op
    options = {option: site.attrs[name] for option, name in ACTIVATION_ARGUMENTS[op].items()}
    can_overwrite = op in (ops.RELU, ops.RELU6, ops.LEAKY_RELU) and site.attrs.get("slope", 0) >= 0
    if can_overwrite and is_spare(site.node.inputs[0]):
        options["inplace"] = True
    return f"{site.layer(op.name, **options)}({site.x})"


def _whole_divisor(factor: float) -> int | None:
    """Six digits of 1/3 would make `(x / 3).floor()` wrong at x = 3, so such a factor is written as a division."""
    divisor = round(1 / factor) if 1e-5 <= abs(factor) < 0.5 else 0
    return divisor if divisor and round_number(1 / divisor) == factor else None


@writes(ops.ADD, ops.MUL)
def _write_associative(site: Site) -> str:
    node, operands = site.node, list(site.operands)
    scalar = [typed(site.attrs["scalar"], node.dtype)] if site.options(scalar="scalar") else []
    if node.op is ops.MUL and len(operands) <= 16 and (divisor := _whole_divisor(site.attrs["scalar"])):
        return f"{' * '.join(operands)} / {divisor}"
    if len(operands) > 16:  # Python's compiler recurses over a long chain of operators
        return call("sum" if node.op is ops.ADD else "math.prod", f"[{', '.join(operands + scalar)}]")
    if node.op is ops.ADD and len(operands) == 2 and not scalar:
        for index, term in enumerate(node.inputs):
            if is_spare(term) and term.shape == node.shape:
                return f"{operands[index]}.add_({operands[1 - index]})"
    return (" + " if node.op is ops.ADD else " * ").join(operands + scalar)


writes(ops.WHERE)(lambda site: call("torch.where", *site.operands))


@writes(ops.GELU)
def _write_gelu(site: Site) -> str:
    options = {"approximate": "tanh"} if site.attrs["approximate"] == "Tanh" else {}
    return f"{site.layer('GELU', **options)}({site.x})"


@writes(ops.CLAMP)
def _write_clamp(site: Site) -> str:
    bounds = (f"{name}={typed(bound, site.node.dtype)}" for name, bound in site.attrs.items() if math.isfinite(bound))
    return call(f"{site.x}.clamp", *bounds)


@writes(ops.PRELU)
def _write_prelu(site: Site) -> str:
    if site.attrs["given_weights"]:
        return call("F.prelu", *site.operands)
    return f"{site.layer('PReLU', *site.node.slots()['weight'])}({site.x})"


writes(ops.NOT)(lambda site: f"~{site.x}")


@writes(ops.DROPOUT)
def _write_dropout(site: Site) -> str:
    attrs, channels = site.attrs, site.attrs["drops"] == "Channels"
    if attrs["always"]:
        function = f"torch.{'feature_' * channels}{'alpha_' * attrs['alpha']}dropout"
        return call(function, site.x, literal(attrs["rate"]), "True")
    if attrs["alpha"]:
        kind = "FeatureAlphaDropout" if channels else "AlphaDropout"
    else:
        kind = f"Dropout{len(site.in_shape) - 2}d" if channels else "Dropout"
    return f"{site.layer(kind, attrs['rate'])}({site.x})"


@writes(ops.STOCHASTIC_DEPTH)
def _write_stochastic_depth(site: Site) -> str:
    attrs = site.attrs
    settings = map(literal, (attrs["rate"], "row" if attrs["drops"] == "Samples" else "batch"))
    active = "True" if attrs["always"] else "self.training"
    return call("stochastic_depth", site.x, *settings, active, **site.options(scale_by_keep="rescales"))
