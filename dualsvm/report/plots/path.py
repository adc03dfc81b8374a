"""The margin, the support vectors and w against C."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from dualsvm.errors import InputError
from dualsvm.estimators.kkt import kkt_table
from dualsvm.estimators.path import c_path
from dualsvm.matrices import dense
from dualsvm.problem.kernels import kernel_class
from dualsvm.report.plots import style
from dualsvm.report.plots.subject import Subject, column_names, support_vectors, weight_norms

DEFAULT_CS = tuple(np.logspace(-3, 3, 25).tolist())
_MOST_WEIGHTS = style.COLOUR_COUNT
PANEL_SIZE = (4.2, 3.8)


class PathDisplay:
    """Three panels against C: the margin's width, the number of support vectors and, if linear, the weights.

    Make one with ``from_estimator``. The constructor takes the same data, and draws nothing.

    Attributes:
        Cs: The values of C, in ascending order.
        models: The fitted model for each.
        norms: ‖w‖, of shape (Cs, problems).
        free: The number of free support vectors for each C.
        bounded: The number of bounded ones.
        weights: w, of shape (Cs, problems, features), or None if the kernel is not linear.
        ax_: The Matplotlib axes, one for each panel.
        figure_: Their figure.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        Cs: Iterable[float] = DEFAULT_CS,
        *,
        feature_names: Sequence[str] | None = None,
        **fit_params: Any,
    ) -> None:
        self.Cs = np.unique(list(Cs))
        if len(self.Cs) < 2 or self.Cs.dtype.kind not in "fi" or not np.isfinite(self.Cs).all():
            raise InputError("A path needs at least two different values of C, all of them finite.")
        self.models = c_path(estimator, X, y, self.Cs.tolist(), **fit_params)
        norms, counts = [], []
        for model in self.models:
            table = kkt_table(model, X, y, **fit_params)
            norms.append(weight_norms(Subject(model, X, y), table))
            counts.append([len(rows) for rows in support_vectors(table)])
        self.norms, (self.free, self.bounded) = np.array(norms), np.transpose(counts)
        self.weights = None
        if kernel_class(estimator.kernel).is_linear:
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
            estimator: An ``SVC``, ``SVR`` or ``NuSVR``, fitted or not. It is not changed.
            X: The rows.
            y: The targets.
            Cs: The values of C. The default is 25 from 0.001 to 1000.
            ax: Three axes for a linear kernel, and two for any other. The default is a new figure.
            feature_names: A name for each feature. The default is a DataFrame's own.
            **fit_params: Arguments of ``fit``: ``sample_weight`` or ``sensitive``.
        """
        style.require_matplotlib()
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
        for axes, draw in zip(
            self.ax_, (self._draw_margin, self._draw_counts, self._draw_weights), strict=False
        ):
            axes.set_xscale("log")
            axes.grid(alpha=0.25)
            draw(axes)
        return self

    def _draw_margin(self, ax: Any) -> None:
        model, norms = self.models[0], np.where(self.norms > 0, self.norms, np.nan)
        lines = ax.plot(self.Cs, 2 / norms if is_classifier(model) else norms, marker=".")
        for position, line in enumerate(lines):
            line.set_color(style.colour(position))
        if self.norms.any():
            ax.set_yscale("log")
        title, name = ("Margin", "width, 2 / ‖w‖") if is_classifier(model) else ("Steepness", "‖w‖")
        uncertified = sum(not each.certificate_.certified for each in self.models)
        style.finish(ax, title + f" ({uncertified} fits are not certified)" * bool(uncertified), "C", name)
        if 1 < len(lines) <= style.COLOUR_COUNT:
            pairs = [" / ".join(map(style.label, pair)) for pair in combinations(model.classes_, 2)]
            style.add_legend(ax, list(zip(lines, pairs, strict=True)))

    def _draw_counts(self, ax: Any) -> None:
        counts = {"all": self.free + self.bounded, "bounded": self.bounded, "free": self.free}
        colours = style.INK, style.colour(1), style.colour(0)
        entries = [
            (ax.plot(self.Cs, count, marker=".", color=colour)[0], name)
            for (name, count), colour in zip(counts.items(), colours, strict=True)
        ]
        style.finish(ax, "Support vectors", "C", "rows")
        style.add_legend(ax, entries)

    def _draw_weights(self, ax: Any) -> None:
        assert self.weights is not None
        _, pairs, width = self.weights.shape
        largest = np.sort(np.argsort(-np.abs(self.weights).max(axis=(0, 1)), kind="stable")[:_MOST_WEIGHTS])
        ax.axhline(0, color=style.FAINT, linewidth=0.8)
        entries = [
            (
                ax.plot(self.Cs, self.weights[:, :, column], color=style.colour(position))[0],
                self._names[column],
            )
            for position, column in enumerate(largest)
        ]
        title = "Weights" if width == len(largest) else f"The {len(largest)} largest of {width:,} weights"
        style.finish(ax, title + "\n(a line for each pair of classes)" * (pairs > 1), "C", "w")
        style.add_legend(ax, entries, **(style.BESIDE if len(entries) > 3 else {}))
