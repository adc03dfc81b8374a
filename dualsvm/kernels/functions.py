"""The built-in kernels."""

import math

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.kernels.base import KERNELS, Kernel
from dualsvm.kernels.gaussian import GaussianMatrix
from dualsvm.kernels.given_rows import as_given
from dualsvm.kernels.manhattan import manhattan_distances
from dualsvm.kernels.matrix import KernelMatrix, PolynomialMatrix, PrecomputedMatrix
from dualsvm.matrices import dense, inner_products, squared_norms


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
        if sparse.issparse(right):  # Sparse distances are differences of the rows' norms.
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
            raise InputError(
                f"The kernel function returned shape {block.shape} for {shape[0]} and {shape[1]} rows. "
                f"It must take two sets of rows and return their matrix, of shape {shape}."
            )
        if not np.isfinite(block).all():
            raise InputError("The kernel function returned NaN or infinity. Every entry must be finite.")
        return block.copy()  # Callers overwrite blocks, and the function may have handed out its own cache.


def kernel_class(kernel: object) -> type[Kernel]:
    """The class that an estimator's ``kernel`` parameter stands for."""
    return KERNELS[kernel] if isinstance(kernel, str) else CallableKernel
