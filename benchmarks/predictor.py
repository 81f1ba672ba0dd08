"""Kendall's tau of the Predictor, with its default settings, on NAS-Bench-201 and NAS-Bench-101.

The settings were chosen on other samples, from seeds of 100 and above.
"""

import argparse
import tempfile
import time

import numpy as np
from scipy.stats import kendalltau

from arctext.mining import Predictor, Vectorizer
from tests.mining.benchmarks import corpus_of, rows_of

LABELS = {"201": (156, 469, 1563), "101": (100, 172, 424, 4236)}


def fitted(networks, labels, count, seed):
    train = np.random.default_rng(seed).permutation(len(networks))[:count]
    start = time.process_time()
    return Predictor().fit([networks[i] for i in train], labels[train]), train, time.process_time() - start


def predictions(predictors, networks):
    """What each one's `predict` gives, with the features worked out once for all of them."""
    distinct = {network: index for index, network in enumerate(dict.fromkeys(networks))}
    wanted = {name for predictor in predictors for name in predictor.vectorizer_.vocabulary_}
    shared = Vectorizer()
    shared.vocabulary_ = {name: column for column, name in enumerate(wanted)}
    columns = [[shared.vocabulary_[name] for name in each.vectorizer_.vocabulary_] for each in predictors]
    parts = [
        [
            each.predict_vectors(part[:, own], len(each.processes_[0].rows) < 1000)
            for each, own in zip(predictors, columns)
        ]
        for part in shared.transform_in_parts(distinct)
    ]
    results = np.concatenate(parts, 2)[:, :, [distinct[network] for network in networks]]
    assert np.allclose(results[0, 0, :50], predictors[0].predict(networks[:50]))
    return results


def measured(space, networks, labels, truth, train, predicted, spread):
    scored = np.arange(len(networks)) if space == "201" else np.setdiff1d(range(len(networks)), train)
    seen = {networks[i].hash for i in train}
    unseen = [i for i in scored if networks[i].hash not in seen]
    covered = np.nan if np.isnan(spread[0]) else (abs(predicted - labels) <= spread)[unseen].mean()
    return *(kendalltau(predicted[rows], truth[rows]).statistic for rows in (scored, unseen)), covered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=list(LABELS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--keep", metavar="FOLDER", help="where the corpora stay between runs")
    arguments = parser.parse_args()
    print("space  labels  tau (sd)  tau on unseen hashes  within one uncertainty  CPU s to fit")
    for space in arguments.spaces:
        with tempfile.TemporaryDirectory() as scratch, corpus_of(space, arguments.keep or scratch) as corpus:
            networks, labels, truth = rows_of(corpus, space)
        fits = [fitted(networks, labels, count, seed) for count in LABELS[space] for seed in range(arguments.seeds)]
        results = predictions([predictor for predictor, _, _ in fits], networks)
        trials = [
            (*measured(space, networks, labels, truth, train, *result), seconds)
            for (_, train, seconds), result in zip(fits, results)
        ]
        for count, group in zip(LABELS[space], np.reshape(trials, (-1, arguments.seeds, 4))):
            tau, unseen, covered, seconds = group.mean(0)
            spread = group[:, 0].std(ddof=1)
            print(f"{space}  {count}  {tau:.4f} ({spread:.4f})  {unseen:.4f}  {covered:.0%}  {seconds:.1f}", flush=True)


if __name__ == "__main__":
    main()
