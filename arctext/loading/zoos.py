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
    try:
        call: Any = ast.parse(f"model({rest}" if bracket else "model()", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords if not call.args}
        if call.args:
            raise ValueError
    except (SyntaxError, ValueError, AttributeError):
        raise ArcTextError(
            f"a zoo's model takes literal keyword arguments, as in {zoo}:{name}(num_classes=10)"
        ) from None
    names = model_names(zoo) + (detector_names() if zoo == "torchvision" else [])
    if name.partition(".")[0] not in names:
        raise ArcTextError(f"{zoo} has no model {name} that takes one image or clip{suggestion(name, names)}")
    with nullcontext() if initialised else SkipInitialising():
        return (_timm_model if zoo == "timm" else _torchvision_model)(name, options)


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
    published = list(models.get_model_weights(name))
    preprocessing = min((weights.transforms() for weights in published), key=_image_sides)
    frames = (_VIDEO_FRAMES,) * (".video." in family)
    sides = (options["image_size"],) * 2 if "image_size" in options else _image_sides(preprocessing)
    sides = (224, 224) if ".vision_transformer" in family and "image_size" not in options else sides
    return models.get_model(name, **options), (3, *frames, *sides)


def _image_sides(preprocessing: Any) -> tuple[int, ...]:
    sides = getattr(preprocessing, "crop_size", None) or preprocessing.resize_size
    return sides[0], sides[-1]
