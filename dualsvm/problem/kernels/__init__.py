"""Kernel functions, and the operators through which everything else reads a kernel matrix."""

from dualsvm.problem.kernels.functions import KERNELS, Kernel, kernel_class

__all__ = ["KERNELS", "Kernel", "kernel_class"]
