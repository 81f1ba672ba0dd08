"""A network as an image classifier, and the folder that keeps a trained one."""

import json
from pathlib import Path

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

import arctext
from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.fgatr.depthwise import speed_up_depthwise
from arctext.fgatr.gradients import guard_poolings
from arctext.fgatr.images import Labelled, Size, normalise
from arctext.fgatr.options import NETWORK
from arctext.files import read_text, write_text
from arctext.graph.shapes import batch_first, size_text
from arctext.ops import FLOAT
from arctext.runs.folder import read_manifest

CARD, WEIGHTS = "model.json", "weights.safetensors"
PIXELS_PER_BATCH = 2**20


class Card(BaseModel):
    """What a trained model knows of its data."""

    classes: list[str] = Field(min_length=2)
    fingerprint: str
    test: list[str]  # the paths of the images that were kept from it
    losses: list[float]  # the mean training loss of each epoch


def image_size(architecture: Architecture, classes: int) -> Size:
    """The size of the images that a network takes. It must give a score for each class; spare scores are ignored."""
    inputs, outputs = architecture.structure.inputs, architecture.structure.output
    takes_one_tensor = len(inputs) == 1 and inputs[0].attrs["at"] == (0,) and inputs[0].dtype == FLOAT
    shape = inputs[0].shape if takes_one_tensor else ()
    if len(shape) != 4 or not batch_first(shape) or shape[1] not in (1, 3):
        taken = ", ".join(size_text(node.shape) for node in inputs)
        raise ArcTextError(f"the network must take one image of 1 or 3 channels, but it takes {taken}")
    scores = outputs.shape
    if outputs.attrs["form"] != "*" or not batch_first(scores) or set(scores[2:]) - {1} or scores[1] < classes:
        given = ", ".join(size_text(node.shape) for node in outputs.inputs)
        raise ArcTextError(f"the network must give one score for each of the {classes} classes, but it gives {given}")
    return shape[1], shape[2], shape[3]


class Classifier(nn.Module):
    def __init__(self, architecture: Architecture, classes: list[str], weights: Path | None = None) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.size = image_size(architecture, len(classes))
        self.network = arctext.build(architecture, weights)
        speed_up_depthwise(self.network)
        guard_poolings(self.network)
        for parameter in self.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).flatten(1)[:, : len(self.classes)]

    @property
    def batch(self) -> int:
        return max(1, PIXELS_PER_BATCH // (self.size[1] * self.size[2]))

    @torch.no_grad()
    def probabilities(self, pixels: Tensor, device: torch.device) -> Tensor:
        self.eval().to(device)
        return torch.cat([self(normalise(part.to(device))).softmax(1).cpu() for part in pixels.split(self.batch)])

    def score(self, images: Labelled, device: torch.device) -> tuple[float, float]:
        """The accuracy and the cross-entropy."""
        probabilities, labels = self.probabilities(images.pixels, device), images.labels.cpu()
        loss = nn.functional.nll_loss(probabilities.clamp(min=1e-9).log(), labels)
        return float((probabilities.argmax(1) == labels).double().mean()), float(loss)

    def save(self, folder: Path, card: Card) -> None:
        self.architecture.save(folder / NETWORK)
        arctext.save_weights({name: value.cpu() for name, value in self.network.state_dict().items()}, folder / WEIGHTS)
        write_text(folder / CARD, json.dumps(card.model_dump(), indent=1) + "\n")  # last: it marks the model as whole


def load_model(folder: Path) -> tuple[Classifier, Card]:
    read_manifest(folder)
    if not (folder / CARD).exists():
        raise ArcTextError(f"{folder} holds no trained model: `arctext fgatr train` writes one when it finishes")
    try:
        card = Card.model_validate(json.loads(read_text(folder / CARD)))
    except (ValueError, RecursionError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ArcTextError(f"{folder / CARD} is damaged: {cause}") from None
    return Classifier(arctext.load(folder / NETWORK), card.classes, folder / WEIGHTS), card
