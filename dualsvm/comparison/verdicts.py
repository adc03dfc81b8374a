"""From the backends' outcomes on one problem to a verdict."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from dualsvm._util.arrays import EPS, Floats
from dualsvm.comparison.outcome import Outcome
from dualsvm.errors import InfeasibleError
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import check_feasible, validate
from dualsvm.solve.distance import Distance, distance, weight_norm
from dualsvm.solve.result import Result

Verdict = Literal["disagree", "incomplete", "infeasible", "equivalent", "agree"]

EXIT_CODES: dict[Verdict, int] = {
    "disagree": 1,
    "incomplete": 3,
    "infeasible": 2,
    "equivalent": 0,
    "agree": 0,
}
"""Worst first."""

_ROUNDINGS = 16
"""Two answers may differ by this many times condition × epsilon, since that product is only an estimate."""


@dataclass(frozen=True, eq=False)
class Judgement:
    """A verdict, the reason for it as a clause, and the backends that are at fault."""

    verdict: Verdict
    reason: str
    blamed: tuple[str, ...] = ()


def severity(verdict: Verdict) -> int:
    """Zero for the best verdict, and higher for each worse one."""
    return list(reversed(EXIT_CODES)).index(verdict)


def rounding_reach(conditions: Iterable[float | None]) -> float:
    """How far apart, relatively, rounding alone can put refined answers with these condition numbers."""
    return _ROUNDINGS * EPS * max((each for each in conditions if each is not None), default=0.0)


def weight_gap(program: Program, one: Solution, other: Solution) -> float:
    """‖w − w′‖ in the kernel's own norm, which is what a certificate's ``w_error`` bounds."""
    w = None if one.w is None or other.w is None else one.w - other.w
    return weight_norm(program, Solution(one.alpha - other.alpha, one.multipliers, w))


def spread(program: Program, results: Iterable[Result | None]) -> Distance | None:
    """The largest distance between any two answers. None if there are not two with finite numbers."""
    solutions = [each.solution for each in results if each and np.isfinite(each.certificate.gap)]
    apart = [distance(program, one, other) for one, other in combinations(solutions, 2)]
    return Distance(*map(max, zip(*map(astuple, apart), strict=True))) if apart else None


def proof_of_no_solution(program: Program, suspects: Floats | None = None) -> str | None:
    """Why the program has no solution, if a checked ray shows that. ``suspects`` is a failed solve's α."""
    validate(program)
    try:
        check_feasible(program, suspects)
    except InfeasibleError as error:
        return str(error)[0].lower() + str(error)[1:].removesuffix(".")
    return None


def judge(
    program: Program,
    outcomes: Sequence[Outcome],
    apart: Distance | None,
    no_solution: str | None,
    required: Collection[str],
    match_tol: float,
) -> Judgement:
    """The worst verdict that applies. ``apart`` is the spread of the refined answers."""
    ran = [outcome for outcome in outcomes if outcome.ran]
    if wrong := [outcome for outcome in ran if not outcome.correct]:
        verbs = {"failed": "failed", "inaccurate": "is inaccurate"}
        faults = [f"{each.backend} {verbs[each.status]}" for each in wrong]
        right = [outcome.backend for outcome in ran if outcome.correct]
        rest = f"; the certificate accepts {listed(right)}" if right and not no_solution else ""
        return Judgement("disagree", listed(faults) + rest, tuple(outcome.backend for outcome in wrong))

    names = listed([outcome.backend for outcome in ran])
    agreed = f"{names} each pass the certificate, and α, w and b match within {match_tol:g}"
    found = Judgement("agree", agreed)
    if no_solution:
        found = Judgement("infeasible", no_solution)
    elif apart and not apart.worst <= match_tol:
        found = _explain_miss(program, ran, apart, match_tol)
    if found.verdict == "disagree":
        return found

    if cut := [outcome.backend for outcome in outcomes if outcome.interrupted]:
        return Judgement("incomplete", f"Ctrl-C came before {listed(cut)} had finished")
    if missing := [each for each in outcomes if not each.ran and each.backend in required]:
        reasons = [f"{each.backend} is unavailable ({each.reason})" for each in missing]
        return Judgement("incomplete", listed(reasons), tuple(each.backend for each in missing))
    if len(ran) < 2:
        which = f"only {names}" if ran else "none"
        return Judgement("incomplete", f"a comparison needs two backends, and {which} ran")
    return found


def _explain_miss(program: Program, ran: Sequence[Outcome], apart: Distance, match_tol: float) -> Judgement:
    """All answers are certified, yet they do not match. Only a measured cause excuses that."""
    results = {each.backend: each.final for each in ran if each.final}
    unrefined = {name: each.unrefined for name, each in results.items() if each.unrefined}
    if stuck := [name for name in unrefined if not results[name].too_large_to_refine]:
        causes = listed([f"{name}'s answer could not be refined ({unrefined[name]})" for name in stuck])
        return Judgement("disagree", f"the answers differ by {apart.worst:.1e}, and {causes}", tuple(stuck))

    reach = rounding_reach(outcome.condition for outcome in ran)

    def conflict(one: Result, other: Result) -> bool:
        if (difference := distance(program, one.solution, other.solution).worst) <= match_tol:
            return False
        proven = one.certificate.w_error + other.certificate.w_error
        excused = difference <= reach or not (one.refined and other.refined)
        return not (excused and weight_gap(program, one.solution, other.solution) <= proven)

    ranked = sorted(results, key=lambda name: results[name].certificate.badness)
    if conflicts := [pair for pair in combinations(ranked, 2) if conflict(*map(results.__getitem__, pair))]:
        better = conflicts[0][0]
        blamed = [worse for one, worse in conflicts if one == better]
        gaps = listed([f"{name} (gap {results[name].certificate.gap:.1e})" for name in blamed])
        reason = (
            f"the refined answers differ by {apart.worst:.1e}, above {match_tol:g}: {gaps} against {better}, "
            f"whose certificate is no worse (gap {results[better].certificate.gap:.1e})"
        )
        return Judgement("disagree", reason, tuple(blamed))

    if too_large := next(iter(unrefined.values()), None):
        cause = f"the problem is too large to refine ({too_large}); w matches within {apart.w:.1e}"
        cause += f", as the certificates allow, and α and b within {max(apart.alpha, apart.b):.1e}"
    else:
        condition = max(outcome.condition or 0.0 for outcome in ran)
        cause = f"a condition number of {condition:.1e} puts {match_tol:g} out of reach"
        cause += f"; α, w and b match within {apart.worst:.1e}"
    return Judgement("equivalent", f"every backend passes the certificate, but {cause}")


def listed(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
