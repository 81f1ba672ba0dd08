"""Training a network from scratch, from its text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.fgatr.augmentation import draw_turns, turned
from arctext.fgatr.classifier import Card, Classifier
from arctext.fgatr.dataset import Dataset
from arctext.fgatr.gradients import check_gradients
from arctext.fgatr.images import Labelled
from arctext.fgatr.lanes import interleave
from arctext.fgatr.optimisers import Optimisers
from arctext.fgatr.presets import Training
from arctext.fgatr.replay import Replayed, Step
from arctext.fgatr.workers import LARGE_BATCH, Team, seed_for, team
from arctext.runs.folder import claim

# The operations of searched networks. Others may wait for the CPU, which a CUDA graph cannot hold.
REPLAYABLE = {
    "Add", "AvgPool", "BatchNorm", "Concat", "Conv", "Input", "Linear", "MaxPool", "Mean", "Output", "Pad", "ReLU",
    "Reshape", "Slice",
}  # fmt: skip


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
    model = fresh_model(architecture, dataset.classes, seed)
    identity = {"network": architecture.hash, "data": data, "seed": seed, "groups": groups, **asdict(settings)}
    training, test = dataset.load(parts, model.size)
    with claim(folder, "fgatr train", identity), team(device) as workers:
        checkpoint = workers.restore(folder, dataset.identify(*parts))
        check_gradients(model, model.size, workers.device)
        _fit(Trainer(model, workers.keep(training), settings, seed, workers), folder, checkpoint)
        if workers.rank > 0:
            return None
        paths = [sample.path for sample in parts[1]]
        card = Card(classes=dataset.classes, fingerprint=dataset.fingerprint, test=paths, losses=checkpoint["log"])
        model.save(folder, card)
        return model.score(test, workers.device)[0]


def fresh_model(architecture: Architecture, classes: list[str], seed: int) -> Classifier:
    torch.manual_seed(seed_for(seed, "weights"))
    return Classifier(architecture, classes)


class Trainer:
    """A model with its optimisers and its images. An epoch depends on the seed, its number and the state before it."""

    def __init__(self, model: Classifier, images: Labelled, settings: Training, seed: int, workers: Team) -> None:
        self.model, self.images, self.settings = model.to(workers.device), images, settings
        self.seed, self.workers = seed, workers
        self.batch = workers.batch_size(len(images), settings.batch)
        self.steps = len(images) // self.batch
        self.optimisers = Optimisers.muon_and_adamw(list(model.parameters()), settings)
        replays = workers.replays and {node.op.name for node in model.architecture.nodes} <= REPLAYABLE
        self.step = Replayed(self._step()) if replays else self._step()

    def _step(self) -> Step:
        """It may not refer to `self`: see `Replayed`."""
        workers, optimisers, batch, smoothing = self.workers, self.optimisers, self.batch, self.settings.smoothing
        parallel = workers.parallel(self.model)

        def step(pixels: Tensor, labels: Tensor, turns: Tensor, share_of_rate: Tensor) -> Tensor:
            with workers.reduced_precision(pixels):
                scores = parallel(turned(pixels, turns))
            loss = workers.loss(scores, labels, batch, smoothing)
            loss.backward()
            optimisers.set_rates(share_of_rate)
            optimisers.step()
            return loss.detach()

        return step

    def run_epoch(self, epoch: int) -> Iterator[Tensor]:
        """Yields each step's loss, which lasts until the next step."""
        settings, workers, device = self.settings, self.workers, self.workers.device
        own_seed = seed_for(self.seed, "epoch", epoch, workers.rank)
        torch.manual_seed(own_seed)  # for dropout
        done = (epoch * self.steps + torch.arange(self.steps) + 0.5) / (settings.epochs * self.steps)
        shares = torch.minimum(done / settings.warm_up, (1 + torch.cos(math.pi * done)) / 2)
        batches = workers.batches(len(self.images), self.batch, seed_for(self.seed, "order", epoch))
        turns = draw_turns(batches, int((done < settings.augmented).sum()), own_seed)
        for indices, coins, share in zip(batches.to(self.images.pixels.device), turns.to(device), shares.to(device)):
            yield self.step(*self.images.batch(indices, device), coins, share)


def train_together(
    models: Sequence[Classifier], seeds: Sequence[int], images: Labelled, settings: Training, workers: Team
) -> None:
    """Trains each model with its seed, without checkpoints. One GPU trains those of small batches at once."""
    pairs, epochs = list(zip(models, seeds, strict=True)), range(settings.epochs)
    at_once = workers.replays and settings.batch * images.pixels[0].numel() <= LARGE_BATCH
    groups = [pairs] if at_once else [[pair] for pair in pairs]
    for together in groups:
        trainers = [Trainer(model, images, settings, seed, workers) for model, seed in together]
        interleave([chain.from_iterable(map(trainer.run_epoch, epochs)) for trainer in trainers], workers.device)


def _fit(trainer: Trainer, folder: Path, checkpoint: dict[str, Any]) -> None:
    losses, epochs, workers = checkpoint["log"], trainer.settings.epochs, trainer.workers
    if losses:
        trainer.model.load_state_dict(checkpoint["model"])
        trainer.optimisers.restore(checkpoint["optimisers"])
    with workers.progress((epochs - len(losses)) * trainer.steps) as bar:
        for epoch in range(len(losses), epochs):
            bar.set_description_str(f"epoch {epoch + 1}/{epochs}" + (f", loss {losses[-1]:.3f}" if losses else ""))
            total = torch.zeros((), device=workers.device)
            for loss in trainer.run_epoch(epoch):
                total += loss
                bar.update()
            losses.append(float(workers.total(total)) / trainer.steps / workers.size)
            if not math.isfinite(losses[-1]):
                raise ArcTextError(f"the training diverged in epoch {epoch + 1}: the loss is {losses[-1]}")
            state = {"model": trainer.model.state_dict(), "optimisers": trainer.optimisers.state()}
            workers.save(folder, checkpoint | state)
