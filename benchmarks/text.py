"""LinearSVC and a linear SVC beside scikit-learn's LinearSVC with its defaults, as Markdown rows.

python benchmarks/text.py --data FOLDER
"""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import sets
from measure import row
from scipy import sparse, stats
from sklearn import svm
from sklearn.cluster import MiniBatchKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from dualsvm import SVC, LinearSVC

SPARSE = ("a9a", "w8a")
DENSE = (
    *("breast_cancer", "digits", "german", "splice", "svmguide1"),
    *("phishing", "magic04", "letter", "plane:100000x50", "plane:8000x384"),
)


def seconds(model: Any, X: Any, y: Any) -> float:
    """The least time of a fit: of at least two, and of as many as half a second holds."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.5:
        began = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - began)
    return min(times)


def proof(model: Any) -> str:
    certificate = model.certificate_
    return f"{model.backend_}, gap {certificate.gap:.0e}" + ("" if certificate else ", NOT CERTIFIED")


def speed(name: str, X: Any, y: Any, ours: Any = None, loss: str = "squared_hinge", **more: str) -> float:
    ours, theirs = LinearSVC() if ours is None else ours, svm.LinearSVC(loss=loss, **more)
    ratio = seconds(theirs, X, y) / seconds(ours, X, y)
    stopped = "; scikit-learn stopped unconverged" * bool(theirs.n_iter_ >= theirs.max_iter)
    row(f"{name}, {X.shape[0]:,} × {X.shape[1]:,}", f"{ratio:.2f}× its speed", proof(ours) + stopped)
    return ratio


def memory(name: str, model: Any, X: Any, y: Any) -> None:
    """What a fit allocates at its peak, without the model that it keeps."""
    tracemalloc.start()
    model.fit(X, y)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    matrix = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    row(f"peak memory, {name}", f"{(peak - kept) / matrix:.2f}× the matrix", proof(model))


def text(X: Any, y: Any) -> None:
    topics = MiniBatchKMeans(20, n_init=1, random_state=0).fit_predict(X)
    speed("LinearSVC, tf-idf", X, y)
    speed("LinearSVC, tf-idf, its 20 k-means clusters as classes", X, topics)
    speed("LinearSVC, L1 penalty, tf-idf", X, y, LinearSVC(penalty="l1"), penalty="l1")
    memory("LinearSVC, L1 penalty", LinearSVC(penalty="l1"), X, y)
    speed("linear SVC against the hinge loss, tf-idf", X, y, SVC(kernel="linear"), "hinge")
    memory("LinearSVC", LinearSVC(), X, y)
    memory("LinearSVC, 20 classes", LinearSVC(), X, topics)
    memory("linear SVC", SVC(kernel="linear"), X, y)
    order, model = np.random.default_rng(0).permutation(len(y)), LinearSVC()
    few, many = (seconds(model, X[rows], y[rows]) for rows in (order[: len(y) // 10], order))
    row("ten times the rows of tf-idf", f"{many / few:.1f}× the time", proof(model))
    columns = np.random.default_rng(0).permutation(2**20).astype(np.int32)[X.indices]
    speed("LinearSVC, hashed tf-idf", sparse.csr_array((X.data, columns, X.indptr), (len(y), 2**20)), y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    folder = parser.parse_args().data
    warnings.simplefilter("ignore", ConvergenceWarning)
    row("Case", "Measured", "Fit")
    row(*["---"] * 3)
    if sets.is_available("reviews", folder):
        text(*sets.load("reviews", folder))
    joint, (X, y) = {"multi_class": "crammer_singer"}, sets.load("digits", None)
    speed("LinearSVC, Crammer–Singer, digits", X / X.max(), y, LinearSVC(**joint), **joint)
    ratios = []
    for name in (each for each in (*SPARSE, *DENSE) if sets.is_available(each, folder)):
        X, y = sets.load(name, folder)
        X = sparse.csr_array(X) if name in SPARSE else StandardScaler().fit_transform(X)
        ratios.append(speed(f"LinearSVC, {name}", X, y))
    row(f"geometric mean of those {len(ratios)}", f"{stats.gmean(ratios):.2f}× its speed", "")
    speed("LinearSVC, hinge, unscaled breast_cancer", *sets.load("breast_cancer", None),
          LinearSVC(loss="hinge"), "hinge")  # fmt: skip


if __name__ == "__main__":
    main()
