"""Where pickles of the first release look for their kernel."""

from typing import Any

from dualsvm.kernels import KERNELS, CallableKernel


class Kernel:
    """On loading, an instance becomes the kernel class that its stored name stands for."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind = KERNELS.get(state.pop("name"), CallableKernel)
        vars(self).update(state)
        self.__class__ = kind  # type: ignore[assignment]
