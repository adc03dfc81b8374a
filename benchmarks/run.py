"""dualsvm beside its peers. Prints Markdown tables; docs/performance.md explains them.

python benchmarks/run.py [--data FOLDER] [--cap SECONDS] [SECTION ...]
"""

import argparse
import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from cases import Case, cases
from measure import Measure, best_time, estimator, measure


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def ratio(value: float, at_least: bool = False) -> str:
    return ("≥ " if at_least else "") + (f"{value:.0f}×" if value >= 10 else f"{value:.2g}×")


def own_cell(ours: Measure) -> str:
    return (
        "over the cap"
        if ours.capped
        else f"{ours.seconds:.3g} s, {ours.megabytes:.0f} MB, gap {ours.gap:.0e}"
    )


def peer_cell(theirs: Measure, ours: Measure) -> str:
    times = "**" + ratio(theirs.seconds / ours.seconds, theirs.capped) + "**"
    return times if theirs.capped else f"{times}, {theirs.megabytes:.0f} MB, gap {theirs.gap:.0e}"


def against(
    title: str, chosen: Iterable[Case], peers: list[str], options: argparse.Namespace, predict: bool = False
) -> None:
    """A row for each case, with each peer's time as a multiple of dualsvm's, then the geometric means."""
    peers = [peer for peer in peers if peer != "oneDAL" or importlib.util.find_spec("sklearnex")]
    header(title, "Data", "dualsvm", *peers, *["LIBSVM's predict"] * predict)
    ratios: dict[str, list[tuple[float, bool]]] = {peer: [] for peer in [*peers, *["predict"] * predict]}
    for case in chosen:
        ours = measure("dualsvm", case, options.data, 10 * options.cap, predict)
        results = {
            peer: measure(peer, case, options.data, options.cap, predict and peer == "LIBSVM")
            for peer in peers
        }
        cells = [peer_cell(theirs, ours) for theirs in results.values()]
        for peer, theirs in results.items():
            ratios[peer].append((theirs.seconds / ours.seconds, theirs.capped))
        if predict and results["LIBSVM"].capped:
            cells.append("no model")
        elif predict:
            ratios["predict"].append((results["LIBSVM"].predict_seconds / ours.predict_seconds, False))
            cells.append(ratio(*ratios["predict"][-1]))
        extras = [each for each in (case.model, case.backend) if each not in ("SVC", "auto")]
        row(", ".join([*extras, case.name]), own_cell(ours), *cells)
    if len(ratios[peers[0]]) > 1:
        means = [
            ratio(geometric_mean(r for r, _ in each), any(c for _, c in each))
            for each in ratios.values()
            if each
        ]
        row("geometric mean", "", *means)


def rbf(options: argparse.Namespace) -> None:
    against("RBF", cases("rbf", options.data), ["LIBSVM", "oneDAL"], options, predict=True)


def linear(options: argparse.Namespace) -> None:
    against("Linear", cases("linear", options.data), ["LIBSVM", "oneDAL", "LinearSVC"], options)
    against(
        "Linear, larger",
        [Case("noisy:200000x50", "linear"), Case("text:20000x50000", "linear")],
        ["LinearSVC"],
        options,
    )


def models(options: argparse.Namespace) -> None:
    against("The other models, RBF", cases("models", options.data), ["LIBSVM"], options)


def cvxpy(options: argparse.Namespace) -> None:
    for kernel in ("linear", "rbf"):
        chosen = [Case("noisy:2000x20", kernel, backend=name) for name in ("clarabel", "osqp", "scs")]
        against(f"Through CVXPY alone, {kernel}", chosen, ["textbook"], options)
    against("Through CVXPY alone, larger", [Case("noisy:20000x20", backend="scs")], ["LIBSVM"], options)


def scale(options: argparse.Namespace) -> None:
    header("Scale", "Data", "Kernel", "Size of the data", "dualsvm")
    for data, kernel in (
        ("noisy:100000x20", "rbf"),
        ("noisy:100000x50", "linear"),
        ("noisy:1000000x50", "linear"),
    ):
        ours = measure("dualsvm", Case(data, kernel), None, 10 * options.cap)
        row(data, kernel, f"{ours.data_megabytes:.0f} MB", own_cell(ours))


def path(options: argparse.Namespace) -> None:
    from dualsvm import c_path

    header("A path over 20 values of C, from 0.01 to 100", "Data", "Kernel", "c_path", "Separate fits")
    Cs = np.logspace(-2, 2, 20)
    for case in (Case("noisy:3000x20", "linear"), *(Case(f"noisy:3000x{width}") for width in (5, 20, 100))):
        (X, y), model = case.load(None), estimator("dualsvm", case)
        model.fit(X, y)
        together = best_time(lambda model=model, X=X, y=y: c_path(model, X, y, Cs))
        apart = best_time(lambda model=model, X=X, y=y: [model.set_params(C=C).fit(X, y) for C in Cs])
        row(case.data, case.kernel, f"{together:.3g} s", ratio(apart / together))


def thresholds(options: argparse.Namespace) -> None:
    header("Where `auto` turns to a built-in backend", "Data", "Kernel", "Built-in", "clarabel", "scs")
    for kernel, built_in, sizes in (("rbf", "smo", (100, 300, 1000)), ("linear", "ipm", (100, 1000, 10_000))):
        for rows in sizes:
            chosen = [
                Case(f"noisy:{rows}x20", kernel, backend=name) for name in (built_in, "clarabel", "scs")
            ]
            times = [measure("dualsvm", case, None, options.cap).seconds for case in chosen]
            row(chosen[0].data, kernel, *(f"{seconds:.2g} s" for seconds in times))


SECTIONS: dict[str, Callable[[argparse.Namespace], None]] = {
    section.__name__: section for section in (rbf, linear, models, cvxpy, scale, path, thresholds)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all"
    )
    parser.add_argument("--data", type=Path, help="a folder of public data files; default: synthetic data")
    parser.add_argument("--cap", type=float, default=180, help="seconds after which a peer is cut off")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)
