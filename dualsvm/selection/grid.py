"""The values that a search tries. The defaults follow the data's scale, so a change of units changes no score."""

from collections.abc import Iterable, Mapping
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from dualsvm.errors import InputError
from dualsvm.estimators.parameters import check_parameters
from dualsvm.estimators.training import Training

_RANGES = {"C": (1 / 16, 256, 7), "epsilon": (0.02, 0.5, 3), "gamma": (1 / 16, 16, 5)}
"""Each default's least and greatest multiple of its unit, and its number of values."""
_SAMPLE = 2000


def grid_of(given: Mapping[str, Any], training: Training) -> list[dict[str, Any]]:
    """Every combination, in the order of ``GridSearchCV``. ``training`` has the kernel of ``gamma="scale"``.

    Args:
        given: For C, gamma and perhaps epsilon: the values, their number on the default range, or None.
        training: The data.
    """
    names, kernel = sorted(given), training.kernel
    if "gamma" not in kernel.parameters:
        names.remove("gamma")
        if given["gamma"] is not None:
            raise InputError(f"The {kernel.name} kernel has no use for gammas. Leave them out.")
    axes = [_values(name, given[name], training) for name in names]
    return [dict(zip(names, values, strict=True)) for values in product(*axes)]


def _values(name: str, given: Any, training: Training) -> list[Any]:
    least, greatest, count = _RANGES[name]
    if given is None or (isinstance(given, Integral) and int(given) > 1):
        multiples = np.exp2(np.linspace(np.log2(least), np.log2(greatest), int(given or count)))
        return list((_unit(name, training) * multiples).tolist())
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(
            f"{name}s must be a list of values, such as [{given!r}], or how many to try, from 2. Got {given!r} instead."
        )
    if not (values := [each.item() if isinstance(each, np.generic) else each for each in given]):
        raise InputError(f"{name}s is empty. Give at least one value, or None for the default grid.")
    for value in values:
        check_parameters({name: value})
    return values


def _unit(name: str, training: Training) -> float:
    if name == "gamma":
        return training.kernel.gamma
    spread, share = 1.0, training.row_weight / training.row_weight.sum()
    if training.classes is None:
        spread = float(np.sqrt(share @ (training.y - share @ training.y) ** 2)) or 1.0
    return spread if name == "epsilon" or training.kernel.stationary else spread / _feature_variance(training)


def _feature_variance(training: Training) -> float:
    """The mean of ‖φ − mean φ‖². A score is about α times this, and a stationary kernel keeps it below 1."""
    rows = training.rows(None)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    K = training.kernel.matrix(training.X, training.X).block(rows, rows)
    share = training.row_weight[rows] / training.row_weight[rows].sum()
    variance = float(share @ K.diagonal() - share @ K @ share)
    return variance if 0 < variance < np.inf else 1.0
