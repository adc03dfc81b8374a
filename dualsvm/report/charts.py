"""The charts of the web page."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import check_array

from dualsvm._util.arrays import EPS
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.ranking import common_ground
from dualsvm.data.words import counted
from dualsvm.matrices import dense
from dualsvm.problem.program import Solution
from dualsvm.report.svg import DASH, RING, Axis, Chart, contour

_GRID = 48
_MOST_ALPHAS = 40


def of_problem(report: ProblemReport) -> list[Chart]:
    """Those of the three charts that the problem has the data for."""
    charts = [time_against_accuracy([report])]
    if report.best and (final := report.best.final) and final.certificate.certified:
        charts += [_alphas(report, final.solution, final.refined), _boundary(report, final.solution)]
    return [chart for chart in charts if chart]


def time_against_accuracy(problems: Sequence[ProblemReport]) -> Chart | None:
    points: dict[str, list[tuple[float, float]]] = {name: [] for each in problems for name in each.backends}
    for run in (run for problem in problems for run in problem.backends.values()):
        if run.raw and run.seconds and np.isfinite(error := run.raw.certificate.badness[1]):
            points[run.backend].append((np.log10(run.seconds), np.log10(max(error, EPS))))
    if not any(points.values()):
        return None
    times, errors = np.concatenate([each for each in points.values() if each]).T
    tol = np.log10(problems[0].settings.tol)
    x = Axis.around("seconds", times, log=True)
    y = Axis.around("raw gap or violation", [*errors, tol], vertical=True, log=True)
    chart = Chart(
        "Time against accuracy", "Each backend's raw answer. Lower and further left is better.", x, y, []
    )
    for number, (name, own) in enumerate(points.items()):
        if own:
            chart.scatter(name, [time for time, _ in own], [error for _, error in own], number)
    chart.lines("tolerance", np.array([[[x.low, tol], [x.high, tol]]]), "thin")
    return chart


def performance_profiles(problems: Sequence[ProblemReport]) -> list[Chart]:
    """Dolan and Moré's profile of the ranked backends: by the solver's own time, and by the whole time."""
    names, common = common_ground(problems)
    runs = [[problem.backends[name] for name in names] for problem in common]
    solved = np.array([[run.correct for run in row] for row in runs])
    if len(names) < 2 or not solved.any():
        return []
    times = np.array([[(run.solver_seconds or 0.0, run.seconds or 0.0) for run in row] for row in runs])
    charts, listed = [], list(dict.fromkeys(name for each in problems for name in each.backends))
    for title, seconds in zip(("time in the solver", "whole time"), times.T, strict=True):
        logs = np.where(solved.T, np.log10(np.maximum(seconds, 1e-9)), np.inf)
        ratios = logs - np.where(solved.any(axis=1), logs.min(axis=0), 0.0)
        x = Axis.around("factor of the quickest backend's time", [0, 1, ratios[solved.T].max()], log=True)
        y = Axis.around("% of problems solved", [0, 100], vertical=True)
        caption = (
            f"The share of {counted(len(common), 'problem')} solved within each factor. Higher is better."
        )
        charts.append(chart := Chart(f"Performance profile: {title}", caption, x, y, []))
        for name, own in zip(names, ratios, strict=True):
            steps = np.sort(own[np.isfinite(own)])
            shares = 100 * np.arange(len(steps) + 1) / len(common)
            chart.staircase(name, [0, *steps, x.high], [*shares, shares[-1]], listed.index(name))
    return charts


def _alphas(report: ProblemReport, best: Solution, is_canonical: bool) -> Chart | None:
    raws = {name: run.raw.solution.alpha for name, run in report.backends.items() if run.raw}
    raws = {name: alpha for name, alpha in raws.items() if np.abs(alpha).max() < 1e100}
    batch = np.array([best.alpha, *raws.values()])
    support = np.flatnonzero(np.abs(batch).max(axis=0) > 1e-6 * best.alpha.max())
    if not best.alpha.any():
        return None
    shown = support[np.argsort(-np.ptp(batch[:, support], axis=0), kind="stable")[:_MOST_ALPHAS]]
    shown = shown[np.argsort(-best.alpha[shown], kind="stable")]
    places = np.arange(1, len(shown) + 1)
    caption = "Raw answers can differ and all be optimal."
    if len(shown) < len(support):
        caption += f" These are the {len(shown)} of {len(support):,} that differ most."
    x = Axis.around("variables, by size of α", [0, len(shown) + 1, 6])
    y = Axis.around("α", np.append(batch[:, shown], 0), vertical=True)
    chart = Chart("Raw and canonical α", caption, x, y, [])
    for number, name in enumerate(report.backends):
        if name in raws:
            chart.scatter(name, places, raws[name][shown], number)
    chart.scatter("canonical" if is_canonical else "best, unrefined", places, best.alpha[shown], DASH)
    return chart


def _boundary(report: ProblemReport, best: Solution) -> Chart | None:
    problem, study = report.problem, report.study
    if (
        not problem.kernel.reads_features
        or study.estimator.spec.task == "regression"
        or np.shape(study.X)[1] != 2
    ):
        return None
    X = dense(check_array(study.X, accept_sparse="csr", dtype=np.float64)[problem.rows])
    names = ["feature 1", "feature 2"] if study.feature_names is None else list(map(str, study.feature_names))
    x, y = Axis.around(names[0], X[:, 0]), Axis.around(names[1], X[:, 1], vertical=True)
    chart = Chart("Decision boundary", "From the answer with the best certificate.", x, y, [])

    signs = problem.program.sign[: len(X)]
    groups = [signs < 0, signs > 0] if problem.classes else [signs != 0]
    for number, (label, members) in enumerate(zip(problem.classes or ["rows"], groups, strict=True)):
        chart.scatter(str(label), X[members, 0], X[members, 1], number)
    support = problem.row_alpha(best)[0] > 0
    chart.scatter("support vectors", X[support, 0], X[support, 1], RING)
    if report.rho == 0:
        return chart

    grid = np.stack(
        np.meshgrid(np.linspace(x.low, x.high, _GRID), np.linspace(y.low, y.high, _GRID)), axis=-1
    )
    points = grid.reshape(-1, 2)
    w, b = problem.w_and_b(best)
    if w is None:
        matrix = problem.kernel.matrix(points, X)
        scores = matrix.times(np.arange(len(points)), np.arange(len(X)), problem.coefficients(best))
    else:
        scores = points @ w
    values = (scores + b).reshape(_GRID, _GRID)
    if problem.classes:
        margin = report.rho or 1.0
        chart.lines(
            "margins", np.concatenate([contour(grid, values + each) for each in (-margin, margin)]), "thin"
        )
    chart.lines("boundary", contour(grid, values), "")
    return chart
