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
    attrs, x, geometry = site.attrs, site.x, window_of(site.attrs)
    transposed, axes = site.node.op is ops.CONV_TRANSPOSE, len(geometry.kernel)
    if transposed:
        extra = {"output_padding": compact(attrs["output_padding"])} if any(attrs["output_padding"]) else {}
        options = window_options(geometry) | extra
    elif not attrs["pad_value"] and (symmetric := symmetric_window(geometry, site.in_shape, site.node.shape[2:])):
        options = window_options(symmetric)
    else:
        x = padded(x, geometry.padding, **site.options(value="pad_value"))
        options = window_options(geometry._replace(padding=()))
    options = {name: value for name, value in options.items() if (name, value) != ("stride", 1)}
    options |= site.options(groups="groups")
    if attrs["given_weights"]:
        del options["kernel_size"]
        return call(f"F.conv{'_transpose' * transposed}{axes}d", x, *site.operands[1:], **options)
    options |= {} if attrs["bias_used"] else {"bias": False}
    return f"{site.layer(f'{site.node.op.name}{axes}d', site.in_shape[1], attrs['channels'], **options)}({x})"


@writes(ops.LINEAR)
def _write_linear(site: Site) -> str:
    if site.attrs["given_weights"]:
        return call("F.linear", *site.operands)
    return (
        f"{site.layer('Linear', site.in_shape[-1], site.attrs['features'], **site.options(bias='bias_used'))}({site.x})"
    )


@writes(ops.EMBEDDING)
def _write_embedding(site: Site) -> str:
    options = site.options(padding_idx="padding_index")
    if site.attrs["given_weights"]:
        return call("F.embedding", *site.operands, **options)
    return f"{site.layer('Embedding', site.attrs['entries'], site.attrs['features'], **options)}({site.x})"


@writes(ops.BATCH_NORM, ops.INSTANCE_NORM, ops.GROUP_NORM, ops.LAYER_NORM, ops.RMS_NORM)
def _write_norm(site: Site) -> str:
    op, attrs, shape, slots = site.node.op, site.attrs, site.in_shape, site.node.slots()
    normalised = shape[-attrs["trailing"] :] if "trailing" in attrs else shape[1:2]
    sizes = (normalised,) if "trailing" in attrs else (attrs["groups"],) if "groups" in attrs else ()
    if attrs["given_weights"] or is_free(normalised):
        return _functional(site, sizes, site.given())
    options = site.options(eps="eps")
    affine = "weight" in slots or "bias" in slots
    if "trailing" in attrs:
        layer = site.layer(op.name, *sizes, **options, **({} if affine else {"elementwise_affine": False}))
    elif op is ops.GROUP_NORM:
        layer = site.layer(op.name, *sizes, shape[1], **options, **({} if affine else {"affine": False}))
    else:
        usual = op is ops.BATCH_NORM
        switches = {"affine": affine, "track_running_stats": attrs["statistics"]}
        options |= {name: value for name, value in switches.items() if value != usual}
        layer = site.layer(f"{op.name}{max(1, len(shape) - 2)}d", shape[1], **options)
    if affine and op is not ops.RMS_NORM:
        site.setup += [f"{layer}.{slot} = None" for slot in ("weight", "bias") if slot not in slots]
    if attrs.get("frozen"):
        return _functional(site, sizes, {slot: f"{layer}.{slot}" for slot in slots})
    return f"{layer}({site.x})"


def _functional(site: Site, sizes: tuple[Any, ...], weights: dict[str, str]) -> str:
    op, attrs = site.node.op, site.attrs
    operands = [f"{slot}={source}" for slot, source in weights.items()]
    if "statistics" in attrs:
        from_input = "True" if not attrs["statistics"] else "False" if attrs.get("frozen") else "self.training"
        operands += [] if attrs["statistics"] else ["running_mean=None", "running_var=None"]
        operands.append(f"{'training' if op is ops.BATCH_NORM else 'use_input_stats'}={from_input}")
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
        settings = (str(attrs["bias_used"]), "1", "0.0", "self.training", "False", "True")
        return call(function, site.x, initial, weights, *settings) + ("[2][0]" if wants_cell else "[0]")
    options = nonlinearity | site.options(bias="bias_used")
    options |= {"proj_size": attrs["projection"]} if attrs.get("projection") else {}
    layer = site.layer(op.name, site.in_shape[2], state_sizes(attrs)[1], batch_first=True, **options)
    return f"{layer}({site.x}, {initial})" + ("[1][1][0]" if wants_cell else "[0]")


def window_options(geometry: Window) -> dict[str, Any]:
    """The arguments of a torch layer for a symmetric window."""
    options = {"kernel_size": compact(geometry.kernel), "stride": compact(geometry.stride)}
    options |= {"padding": compact(geometry.padding[::2])} if any(geometry.padding) else {}
    return options | ({"dilation": compact(geometry.dilation)} if max(geometry.dilation) > 1 else {})


@writes(ops.MAX_POOL, ops.AVG_POOL, ops.MAX_POOL_INDEX)
def _write_pool(site: Site) -> str:
    op, x, geometry = site.node.op, site.x, window_of(site.attrs)
    if direct := torch_pool_window(site.attrs, site.in_shape, site.node.shape[2:]):
        options = window_options(direct[0]) | ({"ceil_mode": True} if direct[1] else {})
    else:
        x = padded(x, geometry.padding, **({} if op is ops.AVG_POOL else {"value": -math.inf}))
        options = window_options(geometry._replace(padding=()))
    if op is ops.AVG_POOL:
        options |= site.options(count_include_pad="count_include_pad")
        return f"{site.layer(f'AvgPool{len(geometry.kernel)}d', **options)}({x})"
    indices = {"return_indices": True} if op is ops.MAX_POOL_INDEX else {}
    return f"{site.layer(f'MaxPool{len(geometry.kernel)}d', **options, **indices)}({x}){'[1]' * bool(indices)}"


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
