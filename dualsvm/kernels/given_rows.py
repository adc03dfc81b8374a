"""Rows for a callable kernel, which stay in the container that the user gave."""

from typing import Any

import numpy as np

from dualsvm.arrays import Ints
from dualsvm.forking import loading


class GivenRows:
    """A list, tuple or data frame that can be indexed by position, as an array's rows are."""

    def __init__(self, given: Any) -> None:
        self.given, self.shape = given, tuple(getattr(given, "shape", (len(given),)))
        self.size = int(np.prod(self.shape))

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, rows: Ints | slice) -> "GivenRows":
        if isinstance(self.given, list | tuple):
            chosen = [self.given[row] for row in np.arange(len(self))[rows].tolist()]
            return GivenRows(chosen if isinstance(self.given, list) else tuple(chosen))
        with loading:
            from sklearn.utils import _safe_indexing

        return GivenRows(_safe_indexing(self.given, rows))


def as_given(X: Any) -> Any:
    """The user's own container, if ``X`` wraps one."""
    return X.given if isinstance(X, GivenRows) else X
