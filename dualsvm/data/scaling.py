"""Imputation and scaling: the part of preparing data that cross-validation must learn inside each fold."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from dualsvm._util.arrays import Floats, Matrix
from dualsvm.data import limits
from dualsvm.data.stored import require
from dualsvm.errors import InputError


@dataclass(frozen=True, eq=False)
class Scaling:
    """Replace NaN by ``fill``, subtract ``shift``, divide by ``scale``. None leaves a step out."""

    fill: Floats | None = None
    shift: Floats | None = None
    scale: Floats | None = None

    @classmethod
    def fit(cls, X: Matrix, method: str, one_hot: Sequence[slice] = (), can_shift: bool = True) -> Self:
        """Learn from ``X``. Each slice of ``one_hot`` encodes one text column, and is left as 0 and 1."""
        fill = None if sparse.issparse(X) else _typical_row(X, one_hot)
        if method == "none":
            return cls(fill)
        with np.errstate(all="ignore"):
            shift, scale = _centre_and_spread(cls(fill).apply(X), method, can_shift)
        if not np.isfinite(scale).all():
            raise InputError("The values are too large to scale. Divide them by a power of ten first.")
        for span in one_hot:
            shift[span], scale[span] = 0.0, 1.0
        return cls(fill, shift if can_shift else None, scale)

    def apply(self, X: Matrix) -> Matrix:
        """``X`` imputed and scaled, and itself unchanged. Sparse stays sparse unless it is shifted."""
        if sparse.issparse(X):
            if self.shift is None:
                return X if self.scale is None else X.multiply(1 / self.scale).tocsr()
            limits.check_dense_size(X.shape[0], X.shape[1], "Split the file into parts.")
            X = X.toarray()
        if self.fill is not None and (gaps := np.isnan(X)).any():
            X = np.where(gaps, self.fill, X)
        if self.shift is not None:
            X = X - self.shift
        return X if self.scale is None else X / self.scale

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scaling) and all(map(np.array_equal, astuple(self), astuple(other)))

    def check(self, width: int, has_fill: bool) -> None:
        """Refuse a stored scaling that ``fit`` would not have given for ``width`` features."""
        steps = [step for step in astuple(self) if step is not None]
        require(
            all(len(s) == width and np.isfinite(s).all() for s in steps), f"scaling needs {width} numbers"
        )
        require(self.scale is None or (self.scale > 0).all(), "scale must be positive")
        require(has_fill == (self.fill is not None), "a table, and only a table, has fill values")


def _typical_row(X: Floats, one_hot: Sequence[slice]) -> Floats:
    """Each number's median and each text column's commonest value; 0 where these rows have no value."""
    fill, numeric = np.zeros(X.shape[1]), np.ones(X.shape[1], dtype=bool)
    for span in one_hot:
        numeric[span] = False
        fill[span][np.argmax(np.sum(X[:, span] == 1, axis=0))] = 1.0
    for index in np.flatnonzero(numeric & ~np.isnan(X).all(axis=0)):
        fill[index] = np.nanmedian(X[:, index])
    return fill


def _centre_and_spread(X: Matrix, method: str, can_shift: bool) -> tuple[Floats, Floats]:
    if method == "standard":
        scaler = StandardScaler(with_mean=False).fit(X)
        return scaler.mean_, scaler.scale_
    low, high = (np.ravel(end.toarray()) if sparse.issparse(end) else end for end in (X.min(0), X.max(0)))
    spread = high - low if can_shift else np.maximum(high, -low)
    return low, np.where(spread > 0, spread, 1.0)
