"""Validation of X, y and the estimators' parameters, on top of scikit-learn's own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import validate_data

from dualsvm._util import Matrix, reporter, require_memory
from dualsvm.backends.table import CHOOSERS
from dualsvm.errors import DualSVMError, InputError
from dualsvm.matrices import canonical, dense, is_dask
from dualsvm.problem import KERNELS, Kernel
from dualsvm.problem.kernels import GivenRows, as_given
from dualsvm.solve import Settings, check_settings

_BYTES_PER_ROW = 400
"""About how many bytes a solve needs for each training row, beside the row itself."""


def takes_kernel_matrix(kernel: Any) -> bool:
    """Whether, with this ``kernel`` parameter, X is the kernel matrix itself."""
    return isinstance(kernel, str) and kernel in KERNELS and KERNELS[kernel].is_precomputed


def training_data(model: Any, X: Any, y: Any) -> tuple[Matrix, Any]:
    """X and y, validated and converted for ``model.fit``. A one-class model, which has no target, gets zeros for y."""
    if is_dask(X):
        raise InputError("Only fitting and predicting take a Dask collection. Pass X.compute() here.")
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        needed = 8.0 * (X.nnz if sparse.issparse(X) else shape[0] * shape[1]) + _BYTES_PER_ROW * shape[0]
        require_memory(needed, f"A fit of {shape[0]:,} × {shape[1]:,}", "Use fewer rows, or the dask extra.")
    needs_y = model.spec.task != "none"
    if callable(model.kernel):
        y = validate_data(model, y=y) if needs_y else None
        X = _rows_for_function(model, X, reset=True, may_be_array=True)
        check_consistent_length(X, y)
    elif needs_y == (y is not None) and _is_plain(X, y):
        vars(model).pop("feature_names_in_", None)
        model.n_features_in_ = X.shape[1]
    elif needs_y:
        X, y = validate_data(model, canonical(X), y, accept_sparse="csr", dtype=np.float64)
    else:
        X = validate_data(model, canonical(X), accept_sparse="csr", dtype=np.float64)
    if (is_kernel := takes_kernel_matrix(model.kernel)) and X.shape[0] != X.shape[1]:
        raise InputError(f"A precomputed kernel must be a square matrix, not {X.shape[0]} × {X.shape[1]}.")
    return dense(X) if is_kernel else X, y if needs_y else np.zeros(X.shape[0])


def rows_to_predict(model: Any, X: Any, kernel: Kernel) -> Matrix:
    """X, checked against the features that the fit saw and converted so that the fitted ``model`` can score it."""
    state = vars(model)
    if _is_plain(X) and X.shape[1] == state.get("n_features_in_") and "feature_names_in_" not in state:
        return X
    with input_errors(X):
        if kernel.function is not None:
            return _rows_for_function(model, X, reset=False, may_be_array="n_features_in_" in state)
        X = validate_data(model, canonical(X), reset=False, accept_sparse="csr", dtype=np.float64)
    return dense(X) if kernel.is_precomputed else X


def _is_plain(X: Any, y: Any = None) -> bool:
    """Whether X, and any y, would pass scikit-learn's checks unchanged, so that those can be skipped.

    The checks take as long as a small fit. X is tested for NaN and infinity by its sum, which is finite only if all its
    terms are. If the sum overflows, X merely gets the usual checks.
    """
    is_table = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    if is_table and y is not None:
        is_table = type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "biuf"
    return is_table and math.isfinite(np.einsum("ij->", X)) and (y is None or bool(np.isfinite(y).all()))


def _rows_for_function(model: Any, X: Any, reset: bool, may_be_array: bool) -> Matrix:
    """X for a callable kernel, unconverted, since only that function knows what a row may hold.

    A two-dimensional X still has its columns recorded (``reset``, in a fit) or checked against the fit's. With
    ``may_be_array``, nested lists of numbers become an array, as everywhere in scikit-learn. It is false when
    predicting with a model whose training rows were not a table, such as lists of unequal length.
    """
    X = canonical(as_given(X))
    is_nested = isinstance(X, list | tuple) and all(isinstance(row, list | tuple | np.ndarray) for row in X)
    if may_be_array and is_nested:
        with suppress(ValueError):  # Rows of unequal length.
            X = table if (table := np.asarray(X)).ndim == 2 and table.dtype.kind in "biuf" else X
    is_sequence = isinstance(X, Sequence) and not isinstance(X, str | bytes)
    if not (is_sequence or len(getattr(X, "shape", ()))):
        raise InputError(f"X must be a list, an array or a data frame of rows. Got {type(X).__name__}.")
    rows = X if isinstance(X, np.ndarray) or sparse.issparse(X) else GivenRows(X)
    if not rows.shape[0]:
        raise InputError("X has 0 samples. Give at least one row.")
    if len(rows.shape) == 2:
        validate_data(model, X, reset=reset, skip_check_array=True)
    elif reset:
        for name in "n_features_in_", "feature_names_in_":
            vars(model).pop(name, None)
    return rows


# Checks of the estimators' parameters, and the solver settings that they stand for.

Rule = tuple[Callable[[Any], bool], str]
"""A test of a parameter's value, and what the error says that the value must be."""


def _number(holds: Callable[[Any], bool], kind: type = Real) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and not isinstance(value, bool) and holds(value)


def _one_of(*choices: str) -> Rule:
    wanted = f"{', '.join(map(repr, choices[:-1]))} or " * (len(choices) > 1) + repr(choices[-1])
    return lambda value: isinstance(value, str) and value in choices, wanted


def _either(*rules: Rule) -> Rule:
    return lambda value: any(holds(value) for holds, _ in rules), ", or ".join(wanted for _, wanted in rules)


_NONE: Rule = (lambda value: value is None, "None")
_DICT: Rule = (lambda value: isinstance(value, Mapping), "a dict")
_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_FROM_ZERO: Rule = (_number(lambda value: 0 <= value < math.inf), "a finite number, at least 0")
_is_positive = _number(lambda value: value > 0)

_RULES: dict[str, Rule] = {
    "C": (_is_positive, "a positive number, or inf for a hard margin"),
    "nu": (_number(lambda value: 0 < value <= 1), "above 0 and at most 1"),
    "epsilon": _FROM_ZERO,
    "kernel": (lambda name: callable(name) or _one_of(*KERNELS)[0](name), "one of {kernels}, or a function"),
    "degree": (_number(lambda value: 0 <= value <= 1000, Integral), "a whole number from 0 to 1,000"),
    "gamma": _either(_one_of("scale", "auto"), _FROM_ZERO),
    "coef0": (_number(math.isfinite), "a finite number"),
    "tol": (_number(lambda value: 0 < value < 1), "a relative gap between 0 and 1"),
    "cache_size": (_is_positive, "a positive number of megabytes"),
    "max_iter": (_number(lambda value: value == -1 or value > 0, Integral), "a positive whole number, or -1"),
    "time_limit": _either((_is_positive, "a positive number of seconds"), _NONE),
    "class_weight": _either(_NONE, _one_of("balanced"), _DICT),
    "decision_function_shape": _one_of("ovr", "ovo"),
    "indefinite": _one_of("auto", "error", "shift", "local"),
    "penalty": _one_of("l1", "l2"),
    "multi_class": _one_of("ovr", "crammer_singer"),
    "backend": (lambda value: isinstance(value, str), "'auto', 'cvxpy' or a backend's name"),
    "backend_options": _either(_DICT, _NONE),
    "n_jobs": _either((_number(bool, Integral), "a non-zero whole number"), _NONE),
    "verbose": (lambda value: isinstance(value, Integral | np.bool_), "True or False"),
    "probability": (_either(_FLAG, _one_of("deprecated"))[0], "True or False"),
    "dual": _either(_one_of("auto"), _FLAG),
    "intercept_scaling": (_number(lambda value: 0 < value < math.inf), "a positive number"),
    **dict.fromkeys(("shrinking", "break_ties", "fit_intercept"), _FLAG),
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise ``InputError`` for a value that its parameter cannot take. Names without a rule are not checked."""
    for name, value in parameters.items():
        if name in _RULES and not _RULES[name][0](value):
            wanted = _RULES[name][1].replace("{kernels}", ", ".join(KERNELS))  # A user may have added one.
            raise InputError(f"The '{name}' parameter must be {wanted}. Got {value!r} instead.")


def settings_of(parameters: Mapping[str, Any], job_size: int = 0) -> Settings:
    """The checked solver settings for an estimator's ``get_params()``.

    ``job_size`` is the number of rows in the whole fit. The choice of a backend goes by it where a program, such as one
    class pair's, is smaller.
    """
    backend, options = parameters["backend"].lower(), dict(parameters["backend_options"] or {})
    if not all(isinstance(each, Mapping) for each in options.values()):
        if backend in CHOOSERS:
            remedy = "backend_options must say whose they are, as in {'osqp': {'rho': 1.0}}"
            raise InputError(f"With backend={backend!r}, {remedy}.")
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
def input_errors(X: Any = None) -> Iterator[None]:
    """Bring the errors of scikit-learn's validation into dualsvm's family.

    Their messages stay as they are, except that one about text in a data frame ``X`` also names the columns.
    """
    try:
        yield
    except ValueError as error:
        if isinstance(error, DualSVMError):
            raise
        text = list(X.select_dtypes(exclude=["number", "bool"]))[:10] if hasattr(X, "select_dtypes") else []
        if text and "could not convert" in str(error):
            raise InputError(f"{error}. Encode the text columns {text}, as with OneHotEncoder.") from error
        raise InputError(str(error)) from error
