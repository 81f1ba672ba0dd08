"""An .h5 file lists a layer's trainable weights before its frozen ones. Keras's names for them give their places."""

import re

from arctext.errors import UnsupportedError
from arctext.formats.keras.layer_tree import Layer

_VARIABLES = (
    "kernel depthwise_kernel pointwise_kernel recurrent_kernel bias embeddings alpha "
    "gamma beta moving_mean moving_variance mean variance count"
).split()
_PROJECTIONS = ["query", "key", "value", "attention_output", "gate"]


def in_order(paths: list[str], layer: Layer) -> list[str]:
    """The paths of one layer's weights, in the order that they have when none is frozen."""
    if layer.kind == "LayerScale":  # its one weight may have no name
        return paths
    parts = list(dict.fromkeys(path.rpartition("/")[0] for path in paths))
    if layer.kind == "MultiHeadAttention":
        parts.sort(key=lambda part: _place(part, _PROJECTIONS, layer))
    elif layer.kind == "Bidirectional":
        parts = _forward_first(parts, layer)
    return sorted(paths, key=lambda path: (parts.index(path.rpartition("/")[0]), _place(path, _VARIABLES, layer)))


def _place(path: str, known: list[str], layer: Layer) -> int:
    name = re.sub(r"(_\d+)?(:\d+)?$", "", path.rpartition("/")[2])  # TensorFlow numbers a name that is taken
    if name not in known:
        raise UnsupportedError(f"{layer} has the weight {path[:80]!r}, which Keras's {layer.kind[:60]} does not have")
    return known.index(name)


def _forward_first(halves: list[str], layer: Layer) -> list[str]:
    """Keras puts `forward_` before the name of that half."""
    folders = [set(half.split("/")) for half in halves]
    common = set.intersection(*folders)
    forward = [half for half, own in zip(halves, folders) if any(x.startswith("forward_") for x in own - common)]
    if len(halves) != 2 or len(forward) != 1:
        raise UnsupportedError(f"the file does not tell which weights of {layer} are its forward half's")
    return sorted(halves, key=lambda half: half not in forward)
