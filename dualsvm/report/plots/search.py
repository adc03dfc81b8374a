"""A search's scores as a heat map over C and γ."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from dualsvm.errors import InputError
from dualsvm.report.plots import style
from dualsvm.selection.search import Search

_MOST_WRITTEN = 150
"""With more cells than this, their scores would not be legible."""
_SYMBOLS = {"gamma": "γ", "epsilon": "ε", "nu": "ν"}


class SearchDisplay:
    """The mean held-out score of each candidate, with a frame around the best.

    Make one with ``from_estimator``. A search over C, γ and ε is shown at its best ε. The colours span the better
    three quarters of the scores, so that a few hopeless candidates do not hide the differences between good ones.

    Attributes:
        scores: The mean scores, with a row for each value of ``up`` and a column for each of ``across``.
        across: The first parameter's name and its values.
        up: The same for the second, or ``("", [None])`` if there is only one.
        ax_: The Matplotlib axes.
        figure_: Their figure.
    """

    def __init__(
        self, grid: Sequence[Mapping[str, Any]], means: Sequence[float | None], best: int, metric: str
    ) -> None:
        first, *others = grid[best]
        second, self._held = others[-1] if others else "", {name: grid[best][name] for name in others[:-1]}
        self.across, self.up = (
            (name, _ordered({each.get(name) for each in grid})) for name in (first, second)
        )
        self.scores, self._metric = np.full((len(self.up[1]), len(self.across[1])), np.nan), metric
        for each, mean in zip(grid, means, strict=True):
            if self._held.items() <= each.items():
                self.scores[self._cell(each)] = mean
        self._best = self._cell(grid[best])

    @classmethod
    def from_estimator(cls, search: Any, *, ax: Any = None) -> Self:
        """Draw a fitted ``SVCCV`` or ``SVRCV`` on the axes ``ax``, or in a new figure."""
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
        from matplotlib.patches import Rectangle

        self.figure_, finite, (row, column) = ax.figure, self.scores[np.isfinite(self.scores)], self._best
        best = self.scores[row, column]
        is_loss = best < finite.max() or self._metric == "rmse"
        far = np.quantile(finite, 0.75 if is_loss else 0.25) if len(finite) > 8 else best
        far = far if far != best else finite.max() if is_loss else finite.min()
        colours = {
            "cmap": "viridis_r" if is_loss else "viridis",
            "vmin": min(far, best),
            "vmax": max(far, best),
        }
        image = ax.imshow(self.scores, origin="lower", aspect="auto", **colours)
        beyond = (
            "max" if finite.max() > max(far, best) else "min" if finite.min() < min(far, best) else "neither"
        )
        self.figure_.colorbar(image, ax=ax, extend=beyond)
        for (i, j), score in np.ndenumerate(self.scores) if self.scores.size <= _MOST_WRITTEN else ():
            is_dark = np.isfinite(score) and image.to_rgba(score)[1] < 0.6
            text = f"{score:#.4g}".rstrip(".") if np.isfinite(score) else "failed"
            ax.text(
                j, i, text, ha="center", va="center", size="x-small", color="white" if is_dark else style.INK
            )
        frame: Any = {"fill": False, "edgecolor": "#d55e00", "linewidth": 2.5, "clip_on": False, "zorder": 3}
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **frame))
        for axis, (_, values) in (ax.xaxis, self.across), (ax.yaxis, self.up):
            step = -(-len(values) // 15)
            axis.set_ticks(range(0, len(values), step), map(_text, values[::step]), size="small")
        held = "".join(
            f", at {_SYMBOLS.get(name, name)} = {_text(value)}" for name, value in self._held.items()
        )
        names = (_SYMBOLS.get(name, name) for name, _ in (self.across, self.up))
        style.finish(ax, f"Held-out {style.label(self._metric)}{held}", *names)
        return self

    def _cell(self, parameters: Mapping[str, Any]) -> tuple[int, int]:
        row, column = (values.index(parameters.get(name)) for name, values in (self.up, self.across))
        return row, column


def _ordered(values: set[Any]) -> list[Any]:
    """Numbers, and then words such as ``"scale"``."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"
