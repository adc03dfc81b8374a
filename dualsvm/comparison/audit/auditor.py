"""A certificate for a model that dualsvm did not fit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from dualsvm._util.progress import reporter
from dualsvm.comparison.audit.answers import answers_of_model, bare_answers
from dualsvm.comparison.audit.linear import linear_answers
from dualsvm.comparison.audit.parameters import (
    bound_is_in_every_class,
    claimed_estimator,
    infer_parameters,
    is_fitted,
    not_inferable,
)
from dualsvm.comparison.audit.result import Audit
from dualsvm.comparison.audit.support import is_from_libsvm_file, support_rows
from dualsvm.comparison.audit.wrappers import Fitted, innermost
from dualsvm.comparison.plan import check_fit_params, within
from dualsvm.data.options import FormatOptions
from dualsvm.data.sources import Source
from dualsvm.errors import BackendError, InfeasibleError, InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.estimators.training import checked_weights
from dualsvm.estimators.validation import check_parameters, input_errors
from dualsvm.problem.certificate.verdict import judge
from dualsvm.problem.validation import validate
from dualsvm.solve.distance import distance
from dualsvm.steps import Certificate, Problem, Program, Settings, Solution, build_problems, certify, solve
from dualsvm.storage.model import Model, widened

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
    if template.spec.is_linear:
        if any(each is not None for each in bare) or not is_fitted(model):
            raise InputError(
                f"A {type(model).__name__} is audited from its coef_ and intercept_. Give it fitted."
            )
        problems = build_problems(template, X, y, sample_weight, **fit_params)
        return _verdict(problems, linear_answers(model, problems, tol, time_limit), tol, time_limit)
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


def _verdict(problems: list[Problem], answers: list[Solution], tol: float, time_limit: float | None) -> Audit:
    """The worst of the problems' certificates and, if it fails, its distance from the optimum."""
    for problem in problems:
        validate(problem.program)
    answers = [problem.in_program(answer) for problem, answer in zip(problems, answers, strict=True)]
    certificates = [
        _certified(each.program, answer, tol) for each, answer in zip(problems, answers, strict=True)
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
    b, best_b = (program.split_intercept(each.w, each.b)[1] for each in (answer, best.solution))
    low, high = best.b_range if best.b_range and not program.intercept_scaling else (best_b, best_b)
    return replace(
        result,
        optimum=best.certificate.dual,
        w_distance=distance(program, answer, best.solution).w,
        b_distance=float(max(low - b, b - high, 0.0)),
    )


def _certified(program: Program, answer: Solution, tol: float) -> Certificate:
    """The certificate, with a classifier's primal value taken at the best (w, b) × t for t up to 1 + tol.

    LIBSVM leaves margins short by up to 1e-3, which a large C multiplies. The factor changes no prediction.
    """
    first = certify(program, answer, tol)
    if first.certified or not (program.p == -1).all() or not np.isfinite([first.primal, *program.u]).all():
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
