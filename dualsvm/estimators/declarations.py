"""How an estimator declares its parameters and its fitted attributes, in the form that scikit-learn expects."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping
from dataclasses import Field, field, make_dataclass, replace
from functools import cache
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

from sklearn.exceptions import NotFittedError

from dualsvm.estimators.validation import takes_kernel_matrix
from dualsvm.problem import DEFAULT_TOL

Class = TypeVar("Class", bound=type[Any])
Value = TypeVar("Value")

# scikit-learn's base classes, as type checkers should see them.
#
# scikit-learn ships no types, and mypy lets a class with an untyped base take any keyword and have any attribute. So
# mypy, which always treats the name ``MYPY`` as true, gets typed stand-ins. Pyright reads scikit-learn's source.

__all__ = ["BaseEstimator", "ClassifierMixin", "OutlierMixin", "RegressorMixin", "available_if"]

MYPY = False
Method = TypeVar("Method")

if MYPY:

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def set_fit_request(self, **requests: bool | str | None) -> Self: ...
        def set_score_request(self, **requests: bool | str | None) -> Self: ...
        def get_metadata_routing(self) -> Any: ...
        def __sklearn_tags__(self) -> Any: ...
        def __setstate__(self, state: dict[str, Any]) -> None: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

    class OutlierMixin:
        def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Any: ...

else:
    from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin

if TYPE_CHECKING:

    def available_if(check: Callable[[Any], bool]) -> Callable[[Method], Method]: ...

else:
    from sklearn.utils.metaestimators import available_if

_parameter_names: Any = cache(vars(BaseEstimator)["_get_param_names"].__func__)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_parameters(cls: Class) -> Class:
    """Give ``cls`` a constructor whose keywords are its annotated defaults and those of its bases.

    As in a dataclass, ``field(init=False)`` leaves a parameter out of the constructor, fixed at its default, and
    ``field(kw_only=False)`` lets it be given by position. The class does not become a dataclass, since Dask would then
    copy and hash a model by its parameters alone, without its fitted attributes.
    """
    hints, cls._declared = get_annotations(cls), {}
    for name, default in list(vars(cls).items()):
        if name in hints and not name.startswith("_"):
            options = default if isinstance(default, Field) else field(default=default)
            cls._declared[name] = hints[name], options
            setattr(cls, name, options.default)
    every: dict[str, Any] = {}
    for base in cls.__mro__:
        every |= {name: each for name, each in vars(base).get("_declared", {}).items() if name not in every}
    cls._defaults = {name: getattr(cls, name) for name in every}
    parameters = [
        (name, hint, field(default=cls._defaults[name], kw_only=options.kw_only is not False))
        for name, (hint, options) in every.items()
        if options.init
    ]
    generated = make_dataclass(cls.__name__, parameters, repr=False, eq=False, kw_only=True)
    cls.__init__ = vars(generated)["__init__"]
    return cls


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def public(cls: Class) -> Class:
    """``with_parameters`` for an exported class. Pickles name it ``dualsvm.<name>``, so its module may move."""
    cls.__module__ = "dualsvm"
    return with_parameters(cls)


@with_parameters
class Declared(BaseEstimator):
    """The base of the models and the searches, with the kernel and solver parameters that all of them take."""

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = DEFAULT_TOL
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1
    backend: str = "auto"
    backend_options: Mapping[str, Any] | None = None
    time_limit: float | None = None
    indefinite: str = "auto"

    _defaults: ClassVar[dict[str, Any]]

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """The parameters' names, cached for each class.

        scikit-learn would read the constructor's signature at every ``clone``, which takes a third as long as a small
        fit.
        """
        return list(_parameter_names(cls))

    def get_metadata_routing(self) -> Any:
        """scikit-learn's routing, with ``sensitive`` and ``groups`` requested wherever ``fit`` has a use for them."""
        routing = super().get_metadata_routing()
        for name, is_wanted in ("sensitive", True), ("groups", self._uses_groups()):
            # None means that ``fit`` has this argument, and that the user has set no request for it.
            if routing.fit.requests.get(name, False) is None:
                routing.fit.add_request(param=name, alias=is_wanted)
        return routing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = takes_kernel_matrix(self._parameters()["kernel"])
        tags.input_tags.sparse = True
        return tags

    def _uses_groups(self) -> bool:
        """Whether ``fit`` has a use for ``groups``, as the folds of a search or of ``probability=True`` may."""
        return False

    def _parameters(self) -> dict[str, Any]:
        """The declared parameters, read from the attributes.

        ``get_params`` would not do: it follows the constructor's signature, which a subclass may change.
        """
        return {name: getattr(self, name) for name in self._defaults}

    def __copy__(self) -> Self:
        """A shallow copy. The default would call ``__getstate__``, and so convert the fit to plain data and back."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


class View(Generic[Value]):
    """A fitted attribute, such as ``support_``, that shows the field of its name in ``decision_`` or ``record_``.

    ``holder`` names which of the two has the field, and ``shown`` turns the field into what the user sees. The model
    lacks the attribute while the field is None. Before a fit the view acts as an ordinary attribute, because a subclass
    may set ``classes_`` and the like before it calls our ``fit``.
    """

    def __init__(self, holder: str, shown: Callable[[Any], Value] = lambda field: field) -> None:
        self._holder, self._shown = holder, shown

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._field = name, name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Value:
        if model is None:
            return cast(Value, self)
        if self._holder not in vars(model) and self._name in vars(model):
            return cast(Value, vars(model)[self._name])
        if (value := getattr(getattr(model, self._holder), self._field, None)) is None:
            raise AttributeError(f"This model has no {self._name}, since it was stored without.")
        return self._shown(value)

    def __set__(self, model: Any, value: Value) -> None:
        state = vars(model)
        if self._holder in state:
            state[self._holder] = replace(state[self._holder], **{self._field: value})
        else:
            state[self._name] = value


def not_fitted(model: Any) -> NotFittedError:
    """The error for using ``model`` before ``fit``, with scikit-learn's message."""
    remedy = "Call 'fit' with appropriate arguments before using this estimator."
    return NotFittedError(f"This {type(model).__name__} instance is not fitted yet. {remedy}")
