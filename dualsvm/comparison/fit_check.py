"""The estimator's own fit, held against the backends' answer.

The backends of a comparison get one program each. A fit chooses its backend, solves all class pairs together and
assembles a model, so it can be wrong where they are right. It is read back from the model's public attributes.
"""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from dualsvm.comparison.answers import weights_and_intercepts
from dualsvm.comparison.isolation import Watch
from dualsvm.comparison.plan import Study
from dualsvm.comparison.solving import Outcome, conflict, seconds_until_killed
from dualsvm.errors import InputError, UnavailableError
from dualsvm.estimators.pairs import by_pair, reported_sign
from dualsvm.estimators.problems import Problem
from dualsvm.matrices import dense
from dualsvm.problem.program import Solution
from dualsvm.solve.distance import Distance, distance
from dualsvm.solve.result import Result
from dualsvm.solve.route import solve_program
from dualsvm.solve.settings import Settings


@dataclass(frozen=True)
class FitCheck:
    """How the estimator's own fit did on one problem.

    Attributes:
        backend: The backend that the fit used, or None if it gave no model.
        certified: Whether the model says that it is certified.
        matches: Whether it has the backends' answer. None if there was nothing to compare.
        message: The same as a clause, with the distance or the error.
        distance: How far it is from that answer.
        unfinished: Whether the time limit or Ctrl-C came first.
    """

    backend: str | None
    certified: bool
    matches: bool | None
    message: str
    distance: Distance | None = None
    unfinished: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {"backend": self.backend, "certified": self.certified, "matches": self.matches}


def fit_outcomes(
    study: Study, problems: Sequence[Problem], settings: Settings, watch: Watch
) -> list[Outcome]:
    """Fit a copy of the estimator, and give its answer to each problem as ``final``. Only Ctrl-C is raised.

    The status is ``ok`` if there is an answer, and ``infeasible`` if the fit refused the data.
    """
    limit, began = settings.time_limit and settings.time_limit * len(problems), time.perf_counter()
    blank, results = Outcome("fit", None, "failed"), list[Result]()
    watch(seconds_until_killed(limit))
    try:
        if study.program is not None:
            found = solve_program(study.program, Settings(tol=settings.tol, time_limit=limit))
            results = [replace(found, refinement=None)]
        else:
            results = _results_of(_fitted(study, settings.tol, limit), problems)
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        blank = replace(blank, reason=f"it raised {type(error).__name__}: {str(error).removesuffix('.')}")
        if isinstance(error, InputError | UnavailableError):
            blank = replace(blank, status="infeasible" if isinstance(error, InputError) else "unavailable")
    watch(math.inf)
    is_finished = results and all(each.certificate.certified and each.refined for each in results)
    if not is_finished and time.perf_counter() - began >= (limit or math.inf):
        reason = f"it had not finished at the time limit of {limit:g} s; raise --time-limit"
        blank, results = replace(blank, status="timed out", reason=reason), []
    return [replace(blank, status="ok", final=each) for each in results] or [blank] * len(problems)


def _fitted(study: Study, tol: float, time_limit: float | None) -> Any:
    model = clone(study.estimator)
    changes = {"tol": tol, "time_limit": time_limit, "probability": False, "n_jobs": None, "verbose": False}
    model.set_params(**{name: value for name, value in changes.items() if name in model.get_params()})
    with warnings.catch_warnings(action="ignore"):  # The report says whether the fit is certified.
        return model.fit(study.X, study.y, **{k: v for k, v in study.fit_params.items() if v is not None})


def _results_of(model: Any, problems: Sequence[Problem]) -> list[Result]:
    """For each problem: the α of its rows, b as the only multiplier, and w, all in the program's sign and scale."""
    if problems[0].joint_classes:  # The model does not keep Crammer and Singer's own α.
        solution = Solution(np.zeros(0), np.zeros(1), weights_and_intercepts(model, problems)[0][0])
        return [Result(solution, model.certificate_, model.backend_, unrefined=model.unrefined_)]
    alphas = np.reshape(model.alpha_, (len(problems), -1, problems[0].n_samples))
    factors = np.full(len(problems), reported_sign(len(problems)))
    if model.spec.name == "nu-svc":  # Its coefficients are α divided by the margin ρ.
        factors *= alphas.sum(axis=(1, 2)) / abs(by_pair(dense(model.dual_coef_), model.n_support_)).sum(
            axis=1
        )
    weights = factors[:, None] * dense(model.coef_) if problems[0].program.linear else [None] * len(problems)
    intercepts = factors * model.intercept_
    return [
        Result(
            Solution(alpha[:, problem.rows].ravel(), np.array([b]), w),
            certificate,
            model.backend_,
            unrefined=model.unrefined_,
        )
        for problem, alpha, b, w, certificate in zip(
            problems, alphas, intercepts, weights, model.certificates_, strict=True
        )
    ]


def _completed(problem: Problem, own: Solution, reference: Outcome) -> Solution:
    """A model's answer in the program's variables. What no model keeps is taken from ``reference``.

    That is the multipliers of side constraints, and the difference between a ν model's two multipliers.
    """
    assert reference.final is not None
    like, b, w = problem.reported(reference.final.solution), own.b, own.w
    if problem.joint_classes:
        return replace(like, w=w)
    if (scaling := problem.program.intercept_scaling) and w is not None:
        w = np.append(w, b / scaling)
    # Past a pair's largest feasible ν, every b on a half-line is optimal, and ν-SVC does not take its end.
    if len(like.multipliers) == 2 and reference.b_range and np.isinf(reference.b_range).any():
        low, high = np.add(reference.b_range, like.b - reference.final.solution.b)
        b = like.b if low <= b <= high else b
    alpha = np.concatenate([own.alpha, like.alpha[len(own.alpha) :]])
    return problem.in_program(Solution(alpha, like.multipliers + (b - like.b), w))


def check_fit(
    study: Study, problem: Problem, fit: Outcome, reference: Outcome | None, match_tol: float
) -> FitCheck:
    """Hold one of ``fit_outcomes`` against the best of the backends' refined answers, if there is any."""
    if (found := fit.final) is None:
        matches = False if fit.wrong and reference else None
        return FitCheck(
            None, False, matches, str(fit.reason), unfinished=fit.status == "timed out" or fit.interrupted
        )
    certified = found.certificate.certified
    said = f"{found.backend}, {'certified' if certified else f'not certified ({found.certificate.reason})'}"
    if reference is None or reference.final is None:
        return FitCheck(
            found.backend, certified, None, f"{said}; no backend has an answer to hold it against"
        )
    if study.program is None:
        found = replace(found, solution=_completed(problem, found.solution, reference))
    apart = distance(problem.program, found.solution, reference.final.solution)
    matches = not conflict(problem.program, found, reference.final, [reference.condition], match_tol)
    if matches:
        said += f", and it matches {reference.backend} within {max(apart.worst, match_tol):.1g}"
        said += " (unrefined)" * (apart.worst > match_tol and not found.refined)
    else:
        said += f", but it differs from {reference.backend}: α by {apart.alpha:.1e}, w by {apart.w:.1e}"
        said += f" and b by {apart.b:.1e}"
    return FitCheck(found.backend, certified, matches, said, apart)
