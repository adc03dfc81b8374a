"""Kernel functions, and the operators through which everything else reads a kernel matrix."""

from .convexity import kernel_operator, least_shift
from .functions import KERNELS, CallableKernel, GivenRows, Kernel, as_given, kernel_class
from .matrix import KernelMatrix
from .operators import ExtendedOperator, FactorOperator, KernelOperator, StoredOperator, TileOperator
