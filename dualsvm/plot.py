"""Pictures of a model's margins, of its path over C, and of a search. They work like scikit-learn's displays."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from dualsvm._util import Ints
from dualsvm.errors import InputError
from dualsvm.estimators import c_path
from dualsvm.matrices import dense
from dualsvm.report import style
from dualsvm.report.views import Subject, column_names, make_view
from dualsvm.selection.search import Search

MOST_ROWS = 3000
"""The most rows to draw. More would only hide each other, so a random sample is taken."""
_SYMBOLS = {"C": "C", "nu": "ν", "gamma": "γ", "epsilon": "ε"}


class MarginDisplay:
    """The rows, the boundary (solid), the margins (dashed), and the free and the bounded support vectors.

    Make one with ``from_estimator``. The constructor takes the same data, and draws nothing.

    Attributes:
        table: The ``KKTTable``, which says which rows are free and which are bounded support vectors.
        view: The rows' coordinates in the picture, and the grid of scores from which the lines are drawn.
        note: How to read the picture, or an empty string if it needs no note.
        ax_: The Matplotlib axes.
        figure_: Their figure.
        points_: The scatter of the rows.
        free_: The rings around the free support vectors.
        bounded_: The crosses on the bounded ones.
        boundaries_: The boundary's contours: one for each class of a classifier, or a single one for another model.
        legend_entries_: Pairs of an artist and its name, for a legend that panels share.
    """

    def __init__(self, estimator: Any, X: Any, y: Any = None, *, view: str = "auto", **options: Any) -> None:
        names, target = options.pop("feature_names", None), options.pop("target_name", None)
        self._subject = subject = Subject(estimator, X, y, **options)
        self.table = subject.table
        self.view = make_view(subject, view, names, target or getattr(y, "name", None) or "target")
        self._shown: Ints = np.unique(self.table.row)
        self.note = self.view.note
        if len(self._shown) > MOST_ROWS:
            self.note = f"{self.note} {MOST_ROWS:,} random rows of {len(self._shown):,} are drawn.".strip()
            self._shown = np.random.default_rng(0).choice(self._shown, MOST_ROWS, replace=False)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        ax: Any = None,
        legend: bool = True,
        view: str = "auto",
        feature_names: Sequence[str] | None = None,
        target_name: str | None = None,
        **fit_params: Any,
    ) -> Self:
        """Draw a fitted model with its training data.

        Args:
            estimator: One of dualsvm's estimators, or a Pipeline that ends in one.
            X: The rows that it was fitted on.
            y: Their targets.
            ax: Where to draw. The default is a new figure.
            legend: Whether to add the legend and the note on how to read the picture.
            view: ``"plane"`` for the data's own axes or, past two features, a slice along their principal
                components. ``"score"`` puts the decision value on the horizontal axis. ``"auto"`` is ``"plane"`` for
                up to two features or more than two classes, and otherwise ``"score"``.
            feature_names: A name for each feature. The default is a DataFrame's own.
            target_name: For regression, the name of the vertical axis.
            **fit_params: What else ``fit`` was given: ``sample_weight`` or ``sensitive``.

        Returns:
            The display, already drawn.
        """
        names: dict[str, Any] = {"feature_names": feature_names, "target_name": target_name}
        return cls(estimator, X, y, view=view, **names, **fit_params).plot(ax, legend=legend)

    def plot(self, ax: Any = None, *, legend: bool = True) -> Self:
        """Draw on ``ax``, or in a new figure. Nothing is computed again."""
        self.ax_ = ax = style.new_axes(1, (7.6, 5.2))[0] if ax is None else ax
        self.figure_ = ax.figure
        lines = self._draw_lines()
        self.legend_entries_ = [*self._draw_rows(), *lines]
        ax.set(xlim=self.view.across[[0, -1]], ylim=self.view.up[[0, -1]])
        style.finish(ax, self._title(), *self.view.names)
        if not self.view.names[1]:
            ax.set_yticks([])
        if legend:
            style.add_legend(ax, self.legend_entries_, **style.BESIDE)
            below = {"xycoords": ax.xaxis.label, "textcoords": "offset points", "ha": "center", "va": "top"}
            note = textwrap.fill(self.note, 70)
            ax.annotate(note, (0.5, 0), (0, -6), size="small", color=style.FAINT, **below)
        return self

    def _draw_lines(self) -> list[tuple[Any, str]]:
        ax, view, model = self.ax_, self.view, self._subject.model
        if is_regressor(model):
            epsilon = model.epsilon if "epsilon" in model.spec.parameters else model.epsilon_
            margins, names = [-epsilon, epsilon] if epsilon > 0 else [], ("prediction", "edge of the tube")
            shaded = margins
        else:
            margins, names = [1.0] if is_classifier(model) else [], ("boundary", "margin")
            shaded = [0.0, *margins, np.inf]
            # With pairs of classes, each class draws only its own margin, at a score of 1. In one-vs-rest, no class
            # draws the margin of the rest, at −1, so that level is added here.
            margins = [-1.0, 1.0] if self._subject.against_rest else margins
        self.boundaries_ = []
        for position, field in enumerate(view.fields):
            grid = view.across, view.up, field
            if shaded:
                opacity = [0.06, 0.16] if len(shaded) == 3 else [0.16]
                ax.contourf(*grid, shaded, colors=[(style.colour(position), each) for each in opacity])
            if margins:
                ax.contour(*grid, margins, colors=style.FAINT, linewidths=1, linestyles="dashed")
            self.boundaries_.append(ax.contour(*grid, [0.0], colors=style.INK, linewidths=1.3))
        entries = [(style.sample(color=style.INK, linewidth=1.3), names[0])]
        return entries + [(style.sample(color=style.FAINT, ls="--", linewidth=1), names[1])] * bool(margins)

    def _draw_rows(self) -> list[tuple[Any, str]]:
        ax, points, shown, subject = self.ax_, self.view.points, self._shown, self._subject
        classes = subject.classes
        groups = np.searchsorted(classes, np.ravel(subject.y)[shown]) if len(classes) else 0 * shown
        size = float(np.clip(5000 / len(shown), 6, 30))
        self.points_ = ax.scatter(*points[shown].T, size, list(map(style.colour, groups)), lw=0, zorder=3)
        free, bounded = (points[np.intersect1d(rows, shown)].T for rows in (subject.free, subject.bounded))
        # Both marks lie under the dots, so that a row's class still shows.
        ink = {"linewidths": 0.45 + size / 50, "zorder": 2.5}
        self.free_ = ax.scatter(*free, 4.5 * size, facecolors="none", edgecolors=style.INK, **ink)
        self.bounded_ = ax.scatter(*bounded, 2 * size, style.INK, marker="x", **ink)
        named = enumerate(classes if len(classes) <= style.COLOUR_COUNT else ())
        mark = partial(style.sample, marker="o", ls="", color=style.INK)
        entries = [(mark(color=style.colour(k)), style.label(name)) for k, name in named]
        entries.append((mark(mfc="none", ms=10), "free support vector"))
        return [*entries, (mark(marker="x"), "bounded support vector")]

    def _title(self) -> str:
        model = self._subject.model
        used = (*model.spec.parameters, *model.decision_.kernel.parameters)
        values = [(_SYMBOLS[name], getattr(model, name)) for name in used if name in ("C", "nu", "gamma")]
        heading = ", ".join(f"{symbol} = {value:g}" for symbol, value in values if not isinstance(value, str))
        facts = f"{len(self._subject.free):,} free, {len(self._subject.bounded):,} bounded"
        if len(self._subject.classes) == 2 and (norm := self._subject.weight_norms()[0]):
            facts = f"margin width {2 / norm:.3g}; {facts}"
        return f"{heading.replace('inf', '∞')}{'' if model.certificate_.certified else ' (not certified)'}\n{facts}"


# The margin, the support vectors and w against C.

DEFAULT_CS = tuple(np.logspace(-3, 3, 25).tolist())
PANEL_SIZE = (4.2, 3.8)
"""The width and the height of one panel of a path, in inches."""


class PathDisplay:
    """Three panels against C: the margin's width, the number of support vectors and, if linear, the weights.

    Make one with ``from_estimator``. The constructor takes the same data, and draws nothing.

    Attributes:
        Cs: The values of C, in ascending order.
        models: The fitted model for each.
        norms: ‖w‖, of shape (Cs, problems). An ``SVC`` has a problem for each pair of classes, a ``LinearSVC`` of three
            or more classes one for each class, and a regressor a single one.
        free: The number of free support vectors for each C.
        bounded: The number of bounded ones.
        weights: w, of shape (Cs, problems, features), or None if the kernel is not linear.
        ax_: The Matplotlib axes, one for each panel.
        figure_: Their figure.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, Cs: Any = DEFAULT_CS, **fit_params: Any) -> None:
        self.Cs, feature_names = np.unique(list(Cs)), fit_params.pop("feature_names", None)
        if len(self.Cs) < 2 or self.Cs.dtype.kind not in "fi" or not np.isfinite(self.Cs).all():
            raise InputError("A path needs at least two different values of C, all of them finite.")
        self.models = c_path(estimator, X, y, self.Cs.tolist(), **fit_params)
        subjects = (Subject(model, X, y, **fit_params) for model in self.models)
        figures = [(each.weight_norms(), len(each.free), len(each.bounded)) for each in subjects]
        self.norms, self.free, self.bounded = map(np.array, zip(*figures, strict=True))
        self.weights: Any = None
        if self.models[0].decision_.kernel.is_linear:
            self.weights = np.array([dense(model.coef_) for model in self.models])
            self._names = column_names(X, feature_names, self.weights.shape[2])

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        Cs: Iterable[float] = DEFAULT_CS,
        *,
        ax: Any = None,
        feature_names: Sequence[str] | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit a model for each C with ``c_path``, and draw the path.

        Args:
            estimator: One of dualsvm's estimators that has a C, fitted or not. It is not changed.
            X: The rows.
            y: The targets.
            Cs: The values of C. The default is 25 from 0.001 to 1000.
            ax: Three axes for a linear kernel, and two for any other. The default is a new figure.
            feature_names: A name for each feature. The default is a DataFrame's own.
            **fit_params: Arguments of ``fit``: ``sample_weight`` or ``sensitive``.

        Returns:
            The display, already drawn.
        """
        style.require_matplotlib()  # Before the fits, which can take long.
        return cls(estimator, X, y, Cs, feature_names=feature_names, **fit_params).plot(ax)

    @property
    def panels(self) -> int:
        """How many axes ``plot`` needs."""
        return 2 if self.weights is None else 3

    def plot(self, ax: Any = None) -> Self:
        """Draw on the axes ``ax``, or in a new figure. Nothing is computed again."""
        size = PANEL_SIZE[0] * self.panels, PANEL_SIZE[1]
        self.ax_ = np.ravel(style.new_axes(self.panels, size) if ax is None else ax)
        if len(self.ax_) != self.panels:
            raise InputError(f"This path has {self.panels} panels, so ax must hold {self.panels} axes.")
        self.figure_ = self.ax_[0].figure
        panels = self._draw_margin, self._draw_counts, self._draw_weights
        for axes, draw in zip(self.ax_, panels, strict=False):
            axes.set_xscale("log")
            axes.set_prop_cycle(color=style.COLOURS)
            axes.grid(alpha=0.25)
            draw(axes)
        return self

    def _draw_margin(self, ax: Any) -> None:
        model, norms = self.models[0], np.where(self.norms > 0, self.norms, np.nan)
        lines = ax.plot(self.Cs, 2 / norms if is_classifier(model) else norms, marker=".")
        if self.norms.any():
            ax.set_yscale("log")
        title, name = ("Margin", "width, 2 / ‖w‖") if is_classifier(model) else ("Steepness", "‖w‖")
        uncertified = sum(not each.certificate_.certified for each in self.models)
        style.finish(ax, title + f" ({uncertified} fits are not certified)" * bool(uncertified), "C", name)
        if 1 < len(lines) <= style.COLOUR_COUNT:
            pairs = combinations(map(style.label, model.classes_), 1 if model.spec.is_linear else 2)
            style.add_legend(ax, list(zip(lines, map(" / ".join, pairs), strict=True)))

    def _draw_counts(self, ax: Any) -> None:
        lines = ax.plot(self.Cs, np.c_[self.free + self.bounded, self.bounded, self.free], marker=".")
        lines[0].set_color(style.INK)
        lines[2].set_color(style.colour(0))
        style.finish(ax, "Support vectors", "C", "rows")
        style.add_legend(ax, list(zip(lines, ("all", "bounded", "free"), strict=True)))

    def _draw_weights(self, ax: Any) -> None:
        _, problems, width = self.weights.shape
        each = "class" if self.models[0].spec.is_linear else "pair of classes"
        largest = np.sort(np.argsort(-abs(self.weights).max((0, 1)), kind="stable")[: style.COLOUR_COUNT])
        ax.axhline(0, color=style.FAINT, linewidth=0.8)
        entries = []
        for position, column in enumerate(largest):
            lines = ax.plot(self.Cs, self.weights[:, :, column], color=style.colour(position))
            entries.append((lines[0], self._names[column]))
        title = "Weights" if width == len(largest) else f"The {len(largest)} largest of {width:,} weights"
        style.finish(ax, title + f"\n(a line for each {each})" * (problems > 1), "C", "w")
        style.add_legend(ax, entries, **(style.BESIDE if len(entries) > 3 else {}))


# A search's scores as a heat map over C and γ.

_MOST_WRITTEN = 150
"""The most cells of the heat map in which scores are written. With more, the numbers would not be legible."""


class SearchDisplay:
    """The mean held-out score of each candidate, with a frame around the best.

    Make one with ``from_estimator``. A search over C, γ and ε is shown at its best ε. The colours span the better
    three quarters of the scores, so that a few very poor candidates do not hide the differences between good ones.

    Attributes:
        scores: The mean scores, with a row for each value of ``up`` and a column for each of ``across``.
        across: The first parameter's name and its values.
        up: The same for the second, or ``("", [None])`` if there is only one.
        ax_: The Matplotlib axes.
        figure_: Their figure.
    """

    def __init__(self, grid: Sequence[Mapping[str, Any]], means: Any, best: int, metric: str) -> None:
        first, *others = grid[best]
        second, self._held = others[-1] if others else "", {name: grid[best][name] for name in others[:-1]}
        self.across, self.up = ((name, _values(grid, name)) for name in (first, second))
        self.scores, self._metric = np.full((len(self.up[1]), len(self.across[1])), np.nan), metric
        for each, mean in zip(grid, means, strict=True):
            if self._held.items() <= each.items():
                self.scores[self._cell(each)] = mean
        self._best = self._cell(grid[best])

    @classmethod
    def from_estimator(cls, search: Any, *, ax: Any = None) -> Self:
        """Draw a fitted search.

        Args:
            search: A fitted ``SVCCV`` or ``SVRCV``.
            ax: Where to draw. The default is a new figure.

        Returns:
            The display, already drawn.
        """
        if not isinstance(search, Search):
            raise InputError(f"SearchDisplay needs an SVCCV or an SVRCV, and got {type(search).__name__}.")
        check_is_fitted(search)
        table, scoring = search.cv_results_, search.scoring or ("accuracy" if is_classifier(search) else "R²")
        metric = scoring if isinstance(scoring, str) else "score"
        return cls(table["params"], table["mean_test_score"], search.best_index_, metric).plot(ax)

    @property
    def size(self) -> tuple[float, float]:
        """A figure's size in inches that suits this grid."""
        rows, columns = self.scores.shape
        return min(max(2.2 + 0.7 * columns, 4.5), 13), min(max(1.3 + 0.55 * rows, 2.4), 10)

    def plot(self, ax: Any = None) -> Self:
        """Draw on the axes ``ax``, or in a new figure."""
        self.ax_ = ax = style.new_axes(1, self.size)[0] if ax is None else ax
        from matplotlib.colors import Normalize
        from matplotlib.patches import Rectangle

        self.figure_, finite, (row, column) = ax.figure, self.scores[np.isfinite(self.scores)], self._best
        best = self.scores[row, column]
        is_loss = bool(best < finite.max()) or self._metric == "rmse"
        worst = finite.max() if is_loss else finite.min()
        quartile = np.quantile(finite, 0.75 if is_loss else 0.25) if len(finite) > 8 else best
        end = worst if quartile == best else quartile
        colours = Normalize(min(end, best), max(end, best))
        image = ax.imshow(self.scores, "viridis" + "_r" * is_loss, colours, origin="lower", aspect="auto")
        self.figure_.colorbar(image, ax=ax, extend="neither" if end == worst else "max" if is_loss else "min")
        for (i, j), score in np.ndenumerate(self.scores) if self.scores.size <= _MOST_WRITTEN else ():
            ink = "white" if np.isfinite(score) and image.to_rgba(score)[1] < 0.6 else style.INK
            text = f"{score:#.4g}".rstrip(".") if np.isfinite(score) else "failed"
            ax.text(j, i, text, ha="center", va="center", size="x-small", color=ink)
        frame: Any = {"fill": False, "edgecolor": "#d55e00", "linewidth": 2.5, "clip_on": False, "zorder": 3}
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **frame))
        for axis, (_, values) in (ax.xaxis, self.across), (ax.yaxis, self.up):
            step = -(-len(values) // 15)
            axis.set_ticks(range(0, len(values), step), map(_text, values[::step]), size="small")
        held = "".join(f", at {_SYMBOLS.get(key, key)} = {_text(each)}" for key, each in self._held.items())
        names = (_SYMBOLS.get(name, name) for name, _ in (self.across, self.up))
        style.finish(ax, f"Held-out {style.label(self._metric)}{held}", *names)
        return self

    def _cell(self, parameters: Mapping[str, Any]) -> tuple[int, ...]:
        """A candidate's row and column in ``scores``."""
        return tuple(values.index(parameters.get(name)) for name, values in (self.up, self.across))


def _values(grid: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    """A parameter's distinct values: the numbers in order, and then words such as ``"scale"``."""
    return sorted({each.get(name) for each in grid}, key=lambda value: (isinstance(value, str), value))


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"
