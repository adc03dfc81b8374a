"""Side constraints on a model, for the ``constraints`` parameter of ``SVC``, ``SVR``, ``LinearSVC`` and ``LinearSVR``.

They are plain values, so they can be cloned and listed in a parameter grid. Wherever a constraint takes
a value for each feature, it also takes a mapping from column name (or position) to value.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, eq=False)
class Bounds:
    """``lower ≤ w ≤ upper``, for a linear kernel.

    Attributes:
        lower: One number for all features, a number for each, or ``{column: number}``. ``None``,
            an infinite entry or a column left out means no limit.
        upper: The same, from above.
    """

    lower: Any = None
    upper: Any = None


@dataclass(frozen=True, eq=False)
class Linear:
    """``lower ≤ G w ≤ upper``, for a linear kernel.

    Attributes:
        G: A matrix with a column for each feature, or one row of it. Rows can be given as
            ``{column: coefficient}``, and a DataFrame's columns are matched by name.
        lower: One number, or a number for each row of ``G``. ``None`` or infinity means no limit.
        upper: The same, from above.
    """

    G: Any
    lower: Any = None
    upper: Any = None


@dataclass(frozen=True)
class Parity:
    """Any two groups' mean scores differ by at most ``limit``, for any kernel.

    ``sensitive`` is an argument of ``fit``, with a flag or a group's label for each row. The means are over the
    training rows, weighted by ``sample_weight``.

    Attributes:
        limit: The largest difference allowed, in the units of ``decision_function`` or of the target.
    """

    limit: float


@dataclass(frozen=True, eq=False)
class Convex:
    """Any convex constraints on w, written in CVXPY, for a linear kernel.

    Attributes:
        function: Takes a CVXPY variable w with an entry for each feature, and returns a constraint on it or a list
            of them, as ``lambda w: [cp.norm2(w) <= 1, cp.diff(w) >= 0]`` does. In a model that was loaded from a
            file, this is the constraints' text.
    """

    function: Any


Constraint: TypeAlias = Bounds | Linear | Parity | Convex
