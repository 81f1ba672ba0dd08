"""The four ArcUnits as pydantic models. Tuples are in the text's order, so a size is width-height-channels.

A size with names in it is a string, as the text has it.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator
from pydantic import NonNegativeInt as Count
from pydantic import PositiveInt as Size

from arctext.errors import ArcTextError
from arctext.graph.fields import flag_text, is_null, number_text, split_parts
from arctext.text.layout import BASIC_FIELDS, unit_kind
from arctext.text.read import split_fields

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")]
Verbatim = Annotated[str, StringConstraints(pattern=r"^[^;:#\r\n]+$")]
Value = bool | int | float | tuple[int, ...] | Verbatim
Mode = Literal["Direct", "Addition", "Concatenation"]
Formula = Annotated[str, StringConstraints(pattern=r"^[A-Z0-9_+\-*/%()]*[A-Z][A-Z0-9_+\-*/%()]*$")]  # of named sizes
Image = tuple[Size, Size, Size] | Formula
Side = tuple[float, Count]


class _Unit(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants")

    @property
    def text(self) -> str:
        """The unit's line."""
        values = dict(self)
        extras = dict(values.pop("attributes"))
        operands = values.pop("operands")
        if operands:
            extras["operands"] = operands
        fields = list(values.items())
        if isinstance(self, MFArcUnit):  # its extra fields come before connect_to and input_mode
            fields[-2:-2] = extras.items()
        else:
            fields += extras.items()
        return ";".join(f"{name}:{_value_text(value)}" for name, value in fields)


class ConvArcUnit(_Unit):
    """A 2-d convolution with its BatchNorm and activation (the paper's Table I).

    Args:
        id: The unit's number.
        in_size, out_size: Width, height and channels.
        kernel: Width and height.
        stride, dilation: Vertical and horizontal.
        padding: A value and a count for each of up, down, left and right, or one count for all.
        groups: As in torch.
        act_fun: The activation, such as "ReLU".
        bias_used, bn_used: Whether it has a bias, and a BatchNorm.
        ope_order: The order of the convolution (C), the BatchNorm (B) and the activation (A).
        connect_to: The ids of the units that read this one.
        input_mode: How it takes its inputs. None is for a unit that nothing connects to.
        attributes: The extra fields, such as {"act_slope": 0.2}.
        operands: The ids of its inputs, if they do not count once each in ascending order.
    """

    id: Count
    in_size: Image
    out_size: Image
    kernel: tuple[Size, Size]
    stride: tuple[Size, Size] = (1, 1)
    padding: tuple[Side, Side, Side, Side] = ((0, 0),) * 4
    dilation: Size | tuple[Size, Size] = 1
    groups: Size = 1
    act_fun: Name | None = None
    bias_used: bool = False
    bn_used: bool = False
    ope_order: Literal["CBA", "CAB", "BCA", "BAC", "ACB", "ABC"] = "CBA"
    connect_to: tuple[Count, ...] = ()
    input_mode: Mode | None = "Direct"
    attributes: dict[Name, Value] = Field(default_factory=dict, description="The extra fields.")
    operands: tuple[Count, ...] = ()

    @field_validator("padding", mode="before")
    @classmethod
    def _in_pairs(cls, padding: Any) -> Any:
        """Also takes one count for all sides, or the text's eight numbers."""
        if isinstance(padding, int):
            return ((0, padding),) * 4
        is_flat = isinstance(padding, list | tuple) and len(padding) == 8
        return tuple(zip(padding[::2], padding[1::2])) if is_flat else padding


class PoolArcUnit(_Unit):
    """A 2-d pooling with its BatchNorm and activation (the paper's Table II).

    Args:
        id: The unit's number.
        type: "Max" or "Avg".
        in_size, out_size: Width, height and channels.
        kernel: Width and height.
        stride, dilation: Vertical and horizontal.
        padding: A count for each of up, down, left and right.
        act_fun: The activation, such as "ReLU".
        bias_used, bn_used: Whether it has a bias, and a BatchNorm.
        ope_order: The order of the pooling (P), the BatchNorm (B) and the activation (A).
        connect_to: The ids of the units that read this one.
        input_mode: How it takes its inputs. None is for a unit that nothing connects to.
        attributes: The extra fields, such as {"act_slope": 0.2}.
        operands: The ids of its inputs, if they do not count once each in ascending order.
    """

    id: Count
    type: Literal["Max", "Avg"]
    in_size: Image
    out_size: Image
    kernel: tuple[Size, Size]
    stride: tuple[Size, Size] = (1, 1)
    padding: tuple[Count, Count, Count, Count] = (0, 0, 0, 0)
    dilation: Size | tuple[Size, Size] = 1
    act_fun: Name | None = None
    bias_used: bool = False
    bn_used: bool = False
    ope_order: Literal["PBA", "PAB", "BPA", "BAP", "APB", "ABP"] = "PAB"
    connect_to: tuple[Count, ...] = ()
    input_mode: Mode | None = "Direct"
    attributes: dict[Name, Value] = Field(default_factory=dict, description="The extra fields.")
    operands: tuple[Count, ...] = ()


class FullArcUnit(_Unit):
    """Flattening, a linear layer, an activation and dropout (the paper's Table III).

    Args:
        id: The unit's number.
        in_size, out_size: The numbers of features.
        dropout: Its rate.
        act_fun: The activation, such as "ReLU".
        connect_to: The ids of the units that read this one.
        input_mode: How it takes its inputs. None is for a unit that nothing connects to.
        attributes: The extra fields, such as {"act_slope": 0.2}.
        operands: The ids of its inputs, if they do not count once each in ascending order.
    """

    id: Count
    in_size: Size
    out_size: Size
    dropout: float = Field(0, ge=0, le=1)
    act_fun: Name | None = None
    connect_to: tuple[Count, ...] = ()
    input_mode: Mode | None = "Direct"
    attributes: dict[Name, Value] = Field(default_factory=dict, description="The extra fields.")
    operands: tuple[Count, ...] = ()


class MFArcUnit(_Unit):
    """Any other operation. A size that is not the batch followed by fixed sizes is a string, such as "[96-64B]".

    Args:
        id: The unit's number.
        name: The operation, as docs/format.md lists them.
        in_size, out_size: Last axis first, and without the batch.
        connect_to: The ids of the units that read this one.
        input_mode: How it takes its inputs. None is for a unit that nothing connects to.
        attributes: Those of the operation, such as {"axis": 1}.
        operands: The ids of its inputs, if they do not count once each in ascending order.
    """

    id: Count
    name: Name
    in_size: tuple[Size, ...] | Verbatim | None
    out_size: tuple[Size, ...] | Verbatim | None
    attributes: dict[Name, Value] = Field(default_factory=dict, description="The operation's attributes.")
    operands: tuple[Count, ...] = ()
    connect_to: tuple[Count, ...] = ()
    input_mode: Mode | Literal["Operands"] | None = "Direct"


ArcUnit = ConvArcUnit | PoolArcUnit | FullArcUnit | MFArcUnit

_MODELS: dict[str, type[ArcUnit]] = {model.__name__: model for model in ArcUnit.__args__}
_TUPLES = {"connect_to", "operands", "kernel"}
_VERBATIM = {"holds", "values", "form", "at", "factors"}


def unit_from_fields(fields: dict[str, Any]) -> ArcUnit:
    try:
        return _MODELS[unit_kind(set(fields))].model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ArcTextError(f"unit {fields.get('id')!r:.20}, field {fault['loc'][0]!s:.40}: {fault['msg']}") from None


def unit_from_line(line: str) -> ArcUnit:
    """The unit of a canonical line."""
    texts = split_fields(line)
    kind = unit_kind(set(texts))
    fields: dict[str, Any] = {"attributes": {}}
    for name, text in texts.items():
        value = text if name in _VERBATIM else _value(text)
        if name not in (*BASIC_FIELDS[kind], "operands"):
            fields["attributes"][name] = value
        elif name in _TUPLES or (kind == "MFArcUnit" and name.endswith("_size") and isinstance(value, int)):
            fields[name] = _as_tuple(value)
        else:
            fields[name] = value
    if kind == "ConvArcUnit":
        fields["padding"] = split_parts(texts["padding"])
    return _MODELS[kind].model_validate(fields)


def _as_tuple(value: Any) -> Any:
    if value is None:
        return ()
    return (value,) if isinstance(value, int) else value


def _value(text: str) -> Any:
    if is_null(text):
        return None
    if text in ("Yes", "No"):
        return text == "Yes"
    try:
        parts = split_parts(text)
        numbers = tuple(map(int, parts)) if len(parts) > 1 or parts[0].lstrip("-").isdigit() else (float(text),)
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def _value_text(value: Any) -> str:
    if value is None or value == ():
        return "Null"
    if isinstance(value, tuple):
        return "-".join(map(_value_text, value))
    if isinstance(value, bool):
        return flag_text(value)
    if isinstance(value, float):
        return number_text(value)
    return str(value)
