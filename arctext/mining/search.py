"""A search that proposes networks one at a time, and learns from each score which to propose next."""

import math
import numbers
import random
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from inspect import signature
from itertools import chain
from typing import Any, NamedTuple, overload

import numpy as np

from arctext import cells
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, suggestion
from arctext.extras import needs_extra
from arctext.files import StrPath
from arctext.mining.candidates import Candidate, Space
from arctext.mining.corpus import Corpus
from arctext.mining.mutation import mutated
from arctext.mining.surrogate import Surrogate

with needs_extra("mining"):
    from threadpoolctl import threadpool_limits

SKELETON = list(signature(cells.Cell.network).parameters)[1:]
RANDOM_TRIALS = 8  # scores that the model needs before it chooses
KEPT = 400  # of the candidates that one `ask` weighs, the most promising stay for the next
FROM_A_LIST = 1_500  # further candidates that each `ask` weighs
MUTANTS, STRANGERS = 200, 5  # likewise, in a published space
NEW_MUTANTS = 30  # each `ask` works out the features of this many at most
PARENTS = 6  # the mean rank of a mutant's parent
MOST_REFUSALS = 2_000  # in a row, before a large space counts as having nothing within the budget


class Trial(NamedTuple):
    """A cell or a network, and its score; None if its training failed."""

    candidate: Any
    score: float | None


class Exhausted(ArcTextError):
    """No network is left to propose."""


class Search:
    """Finds a good network in few trainings: `ask` for one, train it, and `tell` its score."""

    def __init__(
        self,
        space: str | Iterable[Candidate] | Space,
        *,
        seed: int = 0,
        minimise: bool = False,
        max_parameters: float | None = None,
        max_macs: float | None = None,
        corpus: Corpus | StrPath | None = None,
        metric: str = "score",
        **skeleton: Any,
    ) -> None:
        """
        Args:
            space: `nasbench101`, `nasbench201`, `darts`, a list of Architectures or cells, or another search's `space`.
            seed: The same seed and the same calls give the same proposals.
            minimise: Whether a lower score is better, as for a loss.
            max_parameters: No network with more is proposed.
            max_macs: Likewise, for the multiply-accumulates of one sample.
            corpus: Earlier results to start from, as a Corpus or its file.
            metric: The corpus's name for the score.
            skeleton: The arguments of `Cell.network` that turn a cell into the network that is trained.
        """
        for name, budget in ("max_parameters", max_parameters), ("max_macs", max_macs):
            if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) > 0):
                raise ArcTextError(f"{name} must be a positive number, not {budget!r}")
        if unknown := sorted(skeleton.keys() - SKELETON):
            hint = suggestion(unknown[0], [*SKELETON, "seed", "minimise", "max_parameters", "max_macs", "corpus"])
            raise ArcTextError(f"a search has no argument {unknown[0]!r}{hint}")
        if isinstance(space, Space) and skeleton:
            raise ArcTextError(f"another search's space keeps its own {min(skeleton)}")
        self.space = space if isinstance(space, Space) else Space(space, skeleton)
        self.trials: list[Trial] = []  # in the order told
        self.minimise = minimise
        self._sign = -1 if minimise else 1
        self._chance = random.Random(seed)
        self._budgets = max_parameters or math.inf, max_macs or math.inf
        self._shuffled: deque[Candidate] | None = None  # what is left of a space that can be listed
        self._closed: set[str] = set()  # the hashes of cells and networks that were proposed, told or refused
        self._met: set[str] = set()  # the keys of the mutants that were weighed
        self._pending: dict[str, Candidate] = {}
        self._kept: dict[str, Candidate] = {}
        self._model: Surrogate | None = None  # until the next score
        self._nearest: tuple[float, Candidate] | None = None  # of those refused, and how far it is over the budget
        if corpus is not None:
            self._start_from(corpus, metric)

    @overload
    def ask(self) -> Any: ...

    @overload
    def ask(self, count: int) -> list[Any]: ...

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def ask(self, count: int | None = None) -> Any:
        """The next cell or network to train. If none is left, it raises an ArcTextError.

        Args:
            count: Gives a list of this many instead, to train side by side; fewer if fewer are left.
        """
        if count is None:
            return self._propose()
        if not isinstance(count, numbers.Integral) or count < 0:
            raise ArcTextError(f"ask takes a number of trials, not {count!r}")
        proposed = []
        with suppress(Exhausted):
            while len(proposed) < count:
                proposed.append(self._propose())
        return proposed

    def tell(self, candidate: Candidate, score: float | None) -> None:
        """Takes a result, in any order. One that was not asked for counts too, and several for one are averaged.

        Args:
            candidate: What `ask` gave, or any other cell or network of the space.
            score: A number. None, NaN or an infinity says that the training failed.
        """
        try:
            value = math.nan if score is None else float(score)
        except (TypeError, ValueError, RuntimeError):
            raise ArcTextError(f"a score must be one number, or None for a failure, not {score!r:.80}") from None
        key = self.space.key(candidate)
        self._closed |= {key, self.space.facts(candidate).hash}
        self._pending.pop(key, None)
        self.trials.append(Trial(candidate, value if math.isfinite(value) else None))
        self._model = None

    def network(self, candidate: Candidate) -> Architecture:
        """The whole network of a `candidate` that `ask` gave: the one whose size the budgets limit."""
        return self.space.network(candidate)

    @property
    def best(self) -> Trial:
        """The trial with the best score, of those within the budgets."""
        return self._best_by(self._scores()[1])

    @property
    def recommended(self) -> Trial:
        """The trial that the model rates best. Where scores are noisy, `best` is often only the luckiest."""
        model = self._fitted()
        return self._best_by(model.smoothed) if model else self.best

    def _best_by(self, ratings: np.ndarray) -> Trial:
        tried, scores = self._scores()
        candidates = list(tried.values())
        for index in np.argsort(-ratings, kind="stable"):
            if np.isfinite(scores[index]) and self._excess(candidates[index]) <= 1:
                return Trial(candidates[index], self._sign * float(scores[index]))
        raise ArcTextError("no network within the budgets has a score yet")

    def _scores(self) -> tuple[dict[str, Candidate], np.ndarray]:
        """Each tried candidate by key, and its mean score with higher as better. A failure ranks below all others."""
        tried: dict[str, Candidate] = {}
        results: dict[str, list[float]] = {}
        for candidate, score in self.trials:
            key = self.space.key(candidate)
            tried.setdefault(key, candidate)
            results.setdefault(key, [])
            if score is not None:
                results[key].append(self._sign * score)
        return tried, np.array([sum(own) / len(own) if own else -np.inf for own in results.values()])

    def _fitted(self) -> Surrogate | None:
        if self._model is None:
            tried, scores = self._scores()
            if np.isfinite(scores).sum() >= RANDOM_TRIALS and len(set(scores)) > 1:
                features, families = self.space.features(tried)
                if np.ptp(features, axis=0).max() > 1e-3:
                    self._model = Surrogate(features, families, scores, len(scores))
        return self._model

    def _propose(self) -> Candidate:
        model = self._fitted()
        promising = self._by_promise(model) if model else ()
        for candidate in chain(promising, self._at_random()):
            if self._take(candidate):
                return candidate
        if self._nearest and not self.trials and not self._pending:
            _, parameters, macs = self.space.facts(self._nearest[1])
            raise Exhausted(f"no network fits the budget: the nearest has {parameters:,} parameters and {macs:,} MACs")
        raise Exhausted(f"every network {'within the budget ' if self._nearest else ''}has been proposed")

    def _take(self, candidate: Candidate) -> bool:
        """Whether the candidate is new and within the budgets. Either way it is never looked at again."""
        key = self.space.key(candidate)
        if key in self._closed:
            return False
        network_hash, excess = self.space.facts(candidate).hash, self._excess(candidate)
        is_new = network_hash not in self._closed
        self._closed |= {key, network_hash}
        if excess > 1 and (self._nearest is None or excess <= self._nearest[0]):
            self._nearest = excess, candidate
        if is_new and excess <= 1:
            self._pending[key] = candidate
        return key in self._pending

    def _excess(self, candidate: Candidate) -> float:
        """The largest share of a budget that the candidate takes."""
        _, *sizes = self.space.facts(candidate)
        return max(size / budget for size, budget in zip(sizes, self._budgets))

    def _at_random(self) -> Iterator[Candidate]:
        """A budget that few cells meet is reached by mutating the smallest cell that it has refused."""
        if self.space.can_be_listed:
            if self._shuffled is None:
                self._shuffled = deque(self.space.shuffled(self._chance))
            while self._shuffled:
                yield self._shuffled.popleft()
            return
        for refusals in range(MOST_REFUSALS):
            parent = self._nearest[1] if self._nearest else None
            if refusals > 10 and isinstance(parent, cells.Cell):
                for _ in range(1 + refusals // 200):  # further afield, once its neighbours are used up
                    parent = mutated(parent, self._chance)
                yield parent
            else:
                yield self.space.sample(self._chance)

    def _by_promise(self, model: Surrogate) -> Iterator[Candidate]:
        pool = {key: each for key, each in (self._kept | self._newcomers(model)).items() if key not in self._closed}
        promise = model.promise(self.space.features(pool)[0], self.space.features(self._pending)[0])
        keys = list(pool)
        ranked = [keys[index] for index in np.argsort(-promise, kind="stable")]
        self._kept = {key: pool[key] for key in ranked[:KEPT]}
        return map(pool.__getitem__, ranked)

    def _newcomers(self, model: Surrogate) -> dict[str, Candidate]:
        """Part of a list; or mutants of the best cells and of the most promising ones, and a few random cells."""
        space, chance = self.space, self._chance
        if space.name is None:
            keys = chance.sample(list(space.members), min(FROM_A_LIST, len(space.members)))
            return {key: space.members[key] for key in keys}
        tried = list(self._scores()[0].values())
        families = [[tried[index] for index in np.argsort(-model.smoothed)], list(self._kept.values())]
        strangers = [space.sample(chance) for _ in range(STRANGERS)]
        found: dict[str, Candidate] = {space.key(cell): cell for cell in strangers}
        known = len(self._met)
        for _ in range(MUTANTS):
            parents = chance.choice(families) or families[0]
            parent = parents[int(chance.expovariate(1 / PARENTS)) % len(parents)]
            assert isinstance(parent, cells.Cell)
            mutant = mutated(parent, chance)
            key = space.key(mutant)
            found.setdefault(key, mutant)
            self._met.add(key)
            if len(self._met) - known == NEW_MUTANTS:
                break
        return found

    def _start_from(self, source: Corpus | StrPath, metric: str) -> None:
        """Learns from every scored network that it can place in the space, and proposes none of them again."""
        with nullcontext(source) if isinstance(source, Corpus) else Corpus(source, create=False) as corpus:
            scores = corpus.scores(metric)
            for network_hash, score in scores.items():
                self._closed.add(network_hash)
                candidate = self._in_corpus(corpus, network_hash)
                if candidate is not None:
                    self.tell(candidate, score)
            if not self.trials:
                raise ArcTextError(
                    f"none of the {len(scores)} networks with {metric} in {corpus.path} is a {self.space.name} cell"
                )

    def _in_corpus(self, corpus: Corpus, network_hash: str) -> Candidate | None:
        """The cell whose notation an entry holds; or, for a list of networks, the network itself."""
        listed = next(iter(self.space.members.values()), None)
        if isinstance(listed, Architecture):
            return corpus[network_hash]
        for entry in corpus.entries(network_hash):
            with suppress(ArcTextError):
                cell = cells.parse(entry.details.get("cell", entry.name))
                if cell.space == (listed.space if listed else self.space.name):
                    return cell
        return None
