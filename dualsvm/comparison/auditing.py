"""A certificate for a fitted model, whoever fitted it.

The model's quadratic programs are built again from its training data, and its coefficients are checked as their
solutions, by the duality gap and the constraints.
"""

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
from sklearn.utils.fixes import parse_version

from dualsvm._util import Floats, Ints, reporter
from dualsvm.comparison import answers
from dualsvm.comparison.document import Block, Paragraph, Table, plain_text, plain_values
from dualsvm.comparison.plan import check_fit_params
from dualsvm.comparison.wrappers import Fitted, innermost, own_estimator
from dualsvm.constraints import Convex
from dualsvm.data.options import FormatOptions, flag_of
from dualsvm.errors import BackendError, InfeasibleError, InputError, within
from dualsvm.estimators import BaseSVM, by_pair, check_parameters, checked_weights, input_errors
from dualsvm.estimators.side_constraints import as_list
from dualsvm.problem import validate
from dualsvm.problem.certificate.verdict import CONDITIONS, Certificate, rejudged
from dualsvm.selection.options import ModelOptions
from dualsvm.solve import distance
from dualsvm.steps import Problem, Program, Settings, Solution, build_problems, certify, solve
from dualsvm.storage.model import Model, widened


@dataclass(frozen=True)
class Audit(Certificate):
    """The certificate of a model's worst problem, and how far a model that fails is from optimal.

    Attributes:
        classes: For a classifier, that problem's two classes. The second is "the rest" in a one-vs-rest ``LinearSVC``.
        part: In a meta-estimator, which of its SVMs has that problem, such as "fold 2".
        problems: How many quadratic programs the model has, such as one for each pair of classes, over all its SVMs.
        failed: How many of them are not certified.
        inferred: The parameters that a LIBSVM model file lacks, with the values worked out from its coefficients.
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
        return plain_text(self.blocks())

    def blocks(self) -> list[Block]:
        verdict = f"Certified: optimal within {self.tol:g}." if self else f"Not certified: {self.reason}."
        rows, worst = [], self.part or (self.problems > 1) * " and ".join(map(repr, self.classes or ()))
        if worst:
            count = f"{self.failed} of {self.problems} fail; the worst, shown here, is {worst}"
            rows.append(("problems" if self.part or worst.endswith("'the rest'") else "class pairs", count))
        if found := [f"{name} = {value:.6g}" for name, value in self.inferred.items()]:
            rows.append(("inferred", ", ".join(found)))
        rows += [("primal", f"{self.primal:.10g}"), ("dual", f"{self.dual:.10g}"), ("gap", f"{self.gap:.1e}")]
        broken = [f"{CONDITIONS[key]}, by {by:.1e}" for key, by in self.violations.items() if by > self.tol]
        rows += [("broken", each) for each in broken] or [("violation", f"{self.violation:.1e}")]
        if self.optimum is not None:
            rows.append(("optimum", f"{self.optimum:.10g}"))
            rows.append(("distance", f"w is off by {self.w_distance:.2%}, and b by {self.b_distance:.3g}"))
        if self.no_optimum:
            rows.append(("optimum", self.no_optimum))
        return [Paragraph([verdict]), Table(("", ""), "wt", rows)]


AUDIT_TOL = 1e-2
"""The default relative gap that an audit allows. It is loose because LIBSVM stops early, at a gap of up to 1e-3."""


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
        model: A fitted SVM of scikit-learn's or dualsvm's, such as an SVC or a LinearSVC, or the path of a model file.
            It may be inside a Pipeline, a search, OneVsRestClassifier, OneVsOneClassifier or CalibratedClassifierCV.
            With ``alpha`` and ``b``, only its parameters are read, so it need not be fitted.
        X: The training rows.
        y: Their targets.
        sample_weight: The weights that training was given.
        tol: The relative gap, and the scaled breach of each condition, to allow.
        alpha: Dual variables to audit in place of the model's own, in the shape of ``alpha_``. They need ``b``.
        b: The intercept that goes with ``alpha``.
        w: The weights that go with ``alpha``, for a linear kernel. By default they follow from it.
        C: Takes the place of the model's own, as do ``nu``, ``epsilon`` and ``class_weight``. A LIBSVM model file has
            none of the four.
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
            found = _audit_one(part, given, [alpha, b, w], Settings(tol=tol, time_limit=time_limit))
        results.append(replace(found, part=place or None))
    if not results:
        raise InputError(f"This {type(model).__name__} holds no SVM, since each of its labels is constant.")
    problems, failed = sum(each.problems for each in results), sum(each.failed for each in results)
    return replace(max(results, key=lambda each: each.badness), problems=problems, failed=failed)


def _audit_one(fitted: Fitted, given: dict[str, Any], bare: list[Any], settings: Settings) -> Audit:
    """Audit one SVM that wraps no other.

    ``given`` has the parameters that override the model's. ``bare`` is the user's α, b and w, each of which may be
    None.
    """
    model, X, y, fit_params = fitted.model, fitted.X, fitted.y, fitted.fit_params
    template, inferred = _claimed_estimator(model, y, given), {}
    is_fitted = hasattr(model, "intercept_") and all(each is None for each in bare)
    has_term = any(isinstance(each, Convex) for each in as_list(getattr(template, "constraints", None)))
    if template.spec.is_linear or has_term or getattr(template, "regularizer", None) is not None:
        if not is_fitted:
            raise InputError(f"This {type(model).__name__} is audited from its coef_. Give it fitted.")
        problems = build_problems(template, X, y, **fit_params)
        found = answers.primal_answers(model, problems, settings)
        return _verdict(problems, found, settings, own_alpha=False)
    if bare[0] is not None and bare[1] is not None:
        problems = build_problems(template, X, y, **fit_params)
        return _verdict(problems, answers.bare_answers(problems, *bare), settings, own_alpha=True)
    if not is_fitted:
        raise InputError("Give a fitted model, or an estimator with both alpha= and b=.")
    model, rows, targets = _aligned(model, X, y)
    weight = checked_weights(fit_params["sample_weight"], rows.shape[0])
    support = answers.support_rows(model, rows, targets, weight)
    if answers.is_from_libsvm_file(model):
        inferred, X = infer_parameters(model, given, targets, support, len(weight)), rows
    problems = build_problems(template.set_params(**inferred), X, y, **fit_params)
    result = _verdict(problems, answers.answers_of_model(model, support, problems), settings, own_alpha=True)
    # With class weights, each class has its own bound and the inferred C may be wrong. A failure then proves nothing.
    if "C" in inferred and not result.certified and not bound_is_in_every_class(model):
        raise not_inferable("C")
    return replace(result, inferred=inferred)


def audit_file(model: Model, source: str, options: FormatOptions, **arguments: Any) -> Audit:
    """Audit a model file's model on its training file ``source``, which is encoded and scaled as in training.

    ``arguments`` are those of ``audit``, but ``class_weight`` is the command line's text, and ``weights`` is the name
    of the file's column of sample weights.
    """
    column, estimator = arguments.pop("weights") or model.weights, model.estimator
    rows = model.read(source, options, keep=[column] if column else [])
    used = np.arange(rows.X.shape[0]) if model.positions is None else model.positions
    if used.max() >= rows.X.shape[0] or not (model.task == "none" or np.isin(used, rows.labelled).all()):
        causes = " ".join(rows.warnings)
        raise InputError(f"{source} lacks some training rows or targets. Give the training file. {causes}")
    X, y = rows.X[used], None if rows.y is None else rows.y[np.searchsorted(rows.labelled, used)]
    # A model from a LIBSVM file does not know features past the last that a support vector uses. ``rows.unseen`` holds
    # those, and training saw them.
    if model.is_foreign and rows.unseen is not None:
        X = sparse.hstack([X, rows.unseen], format="csr")
    # The file's labels are text, and the model's may be True and False.
    if y is not None and y.dtype.kind == "U":
        own = {str(label): label for label in estimator.classes_}
        y = np.array([own.get(label, label) for label in y])
    with within(f"--weights {column}"), input_errors():
        texts = [np.char.replace(each, ",", ".")[used] for each in rows.kept.values()]
        weight = texts[0].astype(np.float64) if texts else None
    factors = ModelOptions(class_weight=arguments.pop("class_weight")).class_weights(() if y is None else y)
    return audit(estimator, X, y, weight, class_weight=factors, **arguments)


def _aligned(model: Any, X: Any, y: Any) -> tuple[Any, Any, Any]:
    """The model, X and y, with the data as checked arrays. A model from a LIBSVM file is widened to X's features."""
    with input_errors():
        if callable(model.kernel):
            X = X if hasattr(X, "shape") else np.fromiter(X, dtype=object)
        else:
            X = check_array(X, accept_sparse="csr", dtype=np.float64)
        if has_target := is_classifier(model) or is_regressor(model):
            y = column_or_1d(y)
            check_consistent_length(X, y)
    if answers.is_from_libsvm_file(model) and X.shape[1] > model.n_features_in_:
        model = widened(model, X.shape[1])
    if not callable(model.kernel) and X.shape[1] != model.n_features_in_:
        raise answers.other_data(f"{model.n_features_in_:,} features", f"{X.shape[1]:,}")
    return model, X, y if has_target else None


def _verdict(problems: list[Problem], found: list[Solution], limits: Settings, own_alpha: bool) -> Audit:
    """The worst of the problems' certificates and, if it fails, its distance from the optimum.

    ``own_alpha`` says whether the α in ``found`` is the model's. If not, dualsvm solved for it, and the model's w is
    not required to equal Σ α y x.
    """
    judged = []
    for problem, reported in zip(problems, found, strict=True):
        validate(problem.program)
        answer = problem.in_program(reported)
        judged.append((_certified(problem.program, answer, limits.tol, own_alpha), problem, answer))
    certificate, problem, answer = max(judged, key=lambda each: each[0].badness)
    program, failed = problem.program, sum(not each[0].certified for each in judged)
    result = Audit(**vars(certificate), classes=problem.classes, problems=len(problems), failed=failed)
    if result.certified or not math.isfinite(result.primal):
        return result
    try:
        best = solve(program, Settings(time_limit=limits.time_limit, progress=reporter(False)))
    except (InfeasibleError, BackendError) as error:
        return replace(result, no_optimum=str(error))
    if not best.certificate.certified:
        return replace(result, no_optimum="It was not found within the time limit.")
    answer = replace(answer, w=program.weights(answer.alpha)) if answer.w is None else answer
    b, best_b = (problem.w_and_b(each)[1] for each in (answer, best.solution))
    # ``slack`` is the range of the optimal b, relative to the solution's b. Crammer–Singer keeps its intercepts in w.
    slack = np.subtract(best.b_range or best.solution.b, best.solution.b) * (not problem.joint_classes)
    w_off = distance(program, answer, best.solution).w
    b_off = float(max(best_b + slack.min() - b, b - best_b - slack.max(), 0.0))
    return replace(result, optimum=best.certificate.dual, w_distance=w_off, b_distance=b_off)


def _certified(program: Program, answer: Solution, tol: float, own_alpha: bool) -> Certificate:
    """The certificate of ``answer``, with a second chance for a soft-margin classifier with the hinge loss.

    If such a model fails, its primal value is taken at the best t × (w, b), for t from 1 to 1 + tol. LIBSVM leaves
    margins short by up to 1e-3, which a large C multiplies. The factor t makes that up, and changes no prediction.
    """
    first = certify(program, answer, tol)
    scale = first.absolute_gap / first.gap if first.gap else math.inf
    if not (own_alpha or program.l1) and math.isfinite(scale):
        violations = {name: size for name, size in first.violations.items() if name != "weights"}
        first = rejudged(replace(first, violations=violations), first.dual + first.absolute_gap, scale)
    is_hinge = not program.is_extended and (program.p == -1).all() and np.isfinite(program.u).all()
    if first.certified or not is_hinge or not math.isfinite(first.primal):
        return first
    scores = program.scores(answer.alpha, answer.w)
    margins = program.reduced_gradient(scores, answer.multipliers) + 1
    squared_norm = float((program.sign * answer.alpha) @ scores if answer.w is None else answer.w @ answer.w)
    factors = 1 + tol * np.geomspace(1e-3, 1, 30)
    losses = {t: float(program.u @ np.maximum(1 - t * margins, 0)) for t in factors}
    primal, factor = min((t * t * squared_norm / 2 + loss, t) for t, loss in losses.items())
    moved = (factor - 1) * math.sqrt(abs(squared_norm))
    scale = min(max(primal, abs(first.dual)), scale)
    second = rejudged(first, primal, scale, moved)
    return second if second.certified else first


def _claimed_estimator(model: Any, y: Any, given: dict[str, Any]) -> Any:
    """An unfitted estimator of dualsvm's that poses the model's problem, with ``given`` overriding its parameters."""
    template, weights = own_estimator(model), None
    # scikit-learn's gamma="scale" and class_weight="balanced" ignore the rows' weights, and dualsvm's do not. So the
    # numbers that scikit-learn used are copied from the fitted model, or computed again as it does.
    if hasattr(model, "intercept_") and not (isinstance(model, BaseSVM) or template.spec.is_linear):
        template.gamma = float(model._gamma)
        weights = model.class_weight_ if isinstance(model, svm.SVC) else None
    elif isinstance(model, svm.LinearSVC) and model.class_weight == "balanced" and hasattr(model, "classes_"):
        is_old = parse_version(sklearn.__version__) < parse_version("1.7")  # From 1.7, it uses sample_weight.
        weights = compute_class_weight("balanced", classes=model.classes_, y=np.ravel(y)) if is_old else None
    if weights is not None:
        template.class_weight = dict(zip(model.classes_.tolist(), weights, strict=True))
    if foreign := [name for name in given if name not in template.get_params()]:
        raise InputError(f"{type(model).__name__} has no use for {flag_of(foreign[0])}. Leave it out.")
    return template.set_params(**given)


def infer_parameters(model: Any, given: dict[str, Any], y: Any, support: Ints, count: int) -> dict[str, Any]:
    """The C, ν and ε of a model from a LIBSVM file, computed from its coefficients unless they are in ``given``.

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
            # A free support vector lies on the tube's edge, so its absolute error is ε.
            free = (sizes[0] > 0) & (sizes[0] < C * (1 - 1e-6))
            vectors, targets = model.support_vectors_[free], y[support[free]]
            value = float(np.median(np.abs(model.predict(vectors) - targets))) if free.any() else None
        elif model.spec.task == "classes":
            value = _nu_of_classifier(model, y)
        else:
            # The one-class SVM and ν-SVR have Σ |coefficient| = C × ν × the number of rows, where the former has C = 1.
            value = sizes.sum() / (C * count)
        if value is None or (name == "nu" and not 0 < value < 1 + 1e-6):
            raise not_inferable(name)
        found[name] = min(float(f"{value:.12g}"), 1.0 if name == "nu" else np.inf)
    return found


def bound_is_in_every_class(model: Any) -> bool:
    """Whether each class has a coefficient as large as the model's largest. If so, class weights did not vary C."""
    sizes = np.abs(model.decision_.dual_coef).max(axis=0)
    owners = np.repeat(np.arange(len(model.n_support_)), model.n_support_)
    return len(set(owners[sizes == sizes.max()])) == len(model.n_support_)


def not_inferable(name: str) -> InputError:
    weights = ", and --class-weight if it had -w" if name == "C" else ""
    cause = f"A LIBSVM model file does not hold {name}, and this one's coefficients do not settle it."
    return InputError(f"{cause} Give {flag_of(name)} as it was in training{weights}.")


def _shared_bound(sizes: Floats) -> float | None:
    """The largest coefficient, if several equal it exactly. Free coefficients would not, so it is the bound C."""
    return float(sizes.max()) if np.count_nonzero(sizes == sizes.max(initial=0)) > 1 and sizes.any() else None


def _nu_of_classifier(model: Any, labels: Any) -> float | None:
    """ν-SVC's ν, or None if no pair of classes has coefficients at their upper bound.

    Divided by that bound, a pair's absolute coefficients sum to ν × the pair's number of rows.
    """
    rows = np.array([np.count_nonzero(labels == label) for label in model.classes_])
    totals = np.add.outer(rows, rows)[np.triu_indices(len(rows), 1)]
    coefficients = by_pair(model.decision_.dual_coef, model.n_support_)
    pairs = np.split(np.abs(coefficients.data), coefficients.indptr[1:-1])
    sums = [(sizes.sum(), _shared_bound(sizes), total) for sizes, total in zip(pairs, totals, strict=True)]
    return min((mass / bound / total for mass, bound, total in sums if bound), default=None)
