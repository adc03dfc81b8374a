"""How an estimator declares its parameters and its fitted attributes, in the form that scikit-learn expects."""

from collections.abc import Callable
from dataclasses import Field, field, make_dataclass, replace
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, dataclass_transform

from sklearn.utils.validation import check_is_fitted

Class = TypeVar("Class", bound=type[Any])
Value = TypeVar("Value")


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
    parameters = [
        (name, hint, field(default=getattr(cls, name), kw_only=options.kw_only is not False))
        for name, (hint, options) in every.items()
        if options.init
    ]
    cls.__init__ = vars(make_dataclass(cls.__name__, parameters, kw_only=True))["__init__"]
    return cls


class View(Generic[Value]):
    """A fitted attribute, such as ``intercept_``, that shows the field of its name in ``decision_`` or ``record_``.

    The model lacks the attribute while the field is None, unless it ``may_be_none``. ``shown`` turns the field into
    what the user sees.
    """

    def __init__(
        self, holder: str, may_be_none: bool = False, shown: Callable[[Any], Value] = lambda field: field
    ) -> None:
        self._holder, self._may_be_none, self._shown = holder, may_be_none, shown

    def __set_name__(self, owner: type, name: str) -> None:
        self._field = name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Value:
        if model is None:
            return cast(Value, self)
        holder = require_fitted(model)[self._holder]
        if holder is None or ((value := getattr(holder, self._field)) is None and not self._may_be_none):
            raise AttributeError(f"This model has no {self._field}_, since it was stored without.")
        return self._shown(value)

    def __set__(self, model: Any, value: Value) -> None:
        setattr(model, self._holder, replace(require_fitted(model)[self._holder], **{self._field: value}))


def require_fitted(model: Any) -> dict[str, Any]:
    """The model's attributes. scikit-learn's own check is slow, so it is called only to raise its error."""
    if not model.__sklearn_is_fitted__():
        check_is_fitted(model)
    attributes: dict[str, Any] = vars(model)
    return attributes


# scikit-learn's base classes, as type checkers should see them.
#
# scikit-learn ships no types, and mypy lets a class with an untyped base take any keyword and have any attribute.
# So mypy alone, which takes ``MYPY`` for true, gets stand-ins. Pyright reads scikit-learn's source.

# mypy: disable-error-code="empty-body"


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
