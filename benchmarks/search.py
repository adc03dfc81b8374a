"""The search, leave-one-out and probabilities against scikit-learn on two cores. Prints Markdown rows.

Each figure is scikit-learn's time over ours, but for the log loss, which is ours over theirs.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import probabilities
import sets
from sklearn import svm
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

import dualsvm

SEARCHED = ("ionosphere", "breast_cancer", "diabetes", "vehicle", "german", "splice", "digits", "svmguide1")
FLIPPED = ("breast_cancer", "digits", "ionosphere", "splice", "svmguide1")
CS = np.logspace(-2, 4, 7, base=4)
GAMMAS = np.logspace(-2, 2, 5, base=4)
"""Over the number of features: the default grid, for standardised data."""
REFITS = 60
"""scikit-learn's time for all refits is estimated from this many, spread over the rows."""


def scaled(names: tuple[str, ...], folder: Path | None) -> Any:
    for name in (name for name in names if sets.is_available(name, folder)):
        X, y = sets.load(name, folder)
        yield name, StandardScaler().fit_transform(X), y


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - began


def search(X: Any, y: Any) -> tuple[float, float]:
    gammas = GAMMAS / X.shape[1]
    ours, seconds = timed(dualsvm.SVCCV(Cs=CS, gammas=gammas).fit, X, y)
    theirs, their_seconds = timed(GridSearchCV(svm.SVC(), {"C": CS, "gamma": gammas}, n_jobs=2).fit, X, y)
    return their_seconds / seconds, abs(ours.best_score_ - theirs.best_score_)


def leave_one_out(X: Any, y: Any, C: float) -> float:
    """scikit-learn's refits are timed one after another and halved, which flatters them."""
    _, seconds = timed(dualsvm.leave_one_out, dualsvm.SVC(C=C), X, y)
    rows, began = np.linspace(0, len(y) - 1, REFITS).astype(int), time.perf_counter()
    for row in rows:
        svm.SVC(C=C).fit(np.delete(X, row, axis=0), np.delete(y, row)).predict(X[[row]])
    return (time.perf_counter() - began) * len(y) / REFITS / 2 / seconds


def probability(X: Any, y: Any) -> tuple[float, float]:
    split = train_test_split(X, y, stratify=y, random_state=0)
    (loss, seconds), (their_loss, their_seconds) = (
        probabilities.measured(kind, split, 0) for kind in (dualsvm.SVC, svm.SVC)
    )
    return their_seconds / seconds, loss / their_loss


def flips_found(X: Any, y: Any, seed: int) -> tuple[int, int, int]:
    """The number of flips, and how many are among that many top rows, and among twice as many."""
    random, count, classes = np.random.default_rng(seed), round(0.05 * len(y)), y.max() + 1
    flipped, noisy = random.choice(len(y), count, replace=False), y.copy()
    noisy[flipped] = (y[flipped] + random.integers(1, classes, count)) % classes
    is_flip = np.isin(dualsvm.leave_one_out(dualsvm.SVC(), X, noisy).ranking, flipped)
    return count, is_flip[:count].sum(), is_flip[: 2 * count].sum()


def print_speeds(folder: Path | None) -> None:
    for _, X, y in scaled(("iris", "wine"), None):  # Loads the compiled code, and starts joblib's workers.
        search(X, y), leave_one_out(X, y, 1), probability(X, y)
    print(
        "| Set | Rows | Search | Best scores differ by | LOO, C = 1 | LOO, C = 10 | Probabilities | Log loss |"
    )
    print("|---" * 8 + "|")
    ratios = []
    for name, X, y in scaled(SEARCHED, folder):
        (grid, difference), (fit, loss) = search(X, y), probability(X, y)
        low, high = leave_one_out(X, y, 1), leave_one_out(X, y, 10)
        ratios.append((grid, low, high, fit, loss))
        cells = f"{grid:.1f} | {difference:.4f} | {low:.0f} | {high:.0f} | {fit:.1f} | {loss:.3f}"
        print(f"| {name} | {len(y):,} | {cells} |", flush=True)
    means = map(geometric_mean, zip(*ratios, strict=True))
    print("| geometric mean | | {:.1f} | | {:.0f} | {:.0f} | {:.1f} | {:.3f} |".format(*means))
    print("| target | | 5, none under 2 | | 25 | 25 | above 1 | at most 1.03 |")


def print_wide() -> None:
    """A linear search on 200 × 50,000, against scikit-learn's on the Gram matrix, whose product is timed too."""
    random, Cs = np.random.default_rng(0), np.logspace(-6, 0, 7)
    X, y = random.normal(size=(200, 50_000)), random.integers(2, size=200)
    X[:, :100] += 0.3 * y[:, None]
    theirs, ours = (
        GridSearchCV(svm.SVC(kernel="precomputed"), {"C": Cs}),
        dualsvm.SVCCV(kernel="linear", Cs=Cs),
    )
    their_seconds = min(timed(lambda: theirs.fit(X @ X.T, y))[1] for _ in range(3))
    seconds = min(timed(ours.fit, X, y)[1] for _ in range(3))
    print(f"200 × 50,000: {their_seconds:.2f} s ÷ {seconds:.2f} s = {their_seconds / seconds:.2f}")


def print_flips(folder: Path | None) -> None:
    print("| Set | Rows | Flipped | In the top 5% | In the top 10% |\n|---|---|---|---|---|")
    for name, X, y in scaled(FLIPPED, folder):
        count, top, wider = flips_found(X, y, seed=0)
        print(f"| {name} | {len(y):,} | {count} | {top} | {wider} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of public sets")
    parser.add_argument(
        "--flips", action="store_true", help="count the flipped labels found, and time nothing"
    )
    parser.add_argument("--wide", action="store_true", help="time only a linear search on 200 × 50,000")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", "The best score is on the edge")
    if arguments.wide:
        print_wide()
    else:
        (print_flips if arguments.flips else print_speeds)(arguments.data)


if __name__ == "__main__":
    main()
