"""The geometry of a small chart. The page's template turns it into SVG."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from dualsvm._util.arrays import Floats

FRAME = SimpleNamespace(width=360, height=290, left=62, right=348, top=8, bottom=250)

_MARKERS = (
    "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "m-3-3l6 6m0-6l-6 6",
    "m0-4l3.5 6h-7z",
    "m-3-3h6v6h-6z",
    "m-4 0h8m-4-4v8",
)
"""Shapes as well as colours tell the series apart."""
RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"
DASH = "m-6 0h12"


def colour(number: int) -> str:
    """One of the page's classes. There are more colours than shapes, so that many series all differ."""
    return f"c{number % 8}"


@dataclass(frozen=True)
class Axis:
    """A map from ``low``…``high`` to the pixels ``start``…``end``. With ``log``, values are powers of ten."""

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
        return [
            (float(self.pixels(each)), f"{10**each if self.log else each - self.origin:.6g}")
            for each in self._round_values()
        ]

    @property
    def origin(self) -> float:
        """Zero, unless the range is so far from it that the labels would all be alike."""
        is_far = not self.log and abs(self.low) > 1e4 * (self.high - self.low)
        return float(next(iter(self._round_values()), self.low)) if is_far else 0.0

    def _round_values(self) -> Floats:
        rough = (self.high - self.low) / 6
        step = next(
            each for each in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10, 20]) if each >= rough
        )
        step = max(step, 1) if self.log else step
        return np.asarray(step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) + 0.0)


@dataclass(frozen=True)
class Series:
    """One path, with its style's class and its sample in the legend."""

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
        self.series.append(
            Series(label, style, "".join(f"M{a:g} {b:g}{shape}" for a, b in places), f"M0 0{shape}")
        )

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
