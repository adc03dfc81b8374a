"""Imputation and scaling: the part of preparing data that cross-validation must learn inside each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from dualsvm.arrays import Floats, Matrix
from dualsvm.data import limits, stored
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
        for block in one_hot:
            shift[block], scale[block] = 0.0, 1.0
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
        return isinstance(other, Scaling) and self.to_dict() == other.to_dict()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {name: None if steps is None else steps.tolist() for name, steps in vars(self).items()}

    @classmethod
    def from_dict(cls, value: object, n_features: int) -> Self:
        """The inverse of ``to_dict``, which checks everything."""
        found = stored.record(value, "scaling", [field.name for field in fields(cls)])
        scaling = cls(**{k: None if v is None else stored.floats(v, k, n_features) for k, v in found.items()})
        stored.require(scaling.scale is None or (scaling.scale > 0).all(), "scale must be positive")
        return scaling


def _typical_row(X: Floats, one_hot: Sequence[slice]) -> Floats:
    """Each number's median and each text column's commonest value; 0 where these rows have no value."""
    fill = np.zeros(X.shape[1])
    numeric = np.ones(X.shape[1], dtype=bool)
    for block in one_hot:
        numeric[block] = False
        fill[block][np.argmax(np.sum(X[:, block] == 1, axis=0))] = 1.0
    for index in np.flatnonzero(numeric):
        values = X[:, index]
        if (known := values[~np.isnan(values)]).size:
            fill[index] = np.median(known)
    return fill


def _centre_and_spread(X: Matrix, method: str, can_shift: bool) -> tuple[Floats, Floats]:
    if method == "standard":
        scaler = StandardScaler(with_mean=False).fit(X)
        return scaler.mean_, scaler.scale_
    low, high = (np.ravel(end.toarray()) if sparse.issparse(end) else end for end in (X.min(0), X.max(0)))
    spread = high - low if can_shift else np.maximum(high, -low)
    return low, np.where(spread > 0, spread, 1.0)
