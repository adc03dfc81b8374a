"""Dual coordinate descent as a backend, for a linear kernel of any width. It never forms an entry of K."""

import math
import time
from dataclasses import replace

import numpy as np
from scipy import sparse

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats
from dualsvm._util.compiled import INSTALL, loops, why_not_compiled
from dualsvm._util.threads import in_parallel
from dualsvm.backends import descent
from dualsvm.backends.base import Answer, Backend, BatchAnswer, BatchRequest, Kind, Request
from dualsvm.backends.newton import newton, suits_newton
from dualsvm.problem.batch import Batch
from dualsvm.problem.program import Program

_ROOM = 0.8
"""The share of ``tol`` to aim at, since the certificate measures the gap in its own way."""
_FEW_WEIGHTS = 2**24


class CoordinateDescent(Backend):
    """Where a squared loss has few features, Newton steps on w take the place of the sweeps."""

    name = "dcd"
    install = INSTALL
    kind = Kind.INTERIOR_POINT
    first_order = True
    takes_batches = True
    sees_interrupts = True
    total_iterations_option = "max_iter"

    def version(self) -> str | None:
        return super().version() if loops else None

    def unusable(self) -> str | None:
        return why_not_compiled

    def refusal(self, program: Program) -> str | None:
        return self.unusable() or (None if program.linear is not None else "it needs a linear kernel")

    def cost(self, program: Program, size: int) -> float:
        """Sweeps grow with C‖x‖². Wide rows are nearly separable, and then a larger C changes little."""
        if (linear := program.linear) is None:
            return math.inf
        each_pass = size * (2e-8 + linear.filled * (2e-9 if sparse.issparse(linear.X) else 7e-10))
        if suits_newton(program, size):
            return 1e-5 + 1e-7 * size + 5e-11 * size * linear.filled**2
        length = float(linear.diagonal.mean())
        stiffness = program.typical_bound * length / program.typical_sizes[1] if length else 0.0
        return 0.02 + each_pass * (60 * (1 + stiffness) if program.thin else min(15 * (1 + stiffness), 100))

    def batch_cost(self, batch: Batch) -> float:
        return (
            math.inf if batch.variables.hard.any() else self.cost(batch.scale_summary, int(batch.starts[1]))
        )

    def solve(self, program: Program, request: Request) -> Answer:
        deadline = time.monotonic() + (math.inf if request.seconds is None else request.seconds)
        if suits_newton(program, len(program)):
            return newton(program, None, request.max_iter, deadline)
        limits = descent.Limits(request.accuracy, request.max_iter, deadline, report=request.report)
        answer: Answer = descent.Descent(program, descent.rows_of(program), None, 0).run(limits)
        return answer

    def solve_batch(self, batch: Batch, request: BatchRequest) -> BatchAnswer:
        variables, linear = batch.variables, batch.variables.linear
        assert linear is not None
        if not (by_newton := suits_newton(variables, len(variables) // len(batch))):
            rows = descent.rows_of(variables)
            limits = descent.Limits(
                _ROOM * request.tol, request.max_iter, request.deadline, request.seconds, request.shrinking
            )
        keeps_w = len(batch) * linear.width <= max(_FEW_WEIGHTS, linear.X.size) or not batch.d.size
        alpha, multipliers = np.empty(len(variables)), np.empty(batch.d.shape)
        w: Floats | None = np.empty((len(batch), linear.width)) if keeps_w else None

        def solve_one(position: int) -> tuple[int, bool]:
            span = batch.span(position)
            program = variables if len(batch) == 1 else variables.subset(np.arange(span.start, span.stop))
            start = None if request.start is None else request.start[span]
            if by_newton:
                answer = newton(program, start, request.max_iter, request.deadline)
            else:
                answer = descent.Descent(
                    replace(program, d=batch.d[position]), rows, start, request.seed
                ).run(limits)
            alpha[span], multipliers[position] = answer.solution.alpha, answer.solution.multipliers
            if w is not None:
                w[position] = answer.solution.w
            return answer.iterations, answer.claims_optimal

        work = solve_one, range(len(batch))
        is_small = linear.X.size < tuning.DCD_THREAD_ENTRIES
        steps, finished = map(np.array, zip(*(map(*work) if is_small else in_parallel(*work)), strict=True))
        is_wide = not variables.thin and (sparse.issparse(linear.X) or variables.ridge > 0)
        too_large = is_wide & (batch.sum((alpha > 0) & (alpha < variables.u)) > tuning.DCD_MOST_REFINED)
        return BatchAnswer(alpha, multipliers, steps, finished & by_newton, finished, w, too_large)
