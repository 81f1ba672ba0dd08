"""What a search finds out about two graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from arctext.equivalence.links import Links
from arctext.equivalence.proofs import Proof
from arctext.equivalence.regions import Region
from arctext.equivalence.steps import Match
from arctext.equivalence.trying import Disagreement
from arctext.ops import Node


class Difference(NamedTuple):
    """A place where the two graphs part."""

    first: list[Node]  # the glue that disagrees, each node after its operands; or else the reader
    second: list[Node]
    readers: tuple[Node, Node]  # the layers or attentions that read the glue, or the outputs that it gives
    disagreement: Disagreement | None  # None if two paired layers have other settings
    settings: Sequence[str] = ()


@dataclass
class Verdict:
    links: Links
    matches: list[Match] = field(default_factory=list)  # of the sources
    outputs: list[int] = field(default_factory=list)  # for each output of the second graph, the first's
    equal_outputs: dict[Node, Node] = field(default_factory=dict)  # the second graph's, with the first's
    differences: list[Difference] = field(default_factory=list)  # in running order
    settled: list[Region] = field(default_factory=list)  # spelt differently, and found equal by running

    def note(self, proofs: Sequence[Proof]) -> None:
        self.settled += [proof.region for proof in proofs if proof.region and not proof.disagreement]
