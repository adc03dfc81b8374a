"""How an estimator declares its parameters and its fitted attributes, in the form that scikit-learn expects."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from dataclasses import Field, field, make_dataclass, replace
from functools import cache
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.validation import takes_kernel_matrix

Class = TypeVar("Class", bound=type[Any])
Value = TypeVar("Value")

# scikit-learn's base classes, as type checkers should see them.
#
# scikit-learn ships no types, and mypy lets a class with an untyped base take any keyword and have any attribute.
# So mypy alone, which takes ``MYPY`` for true, gets stand-ins. Pyright reads scikit-learn's source.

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


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_parameters(cls: Class) -> Class:
    """Give ``cls`` a constructor whose keywords are its annotated defaults and those of its bases.

    As in a dataclass, ``field(init=False)`` fixes one, and ``field(kw_only=False)`` lets it be given by position.
    The class does not become a dataclass, since Dask would then copy and hash a model without its fit.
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


def public(cls: Class) -> Class:
    """Make pickles name ``cls`` as ``dualsvm.<name>``, so that they outlive a move of its module."""
    cls.__module__ = "dualsvm"
    return cls


class Declared(BaseEstimator):
    """An estimator whose parameters ``with_parameters`` declared."""

    _defaults: ClassVar[dict[str, Any]]

    def get_metadata_routing(self) -> Any:
        """scikit-learn's routing, with ``sensitive`` and ``groups`` requested wherever ``fit`` has a use for them."""
        routing = super().get_metadata_routing()
        for name, is_wanted in ("sensitive", True), ("groups", self._uses_groups()):
            # None means that ``fit`` takes it, and that the user has not chosen.
            if routing.fit.requests.get(name, False) is None:
                routing.fit.add_request(param=name, alias=is_wanted)
        return routing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = takes_kernel_matrix(self._parameters()["kernel"])
        tags.input_tags.sparse = True
        return tags

    def _uses_groups(self) -> bool:
        return False

    def _parameters(self) -> dict[str, Any]:
        """The declared parameters, read from the attributes.

        ``get_params`` would not do: it follows the constructor's signature, which a subclass may change.
        """
        return {name: getattr(self, name) for name in self._defaults}

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would read the signature at every ``get_params``, which takes as long as a small solve."""
        return list(_parameter_names(cast(type, cls), cls.__init__))

    def __copy__(self) -> Self:
        """The default would go through ``__getstate__``, and so convert the fit to plain data and back."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


@cache
def _parameter_names(cls: type, constructor: Any) -> tuple[str, ...]:
    """``constructor`` is part of the cache's key, for libraries that replace a class's ``__init__``."""
    return tuple(cast(Any, BaseEstimator)._get_param_names.__func__(cls))


class View(Generic[Value]):
    """A fitted attribute, such as ``support_``, that shows the field of its name in ``decision_`` or ``record_``.

    The model lacks the attribute while the field is None, and ``shown`` turns the field into what the user
    sees. Before a fit it is an ordinary attribute, because a subclass may set ``classes_`` and the like before it
    calls our ``fit``.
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
        require_fitted(model)
        if (value := getattr(getattr(model, self._holder), self._field, None)) is None:
            raise AttributeError(f"This model has no {self._name}, since it was stored without.")
        return self._shown(value)

    def __set__(self, model: Any, value: Value) -> None:
        state = vars(model)
        if self._holder in state:
            state[self._holder] = replace(state[self._holder], **{self._field: value})
        else:
            state[self._name] = value


def require_fitted(model: Any) -> dict[str, Any]:
    """The model's attributes. scikit-learn's own check is slow, so it is called only to raise its error."""
    attributes: dict[str, Any] = vars(model)
    if "decision_" not in attributes:
        check_is_fitted(model)
    return attributes
