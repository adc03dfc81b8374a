"""The table of models. The command line's flags, comparison suites, model files and audits all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from dualsvm.data.options import Task
from dualsvm.errors import InputError
from dualsvm.problem import models

LOSSES: dict[Task, tuple[str, str]] = {
    "classes": ("hinge", "squared_hinge"),
    "regression": ("epsilon_insensitive", "squared_epsilon_insensitive"),
}
"""The losses of the linear models: the plain one, and its square."""


@dataclass(frozen=True)
class ModelSpec:
    """One kind of model. Its class and its builder may be given as ``"module:name"``, to be imported on use.

    Attributes:
        name: What ``--model``, suites and model files call it.
        estimator: Its estimator's class.
        task: The kind of target: ``"classes"``, ``"regression"``, or ``"none"`` for a one-class model.
        parameters: The estimator's parameters that define its program.
        builder: ``builder(points, y, weight, **parameters)`` gives the ``Program``, where ``points`` is the kernel
            matrix of the rows. For classes, y is ±1.
        takes_constraints: Whether the estimator has ``constraints``.
        fits_on_dask: Whether the model can be fitted on Dask. Set it only if each row's variables depend on that row
            alone, and the equalities' right-hand sides are zero (see ``is_rowwise``).
        is_linear: Whether it is one of LIBLINEAR's models: it has no kernel to choose, keeps w and no support
            vectors, and sets each class against the rest.
    """

    name: str
    estimator: type | str
    task: Task
    parameters: tuple[str, ...]
    builder: Callable[..., Any] | str
    takes_constraints: bool = False
    fits_on_dask: bool = False
    is_linear: bool = False

    @property
    def estimator_class(self) -> Any:
        return _resolved(self.estimator)

    @property
    def is_rowwise(self) -> bool:
        """Whether each row's variables depend on that row alone, and the equalities' right-hand sides d are zero.

        The program of some rows is then a subset of the variables of the program of all rows. So Dask's partitions can
        build their own variables, and leave-one-out can drop a row's. That is not so for ν-SVC, ν-SVR and the one-class
        SVM, whose d grows with the number of rows.
        """
        return self.fits_on_dask

    @property
    def options(self) -> tuple[str, ...]:
        """The model options of the command line and of suites (``ModelOptions``) that apply, beside the kernel's."""
        own = ["no_intercept" if name == "fit_intercept" else name for name in self.parameters]
        weights = ["class_weight"] if self.task == "classes" else []
        own += ["penalty", "multi_class"] if self.is_linear and self.task == "classes" else []
        return (*own, *weights, *(["positive", "negative"] if self.takes_constraints else []))

    def builder_for(self, estimator: Any) -> Callable[..., Any]:
        """The builder with the estimator's parameters: a function of the points, y and the weights."""
        values = {name: getattr(estimator, name) for name in self.parameters}
        return partial(_resolved(self.builder), **values)


@cache
def _resolved(reference: Any) -> Any:
    return resolve_name(reference) if isinstance(reference, str) else reference


def _built_in(name: str, estimator: str, task: Task, builder: Any, *parameters: str) -> ModelSpec:
    if is_linear := name.startswith("linear"):
        parameters = ("C", *parameters, "loss", "fit_intercept", "intercept_scaling")
    is_plain = "nu" not in parameters
    return ModelSpec(name, f"dualsvm:{estimator}", task, parameters, builder, is_plain, is_plain, is_linear)


_BUILT_IN = (
    _built_in("svc", "SVC", "classes", models.classification, "C", "fit_intercept"),
    _built_in("svr", "SVR", "regression", models.regression, "C", "epsilon", "fit_intercept"),
    _built_in("nu-svc", "NuSVC", "classes", models.nu_classification, "nu"),
    _built_in("nu-svr", "NuSVR", "regression", models.nu_regression, "C", "nu"),
    _built_in("one-class", "OneClassSVM", "none", models.one_class, "nu"),
    _built_in("linear-svc", "LinearSVC", "classes", models.linear_classification, "penalty"),
    _built_in("linear-svr", "LinearSVR", "regression", models.linear_regression, "epsilon"),
)
MODELS = {spec.name: spec for spec in _BUILT_IN}


def register_model(spec: ModelSpec) -> None:
    """Add a model of your own to the table of models, and set its estimator class's ``spec``.

    The model then has every backend, the certificate, ``compare`` and model files.

    Args:
        spec: The model's name, its estimator class and the builder of its program.

    Raises:
        InputError: If another model has that name.
    """
    if spec.name in MODELS and MODELS[spec.name] != spec:
        raise InputError(f"There is a model called {spec.name!r} already. Choose another name.")
    spec.estimator_class.spec = MODELS[spec.name] = spec
