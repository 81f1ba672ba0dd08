"""The fields of each kind of unit, in the order of the paper's Tables I to III."""

from arctext.canon.fold import CONV_UNIT, FULL_UNIT, MF_UNIT, POOL_UNIT

_WINDOW = ("in_size", "out_size", "kernel", "stride", "padding", "dilation")
_AROUND = ("act_fun", "bias_used", "bn_used", "ope_order")
_LINKS = ("connect_to", "input_mode")

BASIC_FIELDS = {
    CONV_UNIT: ("id", *_WINDOW, "groups", *_AROUND, *_LINKS),
    POOL_UNIT: ("id", "type", *_WINDOW, *_AROUND, *_LINKS),
    FULL_UNIT: ("id", "in_size", "out_size", "dropout", "act_fun", *_LINKS),
    MF_UNIT: ("id", "name", "in_size", "out_size", *_LINKS),
}

# The extra fields of a unit's activation and BatchNorm are their attributes, behind these prefixes.
ACTIVATION_PREFIX, NORM_PREFIX = "act_", "bn_"


def unit_kind(names: set[str]) -> str:
    """The kind of unit that has these fields, or the nearest if some are missing or misspelt."""
    if "name" in names:
        return MF_UNIT
    return min(BASIC_FIELDS, key=lambda kind: len(names.symmetric_difference(BASIC_FIELDS[kind])))
