"""scikit-learn's fitted attributes and our own, as views of the two values that a fit leaves."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.declarations import View, require_fitted
from dualsvm.estimators.record import FitRecord
from dualsvm.estimators.typed_bases import BaseEstimator
from dualsvm.matrices import dense
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels.functions import as_given
from dualsvm.solve.result import Attempt

_NOT_DISPLAYED = {"alpha_", "attempts_", "certificate_", "certificates_", "decision_", "record_"}


class FittedAttributes:
    """What every fitted model shows. The annotations without a value are for type checkers."""

    decision_: DecisionFunction
    record_: FitRecord | None
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    intercept_ = View[Floats]("decision_")
    n_support_ = View[Ints]("decision_")
    support_ = View[Ints]("decision_")
    support_vectors_ = View[Matrix]("decision_", shown=lambda rows: in_sparse_interface(as_given(rows)))
    attempts_ = View[Sequence[Attempt]]("record_")
    backend_ = View[str]("record_")
    certificate_ = View[Certificate]("record_")
    fit_status_ = View[int]("record_")
    n_iter_ = View[Any]("record_")
    shadow_prices_ = View[list[Any]]("record_")
    shape_fit_ = View[tuple[int, ...]]("record_")
    unrefined_ = View[str | None]("record_", may_be_none=True)

    @property
    def certificates_(self) -> list[Certificate]:
        """A certificate for each problem, in the order of ``intercept_``."""
        if (record := require_fitted(self)["record_"]) is None:
            raise AttributeError("This model has no certificates_, since it was stored without.")
        return list(record.certificates)

    @property
    def alpha_(self) -> Floats:
        """The canonical α, exactly 0 or its bound where it is at one.

        The shape is (n_samples,) for two classes or one, (2, n_samples) for regression and
        (n_pairs, n_samples) for more classes.
        """
        alpha = dense(require_fitted(self)["record_"].alpha)
        return alpha[0] if len(alpha) == 1 else alpha

    @property
    def dual_coef_(self) -> Matrix:
        """The support vectors' coefficients, in scikit-learn's layout."""
        decision = require_fitted(self)["decision_"]
        return as_sparse(decision.dual_coef) if decision.sparse else decision.dual_coef

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. Only a linear kernel has them, and they are read-only."""
        decision = require_fitted(self)["decision_"]
        if not decision.kernel.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if decision.sparse:
            coef = as_sparse(decision.implied_weights() if decision.coef is None else decision.coef)
            coef.data.flags.writeable = False
        else:
            coef = decision.weights.view()
            coef.flags.writeable = False
        return coef

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """The notebook's table, with the proof. scikit-learn would read every attribute, and some can be huge."""
        every = {*dir(type(self)), *vars(self)} - _NOT_DISPLAYED
        names = {name for name in every if name.endswith("_") and not name.startswith("_")}
        if self.decision_.coef is None:
            names.discard("coef_")
        shown = SimpleNamespace(**{name: getattr(self, name) for name in names if hasattr(self, name)})
        table = cast(Any, BaseEstimator)._get_fitted_attr_html(shown, doc_link)
        for name in ("certified", "gap", "primal", "dual") if self.record_ else ():
            value = getattr(self.certificate_, name)
            table[f"certificate_.{name}"] = {"type_name": type(value).__name__, "value": value}
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return "decision_" in vars(self)


def as_sparse(X: Matrix) -> Matrix:
    """``X`` as the kind of CSR that scikit-learn's ``sparse_interface`` setting asks for."""
    return (sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix)(X)


def in_sparse_interface(X: Matrix) -> Matrix:
    return as_sparse(X) if sparse.issparse(X) else X
