"""One model's rows, boundary, margins and support vectors."""

import textwrap
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from dualsvm._util.arrays import Ints
from dualsvm.comparison.plan import parameters_of
from dualsvm.estimators.kkt import KKTTable, kkt_table
from dualsvm.report.plots import style
from dualsvm.report.plots.subject import Subject, support_vectors, weight_norms
from dualsvm.report.plots.views import make_view

MOST_ROWS = 3000
"""More than this only hide each other, so a random sample is drawn."""
_SYMBOLS = {"C": "C", "nu": "ν", "gamma": "γ"}


class MarginDisplay:
    """The rows, the boundary (solid), the margins (dashed), and the free and the bounded support vectors.

    Make one with ``from_estimator``. The constructor takes the same data, and draws nothing.

    Attributes:
        table: The ``KKTTable`` that the marks come from.
        view: The rows' places and the grid of scores.
        note: How to read the picture, or an empty string if it needs no note.
        ax_: The Matplotlib axes.
        figure_: Their figure.
        points_: The scatter of the rows.
        free_: The rings around the free support vectors.
        bounded_: The crosses on the bounded ones.
        boundaries_: The boundary's contours: one for each class, or one in all.
        legend_entries_: Pairs of an artist and its name, for a legend that panels share.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        view: str = "auto",
        feature_names: Sequence[str] | None = None,
        target_name: str | None = None,
        **fit_params: Any,
    ) -> None:
        self._subject = subject = Subject(estimator, X, y)
        self.table: KKTTable = kkt_table(subject.model, subject.prepared(X), y, **fit_params)
        self.view = make_view(
            subject, view, feature_names, target_name or getattr(y, "name", None) or "target"
        )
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
            estimator: One of dualsvm's five estimators, or a Pipeline that ends in one.
            X: The rows that it was fitted on.
            y: Their targets.
            ax: Where to draw. The default is a new figure.
            legend: Whether to add the legend and the note on how to read the picture.
            view: ``"plane"`` for the data's own axes or, past two features, a slice along their principal
                components. ``"score"`` puts the model's score across. ``"auto"`` is the first up to two
                features or past two classes, and otherwise the second.
            feature_names: A name for each feature. The default is a DataFrame's own.
            target_name: For regression, the name of the vertical axis.
            **fit_params: What else ``fit`` was given: ``sample_weight`` or ``sensitive``.
        """
        style.require_matplotlib()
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
            ax.annotate(
                textwrap.fill(self.note, 70),
                (0.5, 0),
                (0, -6),
                xycoords=ax.xaxis.label,
                ha="center",
                va="top",
                textcoords="offset points",
                fontsize="small",
                color=style.FAINT,
            )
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
        ax, points, shown = self.ax_, self.view.points, self._shown
        classes = self._subject.classes
        groups = np.searchsorted(classes, np.ravel(self._subject.y)[shown]) if len(classes) else 0 * shown
        size = float(np.clip(5000 / len(shown), 6, 30))
        self.points_ = ax.scatter(*points[shown].T, size, list(map(style.colour, groups)), lw=0, zorder=3)
        free, bounded = (points[np.intersect1d(rows, shown)].T for rows in support_vectors(self.table))
        # Both marks lie under the dots, so that a row's class still shows.
        ink = {"linewidths": 0.45 + size / 50, "zorder": 2.5}
        self.free_ = ax.scatter(*free, 4.5 * size, facecolors="none", edgecolors=style.INK, **ink)
        self.bounded_ = ax.scatter(*bounded, 2 * size, style.INK, marker="x", **ink)
        named = enumerate(classes if len(classes) <= style.COLOUR_COUNT else ())
        return [
            *(
                (style.sample(marker="o", ls="", color=style.colour(k)), style.label(name))
                for k, name in named
            ),
            (style.sample(marker="o", ls="", color=style.INK, mfc="none", ms=10), "free support vector"),
            (style.sample(marker="x", ls="", color=style.INK), "bounded support vector"),
        ]

    def _title(self) -> str:
        model = self._subject.model
        values = [(_SYMBOLS[name], value) for name, value in parameters_of(model).items() if name in _SYMBOLS]
        heading = ", ".join(f"{symbol} = {value:g}" for symbol, value in values if not isinstance(value, str))
        free, bounded = support_vectors(self.table)
        facts = f"{len(free):,} free, {len(bounded):,} bounded"
        if len(self._subject.classes) == 2 and (norm := weight_norms(self._subject, self.table)[0]):
            facts = f"margin width {2 / norm:.3g}; {facts}"
        return f"{heading.replace('inf', '∞')}{'' if model.certificate_.certified else ' (not certified)'}\n{facts}"
