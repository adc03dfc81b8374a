"""What a comparison of backends solves (a ``Study``), and how it is run (a ``Plan``)."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from dualsvm.backends.base import Options
from dualsvm.backends.table import ALL, CHOOSERS, COMPARED_BY_DEFAULT, all_solvers, find_backend
from dualsvm.data.training import Description
from dualsvm.errors import InputError
from dualsvm.estimators import SVC, settings_of
from dualsvm.estimators.side_constraints import as_list
from dualsvm.problem import Program, kernel_class
from dualsvm.solve import Settings, check_settings

DEFAULT_MATCH_TOL = 1e-8
"""The relative distance within which two backends' refined α, w and b count as the same."""
DEFAULT_TIME_LIMIT = 60.0
"""Seconds for each backend on each problem."""
MOST_REPEATS = 1000
"""The most times that one solve may be repeated for timing."""

_SWITCHES = ("fit_intercept", "class_weight", "indefinite", "penalty", "multi_class")
"""The parameters that ``parameters_of`` leaves out while they are at their default."""
_DEFAULTS = (True, None, "auto", "error", "l2", "ovr")
"""The default values of ``_SWITCHES``, as one pool and not in their order."""


@dataclass(frozen=True, eq=False)
class Study:
    """An estimator with its data. It gives one problem (a quadratic program), or several for three classes or more.

    A ``program`` that was built by hand, or read from a file, takes the place of the estimator and the data.
    ``fingerprint`` gives a hash of the user's data before any scaling or pipeline step. Only the regression gate needs
    it, to tell whether the data has changed since its baseline was recorded.
    """

    name: str
    estimator: Any
    X: Any
    y: Any = None
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    feature_names: Sequence[str] | None = None
    description: Description | None = None
    program: Program | None = None
    fingerprint: Callable[[], str] = str


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How to run a comparison. ``compare`` describes the fields.

    Attributes:
        defaults: The backends to try when none is named. Any of these may be unavailable without spoiling the verdict.
        optional: Those of ``backends`` that were added by the name "all", and not named singly. They too may be
            unavailable.
        check_fit: Whether to check the estimator's own fit against the backends' answer.
    """

    backends: Sequence[str] | None = None
    tol: float | None = None
    match_tol: float = DEFAULT_MATCH_TOL
    time_limit: float | None = None
    options: Mapping[str, Options] = field(default_factory=dict)
    strict: bool = False
    n_jobs: int | None = None
    single_call: bool = False
    as_given: bool = False
    repeat: int = 1
    isolate: bool = False
    defaults: Sequence[str] = COMPARED_BY_DEFAULT
    optional: Sequence[str] = ()
    check_fit: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "single_call", self.single_call or self.as_given)
        for name, value in (("tolerance", self.tol), ("match tolerance", self.match_tol)):
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < 1):
                raise InputError(f"The {name} must be above 0 and below 1, not {value!r}.")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise InputError(f"The time limit must be above 0, not {self.time_limit!r}.")
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise InputError(f"The jobs must be 1 or more, or -1 for all cores, not {self.n_jobs!r}.")
        if not (isinstance(self.repeat, Integral) and 1 <= self.repeat <= MOST_REPEATS):
            raise InputError(f"The repeats must be from 1 to {MOST_REPEATS:,}, not {self.repeat!r}.")
        each_backend = self.options.values() if isinstance(self.options, Mapping) else [self.options]
        if not all(isinstance(each, Mapping) for each in each_backend):
            raise InputError("The options must say whose they are, as in {'osqp': {'rho': 1.0}}.")
        if self.backends is not None:
            names = self.backends.split(",") if isinstance(self.backends, str) else self.backends
            found = [name for each in names if (name := str(each).strip().lower())]
            if not found:
                raise InputError("The list of backends is empty. Name two or more, or leave it out.")
            for name in (name for name in found if name != ALL):
                # A colon and a label may follow the name, to compare one backend under several sets of options.
                solver, colon, label = name.partition(":")
                find_backend(solver)
                if colon and not re.fullmatch(r"[a-z0-9_-]{1,40}", label):
                    rule = "After the colon, use up to 40 letters, digits, '_' and '-', as in osqp:loose."
                    raise InputError(f"A variant cannot be named {name!r:.80}. {rule}")
            if ALL in found:
                named, solvers = [name for name in found if name != ALL], all_solvers()
                object.__setattr__(self, "optional", tuple(name for name in solvers if name not in named))
                found = [*solvers, *named]
            object.__setattr__(self, "backends", tuple(dict.fromkeys(found)))

    @property
    def named(self) -> tuple[str, ...]:
        """The backends that the user named in this plan."""
        return tuple(name for name in self.backends or () if name not in self.optional)

    def required(self, estimator: Any) -> tuple[str, ...]:
        """The backends that must run: those named in this plan or, if it has no list, any that the estimator names."""
        own = "auto" if estimator is None else estimator.backend.lower()
        return self.named if self.backends or own in CHOOSERS else (own,)

    def settings(self, estimator: Any) -> dict[str, Settings]:
        """Checked solve settings for each backend: the estimator's own, overridden by this plan's.

        The keys are the names as listed, so a variant such as "osqp:loose" has its own entry.
        """
        estimator = SVC() if estimator is None else estimator
        own = settings_of(estimator.get_params(deep=False))
        names = self.backends or list(dict.fromkeys([*self.defaults, *self.required(estimator)]))
        options = merged_options(own.options, self.options)
        if idle := ", ".join(sorted(set(options) - set(names))):
            cause = f"There are options for {idle}, but the backends compared are {', '.join(names)}."
            raise InputError(f"{cause} Add it to the backends, or leave its options out.")
        seconds = self.time_limit or own.time_limit or DEFAULT_TIME_LIMIT
        shared = replace(own, tol=self.tol or own.tol, time_limit=seconds if seconds < math.inf else None)
        progress = own.progress if estimator.verbose else None
        shared = replace(shared, progress=progress, single_call=self.single_call, as_given=self.as_given)
        each = {}
        for name in names:
            solver = name.partition(":")[0]
            each[name] = replace(shared, backend=solver, options={solver: options.get(name, {})})
            check_settings(each[name])
        return each


def check_fit_params(caller: str, fit_params: Mapping[str, Any]) -> None:
    if unknown := sorted(set(fit_params) - {"sensitive"}):
        raise InputError(f"{caller} takes no argument '{unknown[0]}', and neither does fit.")


def merged_options(*layers: Mapping[str, Options]) -> dict[str, dict[str, Any]]:
    """The solvers' native options, by backend, from several such mappings. A later mapping wins, option by option."""
    merged: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for backend, options in layer.items():
            merged.setdefault(str(backend).lower(), {}).update(options)
    return merged


def parameters_of(estimator: Any) -> dict[str, Any]:
    """The parameters that define the estimator's problem, as plain values, less any ``_SWITCHES`` at their default."""
    given, kernel = estimator.get_params(deep=False), kernel_class(estimator.kernel)
    parameters = {name: given[name] for name in estimator.spec.parameters if name not in _SWITCHES}
    parameters |= {"kernel": kernel.name} | {name: given[name] for name in kernel.parameters}
    parameters |= {name: given[name] for name in _SWITCHES if given.get(name) not in _DEFAULTS}
    # A fixed word stands for the regularizer, since CVXPY's text for it depends on CVXPY's version.
    if given.get("regularizer") is not None:
        parameters["regularizer"] = "function"
    if constraints := given.get("constraints"):
        parameters["constraints"] = "+".join(type(each).__name__ for each in as_list(constraints))
    return parameters


def named_infinity(parameters: dict[str, Any]) -> dict[str, Any]:
    """Parameters for JSON, where an infinite C is "inf"."""
    return {name: "inf" if value == math.inf else value for name, value in parameters.items()}


def model_name(estimator: Any) -> str:
    """The estimator's class, kernel and parameters as a report shows them, such as "SVC, linear, C=1000"."""
    parameters = parameters_of(estimator)
    words = [type(estimator).__name__, parameters.pop("kernel")]
    for name, value in parameters.items():
        if (name, value) not in (("gamma", "scale"), ("coef0", 0)):
            words.append(f"{name}={value:.10g}" if isinstance(value, float) else f"{name}={value}")
    return ", ".join(words)
