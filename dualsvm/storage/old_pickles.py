"""Opens the pickles of releases 0.1 and 0.2, which hold instances of internal classes.

Since 0.3 a pickle names only public classes and holds plain data with a version number (see ``record.to_plain``),
so moving a module needs no entry here. This module is imported with the package, and so imports nothing heavy.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = "certificate", "certificate.verdict", "kernels", "kernels.functions"
"""The modules that an old pickle names as ``dualsvm.<name>``, and that are found at ``dualsvm.problem.<name>``."""


class _Moved(ModuleType):
    """Stands for a module that has moved, and imports it only when pickle asks for one of its classes."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__.replace(".", ".problem.", 1)), name)


def install() -> None:
    """Make the old module paths importable."""
    sys.modules.update({f"dualsvm.{name}": _Moved(f"dualsvm.{name}") for name in _MOVED})


def old_fit(state: dict[str, Any], fields: list[str]) -> dict[str, Any] | None:
    """Take an old fit out of an estimator's pickled ``state``, as a value for each of ``fields`` that it has.

    Returns None if the state holds no such fit.
    """
    # Release 0.2 pickled the ``DecisionFunction`` and the ``FitRecord`` themselves.
    if "decision_" in state:
        decision, record = state.pop("decision_"), state.pop("record_")
        return {**vars(decision), **(vars(record) if record else {})}
    # 0.1 held each field as an attribute of its own, named ``_field`` or ``field_``.
    names = [name for field in fields for name in (f"_{field}", f"{field}_")]
    names += ["certificate_", "fit_status_"]
    values = {name.strip("_"): state.pop(name) for name in names if name in state}
    return {"support_vectors": None} | values if "intercept" in values else None
