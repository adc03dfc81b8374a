"""dualsvm beside its peers. Prints Markdown tables; docs/performance.md explains them.

python benchmarks/run.py [--data FOLDER] [--cap SECONDS] [SECTION ...]
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import cases
import numpy as np
import sets
from cases import Case, linear
from measure import PREDICTED_ROWS, Measure, best_time, estimator, header, measure, ratio, row

PEERS = ["LIBSVM", *["oneDAL"] * bool(importlib.util.find_spec("sklearnex"))]


def figures(found: Measure) -> str:
    return f"{found.megabytes:.0f} MB" + ("" if np.isnan(found.gap) else f", gap {found.gap:.0e}")


def own_cell(ours: Measure) -> str:
    if ours.capped:
        return "over the cap"
    return (
        f"{ours.seconds:.3g} s" if ours.seconds >= 1 else f"{1000 * ours.seconds:.3g} ms"
    ) + f", {figures(ours)}"


def against(
    title: str,
    chosen: Iterable[Case],
    options: argparse.Namespace,
    peers: list[str] = PEERS,
    job: str = "fit",
) -> None:
    """A row for each case, with each peer's time as a multiple of dualsvm's, then the geometric means."""
    header(
        title,
        "Data",
        "dualsvm",
        *peers,
        *(f"Predict {rows:,}" for rows in PREDICTED_ROWS if job == "predict"),
    )
    table = []
    for case in (case for case in chosen if sets.is_available(case.data, options.data)):
        data = case.load(options.data)
        ours = measure("dualsvm", case, data, 10 * options.cap, job)
        theirs = [measure(peer, case, data, options.cap, job) for peer in peers]
        predicting = [a / b for a, b in zip(theirs[0].predict_seconds, ours.predict_seconds, strict=False)]
        table.append([each.seconds / ours.seconds for each in theirs] + predicting)
        cells = [
            f"**{ratio(each.seconds / ours.seconds, each.capped)}**"
            + ("" if each.capped else f", {figures(each)}")
            for each in theirs
        ]
        row(case.name, own_cell(ours), *cells, *map(ratio, predicting))
    if len(table) > 1:
        row("geometric mean", "", *(ratio(geometric_mean(column)) for column in zip(*table, strict=False)))


def everyday(options: argparse.Namespace) -> None:
    against("Everyday, RBF", cases.EVERYDAY, options, job="predict")
    against("Everyday, linear", linear(cases.EVERYDAY), options, job="predict")


def grid(options: argparse.Namespace) -> None:
    against("GridSearchCV", cases.SEARCHED, options, job="search")


def wide(options: argparse.Namespace) -> None:
    against("Wide and many-class, RBF", cases.WIDE + cases.MANY_CLASSES, options)
    against("Wide and many-class, linear", linear(cases.WIDE[2:] + cases.MANY_CLASSES), options)


def few_rows(options: argparse.Namespace) -> None:
    against("Few rows and many features, linear", [Case("noisy:200x50000", kernel="linear")], options)


def large(options: argparse.Namespace) -> None:
    against("Large, RBF", cases.LARGE, options)


def large_linear(options: argparse.Namespace) -> None:
    against("Large, linear", cases.LARGE_LINEAR, options)


def models(options: argparse.Namespace) -> None:
    against("The other models, RBF", cases.OTHER_MODELS, options, PEERS[:1], "predict")


def cvxpy(options: argparse.Namespace) -> None:
    some = [replace(case, backend="cvxpy") for case in cases.EVERYDAY[::3]]
    against("Through CVXPY, RBF", some, options, PEERS[:1])
    against("Through CVXPY, linear", linear(some), options, PEERS[:1])


def textbook(options: argparse.Namespace) -> None:
    chosen = [Case("noisy:2000x20", backend=name) for name in ("clarabel", "osqp", "scs")]
    against("Beside the textbook model, RBF", chosen, options, ["textbook"])
    against("Beside the textbook model, linear", linear(chosen), options, ["textbook"])


def scale(options: argparse.Namespace) -> None:
    header("Scale", "Data", "Kernel", "Size of the data", "dualsvm")
    for case in (Case("noisy:100000x20"), Case("noisy:1000000x50", kernel="linear")):
        data = case.load(None)
        ours = measure("dualsvm", case, data, 10 * options.cap)
        row(case.data, case.kernel, f"{data[0].nbytes / 1e6:.0f} MB", own_cell(ours))


def path(options: argparse.Namespace) -> None:
    from dualsvm import c_path

    header("A path over 20 values of C, from 0.01 to 100", "Data", "Kernel", "c_path", "Separate fits")
    Cs = np.logspace(-2, 2, 20)
    for case in (
        Case("noisy:3000x20", kernel="linear"),
        *(Case(f"noisy:3000x{width}") for width in (5, 20, 100)),
    ):
        (X, y), model = case.load(None), estimator("dualsvm", case)
        model.fit(X, y)
        together = best_time(lambda model=model, X=X, y=y: c_path(model, X, y, Cs))
        apart = best_time(lambda model=model, X=X, y=y: [model.set_params(C=C).fit(X, y) for C in Cs])
        row(case.data, case.kernel, f"{together:.3g} s", ratio(apart / together))


_FIRST_FIT = """
import re, time
from sklearn.datasets import load_iris
from {module} import SVC
X, y = load_iris(return_X_y=True)
began = time.perf_counter()
SVC().fit(X, y)
seconds = time.perf_counter() - began
# getrusage would report the peak of the parent, which a child inherits.
print(seconds, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3)
"""


def startup(options: argparse.Namespace) -> None:
    """A new process that imports and fits iris. The two take turns, and each figure is the least of seven."""
    header("Start-up", "Import", "First fit", "Whole process", "Peak memory")
    runs: dict[str, list[list[float]]] = {"dualsvm": [], "sklearn.svm": []}
    for module in [*runs] * 7:
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", _FIRST_FIT.format(module=module)], cwd="/")
        runs[module].append([*map(float, printed.split()), time.perf_counter() - began])
    for module, measured in runs.items():
        fit, megabytes, whole = np.min(measured, axis=0)
        row(module, f"{1000 * fit:.0f} ms", f"{whole:.2f} s", f"{megabytes:.0f} MB")


SECTIONS: dict[str, Callable[[argparse.Namespace], None]] = {
    section.__name__: section
    for section in (
        startup,
        everyday,
        grid,
        wide,
        few_rows,
        large,
        large_linear,
        models,
        cvxpy,
        textbook,
        scale,
        path,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all"
    )
    parser.add_argument(
        "--data", type=Path, help="a folder of public data files, without which they are skipped"
    )
    parser.add_argument("--cap", type=float, default=180, help="seconds after which a peer is cut off")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)
