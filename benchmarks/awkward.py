"""Seeded problems that are awkward in the ways that real data is, timed beside scikit-learn.

python benchmarks/awkward.py [--seed N] [--count N] [--cap SECONDS] [--all]

Problem k of a run depends on seed + k alone, so ``--seed S --count 1`` repeats one row of any table.
"""

import argparse
import multiprocessing
import warnings
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from measure import best_time, header, ratio, row
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import dualsvm

MODELS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
COLUMNS = ("normal", "unscaled", "skewed", "integer", "binary", "one-hot", "sparse")


@dataclass(frozen=True)
class Problem:
    model: str
    parameters: dict[str, Any]
    X: Any
    y: Any
    traits: list[str]

    def __str__(self) -> str:
        shown = ", ".join(
            f"{k}={v:.2g}" if isinstance(v, float) else f"{k}={v}" for k, v in self.parameters.items()
        )
        return f"`{self.model}({shown})`, {self.X.shape[0]:,} × {self.X.shape[1]:,}, {', '.join(self.traits)}"


def features(random: np.random.Generator, kind: str, rows: int) -> tuple[Any, Any]:
    """X, and a well-scaled version of it from which the target is made."""
    width = int(random.choice([1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 400]))
    Z = random.normal(size=(rows, width))
    if kind == "unscaled":
        return (Z + 3) * 10 ** random.uniform(-2, 4, width), Z
    if kind == "skewed":
        return np.exp(1.5 * Z), Z
    if kind in ("integer", "binary"):
        return (np.round(2 * Z + 5) if kind == "integer" else 1.0 * (Z > 0.5)), Z
    if (
        kind == "one-hot"
    ):  # What ColumnTransformer makes of three categories and one number that nobody scaled.
        levels = int(random.choice([5, 50, 700]))
        hot = [sparse.eye(levels, format="csr")[random.integers(levels, size=rows)] for _ in range(3)]
        stacked = [
            sparse.hstack([*hot, number], format="csr")
            for number in (10 * (3 + Z[:, :1]), Z[:, :1] * levels**0.5)
        ]
        return stacked[0], stacked[1]
    if kind == "sparse":
        width = int(random.choice([500, 5000]))
        X = sparse.random(rows, width, density=20 / width, format="csr", random_state=random)
        return X, X
    return Z, Z


def problem(seed: int) -> Problem:
    random, model = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    rows, kind = int(500 * 40 ** (random.random() ** 2)), str(random.choice(COLUMNS))
    (X, Z), traits, parameters = features(random, kind, rows), [kind], {}
    first, second = (
        (each - each.mean()) / each.std() for each in (Z @ random.normal(size=(Z.shape[1], 2))).T
    )
    noise = float(random.choice([0.05, 0.5, 2.0]))
    y = first + random.choice([0, 0.7]) * np.sin(2 * second) + noise * random.normal(size=rows)
    traits.append(f"noise {noise:g}")
    if random.random() < 0.2:
        copied = random.integers(rows // 5, size=rows)
        X, y, traits = X[copied], y[copied], [*traits, "duplicates"]
    rarest = 0.5
    if model.endswith("SVC"):
        name, cuts = [("", [0.5]), ("", [0.5]), ("rare class", [0.96]), ("4 classes", [0.25, 0.5, 0.75])][
            random.integers(4)
        ]
        y, rarest, traits = (
            np.digitize(y, np.quantile(y, cuts)),
            0.5 if cuts[-1] < 0.9 else 0.04,
            traits + [name] * bool(name),
        )
    is_tuned = random.random() < 0.6  # The others keep the default C, γ and ν.
    if model.startswith(("Nu", "One")) and (is_tuned or rarest < 0.5):
        parameters["nu"] = rarest * float(random.choice([0.1, 0.4, 1.0]))
    if is_tuned and model not in ("NuSVC", "OneClassSVM"):
        parameters["C"] = float(random.choice([0.01, 0.1, 10, 100]))
    if not model.startswith("Linear"):
        kernel = str(random.choice(["rbf", "linear", "poly"], p=[0.76, 0.14, 0.1]))
        if kernel != "rbf":
            parameters["kernel"] = kernel
        elif is_tuned:
            variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
            parameters["gamma"] = float(random.choice([0.01, 0.1, 1, 10]) / (X.shape[1] * variance))
    return Problem(model, parameters, X, y, traits)


class Timing(NamedTuple):
    """``outcome`` is ``ok``, ``unconverged`` (with a warning), ``refused`` or ``cut off``."""

    seconds: float
    outcome: str
    backends: str = ""


def timed(seed: int, is_ours: bool) -> Timing:
    case = problem(seed)
    model, outcome = getattr(dualsvm if is_ours else svm, case.model)(**case.parameters), ["ok"]

    def fit() -> None:
        try:
            model.fit(case.X, case.y)
        except ValueError:  # ν is too small for these classes. The time that it takes to say so counts.
            outcome[0] = "refused"

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds = best_time(fit, 0.1)
    if any(issubclass(each.category, ConvergenceWarning) for each in caught):
        outcome[0] = "unconverged"
    backends = dict.fromkeys(each.backend for each in np.ravel(getattr(model, "attempts_", [])))
    return Timing(seconds, outcome[0], " → ".join(backends))


def run(seeds: range, cap: float) -> dict[int, tuple[Timing, Timing]]:
    """Our timing and scikit-learn's for each seed, taken in a worker process so that either can be cut off."""
    pool, found = multiprocessing.Pool(1), {}
    for seed in seeds:
        pair = []
        for is_ours in (True, False):
            try:
                pair.append(pool.apply_async(timed, (seed, is_ours)).get(cap * (3 if is_ours else 1)))
            except multiprocessing.TimeoutError:
                pool.terminate()
                pool, pair = multiprocessing.Pool(1), [*pair, Timing(cap * (3 if is_ours else 1), "cut off")]
        found[seed] = pair[0], pair[1]
    pool.terminate()
    return found


def report(found: dict[int, tuple[Timing, Timing]], rows: int) -> None:
    header(
        "Awkward data",
        "scikit-learn",
        "Problems",
        "Median",
        "Worst",
        "Over the allowance",
        "dualsvm warns or refuses",
    )
    for title, outcomes, factor, extra in (
        ("converges", ("ok", "refused"), 3, 0.1),
        ("stops unconverged", ("unconverged",), 15, 1.0),
        ("is cut off", ("cut off",), 3, 0.1),
    ):
        if pairs := [pair for pair in found.values() if pair[1].outcome in outcomes]:
            ratios = [theirs.seconds / ours.seconds for ours, theirs in pairs]
            over = sum(ours.seconds > factor * theirs.seconds + extra for ours, theirs in pairs)
            uncertified = sum(ours.outcome != "ok" for ours, _ in pairs)
            row(
                title,
                len(pairs),
                ratio(median(ratios)),
                ratio(min(ratios)),
                f"{over} over {factor}× + {extra:g} s",
                uncertified,
            )

    def share_of_allowance(seed: int) -> float:
        ours, theirs = found[seed]
        return ours.seconds / (
            15 * theirs.seconds + 1 if theirs.outcome == "unconverged" else 3 * theirs.seconds + 0.1
        )

    header("Nearest to the allowance, or over it", "Seed", "Problem", "dualsvm", "scikit-learn", "Ratio")
    for seed in sorted(found, key=share_of_allowance, reverse=True)[:rows]:
        cells = [
            f"{each.seconds:.3g} s {each.backends} {each.outcome.removeprefix('ok')}".strip()
            for each in found[seed]
        ]
        row(seed, problem(seed), *cells, ratio(found[seed][1].seconds / found[seed][0].seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=210)
    parser.add_argument("--cap", type=float, default=10, help="seconds after which scikit-learn is cut off")
    parser.add_argument("--all", action="store_true", help="list every problem, and not the worst ten")
    options = parser.parse_args()
    report(
        run(range(options.seed, options.seed + options.count), options.cap),
        options.count if options.all else 10,
    )
