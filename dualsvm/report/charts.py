"""The charts of a comparison's HTML report. The page's template turns their geometry into SVG.

A raw answer is a backend's own, before dualsvm refines it to the exact optimum. The canonical α is the refined one,
which among tied optima has the least weighted norm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from dualsvm._util import EPS, Floats
from dualsvm.comparison.results import common_ground
from dualsvm.comparison.verdicts import ProblemReport
from dualsvm.data.words import counted
from dualsvm.matrices import dense
from dualsvm.problem import Solution

FRAME = SimpleNamespace(width=360, height=290, left=62, right=348, top=8, bottom=250)
"""A chart's size in pixels, and the positions of the four edges of its plotting area."""

_CIRCLE = "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0"
_MARKERS = (_CIRCLE, "m-3-3l6 6m0-6l-6 6", "m0-4l3.5 6h-7z", "m-3-3h6v6h-6z", "m-4 0h8m-4-4v8")
"""SVG paths of a circle, cross, triangle, square and plus, so that series differ by more than colour."""
RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"
"""The SVG path of a circle that is large enough to go round a marker."""
DASH = "m-6 0h12"
"""The SVG path of a short horizontal line."""


def colour(number: int) -> str:
    """The page's CSS class for a series' colour. With 8 colours and 5 markers, 40 series differ in one or the other."""
    return f"c{number % 8}"


@dataclass(frozen=True)
class Axis:
    """A linear map from ``low``…``high`` to the pixels ``start``…``end``.

    With ``log``, the values that it is given are base-10 logarithms, and its ticks are labelled with the powers of ten.
    """

    title: str
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def around(cls, title: str, values: ArrayLike, *, vertical: bool = False, log: bool = False) -> "Axis":
        low, high = float(np.min(values)), float(np.max(values))
        if log:
            low, high = np.floor(low), np.ceil(high)
        pad = 0.07 * ((high - low) or abs(high) or 1.0)
        pixels = (FRAME.bottom, FRAME.top) if vertical else (FRAME.left, FRAME.right)
        return cls(title, low - pad, high + pad, *pixels, log)

    def pixels(self, values: ArrayLike) -> Floats:
        share = (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)
        return np.asarray(self.start + share * (self.end - self.start)).round(1)

    def ticks(self) -> list[tuple[float, str]]:
        """Up to six round values, each as its pixel and its label, which counts from ``origin``."""
        values = self._round_values()
        labels = 10**values if self.log else values - self.origin
        return [(float(at), f"{label:.6g}") for at, label in zip(self.pixels(values), labels, strict=True)]

    @property
    def origin(self) -> float:
        """What is subtracted from the ticks' labels: 0, or the first tick if they would otherwise all look alike."""
        is_far = not self.log and abs(self.low) > 1e4 * (self.high - self.low)
        return float(next(iter(self._round_values()), self.low)) if is_far else 0.0

    def _round_values(self) -> Floats:
        rough = (self.high - self.low) / 6
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10, 20])
        step = max(steps[steps >= rough][0], 1 if self.log else 0)
        return np.asarray(step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) + 0.0)


@dataclass(frozen=True)
class Series:
    """One SVG ``path`` of a chart. ``style`` is its CSS class, and ``key`` the path of its sample in the legend."""

    label: str
    style: str
    path: str
    key: str


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: list[Series]

    def scatter(self, label: str, x: ArrayLike, y: ArrayLike, look: int | str) -> None:
        """Add points. ``look`` is the number of a coloured marker, or the shape of a plain one."""
        shape, style = look, "thin"
        if isinstance(look, int):
            shape, style = _MARKERS[look % len(_MARKERS)], colour(look)
        # One mark for each pixel keeps the page small, however many rows there are.
        places = np.unique(np.column_stack([self.x.pixels(x), self.y.pixels(y)]).round(), axis=0)
        path = "".join(f"M{a:g} {b:g}{shape}" for a, b in places)
        self.series.append(Series(label, style, path, f"M0 0{shape}"))

    def lines(self, label: str, segments: Floats, style: str) -> None:
        """Add segments, of shape (count, 2 ends, 2 coordinates)."""
        ends = zip(self.x.pixels(segments[..., 0]), self.y.pixels(segments[..., 1]), strict=True)
        path = "".join(f"M{x[0]:g} {y[0]:g}L{x[1]:g} {y[1]:g}" for x, y in ends)
        self.series.append(Series(label, style, path, f"M0 0{DASH}"))

    def staircase(self, label: str, x: ArrayLike, y: ArrayLike, number: int) -> None:
        """Add a line that holds each y until the next x. Dashes let one line show through another."""
        (first, *rest), style = zip(self.x.pixels(x), self.y.pixels(y), strict=True), colour(number)
        path = "M{:g} {:g}".format(*first) + "".join(f"H{a:g}V{b:g}" for a, b in dict.fromkeys(rest))
        self.series.append(Series(label, f"{style} d{number % 3}", path, "M-8 0h16"))


def contour(grid: Floats, values: Floats) -> Floats:
    """The segments along which ``values`` is zero, by halving each cell of ``grid`` into triangles.

    ``grid`` has the shape (n, n, 2), and ``values`` (n, n).
    """
    index = np.arange(values.size).reshape(values.shape)
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[:-1, 1:], index[1:, 1:]))
    start = np.concatenate([np.column_stack([a, b, c]), np.column_stack([d, b, c])])
    end = np.roll(start, 1, axis=1)
    points, heights = grid.reshape(-1, 2), values.ravel()
    crossed = (heights[start] > 0) != (heights[end] > 0)  # Two edges of a triangle, or none.
    start, end = start[crossed], end[crossed]
    share = heights[start] / (heights[start] - heights[end])
    return np.asarray(points[start] + share[:, None] * (points[end] - points[start])).reshape(-1, 2, 2)


_GRID = 48
"""The grid points along each axis on which the decision boundary is traced."""
_MOST_ALPHAS = 40
"""The most variables in the chart of α. Those on which the backends differ most are shown."""


def of_problem(report: ProblemReport) -> list[Chart]:
    """A problem's charts of time against accuracy, of α and of the decision boundary, where it has the data."""
    charts = [time_against_accuracy([report])]
    if report.best and (final := report.best.final) and final.certificate.certified:
        charts += [_alphas(report, final.solution, final.refined), _boundary(report, final.solution)]
    return [chart for chart in charts if chart]


def time_against_accuracy(problems: Sequence[ProblemReport]) -> Chart | None:
    """A mark for each raw answer, at its time and the larger of its gap and violation. None with no answers."""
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
    chart = Chart("Time against accuracy", "Each raw answer. Lower and further left is better.", x, y, [])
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
        caption = f"The share of {counted(len(common), 'problem')} solved within each factor."
        charts.append(chart := Chart(f"Performance profile: {title}", caption, x, y, []))
        for name, own in zip(names, ratios, strict=True):
            steps = np.sort(own[np.isfinite(own)])
            shares = 100 * np.arange(len(steps) + 1) / len(common)
            chart.staircase(name, [0, *steps, x.high], [*shares, shares[-1]], listed.index(name))
    return charts


def _alphas(report: ProblemReport, best: Solution, is_canonical: bool) -> Chart | None:
    """Each backend's raw α beside that of ``best``, on the support vectors. None if the α of ``best`` is all zero."""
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
    """The rows, the decision boundary and any margins.

    There is no chart, and the result is None, for a regression, for Crammer–Singer, for a precomputed or callable
    kernel, and for data that does not have exactly two features.
    """
    problem, study = report.problem, report.study
    is_planar = problem.kernel.reads_features and np.shape(study.X)[1] == 2
    if not is_planar or problem.joint_classes or study.estimator.spec.task == "regression":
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

    grid = np.stack(np.meshgrid(*(np.linspace(each.low, each.high, _GRID) for each in (x, y))), axis=-1)
    points = grid.reshape(-1, 2)
    w, b = problem.w_and_b(best)
    if w is None:
        matrix = problem.kernel.matrix(points, X)
        scores = matrix.times(np.arange(len(points)), np.arange(len(X)), problem.coefficients(best))
    else:
        scores = points @ w
    values = (scores + b).reshape(_GRID, _GRID)
    if problem.classes:
        # A ν-SVC's program has its margins at ±ρ, and other classifiers, whose ``rho`` is None, at ±1.
        margin = report.rho or 1.0
        chart.lines("margins", np.vstack([contour(grid, values + m) for m in (-margin, margin)]), "thin")
    chart.lines("boundary", contour(grid, values), "")
    return chart
