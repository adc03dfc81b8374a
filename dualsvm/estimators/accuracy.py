"""A classifier's default score."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score


def accuracy(y: Any, predicted: Any, sample_weight: Any = None) -> float:
    """``accuracy_score``. Its checks take as long as a small fit, and plain whole numbers would pass them all."""
    is_plain = type(y) is np.ndarray and y.shape == predicted.shape and sample_weight is None
    if is_plain and y.dtype.kind in "biu" and predicted.dtype.kind in "biu":
        return np.count_nonzero(y == predicted) / len(y)
    return float(accuracy_score(y, predicted, sample_weight=sample_weight))
