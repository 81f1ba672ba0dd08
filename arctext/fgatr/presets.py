"""The settings of a search and of a training, by preset."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar


@dataclass(frozen=True)
class Training:
    epochs: int
    batch: int
    rate: float  # AdamW's
    kernel_rate: float  # Muon's
    augmented: float  # the share of the steps, from the first, that see the images flipped and turned
    decay: float = 0.05
    kernel_decay: float = 0.03
    smoothing: float = 0.1
    warm_up: float = 0.1


@dataclass(frozen=True)
class Search:
    size: int  # of the images while searching
    batch: int
    channels: int
    network_size: int  # of the images that the networks found take
    network_channels: int  # at most; a network narrows until it has `max_parameters` or fewer
    max_parameters: int = 2_330_000
    share: float = 1.0  # of the training images
    blocks: tuple[int, ...] = (5, 8, 10)
    pruned: tuple[int, ...] = (3, 2, 2)
    weight_epochs: int = 10
    joint_epochs: int = 15
    heating_epochs: int = 5
    epsilon: float = 0.1
    epsilon_decay: float = 0.9
    rate: float = 0.025
    momentum: float = 0.9
    decay: float = 1e-3
    architecture_rate: float = 6e-4
    architecture_decay: float = 1e-3
    muon: Training | None = None  # if given, the supernet learns by this training's optimisers and not by SGD
    inherits: bool = True  # whether the weights pass from stage to stage
    augmented: bool = True
    grouped: bool = True  # whether near-copies stay in one half
    trial_epochs: int = 4  # of each training in the guided stage


TRAININGS = {
    "paper": Training(epochs=30, batch=48, rate=3e-3, kernel_rate=0.015, augmented=0.9),
    "cpu": Training(epochs=12, batch=64, rate=8e-3, kernel_rate=0.04, augmented=0.6),
    "smoke": Training(epochs=8, batch=16, rate=8e-3, kernel_rate=0.04, augmented=0.0),
}

SEARCHES = {
    "paper": Search(size=256, batch=12, channels=16, network_size=256, network_channels=48),
    "cpu": Search(
        size=48, batch=64, channels=8, network_size=48, network_channels=16, muon=TRAININGS["cpu"], trial_epochs=8,
        blocks=(3, 4, 5), weight_epochs=3, joint_epochs=5, heating_epochs=2, architecture_rate=3e-3,
    ),
    "smoke": Search(
        size=16, batch=16, channels=4, network_size=32, network_channels=8,
        blocks=(3, 3, 4), weight_epochs=1, joint_epochs=2, heating_epochs=1,
    ),
}  # fmt: skip


def first_release(preset: str) -> Search:
    """The preset as it was in 0.1.0, so that a search begun then ends as it began."""
    settings = replace(SEARCHES[preset], inherits=False, augmented=False, grouped=False)
    return replace(settings, size=32, batch=32, share=0.5, muon=None) if preset == "cpu" else settings


Settings = TypeVar("Settings", Search, Training)


def overridden(settings: Settings, **given: Any) -> Settings:
    return replace(settings, **{name: value for name, value in given.items() if value is not None})
