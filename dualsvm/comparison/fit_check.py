"""The estimator's own fit, held against the backends' answer.

The backends of a comparison get one program each. A fit chooses its backend, solves all class pairs together and
assembles a model, so it can be wrong where they are right. It is read back from the model's public attributes.
"""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from dualsvm.comparison.answers import weights_and_intercepts
from dualsvm.comparison.isolation import Watch
from dualsvm.comparison.plan import Study
from dualsvm.comparison.solving import Outcome, Status, conflict, seconds_until_killed
from dualsvm.errors import InputError, UnavailableError
from dualsvm.estimators.pairs import by_pair, reported_sign
from dualsvm.estimators.problems import Problem
from dualsvm.matrices import dense
from dualsvm.problem.program import Solution
from dualsvm.solve.distance import distance
from dualsvm.solve.result import Result
from dualsvm.solve.route import solve_program
from dualsvm.solve.settings import Settings


class FitCheck(NamedTuple):
    """How the estimator's own fit did on one problem.

    Attributes:
        backend: The backend that the fit used, or None if it gave no model.
        certified: Whether the model says that it is certified.
        matches: Whether it has the backends' answer. None if there was nothing to compare.
        message: The same as a clause, with the distance or the error.
    """

    backend: str | None
    certified: bool
    matches: bool | None
    message: str


def fit_outcomes(study: Study, problems: list[Problem], settings: Settings, watch: Watch) -> list[Outcome]:
    """Fit a copy of the estimator, and give its answer to each problem as ``final``. Only Ctrl-C is raised.

    The status is ``ok`` if there is an answer, and ``infeasible`` if the fit refused the data.
    """
    limit, began = settings.time_limit and settings.time_limit * len(problems), time.perf_counter()
    blank, results = Outcome("fit", None, "failed"), list[Result]()
    changes = {"tol": settings.tol, "time_limit": limit, "probability": False, "n_jobs": None}
    watch(seconds_until_killed(limit))
    try:
        if study.program is not None:
            found = solve_program(study.program, Settings(tol=settings.tol, time_limit=limit))
            results = [replace(found, refinement=None)]
        else:
            model = clone(study.estimator)
            model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params()})
            with warnings.catch_warnings(action="ignore"):  # The report says whether the fit is certified.
                results = list(_results_of(model.fit(study.X, study.y, **study.fit_params), problems))
    except Exception as error:
        status: Status = "infeasible" if isinstance(error, InputError) else "failed"
        status = "unavailable" if isinstance(error, UnavailableError) else status
        blank = Outcome("fit", None, status, f"it raised {type(error).__name__}: {str(error).rstrip('.')}")
    watch(math.inf)
    is_finished = results and all(each.certificate.certified and each.refined for each in results)
    if limit and not is_finished and time.perf_counter() - began >= limit:
        blank, results = blank.timed_out(limit), []
    return [replace(blank, status="ok", final=each) for each in results] or [blank] * len(problems)


def _results_of(model: Any, problems: list[Problem]) -> Iterator[Result]:
    """For each problem: the α of its rows, b as the only multiplier, and w, all in the program's sign and scale."""
    count, linear = len(problems), problems[0].program.linear
    alphas, scales = np.reshape(model.alpha_, (count, -1, problems[0].n_samples)), np.ones(count)
    if model.spec.name == "nu-svc":  # Its coefficients are α divided by the margin ρ.
        coefficients = by_pair(dense(model.dual_coef_), model.n_support_)
        scales = alphas.sum(axis=(1, 2)) / abs(coefficients).sum(axis=1)
    w = weights_and_intercepts(model, problems)[0] if linear else None
    b = reported_sign(count) * model.intercept_
    for k, (problem, certificate) in enumerate(zip(problems, model.certificates_, strict=False)):
        own_w = None if w is None else scales[k] * w[k]
        solution = Solution(alphas[k][:, problem.rows].ravel(), scales[k] * b[[k]], own_w)
        yield Result(solution, certificate, model.backend_, unrefined=model.unrefined_)


def _completed(problem: Problem, own: Solution, reference: Outcome) -> Solution:
    """A model's answer in the program's variables. What no model keeps is taken from ``reference``.

    That is the multipliers of side constraints, and the difference between a ν model's two multipliers.
    """
    assert reference.final is not None
    like, b, w = problem.reported(reference.final.solution), own.b, own.w
    if problem.joint_classes:  # The model does not keep Crammer and Singer's own α.
        return replace(like, w=w)
    # Past a pair's largest feasible ν, every b on a half-line is optimal, and ν-SVC does not take its end.
    if len(like.multipliers) == 2 and reference.b_range and np.isinf(reference.b_range).any():
        low, high = np.add(reference.b_range, like.b - reference.final.solution.b)
        b = like.b if low <= b <= high else b
    alpha = np.concatenate([own.alpha, like.alpha[len(own.alpha) :]])
    return problem.in_program(Solution(alpha, like.multipliers + (b - like.b), w))


def check_fit(study: Study, problem: Problem, fit: Outcome, best: Outcome | None, tol: float) -> FitCheck:
    """Hold one of ``fit_outcomes`` against the best of the backends' refined answers, if there is any."""
    if (found := fit.final) is None:
        return FitCheck(None, False, False if fit.wrong and best else None, str(fit.reason))
    certified = found.certificate.certified
    said = f"{found.backend}, {'certified' if certified else f'not certified ({found.certificate.reason})'}"
    if best is None or best.final is None:
        return FitCheck(found.backend, certified, None, f"{said}; no backend has an answer to compare")
    if study.program is None:
        found = replace(found, solution=_completed(problem, found.solution, best))
    apart = distance(problem.program, found.solution, best.final.solution)
    if matches := not conflict(problem.program, found, best.final, best.condition, tol):
        said += f", and it matches {best.backend} within {max(apart.worst, tol):.1g}"
        said += " (unrefined)" * (apart.worst > tol and not found.refined)
    else:
        said += f", but it differs from {best.backend}: α by {apart.alpha:.1e}, w by {apart.w:.1e}, b by {apart.b:.1e}"
    return FitCheck(found.backend, certified, matches, said)
