"""LIBSVM's format for a precomputed kernel: ``label 0:serial 1:K(x, x₁) 2:K(x, x₂) ...``.

A training row's serial is the index at which every row holds its kernel value with that row. So the rows may
come in any order, and be any subset. The serial of a row to predict means nothing.
"""

import numpy as np

from dualsvm._util.arrays import Ints
from dualsvm.data.libsvm_text import SparseRows
from dualsvm.errors import InputError

_ASYMMETRY = 1e-3
"""The most that rounding to a few digits explains, as a share of the largest kernel value."""


def find_serials(content: SparseRows, precomputed: bool | None) -> Ints | None:
    """Each row's serial, or None if the index 0 is a feature or a column of a plain square matrix."""
    if not content.uses_zero or content.X.shape[0] == content.X.shape[1]:
        return None
    try:
        serials = _checked_serials(content)
    except InputError:
        if precomputed:
            raise
        return None
    if precomputed is False:
        raise InputError(
            "It holds a precomputed kernel, since each row starts with 0:serial. "
            "Give --kernel precomputed, or --first-index 0 if those are features."
        )
    return serials


def _checked_serials(content: SparseRows) -> Ints:
    written, last = content.X[:, 0].toarray().ravel(), content.X.shape[1] - 1
    is_first = np.zeros(len(written), dtype=bool)
    is_first[np.unique(written, return_index=True)[1]] = True
    if (bad := np.flatnonzero(~(is_first & np.isin(written, np.arange(1, last + 1))))).size:
        raise InputError(
            f"Line {content.lines[bad[0]]} must start with 0:serial, a whole number from 1 to {last:,} "
            "that no other row of the precomputed kernel has. Number the rows as their columns are."
        )
    serials: Ints = written.astype(np.intp)
    K = content.X[:, serials]
    if not K.nnz or abs(K - K.T).max() > _ASYMMETRY * abs(K).max():
        raise InputError(
            "The kernel that the serials pick out is zero or not symmetric. Give a training file, in which "
            "0:serial is the index of the row's own column."
        )
    return serials
