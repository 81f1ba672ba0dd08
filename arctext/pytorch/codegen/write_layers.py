"""Code for layers with weights, for pooling and for resampling."""

import math
from typing import Any

from arctext import ops
from arctext.graph.shapes import is_free
from arctext.ops.layers import state_sizes
from arctext.ops.pooling import torch_pool_window
from arctext.ops.windows import Window, symmetric_window, window_of
from arctext.pytorch.codegen.site import Site, call, compact, literal, writes
from arctext.pytorch.codegen.write_movement import padded
from arctext.pytorch.spellings import RESIZE_MODES
from arctext.sizes.formulas import is_named


@writes(ops.CONV, ops.CONV_TRANSPOSE)
def _write_conv(site: Site) -> str:
    op, attrs = site.node.op, site.attrs
    axes = len(attrs["kernel"])
    x, window = _conv_operand(site)
    options = window_options(window)
    if options["stride"] == 1:
        del options["stride"]
    if op is ops.CONV_TRANSPOSE and any(attrs["output_padding"]):
        options["output_padding"] = compact(attrs["output_padding"])
    options |= site.options(groups="groups")
    if attrs["given_weights"]:
        del options["kernel_size"]
        function = "conv" if op is ops.CONV else "conv_transpose"
        return call(f"F.{function}{axes}d", x, *site.operands[1:], **options)
    if not attrs["bias_used"]:
        options["bias"] = False
    layer = site.layer(f"{op.name}{axes}d", site.in_shape[1], attrs["channels"], **options)
    return f"{layer}({x})"


def _conv_operand(site: Site) -> tuple[str, Window]:
    """Source for the operand, and the layer's window. Padding that torch's layer cannot do is done before it."""
    window = window_of(site.attrs)
    if site.node.op is ops.CONV_TRANSPOSE:
        return site.x, window
    if not site.attrs["pad_value"]:
        symmetric = symmetric_window(window, site.in_shape, site.node.shape[2:])
        if symmetric:
            return site.x, symmetric
    return padded(site.x, window.padding, **site.options(value="pad_value")), window._replace(padding=())


@writes(ops.LINEAR)
def _write_linear(site: Site) -> str:
    if site.attrs["given_weights"]:
        return call("F.linear", *site.operands)
    layer = site.layer("Linear", site.in_shape[-1], site.attrs["features"], **site.options(bias="bias_used"))
    return f"{layer}({site.x})"


@writes(ops.EMBEDDING)
def _write_embedding(site: Site) -> str:
    options = site.options(padding_idx="padding_index")
    if site.attrs["given_weights"]:
        return call("F.embedding", *site.operands, **options)
    return f"{site.layer('Embedding', site.attrs['entries'], site.attrs['features'], **options)}({site.x})"


@writes(ops.BATCH_NORM, ops.INSTANCE_NORM, ops.GROUP_NORM, ops.LAYER_NORM, ops.RMS_NORM)
def _write_norm(site: Site) -> str:
    attrs, shape = site.attrs, site.in_shape
    normalised = shape[1:2]
    sizes: tuple[Any, ...] = ()  # what both the layer and the function take first
    if "trailing" in attrs:
        normalised = shape[-attrs["trailing"] :]
        sizes = (normalised,)
    elif "groups" in attrs:
        sizes = (attrs["groups"],)
    if attrs["given_weights"] or is_free(normalised):
        return _norm_function(site, sizes, site.given())
    layer = _norm_layer(site, sizes)
    if attrs.get("frozen"):
        return _norm_function(site, sizes, {slot: f"{layer}.{slot}" for slot in site.node.slots()})
    return f"{layer}({site.x})"


def _norm_layer(site: Site, sizes: tuple[Any, ...]) -> str:
    op, attrs, shape, slots = site.node.op, site.attrs, site.in_shape, site.node.slots()
    options = site.options(eps="eps")
    affine = "weight" in slots or "bias" in slots
    if "trailing" in attrs:
        if not affine:
            options["elementwise_affine"] = False
        layer = site.layer(op.name, *sizes, **options)
    elif op is ops.GROUP_NORM:
        if not affine:
            options["affine"] = False
        layer = site.layer(op.name, *sizes, shape[1], **options)
    else:
        default = op is ops.BATCH_NORM  # of both switches; InstanceNorm has them off
        switches = {"affine": affine, "track_running_stats": attrs["statistics"]}
        options |= {name: value for name, value in switches.items() if value != default}
        layer = site.layer(f"{op.name}{max(1, len(shape) - 2)}d", shape[1], **options)
    if affine and op is not ops.RMS_NORM:
        site.setup += [f"{layer}.{slot} = None" for slot in ("weight", "bias") if slot not in slots]
    return layer


def _norm_function(site: Site, sizes: tuple[Any, ...], weights: dict[str, str]) -> str:
    op, attrs = site.node.op, site.attrs
    operands = [f"{slot}={source}" for slot, source in weights.items()]
    if "statistics" in attrs:
        from_input = "False" if attrs.get("frozen") else "self.training"
        if not attrs["statistics"]:
            from_input = "True"
            operands += ["running_mean=None", "running_var=None"]
        switch = "training" if op is ops.BATCH_NORM else "use_input_stats"
        operands.append(f"{switch}={from_input}")
    function = f"F.{op.name.removesuffix('Norm').lower()}_norm"
    return call(function, site.x, *map(literal, sizes), *operands, **site.options(eps="eps"))


@writes(ops.RNN, ops.GRU, ops.LSTM)
def _write_recurrent(site: Site) -> str:
    op, attrs = site.node.op, site.attrs
    states = [f"{state}[None].contiguous()" for state in site.operands[1 : op.operands[0]]]
    initial = f"({', '.join(states)})" if op is ops.LSTM else states[0]
    nonlinearity = {"nonlinearity": attrs["nonlinearity"].lower()} if op is ops.RNN else {}
    wants_cell = attrs.get("returns") == "Cell"
    if attrs["given_weights"]:
        function = "_".join([f"torch.{op.name.lower()}", *nonlinearity.values()])
        weights = f"[{', '.join(site.given().values())}]"
        # has_biases, num_layers, dropout, train, bidirectional, batch_first
        settings = (str(attrs["bias_used"]), "1", "0.0", "self.training", "False", "True")
        return call(function, site.x, initial, weights, *settings) + ("[2][0]" if wants_cell else "[0]")
    options = nonlinearity | site.options(bias="bias_used")
    if attrs.get("projection"):
        options["proj_size"] = attrs["projection"]
    layer = site.layer(op.name, site.in_shape[2], state_sizes(attrs)[1], batch_first=True, **options)
    return f"{layer}({site.x}, {initial})" + ("[1][1][0]" if wants_cell else "[0]")


def window_options(window: Window) -> dict[str, Any]:
    """The arguments of a torch layer for a symmetric window."""
    options = {"kernel_size": compact(window.kernel), "stride": compact(window.stride)}
    if any(window.padding):
        options["padding"] = compact(window.padding[::2])
    if max(window.dilation) > 1:
        options["dilation"] = compact(window.dilation)
    return options


@writes(ops.MAX_POOL, ops.AVG_POOL, ops.MAX_POOL_INDEX)
def _write_pool(site: Site) -> str:
    op, x, axes = site.node.op, site.x, len(site.attrs["kernel"])
    direct = torch_pool_window(site.attrs, site.in_shape, site.node.shape[2:])
    if direct:
        window, ceil_mode = direct
        options = window_options(window)
        if ceil_mode:
            options["ceil_mode"] = True
    else:
        window = window_of(site.attrs)
        x = padded(x, window.padding, value=0 if op is ops.AVG_POOL else -math.inf)
        options = window_options(window._replace(padding=()))
    if op is ops.AVG_POOL:
        options |= site.options(count_include_pad="count_include_pad")
        return f"{site.layer(f'AvgPool{axes}d', **options)}({x})"
    if op is ops.MAX_POOL_INDEX:
        return f"{site.layer(f'MaxPool{axes}d', **options, return_indices=True)}({x})[1]"
    return f"{site.layer(f'MaxPool{axes}d', **options)}({x})"


@writes(ops.ADAPTIVE_AVG_POOL, ops.ADAPTIVE_MAX_POOL)
def _write_adaptive(site: Site) -> str:
    counts = site.attrs["counts"]
    if is_named(counts):
        kind = "avg" if site.node.op is ops.ADAPTIVE_AVG_POOL else "max"
        return call(f"F.adaptive_{kind}_pool{len(counts)}d", site.x, literal(counts))
    return f"{site.layer(f'{site.node.op.name}{len(counts)}d', compact(counts))}({site.x})"


def _torch_mode(mode: str, axes: int) -> str:
    names = [name for name, ours in RESIZE_MODES.items() if ours == mode]
    return names[axes - 1] if mode == "Linear" else names[0]


@writes(ops.RESIZE)
def _write_resize(site: Site) -> str:
    attrs = site.attrs
    target = {"scale_factor": attrs["factors"]} if attrs["factors"] else {"size": attrs["counts"]}
    options = site.options(align_corners="align_corners", antialias="antialias")
    return call("F.interpolate", site.x, **target, mode=_torch_mode(attrs["mode"], len(attrs["counts"])), **options)


@writes(ops.GRID_SAMPLE)
def _write_grid_sample(site: Site) -> str:
    attrs = site.attrs
    options = {"padding_mode": attrs["outside"].lower(), "align_corners": attrs["align_corners"]}
    return call("F.grid_sample", *site.operands, mode=_torch_mode(attrs["mode"], 2), **options)


@writes(ops.UNFOLD, ops.FOLD)
def _write_patches(site: Site) -> str:
    size = [literal(site.attrs["counts"])] if site.node.op is ops.FOLD else []
    return call(f"F.{site.node.op.name.lower()}", site.x, *size, **window_options(window_of(site.attrs)))
