"""The problem that a model claims to solve, as an unfitted estimator of dualsvm's."""

from typing import Any

import numpy as np
from sklearn import svm

from dualsvm._util.arrays import Floats, Ints
from dualsvm.comparison.foreign import own_estimator
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.options import flag_of
from dualsvm.estimators.pairs import by_pair


def claimed_estimator(model: Any, given: dict[str, Any]) -> Any:
    """The model's own parameters, with those in ``given`` in their place."""
    template = own_estimator(model)
    if is_fitted(model) and not (isinstance(model, BaseSVM) or template.spec.is_linear):
        # Its "scale" and "balanced" ignore row weights, and dualsvm's do not.
        template.gamma = float(model._gamma)
        if isinstance(model, svm.SVC):
            template.class_weight = dict(zip(model.classes_.tolist(), model.class_weight_, strict=True))
    if foreign := [name for name in given if name not in template.get_params()]:
        raise InputError(f"{type(model).__name__} has no use for {flag_of(foreign[0])}. Leave it out.")
    return template.set_params(**given)


def is_fitted(model: Any) -> bool:
    return hasattr(model, "intercept_")


def infer_parameters(
    model: Any, given: dict[str, Any], y: Any, support: Ints, count: int
) -> dict[str, float]:
    """What a LIBSVM file lacks and ``given`` does not say, where the coefficients settle it.

    Args:
        model: The estimator that was read from the file.
        given: The parameters that the user gave.
        y: The training targets.
        support: The row of each support vector.
        count: The number of training rows.
    """
    found: dict[str, float] = {}
    sizes = np.abs(model.decision_.dual_coef)
    for name in model.spec.parameters:
        if name in given or name not in ("C", "nu", "epsilon"):
            continue
        C = (given | found).get("C", 1.0)
        if name == "C":
            value = None if "class_weight" in given else _shared_bound(sizes.max(axis=0, initial=0))
        elif name == "epsilon":
            free = (sizes[0] > 0) & (sizes[0] < C * (1 - 1e-6))
            vectors, targets = model.support_vectors_[free], y[support[free]]
            value = float(np.median(np.abs(model.predict(vectors) - targets))) if free.any() else None
        elif model.spec.task == "classes":
            value = _nu_of_classifier(model, y)
        else:
            value = sizes.sum() / (C * count)
        if value is None or (name == "nu" and not 0 < value < 1 + 1e-6):
            raise not_inferable(name)
        found[name] = min(float(f"{value:.12g}"), 1.0 if name == "nu" else np.inf)
    return found


def bound_is_in_every_class(model: Any) -> bool:
    """Whether each class reaches the greatest coefficient, which rules out class weights."""
    sizes = np.abs(model.decision_.dual_coef).max(axis=0)
    owners = np.repeat(np.arange(len(model.n_support_)), model.n_support_)
    return len(set(owners[sizes == sizes.max()])) == len(model.n_support_)


def not_inferable(name: str) -> InputError:
    weights = ", and --class-weight if it had -w" if name == "C" else ""
    return InputError(
        f"A LIBSVM model file does not hold {name}, and this one's coefficients do not settle it. "
        f"Give {flag_of(name)} as it was in training{weights}."
    )


def _shared_bound(sizes: Floats) -> float | None:
    """The greatest size, if several share it exactly: coefficients off their bound have no cause to."""
    return float(sizes.max()) if np.count_nonzero(sizes == sizes.max(initial=0)) > 1 and sizes.any() else None


def _nu_of_classifier(model: Any, labels: Any) -> float | None:
    """In units of their bound, the coefficients of a pair sum to ν × its rows."""
    rows = np.array([np.count_nonzero(labels == label) for label in model.classes_])
    totals = np.add.outer(rows, rows)[np.triu_indices(len(rows), 1)]
    coefficients = by_pair(model.decision_.dual_coef, model.n_support_)
    pairs = np.split(np.abs(coefficients.data), coefficients.indptr[1:-1])
    values = [
        sizes.sum() / bound / total
        for sizes, total in zip(pairs, totals, strict=True)
        if (bound := _shared_bound(sizes))
    ]
    return min(values, default=None)
