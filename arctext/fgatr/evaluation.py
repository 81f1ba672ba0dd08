"""Measuring a trained model, and using it on new images."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from arctext.errors import ArcTextError, suggestion
from arctext.fgatr import pictures
from arctext.fgatr.classifier import Card, Classifier, load_model
from arctext.fgatr.dataset import Dataset, Sample
from arctext.fgatr.images import ImageSource, normalise
from arctext.fgatr.workers import choose_device
from arctext.files import write_text
from arctext.runs.folder import read_manifest

MOST_MAPS = 20
SHOWN_SIZE = (3, 160, 160)


def evaluate(folder: Path, data: Path | None, output: Path | None, device_name: str) -> dict[str, Any]:
    """Writes `report.json`, `confusion.png` and `activation-maps.png`, and returns the report."""
    model, card = load_model(folder)
    dataset = Dataset(data or Path(read_manifest(folder)["settings"].get("data", "")))
    samples, which = _test_samples(dataset, card)
    device = choose_device(device_name)
    pixels = dataset.source.decode([sample.name for sample in samples], model.size)
    truth = torch.tensor([card.classes.index(sample.label) for sample in samples])
    predicted = model.probabilities(pixels, device).argmax(1)
    count = len(card.classes)
    confusion = (truth * count + predicted).bincount(minlength=count * count).view(count, count)
    report = {
        "network": model.architecture.hash,
        "parameters": model.architecture.parameters,
        "data": str(dataset.source.path),
        "selection": which,
        "images": len(samples),
        "accuracy": int(confusion.trace()) / len(samples),
        "classes": {
            name: {"images": sum(row), "accuracy": row[index] / sum(row) if sum(row) else None}
            for index, (name, row) in enumerate(zip(card.classes, confusion.tolist()))
        },
        "confusion": confusion.tolist(),
    }
    own = dataset.fingerprint == card.fingerprint
    output = output or folder / ("evaluation" if own else f"evaluation-{dataset.fingerprint[:8]}")
    _check_ours(output, report)
    output.mkdir(parents=True, exist_ok=True)
    write_text(output / "report.json", json.dumps(report) + "\n")
    pictures.draw_confusion(confusion, card.classes, output / "confusion.png")
    last_of_class = {sample.label: index for index, sample in enumerate(samples)}
    shown = list(last_of_class.values())[:MOST_MAPS]
    maps = activation_maps(model, normalise(pixels[shown].to(device)))
    if maps is not None:
        photographs = dataset.source.decode([samples[index].name for index in shown], SHOWN_SIZE)
        captions = [(samples[index].label, card.classes[predicted[index]]) for index in shown]
        pictures.draw_activation_maps(photographs, maps, captions, output / "activation-maps.png")
    return report | {"folder": str(output), "maps": maps is not None}


def _check_ours(output: Path, report: dict[str, Any]) -> None:
    """Evaluating again may replace the same report, and nothing else."""
    if output.is_dir() and any(not path.name.startswith(".") for path in output.iterdir()):
        try:
            earlier = json.loads((output / "report.json").read_bytes())
            same = all(earlier[key] == report[key] for key in ("network", "images", "confusion"))
        except (OSError, ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise ArcTextError(f"{output} holds other files or another evaluation: choose a new folder with -o")


def _test_samples(dataset: Dataset, card: Card) -> tuple[list[Sample], str]:
    held_out, paths = set(card.test), {sample.path for sample in dataset.samples}
    if dataset.given_test():
        samples, which = dataset.given_test(), "the images of its test folder"
    elif 2 * len(held_out & paths) > len(held_out):  # the training's own data set, even if some files have changed
        samples, which = [s for s in dataset.samples if s.path in held_out], "the images held out from training"
    else:
        samples, which = dataset.samples, "all its images, which are not known to be unseen"
    if unknown := sorted({sample.label for sample in samples} - set(card.classes)):
        raise ArcTextError(f"the model knows no class {unknown[0]!r}{suggestion(unknown[0], card.classes)}")
    return samples, which


class _LastFeatureMap(TorchFunctionMode):
    """Remembers the last tensor of a forward pass that still has channels, a height and a width."""

    found: Tensor | None = None

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        is_map = isinstance(result, Tensor) and result.dim() == 4 and result.requires_grad
        if is_map and result.shape[2] > 1 and result.shape[3] > 1:
            self.found = result
        return result


def activation_maps(model: Classifier, images: Tensor) -> Tensor | None:
    """Each image's map for its predicted class; None for a network without feature maps.

    This is Grad-CAM, which for a head of global average pooling and a linear layer is CAM itself.
    """
    with _LastFeatureMap() as last:
        scores = model.eval()(images.requires_grad_())
    if last.found is None or len(last.found) != len(images):
        return None
    (gradient,) = torch.autograd.grad(scores.amax(1).sum(), last.found)
    return (gradient.sum((2, 3), keepdim=True) * last.found).sum(1).detach().cpu()


def predict(folder: Path, paths: list[Path], device_name: str) -> Iterator[tuple[str, str, float]]:
    """Each image's place, its likeliest class, and that class's probability."""
    model, card = load_model(folder)
    device = choose_device(device_name)
    for source in [ImageSource(path) for path in paths]:
        for start in range(0, len(source.names), 4 * model.batch):
            names = source.names[start : start + 4 * model.batch]
            best = model.probabilities(source.decode(names, model.size, progress=False), device).max(1)
            for name, index, probability in zip(names, best.indices.tolist(), best.values.tolist()):
                yield source.where(name), card.classes[index], probability
