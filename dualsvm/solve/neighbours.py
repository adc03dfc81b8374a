"""Solving a stack from the answer to a neighbour, which has the same variables and another C or ε."""

from dataclasses import replace

import numpy as np

from dualsvm.certificate import certify_stack
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.settings import Settings
from dualsvm.solve.stack_result import StackResult
from dualsvm.solve.stacked import solve_stack

Neighbour = tuple[Stack, StackResult]


def solve_next(stack: Stack, settings: Settings, last: Neighbour | None, carry_w: bool) -> StackResult:
    """As ``solve_stack``. Once no α is at its upper bound, a larger C needs only a certificate of its own."""
    if last is None:
        return solve_stack(stack, settings, None, carry_w)
    old, found = last
    if _has_same_optimum(old, found, stack):
        certificates = certify_stack(stack, found.solutions, settings.tol)
        if certificates.certified.all():
            return replace(found, certificates=certificates, iterations=np.zeros_like(found.iterations))
    return solve_stack(stack, settings, _carried_over(old, found.solutions, stack), carry_w)


def _has_same_optimum(old: Stack, found: StackResult, new: Stack) -> bool:
    before, after = old.variables, new.variables
    if not found.exact.all() or after.ridge or after.points.as_given is not None:
        return False
    is_slack = (found.solutions.alpha < before.u).all() and (before.u <= after.u).all()
    return bool(is_slack and np.array_equal(before.p, after.p) and np.array_equal(old.d, new.d))


def _carried_over(old: Stack, solutions: Solutions, new: Stack) -> Solutions:
    """A start for ``new``. While any α is at its bound, they all grow with C and stay feasible."""
    before, after, at_bound = old.variables.u, new.variables.u, solutions.alpha == old.variables.u
    if not np.isfinite(after[0]):
        return solutions
    grows = old.spread_out((old.sum(at_bound) > 0) | old.d.any(axis=1))
    grown = np.where(at_bound, after, solutions.alpha * (after[0] / before[0]))
    return replace(solutions, alpha=np.where(grows, grown, solutions.alpha))
