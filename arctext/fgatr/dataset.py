"""A labelled data set: its classes from the folder names, and its split into training and test images."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import click
import torch

from arctext.errors import ArcTextError
from arctext.fgatr.images import ImageSource, Labelled, Size
from arctext.files import read_text
from arctext.tables.rows import read_csv, untitled

TEST_SHARE = 0.2
PARTS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val",
}  # fmt: skip


@dataclass(frozen=True)
class Sample:
    name: str  # in its source
    path: str  # below the folders that wrap the whole data set
    label: str
    part: str | None


class Dataset:
    def __init__(self, path: Path) -> None:
        self.source = ImageSource(path)
        self.samples = _samples(self.source.names)
        self.groups: dict[Sample, str] = {}
        self.classes = sorted({sample.label for sample in self.samples})
        if not self.samples:
            raise ArcTextError(f"{path} has no class folders: put each class's images in a folder named after it")

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha224()
        for sample, content in zip(self.samples, self.source.contents([sample.name for sample in self.samples])):
            digest.update(f"{sample.path!a} {len(content)} ".encode() + content)
        return digest.hexdigest()

    def identify(self, *parts: Sequence[Sample]) -> str:
        """A digest of the images and of which ones are in each part."""
        paths = [[sample.path for sample in part] for part in parts]
        return hashlib.sha224(f"{self.fingerprint} {paths!a}".encode()).hexdigest()

    def load(self, parts: Sequence[Sequence[Sample]], size: Size) -> list[Labelled]:
        pixels = self.source.decode([sample.name for part in parts for sample in part], size)
        index = {label: number for number, label in enumerate(self.classes)}
        return [
            Labelled(images, torch.tensor([index[sample.label] for sample in part], dtype=torch.int64))
            for part, images in zip(parts, pixels.split([len(part) for part in parts]))
        ]

    def given_test(self) -> list[Sample]:
        """The test folder's images, or else the validation folder's, or none."""
        test, validation = ([sample for sample in self.samples if sample.part == part] for part in ("test", "val"))
        return test or validation

    def split(self, seed: int, groups: Path | None) -> tuple[list[Sample], list[Sample]]:
        """Training and test images: as the folders say, or else a seeded 80/20 split of each class.

        It keeps the groups that it reads in `self.groups`, for later splits of the training images.
        """
        if len(self.classes) < 2:
            raise ArcTextError(f"{self.source.path} needs at least two class folders, and has only {self.classes[0]!r}")
        test = self.given_test()
        if test and groups:
            raise ArcTextError(f"{self.source.path} is already split into folders, so --groups cannot apply")
        self.groups = self._read_groups(groups) if groups else {}
        test = test or choose(self.samples, TEST_SHARE, seed, self.groups)
        train = without(self.samples, test)
        if missing := sorted(set(self.classes) - {sample.label for sample in train}):
            raise ArcTextError(f"{self.source.path} has no training image of the class {missing[0]!r}")
        if not test:
            raise ArcTextError(f"{self.source.path} has too few images or groups to keep a fifth of them for testing")
        return train, test

    def _read_groups(self, path: Path) -> dict[Sample, str]:
        table = read_csv(untitled(read_text(path), ["path"]), str(path))
        columns = table.column("path"), table.column("group")
        listed: dict[str, str] = {}
        for row in table.rows:
            name, group = (row.values.get(column, "").strip() for column in columns)
            if row.fault or not name or not group:
                raise ArcTextError(f"{path}:{row.line}: {row.fault or 'a row needs both a path and a group'}")
            if listed.setdefault(_key(name), group) != group:
                raise ArcTextError(f"{path}:{row.line}: {name} is already in group {listed[_key(name)]}")
        found = [listed.get(_key(sample.path)) or listed.get(_key(sample.name)) for sample in self.samples]
        if not any(found):
            raise ArcTextError(f"{path} names none of the images; its paths should look like {self.samples[0].path!r}")
        if alone := [sample.path for sample, group in zip(self.samples, found) if not group]:
            click.echo(f"warning: {path} gives no group for {len(alone)} images, such as {alone[0]}", err=True)
        return {sample: group for sample, group in zip(self.samples, found) if group}


def _key(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/"))).casefold()


def _samples(names: Sequence[str]) -> list[Sample]:
    paths = {name: PurePosixPath(name).parts for name in names}
    while True:
        paths = {name: parts for name, parts in paths.items() if len(parts) > 1}  # an image beside the folders is stray
        tops = {parts[0] for parts in paths.values()}
        if len(tops) != 1 or all(len(parts) == 2 for parts in paths.values()):
            break
        paths = {name: parts[1:] for name, parts in paths.items()}
    # A split data set has a folder such as `train` with class folders in it. Folders beside the parts are stray.
    split = {name: parts for name, parts in paths.items() if parts[0].lower() in PARTS and len(parts) > 2}
    if split:
        return [Sample(name, "/".join(parts), parts[1], PARTS[parts[0].lower()]) for name, parts in split.items()]
    if tops and all(top.lower() in PARTS for top in tops):
        return []
    return [Sample(name, "/".join(parts), parts[0], None) for name, parts in paths.items()]


def without(samples: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    left_out = set(others)
    return [sample for sample in samples if sample not in left_out]


def choose(samples: Sequence[Sample], share: float, seed: int, groups: Mapping[Sample, str]) -> list[Sample]:
    """About `share` of each class, at random, taking or leaving each group whole."""
    members: dict[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        members[groups.get(sample, sample)].append(sample)
    draw = random.Random(seed).random  # the one method whose sequence Python promises to keep
    sizes = Counter(sample.label for sample in samples)
    taken: Counter[str] = Counter()
    chosen: set[Sample] = set()
    for together in sorted(members.values(), key=lambda _: draw()):
        counts = Counter(sample.label for sample in together)
        if all(taken[label] + count / 2 <= share * sizes[label] for label, count in counts.items()):
            taken += counts
            chosen.update(together)
    return [sample for sample in samples if sample in chosen]
