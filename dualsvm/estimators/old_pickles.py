"""Pickles of the first release, whose estimators held each fitted attribute themselves."""

from dataclasses import fields
from typing import Any

from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.record import FitRecord, from_fields

_FIELDS = [each.name for kind in (DecisionFunction, FitRecord) for each in fields(kind)]
_OLD = {spelling for name in _FIELDS for spelling in (f"_{name}", f"{name}_")} | {
    "certificate_",
    "fit_status_",
}


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's pickled state as it is today."""
    kept = {name: value for name, value in state.items() if name not in _OLD}
    if "intercept_" in state:
        old = {name.strip("_"): value for name, value in state.items() if name in _OLD}
        kept["decision_"], kept["record_"] = from_fields({"support_vectors": None} | old)
    return kept
