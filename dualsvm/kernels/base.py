"""What a kernel is. Defining a subclass with a name makes it available everywhere."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dualsvm.arrays import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.kernels.matrix import KernelMatrix
from dualsvm.threads import slices

KERNELS: dict[str, type["Kernel"]] = {}
"""The kernels that can be asked for by name."""


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters settled. A subclass sets ``name`` and ``parameters``, and writes ``block``.

    Attributes:
        name: What ``kernel=`` and ``--kernel`` call it.
        parameters: Which of ``gamma``, ``degree`` and ``coef0`` it reads.
        stationary: Whether it depends only on x − z, so that moving the origin changes nothing.
        is_linear: Whether the feature space is the data's own, so that the model has weights w.
        is_precomputed: Whether X is the kernel matrix itself.
        reads_features: Whether rows are vectors of numbers, which may be made dense or sparse and compared.
        function: For a callable kernel, the user's function from two sets of rows to their matrix.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    stationary: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    is_precomputed: ClassVar[bool] = False
    reads_features: ClassVar[bool] = True

    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    def __init_subclass__(cls, listed: bool = True) -> None:
        if listed and "name" in vars(cls):
            KERNELS[cls.name] = cls

    @staticmethod
    def named(name: str, **parameters: Any) -> "Kernel":
        """The kernel of that name, with these parameters."""
        if name not in KERNELS:
            raise InputError(
                f"There is no kernel {name!r}. Use one of {', '.join(KERNELS)}, or import the module that defines it."
            )
        return KERNELS[name](**parameters)

    @staticmethod
    def scaled_gamma(width: int, variance: float) -> float:
        """What ``gamma="scale"`` stands for: a value with which the features' common unit does not matter."""
        return 1 / (width * variance)

    def to_dict(self) -> dict[str, Any]:
        """The arguments of ``named`` that give this kernel."""
        return {"name": self.name, **vars(self)}

    @property
    def semidefinite(self) -> bool:
        """Whether every matrix of this kernel is positive semidefinite. If not, each is checked before a fit."""
        return False

    def block(self, left: Matrix, right: Matrix) -> Floats:
        """K(left, right) in a new dense array. Each argument holds float64 rows, dense or CSR."""
        raise NotImplementedError

    def diagonal(self, X: Matrix) -> Floats:
        """K(x, x) for each row."""
        matrix, rows = self.matrix(X, X), np.arange(X.shape[0])
        return np.concatenate(
            [matrix.block(rows[run], rows[run]).diagonal() for run in slices(len(rows), 64)]
        )

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        """K(left, right), to be computed tile by tile."""
        return KernelMatrix(self, left, right)
