"""Kernel functions, and the operators through which everything else reads a kernel matrix."""

from dualsvm.problem.kernels.functions import (
    KERNELS,
    CallableKernel,
    Kernel,
    LaplacianKernel,
    LinearKernel,
    PolynomialKernel,
    PrecomputedKernel,
    RBFKernel,
    SigmoidKernel,
    kernel_class,
)

__all__ = [
    "KERNELS",
    "CallableKernel",
    "Kernel",
    "LaplacianKernel",
    "LinearKernel",
    "PolynomialKernel",
    "PrecomputedKernel",
    "RBFKernel",
    "SigmoidKernel",
    "kernel_class",
]
