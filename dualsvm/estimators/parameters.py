"""Checks of the estimators' parameters, and the solver settings that they stand for."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dualsvm._util.progress import reporter
from dualsvm.backends.table import CHOOSERS
from dualsvm.errors import DualSVMError, InputError
from dualsvm.problem.kernels import KERNELS
from dualsvm.solve.dispatch import check_settings
from dualsvm.solve.settings import Settings

Rule = tuple[Callable[[Any], bool], str]


def _number(holds: Callable[[Any], bool], kind: type = Real) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and not isinstance(value, bool) and holds(value)


def _is_one_of(value: Any, *choices: str) -> bool:
    return isinstance(value, str) and value in choices


_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_POSITIVE: Rule = (_number(lambda value: value > 0), "a positive number")
_finite_from_zero = _number(lambda value: 0 <= value < math.inf)

_RULES: dict[str, Rule] = {
    "C": (_POSITIVE[0], "a positive number, or inf for a hard margin"),
    "nu": (_number(lambda value: 0 < value <= 1), "above 0 and at most 1"),
    "epsilon": (_finite_from_zero, "a finite number, at least 0"),
    "kernel": (
        lambda value: callable(value) or _is_one_of(value, *KERNELS),
        "one of {kernels}, or a function",
    ),
    "degree": (_number(lambda value: 0 <= value <= 1000, Integral), "a whole number from 0 to 1,000"),
    "gamma": (
        lambda value: _is_one_of(value, "scale", "auto") or _finite_from_zero(value),
        "'scale', 'auto' or a finite number, at least 0",
    ),
    "coef0": (_number(math.isfinite), "a finite number"),
    "tol": (_number(lambda value: 0 < value < 1), "a relative gap between 0 and 1"),
    "cache_size": (_POSITIVE[0], "a positive number of megabytes"),
    "max_iter": (_number(lambda value: value == -1 or value > 0, Integral), "a positive whole number, or -1"),
    "time_limit": (
        lambda value: value is None or _POSITIVE[0](value),
        "a positive number of seconds, or None",
    ),
    "class_weight": (
        lambda value: value is None or _is_one_of(value, "balanced") or isinstance(value, Mapping),
        "None, 'balanced' or a dict from label to weight",
    ),
    "decision_function_shape": (lambda value: _is_one_of(value, "ovr", "ovo"), "'ovr' or 'ovo'"),
    "indefinite": (lambda value: _is_one_of(value, "error", "shift", "local"), "'error', 'shift' or 'local'"),
    "backend": (lambda value: isinstance(value, str), "'auto', 'cvxpy' or a backend's name"),
    "backend_options": (lambda value: value is None or isinstance(value, Mapping), "a dict, or None"),
    "n_jobs": (
        lambda value: value is None or _number(bool, Integral)(value),
        "a non-zero whole number, or None",
    ),
    "verbose": (lambda value: isinstance(value, Integral | np.bool_), "True or False"),
    "shrinking": _FLAG,
    "break_ties": _FLAG,
    "probability": (lambda value: _FLAG[0](value) or _is_one_of(value, "deprecated"), _FLAG[1]),
    "fit_intercept": _FLAG,
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    for name, value in parameters.items():
        if name in _RULES and not _RULES[name][0](value):
            wanted = _RULES[name][1].replace("{kernels}", ", ".join(KERNELS))  # A user may have added one.
            raise InputError(f"The '{name}' parameter must be {wanted}. Got {value!r} instead.")


def settings_of(parameters: Mapping[str, Any], job_size: int = 0) -> Settings:
    """The checked solver settings for an estimator's ``get_params()``."""
    backend, options = parameters["backend"].lower(), dict(parameters["backend_options"] or {})
    if not all(isinstance(each, Mapping) for each in options.values()):
        if backend in CHOOSERS:
            raise InputError(
                f"With backend={backend!r}, backend_options must say whose they are, as in {{'osqp': {{'rho': 1.0}}}}."
            )
        options = {backend: options}
    state = parameters.get("random_state")
    with input_errors():
        seed = 0 if state is None else int(check_random_state(state).randint(2**31 - 1))
    settings = Settings(
        backend=backend,
        tol=float(parameters["tol"]),
        time_limit=parameters["time_limit"],
        max_iter=None if parameters["max_iter"] == -1 else int(parameters["max_iter"]),
        options={name.lower(): each for name, each in options.items()},
        cache_size=parameters["cache_size"],
        shrinking=bool(parameters["shrinking"]),
        progress=reporter(bool(parameters["verbose"])),
        job_size=job_size,
        seed=seed,
    )
    check_settings(settings)
    return settings


@contextmanager
def input_errors() -> Iterator[None]:
    """Bring the errors of scikit-learn's validation into dualsvm's family, with their messages unchanged."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, DualSVMError):
            raise
        raise InputError(str(error)) from error
