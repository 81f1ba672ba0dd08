"""The models of torchvision and timm, by name. No weights are downloaded."""

import ast
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, suggestion
from arctext.extras import needs_extra
from arctext.loading.quick_imports import without_compiler
from arctext.pytorch.uninitialised import SkipInitialising

_VIDEO_FRAMES = 16


def model_names(zoo: str) -> list[str]:
    """Every model of timm; torchvision's for classification, segmentation and video."""
    with needs_extra("zoo"), without_compiler():
        if zoo == "timm":
            import timm

            return timm.list_models()
        from torchvision import models
    return [name for group in (models, models.segmentation, models.video) for name in models.list_models(group)]


def detector_names() -> list[str]:
    """torchvision's detectors, of which a part can be described."""
    from torchvision import models

    return models.list_models(models.detection)


def zoo_model(zoo: str, expression: str, initialised: bool = True) -> tuple[nn.Module, tuple[int, ...]]:
    """The model `NAME` or `NAME(keyword=literal, ...)`, and the input size that the zoo gives for it."""
    name, bracket, rest = expression.strip().partition("(")
    name = name.strip().lower()
    options = _literal_keywords(rest) if bracket else {}
    if options is None:
        raise ArcTextError(f"a zoo's model takes literal keyword arguments, as in {zoo}:{name}(num_classes=10)")
    names = model_names(zoo)
    if zoo == "torchvision":
        names += detector_names()
    if name.partition(".")[0] not in names:
        raise ArcTextError(f"{zoo} has no model {name} that takes one image or clip{suggestion(name, names)}")
    make = _timm_model if zoo == "timm" else _torchvision_model
    with nullcontext() if initialised else SkipInitialising():
        return make(name, options)


def _literal_keywords(rest_of_call: str) -> dict[Any, Any] | None:
    """None if the call has any other arguments."""
    try:
        call = ast.parse(f"model({rest_of_call}", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            return None
        return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        return None


def _timm_model(name: str, options: dict[str, Any]) -> tuple[nn.Module, tuple[int, ...]]:
    import timm

    model: Any = timm.create_model(name, **options)
    channels, *sides = model.pretrained_cfg["input_size"]
    sides = torch.nn.modules.utils._pair(options.get("img_size", sides))
    return model, (options.get("in_chans", channels), *sides)


def _torchvision_model(name: str, options: dict[str, Any]) -> tuple[nn.Module, tuple[int, ...]]:
    from torchvision import models

    family = models.get_model_builder(name).__module__
    if ".detection." in family:
        model = models.get_model(name, **{"weights_backbone": None} | options)
        return model, (3, *(model.transform.fixed_size or model.transform.min_size[-1:] * 2))
    if ".segmentation." in family:
        options = {"weights_backbone": None} | options
    elif family.endswith(("googlenet", "inception")):
        options = {"init_weights": True} | options  # the default, which warns unless it is said
    if "image_size" in options:
        sides: tuple[int, ...] = (options["image_size"],) * 2
    elif ".vision_transformer" in family:
        sides = (224, 224)
    else:
        sides = min(_image_sides(weights.transforms()) for weights in models.get_model_weights(name))
    if ".video." in family:
        sides = (_VIDEO_FRAMES, *sides)
    return models.get_model(name, **options), (3, *sides)


def _image_sides(preprocessing: Any) -> tuple[int, ...]:
    sides = getattr(preprocessing, "crop_size", None) or preprocessing.resize_size
    return sides[0], sides[-1]
