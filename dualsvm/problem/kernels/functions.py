"""What a kernel is. Defining a subclass with a name makes it available everywhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix, loading, slices
from dualsvm.errors import InputError
from dualsvm.matrices import dense, inner_products, squared_norms
from dualsvm.problem.kernels.matrix import GaussianMatrix, KernelMatrix, PolynomialMatrix, PrecomputedMatrix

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
        reads_features: Whether the rows of X are feature vectors, which may be converted between dense and sparse,
            and searched for duplicates. That is not so for a precomputed or a callable kernel.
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
        """Add a subclass that sets its own ``name`` to ``KERNELS``, unless it is defined with ``listed=False``."""
        if listed and "name" in vars(cls):
            KERNELS[cls.name] = cls

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "name" in state:  # A pickle from release 0.1 holds a plain Kernel, with the name as a field.
            object.__setattr__(self, "__class__", KERNELS.get(state.pop("name"), CallableKernel))
        vars(self).update(state)

    @staticmethod
    def named(name: str, **parameters: Any) -> "Kernel":
        """The kernel of that name, with these parameters."""
        if name not in KERNELS:
            remedy = f"Use one of {', '.join(KERNELS)}, or import the module that defines it."
            raise InputError(f"There is no kernel {name!r}. {remedy}")
        return KERNELS[name](**parameters)

    @staticmethod
    def scaled_gamma(width: int, variance: float) -> float:
        """The γ that ``gamma="scale"`` stands for, with ``width`` features whose entries have this ``variance``.

        Multiplying all features by one factor then leaves the kernel's values unchanged.
        """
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
        return np.hstack([matrix.block(rows[run], rows[run]).diagonal() for run in slices(len(rows), 64)])

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        """K(left, right) as an object that computes blocks and products on demand."""
        return KernelMatrix(self, left, right)


# The built-in kernels.


class InnerProductKernel(Kernel):
    """A function of x·z."""

    def of_products(self, products: Floats) -> Floats:
        """Turn inner products into the kernel's values, in place."""
        raise NotImplementedError

    def block(self, left: Matrix, right: Matrix) -> Floats:
        return self.of_products(inner_products(left, right))

    def diagonal(self, X: Matrix) -> Floats:
        return self.of_products(squared_norms(X))


class LinearKernel(InnerProductKernel):
    """x·z."""

    name = "linear"
    is_linear = True
    semidefinite = True

    def of_products(self, products: Floats) -> Floats:
        return products


class RBFKernel(Kernel):
    """exp(−γ‖x − z‖²)."""

    name = "rbf"
    parameters = ("gamma",)
    stationary = True
    semidefinite = True

    def block(self, left: Matrix, right: Matrix) -> Floats:
        return self.matrix(left, right).block(np.arange(left.shape[0]), np.arange(right.shape[0]))

    def diagonal(self, X: Matrix) -> Floats:
        return np.ones(X.shape[0])

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        return GaussianMatrix(self, left, right)


class LaplacianKernel(Kernel):
    """exp(−γ‖x − z‖₁)."""

    name = "laplacian"
    parameters = ("gamma",)
    stationary = True
    semidefinite = True

    @staticmethod
    def scaled_gamma(width: int, variance: float) -> float:
        return 1 / (width * math.sqrt(variance))

    def block(self, left: Matrix, right: Matrix) -> Floats:
        return np.exp(-self.gamma * manhattan_distances(left, right))

    def diagonal(self, X: Matrix) -> Floats:
        return np.ones(X.shape[0])

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        matrix = super().matrix(left, right)
        if sparse.issparse(right):
            # A sparse distance is computed as ‖x‖₁ + ‖z‖₁ less a correction for the columns that both rows use. That
            # can cancel, so an entry's relative error grows with γ‖z‖₁.
            matrix.roundoff *= 1 + self.gamma * np.asarray(abs(right).sum(axis=1)).max(initial=0)
        return matrix


class PolynomialKernel(InnerProductKernel):
    """(γ x·z + coef0) ^ degree."""

    name = "poly"
    parameters = ("gamma", "degree", "coef0")

    @property
    def semidefinite(self) -> bool:
        return self.coef0 >= 0

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        return PolynomialMatrix(self, left, right)

    def of_products(self, products: Floats) -> Floats:
        with np.errstate(over="ignore"):  # Overflow is reported where the diagonal is checked.
            base = self.gamma * products + self.coef0
            products.fill(1.0)
            for _ in range(self.degree):  # Many times faster than np.power.
                products *= base
        return products


class SigmoidKernel(InnerProductKernel):
    """tanh(γ x·z + coef0), which is seldom semidefinite."""

    name = "sigmoid"
    parameters = ("gamma", "coef0")

    def of_products(self, products: Floats) -> Floats:
        products *= self.gamma
        products += self.coef0
        return np.tanh(products, out=products)


class PrecomputedKernel(Kernel):
    """X holds the kernel's values, with a column for each training row."""

    name = "precomputed"
    is_precomputed = True
    reads_features = False

    def block(self, left: Matrix, right: Matrix) -> Floats:
        return dense(left).copy()

    def matrix(self, left: Matrix, right: Matrix) -> KernelMatrix:
        return PrecomputedMatrix(self, left, right)


class CallableKernel(Kernel, listed=False):
    """The user's own ``function``, which gets rows in the form that ``fit`` or ``predict`` got them."""

    name = "callable"
    reads_features = False

    def block(self, left: Matrix, right: Matrix) -> Floats:
        assert self.function is not None
        block, shape = dense(self.function(as_given(left), as_given(right))), (left.shape[0], right.shape[0])
        if block.shape != shape:
            cause = f"The kernel function returned shape {block.shape} for {shape[0]} and {shape[1]} rows."
            remedy = f"It must take two sets of rows and return their matrix, of shape {shape}."
            raise InputError(f"{cause} {remedy}")
        if not np.isfinite(block).all():
            raise InputError("The kernel function returned NaN or infinity. Every entry must be finite.")
        return block.copy()  # Callers overwrite blocks, and the function may have handed out its own cache.


def kernel_class(kernel: object) -> type[Kernel]:
    """The class that an estimator's ``kernel`` parameter stands for."""
    return KERNELS[kernel] if isinstance(kernel, str) else CallableKernel


# Rows for a callable kernel, which stay in the container that the user gave.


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
    """The user's own list, tuple or data frame if ``X`` is a ``GivenRows``, and otherwise ``X``."""
    return X.given if isinstance(X, GivenRows) else X


# Distances in the 1-norm between rows that are dense or sparse.

_CROWDED = 0.02
"""In sparse L1 distances, a column is made dense if more than this share of all pairs of rows both have an entry in it,
since that is then quicker.
"""


def manhattan_distances(left: Matrix, right: Matrix) -> Floats:
    """‖x − z‖₁ for each pair of rows.

    scikit-learn's function of this name is not used, since it starts OpenMP, after which a fork can hang.
    """
    with loading:
        from scipy.spatial.distance import cdist

    if not (sparse.issparse(left) or sparse.issparse(right)):
        return np.asarray(cdist(left, right, "cityblock"))
    left, right = sparse.csc_array(left), sparse.csc_array(right)
    pairs = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    crowded = pairs > _CROWDED * left.shape[0] * right.shape[0]
    distances = _sparse_distances(left[:, ~crowded].tocoo(), right[:, ~crowded])
    return np.asarray(distances + cdist(left[:, crowded].toarray(), right[:, crowded].toarray(), "cityblock"))


def _sparse_distances(left: Matrix, right: Matrix) -> Floats:
    """‖x − z‖₁ for each pair of sparse rows. ``left`` is COO, and ``right`` CSC.

    It is computed as ‖x‖₁ + ‖z‖₁, less |xₖ| + |zₖ| − |xₖ − zₖ| for each column k in which both rows have an entry.
    """
    partners = np.diff(right.indptr)[left.col]
    own = np.repeat(np.arange(left.nnz), partners)
    other = np.arange(len(own)) + (right.indptr[left.col] + partners - np.cumsum(partners))[own]
    x, z = left.data[own], right.data[other]
    shape, pair = (left.shape[0], right.shape[0]), (left.row[own], right.indices[other])
    overlap = sparse.coo_array((np.abs(x) + np.abs(z) - np.abs(x - z), pair), shape).toarray()
    norms = np.add.outer(abs(left).sum(axis=1), abs(right).sum(axis=1))
    return np.asarray(np.maximum(norms - overlap, 0.0))
