"""A certificate for a fitted model, whoever fitted it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.progress import reporter
from dualsvm.comparison.answers import (
    answers_of_model,
    bare_answers,
    is_from_libsvm_file,
    primal_answers,
    support_rows,
)
from dualsvm.comparison.document import Paragraph, Table, plain_text, plain_values
from dualsvm.comparison.plan import check_fit_params, within
from dualsvm.comparison.wrappers import Fitted, innermost, own_estimator
from dualsvm.constraints import Convex
from dualsvm.data.options import FormatOptions, flag_of
from dualsvm.data.sources import Source
from dualsvm.errors import BackendError, InfeasibleError, InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.options import ModelOptions
from dualsvm.estimators.pairs import by_pair
from dualsvm.estimators.sides import listed
from dualsvm.estimators.training import checked_weights
from dualsvm.estimators.validation import check_parameters, input_errors
from dualsvm.problem.certificate.verdict import CONDITIONS, Certificate, judge
from dualsvm.problem.validation import validate
from dualsvm.solve.distance import distance
from dualsvm.steps import Problem, Program, Settings, Solution, build_problems, certify, solve
from dualsvm.storage.model import Model, widened


@dataclass(frozen=True)
class Audit(Certificate):
    """The certificate of a model's worst problem, and how far a model that fails is from optimal.

    Attributes:
        classes: For a classifier, that problem's two classes.
        part: In a meta-estimator, which of its SVMs has that problem, such as "fold 2".
        problems: How many problems the model has: one for each pair of classes.
        failed: How many of them are not certified.
        inferred: The parameters that a LIBSVM model file lacks and its coefficients gave.
        optimum: If the model fails, the certified optimal objective.
        w_distance: The distance from w to the optimal w, relative to the longer of the two.
        b_distance: The distance from b to the nearest optimal b.
        no_optimum: Why a model that fails has no ``optimum``.
    """

    classes: tuple[Any, Any] | None = None
    problems: int = 1
    failed: int = 0
    inferred: dict[str, float] = field(default_factory=dict)
    optimum: float | None = None
    w_distance: float | None = None
    b_distance: float | None = None
    no_optimum: str | None = None
    part: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {"format": 1, **plain_values(super().to_dict())}

    def __str__(self) -> str:
        verdict = (
            f"Certified: optimal within {self.tol:g}." if self.certified else f"Not certified: {self.reason}."
        )
        rows = []
        if self.part:
            rows.append(
                ("problems", f"{self.failed} of {self.problems} fail; the worst, shown here, is {self.part}")
            )
        elif self.problems > 1 and self.classes:
            pair = " and ".join(map(repr, self.classes))
            rows.append(
                ("class pairs", f"{self.failed} of {self.problems} fail; the worst, shown here, is {pair}")
            )
        if found := [f"{name} = {value:.6g}" for name, value in self.inferred.items()]:
            rows.append(("inferred", ", ".join(found)))
        rows += [("primal", f"{self.primal:.10g}"), ("dual", f"{self.dual:.10g}"), ("gap", f"{self.gap:.1e}")]
        broken = [(CONDITIONS[name], size) for name, size in self.violations.items() if size > self.tol]
        rows += [("broken", f"{condition}, by {size:.1e}") for condition, size in broken]
        if not broken:
            rows.append(("violation", f"{self.violation:.1e}"))
        if self.optimum is not None:
            rows.append(("optimum", f"{self.optimum:.10g}"))
            rows.append(("distance", f"w is off by {self.w_distance:.2%}, and b by {self.b_distance:.3g}"))
        if self.no_optimum:
            rows.append(("optimum", self.no_optimum))
        return plain_text([Paragraph([verdict]), Table(("", ""), "wt", rows)])


AUDIT_TOL = 1e-2
"""LIBSVM stops early, and its usual gap reaches 1e-3."""


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    tol: float = AUDIT_TOL,
    alpha: Any = None,
    b: Any = None,
    w: Any = None,
    C: float | None = None,
    nu: float | None = None,
    epsilon: float | None = None,
    class_weight: Any = None,
    time_limit: float | None = 60,
    **fit_params: Any,
) -> Audit:
    """Certify a model against its training data, whoever fitted it.

    Args:
        model: A fitted SVM of scikit-learn's or dualsvm's, such as an SVC or a LinearSVC, or the path of a
            model file. It may be inside a Pipeline, a search, OneVsRestClassifier, OneVsOneClassifier or
            CalibratedClassifierCV. With ``alpha``, it only names the problem.
        X: The training rows.
        y: Their targets.
        sample_weight: The weights that training was given.
        tol: The relative gap, and the scaled breach of each condition, to allow.
        alpha: A bare answer, in the shape of ``alpha_``.
        b: Its intercept.
        w: Its weights, for a linear kernel. By default they follow from ``alpha``.
        C: Takes the place of the model's own, as do ``nu``, ``epsilon`` and ``class_weight``. A LIBSVM model
            file has none of the four.
        time_limit: Seconds to spend on finding the optimum, which is done for a model that fails or has no α.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.
    """
    check_fit_params("audit", fit_params)
    check_parameters({"tol": tol, "time_limit": time_limit})
    named = {"C": C, "nu": nu, "epsilon": epsilon, "class_weight": class_weight}
    check_parameters(given := {name: value for name, value in named.items() if value is not None})
    results = []
    for part in innermost(Fitted(model, X, y, {"sample_weight": sample_weight, **fit_params})):
        with within(place := ", ".join(part.place)):
            results.append(
                replace(_audit_one(part, given, (alpha, b, w), tol, time_limit), part=place or None)
            )
    if not results:
        raise InputError(f"This {type(model).__name__} holds no SVM, since each of its labels is constant.")
    problems, failed = sum(each.problems for each in results), sum(each.failed for each in results)
    return replace(max(results, key=lambda each: each.badness), problems=problems, failed=failed)


def _audit_one(
    fitted: Fitted, given: dict[str, Any], bare: tuple[Any, Any, Any], tol: float, time_limit: float | None
) -> Audit:
    model, X, y, fit_params, (alpha, b, w) = fitted.model, fitted.X, fitted.y, dict(fitted.fit_params), bare
    sample_weight = fit_params.pop("sample_weight")
    template, found = claimed_estimator(model, given), {}
    if template.spec.is_linear or _has_convex_term(template):
        if any(each is not None for each in bare) or not is_fitted(model):
            raise InputError(
                f"This {type(model).__name__} is audited from its coef_ and intercept_. Give it fitted."
            )
        if _balances_by_count(model) and "class_weight" not in given:
            weights = compute_class_weight("balanced", classes=model.classes_, y=np.ravel(y))
            template.class_weight = dict(zip(model.classes_.tolist(), weights, strict=True))
        problems = build_problems(template, X, y, sample_weight, **fit_params)
        return _verdict(
            problems, primal_answers(model, problems, tol, time_limit), tol, time_limit, own_alpha=False
        )
    if alpha is not None and b is not None:
        problems = build_problems(template, X, y, sample_weight, **fit_params)
        return _verdict(problems, bare_answers(problems, alpha, b, w), tol, time_limit)
    if alpha is not None or b is not None or w is not None or not is_fitted(model):
        raise InputError("Give a fitted model, or an estimator with both alpha= and b=.")
    model, rows, targets = _aligned(model, X, y)
    support = support_rows(model, rows, targets, checked_weights(sample_weight, rows.shape[0]))
    if is_from_libsvm_file(model):
        found, X = infer_parameters(model, given, targets, support, rows.shape[0]), rows
    problems = build_problems(template.set_params(**found), X, y, sample_weight, **fit_params)
    result = _verdict(problems, answers_of_model(model, support, problems), tol, time_limit)
    if "C" in found and not result.certified and not bound_is_in_every_class(model):
        raise not_inferable("C")
    return replace(result, inferred=found)


def _has_convex_term(model: Any) -> bool:
    is_convex = any(isinstance(each, Convex) for each in listed(getattr(model, "constraints", None)))
    return is_convex or getattr(model, "regularizer", None) is not None


def _balances_by_count(model: Any) -> bool:
    """Before version 1.7, scikit-learn's LinearSVC balanced the classes by their rows, whatever their weights."""
    is_old = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 7)
    return is_old and isinstance(model, svm.LinearSVC) and model.class_weight == "balanced"


def audit_file(
    model: Model, source: Source, options: FormatOptions, class_weight: str | None = None, **arguments: Any
) -> Audit:
    """Audit a model on its raw training file. ``class_weight`` is as the command line writes it."""
    rows, estimator = model.read(source, options), model.estimator
    used = np.arange(rows.X.shape[0]) if model.positions is None else model.positions
    if used.max() >= rows.X.shape[0] or not (model.task == "none" or np.isin(used, rows.labelled).all()):
        causes = " ".join(rows.warnings)
        raise InputError(
            f"{source} lacks some training rows or their targets. Give the training file. {causes}"
        )
    X, y = rows.X[used], None if rows.y is None else rows.y[np.searchsorted(rows.labelled, used)]
    if model.is_foreign and rows.unseen is not None:
        X = sparse.hstack([X, rows.unseen], format="csr")
    if y is not None and y.dtype.kind == "U":  # The library's labels may be True and False.
        own = {str(label): label for label in estimator.classes_}
        y = np.array([own.get(label, label) for label in y])
    weights = ModelOptions(class_weight=class_weight).class_weights(() if y is None else y)
    return audit(estimator, X, y, class_weight=weights, **arguments)


def _aligned(model: Any, X: Any, y: Any) -> tuple[Any, Any, Any]:
    """The model and its data as arrays, of one width."""
    with input_errors():
        if callable(model.kernel):
            X = X if hasattr(X, "shape") else np.fromiter(X, dtype=object)
        else:
            X = check_array(X, accept_sparse="csr", dtype=np.float64)
        if has_target := is_classifier(model) or is_regressor(model):
            y = column_or_1d(y)
            check_consistent_length(X, y)
    if is_from_libsvm_file(model) and X.shape[1] > model.n_features_in_:
        model = widened(model, X.shape[1])
    if not callable(model.kernel) and X.shape[1] != model.n_features_in_:
        raise InputError(
            f"The model has {model.n_features_in_:,} features, and the data {X.shape[1]:,}. Give the training data."
        )
    return model, X, y if has_target else None


def _verdict(
    problems: list[Problem],
    answers: list[Solution],
    tol: float,
    time_limit: float | None,
    own_alpha: bool = True,
) -> Audit:
    """The worst of the problems' certificates and, if it fails, its distance from the optimum.

    Without ``own_alpha``, α is dualsvm's and not the model's, so w = Zᵀα is no condition on the model.
    """
    for problem in problems:
        validate(problem.program)
    answers = [problem.in_program(answer) for problem, answer in zip(problems, answers, strict=True)]
    certificates = [
        _certified(each.program, answer, tol, own_alpha)
        for each, answer in zip(problems, answers, strict=True)
    ]
    worst = max(range(len(problems)), key=lambda place: certificates[place].badness)
    program, answer = problems[worst].program, answers[worst]
    failed = sum(not certificate.certified for certificate in certificates)
    result = Audit(
        **vars(certificates[worst]), classes=problems[worst].classes, problems=len(problems), failed=failed
    )
    if result.certified or not math.isfinite(result.primal):
        return result
    try:
        best = solve(program, Settings(time_limit=time_limit, progress=reporter(False)))
    except (InfeasibleError, BackendError) as error:
        return replace(result, no_optimum=str(error))
    if not best.certificate.certified:
        return replace(result, no_optimum="It was not found within the time limit.")
    if answer.w is None:
        answer = replace(answer, w=program.weights(answer.alpha))
    b, best_b = (problems[worst].w_and_b(each)[1] for each in (answer, best.solution))
    has_range = best.b_range and len(program.d) and not problems[worst].joint_classes
    low, high = np.add(best.b_range, best_b - best.solution.b) if has_range else (best_b, best_b)
    return replace(
        result,
        optimum=best.certificate.dual,
        w_distance=distance(program, answer, best.solution).w,
        b_distance=float(max(low - b, b - high, 0.0)),
    )


def _certified(program: Program, answer: Solution, tol: float, own_alpha: bool) -> Certificate:
    """The certificate, with a classifier's primal value taken at the best (w, b) × t for t up to 1 + tol.

    LIBSVM leaves margins short by up to 1e-3, which a large C multiplies. The factor changes no prediction.
    """
    first = certify(program, answer, tol)
    if not (own_alpha or program.l1) and first.gap and "weights" in first.violations:
        violations = {name: size for name, size in first.violations.items() if name != "weights"}
        first = judge(
            first.dual + first.absolute_gap,
            first.dual,
            first.absolute_gap / first.gap,
            first.rounding,
            violations,
            tol,
        )
    if (
        first.certified
        or program.is_extended
        or not (program.p == -1).all()
        or not np.isfinite([first.primal, *program.u]).all()
    ):
        return first
    scores = program.scores(answer.alpha, answer.w)
    margins = program.reduced_gradient(scores, answer.multipliers) + 1
    squared_norm = float((program.sign * answer.alpha) @ scores if answer.w is None else answer.w @ answer.w)
    primal, factor = min(
        (t * t * squared_norm / 2 + float(program.u @ np.maximum(1 - t * margins, 0)), t)
        for t in 1 + tol * np.geomspace(1e-3, 1, 30)
    )
    moved = (factor - 1) * math.sqrt(abs(squared_norm))
    scale = min(max(primal, abs(first.dual)), first.absolute_gap / first.gap if first.gap else math.inf)
    second = judge(primal, first.dual, scale, first.rounding, first.violations, tol, moved)
    return second if second.certified else first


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
