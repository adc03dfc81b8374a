"""Lets pickles of earlier releases find the classes whose modules have moved."""

import sys
from importlib import import_module
from types import ModuleType

_MOVED = {
    "dualsvm.certificate": "dualsvm.problem.certificate",
    "dualsvm.certificate.verdict": "dualsvm.problem.certificate.verdict",
    "dualsvm.kernels": "dualsvm.problem.kernels",
    "dualsvm.kernels.functions": "dualsvm.problem.kernels.functions",
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(_MOVED[self.__name__]), name)


def install() -> None:
    sys.modules.update({name: _Moved(name) for name in _MOVED})
