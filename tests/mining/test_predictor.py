import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import kendalltau, multivariate_normal
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Matern

from arctext import ArcTextError, cells
from arctext.mining import Predictor
from arctext.mining.gaussian import GaussianProcess, Prior, matern
from arctext.mining.predictor import SoftRanks
from tests.cells.tables import rows
from tests.mining.networks import bottleneck, conv, inverted, plain, run, stack


def test_it_ranks_real_cells_and_knows_its_error():
    table = random.Random(7).sample(rows("nb201"), 260)
    networks = [cells.parse(row["arch"]).network(depth=2) for row in table]
    scores = np.array([float(row["cifar10_test"]) for row in table])
    predicted, spread = Predictor().fit(networks[:100], scores[:100]).predict(networks[100:], return_std=True)
    by_size = kendalltau([network.parameters for network in networks[100:]], scores[100:]).statistic
    assert kendalltau(predicted, scores[100:]).statistic > max(0.8, by_size + 0.15)
    assert 0.5 < np.mean(abs(predicted - scores[100:]) <= spread) < 0.9


def test_it_learns_a_space_in_which_only_widths_vary():
    widths = np.random.default_rng(0).integers(1, 9, (100, 4)) * 8
    networks = [stack(*[lambda x, _, w=int(w): conv(x, w, 3) for w in row]) for row in widths]
    scores = np.log(widths) @ [2, -1, 0, 1]
    predictor = Predictor().fit(networks[:40], scores[:40])
    assert kendalltau(predictor.predict(networks[40:]), scores[40:]).statistic > 0.85


def test_it_is_an_estimator():
    networks = [stack(*[plain] * depth) for depth in range(1, 9)]
    predictor = Predictor().fit(iter(networks), range(8))
    predicted = predictor.predict(networks + networks[:1])
    assert predicted[0] == predicted[-1] and predictor.score(networks, range(8)) > 0.95
    assert np.allclose(clone(predictor).fit(networks, range(8)).predict(networks), predicted[:-1])
    assert np.allclose(pickle.loads(pickle.dumps(predictor)).predict(networks), predicted[:-1])
    _, (known, strange) = predictor.predict([networks[3], stack(inverted, bottleneck, width=64)], return_std=True)
    assert strange > 2 * known and predictor.predict([]).shape == (0,)


@pytest.mark.parametrize(
    ("depths", "scores", "cause"),
    [
        ((1, 2), [1], "one score each"),
        ((1, 2), [1, np.nan], "score 1 is nan"),
        ((1, 2), [1, "high"], "numbers"),
        ((1, 2), [1, 1], "different scores"),
        ((1, 1), [1, 2], "do not differ"),
    ],
)
def test_bad_labels_are_refused(depths, scores, cause):
    with pytest.raises(ArcTextError, match=cause):
        Predictor().fit([stack(*[plain] * depth) for depth in depths], scores)


@pytest.mark.parametrize(
    "scores", [[1, 2], [0, 0, 0, 0, 0, 1], [10, 90, 90.1, 90.2, 90.3], [1e-9, 2e-9, 3e-9, 4e-9, 1]]
)
def test_soft_ranks_keep_the_order_and_can_be_undone(scores):
    ranks = SoftRanks(scores := np.array(scores, float))
    assert np.allclose(ranks.inverse(ranks.forward(scores)), scores, atol=0)
    assert (np.diff(ranks.inverse(np.linspace(-5, 5, 99))) > 0).all()


def test_the_gradient_is_that_of_the_marginal_likelihood():
    chance = np.random.default_rng(0)
    X, y, families = chance.normal(size=(12, 3)), chance.normal(size=12), np.array([0, 0, 1])
    process = GaussianProcess(Prior(matern, 1, 1), X, y, families, chance)

    def loss(settings):
        process._take(settings)
        covariance = process.signal * Matern(nu=1.5)(X * process.scales) + (process.noise + 2e-3) * np.eye(12)
        return -multivariate_normal(cov=covariance).logpdf(y)

    expected = approx_fprime(settings := chance.normal(size=8), loss)
    process._take(settings)
    assert np.allclose(process._gradient(X, y), expected, atol=1e-4)


def test_the_command_validates_and_ranks_what_has_no_score(corpus):
    for width in range(2, 20):
        corpus.add(stack(plain, width=width), f"w{width}", metrics={} if width in (4, 9, 16) else {"score": width})
    result = run("predict", "-m", "score", "--folds", 2, "--plot", "folds.png")
    assert [row["name"] for row in result.rows] == ["w16", "w9", "w4"]
    assert float(result.rows[1]["predicted"]) == pytest.approx(9, abs=0.5)
    assert float(re.search(r"tau (\S+)", result.stderr)[1]) > 0.7 and Path("folds.png").read_bytes()[1:4] == b"PNG"
    lowest = run("predict", "-m", "score", "--folds", 0, "--lowest", "--name", "w?")
    assert [row["name"] for row in lowest.rows] == ["w4", "w9"]
    assert "at least 40" in run("predict", "-m", "score", "--folds", 20).stderr
