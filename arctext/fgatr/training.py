"""Training a network from scratch, from its text."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import AdamW, Optimizer

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.fgatr.classifier import Card, Classifier
from arctext.fgatr.dataset import Dataset
from arctext.fgatr.images import Labelled
from arctext.fgatr.muon import Muon
from arctext.fgatr.presets import Training
from arctext.fgatr.workers import Team, seed_for, team
from arctext.producers.folder import claim


def train(
    architecture: Architecture,
    data: Path,
    folder: Path,
    settings: Training,
    seed: int,
    groups: Path | None,
    device: str,
) -> float | None:
    """Trains into `folder`, or resumes there. The first process gets the final model's accuracy on the test images."""
    if not architecture.parameters:
        raise ArcTextError("the network has no parameters to train")
    dataset = Dataset(data)
    parts = dataset.split(seed, groups)
    torch.manual_seed(seed_for(seed, "weights"))
    model = Classifier(architecture, dataset.classes)
    identity = {"network": architecture.hash, "data": data, "seed": seed, "groups": groups, **asdict(settings)}
    training, test = dataset.load(parts, model.size)
    with claim(folder, "fgatr train", identity), team(device) as workers:
        checkpoint = workers.restore(folder, dataset.identify(*parts))
        _fit(model.to(workers.device), workers.keep(training), settings, seed, workers, folder, checkpoint)
        if workers.rank > 0:
            return None
        paths = [sample.path for sample in parts[1]]
        model.save(
            folder, Card(classes=dataset.classes, fingerprint=dataset.fingerprint, test=paths, losses=checkpoint["log"])
        )
        return float((model.probabilities(test.pixels, workers.device).argmax(1) == test.labels).double().mean())


def _fit(
    model: Classifier,
    images: Labelled,
    settings: Training,
    seed: int,
    workers: Team,
    folder: Path,
    checkpoint: dict[str, Any],
) -> None:
    optimisers = _optimisers(model, settings)
    losses = checkpoint["log"]
    if losses:
        model.load_state_dict(checkpoint["model"])
        for optimiser, state in zip(optimisers, checkpoint["optimisers"]):
            optimiser.load_state_dict(state)
    parallel, steps = workers.parallel(model), workers.steps(len(images), settings.batch)
    with workers.progress((settings.epochs - len(losses)) * steps) as bar:
        for epoch in range(len(losses), settings.epochs):
            bar.set_description_str(
                f"epoch {epoch + 1}/{settings.epochs}" + (f", loss {losses[-1]:.3f}" if losses else "")
            )
            torch.manual_seed(seed_for(seed, "epoch", epoch, workers.rank))
            total = torch.zeros((), device=workers.device)
            for step, indices in enumerate(
                workers.batches(len(images), settings.batch, seed_for(seed, "order", epoch))
            ):
                done = (epoch * steps + step + 0.5) / (settings.epochs * steps)
                inputs, labels = images.batch(indices, workers.device)
                scores = parallel(_turned(inputs) if done < settings.augmented else inputs)
                loss = F.cross_entropy(scores, labels, label_smoothing=settings.smoothing)
                model.zero_grad()
                loss.backward()
                _step(optimisers, min(done / settings.warm_up, (1 + math.cos(math.pi * done)) / 2))
                total += loss.detach()
                bar.update()
            losses.append(float(workers.total(total)) / steps / workers.size)
            if not math.isfinite(losses[-1]):
                raise ArcTextError(f"the training diverged in epoch {epoch + 1}: the loss is {losses[-1]}")
            states = [optimiser.state_dict() for optimiser in optimisers]
            workers.save(folder, checkpoint | {"model": model.state_dict(), "optimisers": states})


def _optimisers(model: Classifier, settings: Training) -> list[Optimizer]:
    """Muon for the kernels that mix channels, and AdamW for every other weight."""
    kernels: list[Tensor] = []
    others: list[Tensor] = []
    for weight in model.parameters():
        (kernels if weight.dim() == 4 and weight.shape[1] > 1 else others).append(weight)
    adam = [AdamW(others, settings.rate, weight_decay=settings.decay, fused=True)] if others else []
    return [*adam, *([Muon(kernels, settings.kernel_rate, settings.kernel_decay)] if kernels else [])]


def _step(optimisers: list[Optimizer], share_of_rate: float) -> None:
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = share_of_rate * optimiser.defaults["lr"]
        optimiser.step()


def _turned(images: Tensor) -> Tensor:
    """Each image under one of the eight flips and quarter turns, or of the four flips if it is not square."""
    coins = torch.rand(3, len(images), 1, 1, 1, device=images.device) < 0.5
    images = torch.where(coins[0], images.flip(2), images)
    images = torch.where(coins[1], images.flip(3), images)
    if images.shape[2] == images.shape[3]:
        images = torch.where(coins[2], images.mT, images)
    return images.contiguous(memory_format=torch.channels_last)
