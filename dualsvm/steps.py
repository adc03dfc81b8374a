"""The steps beneath the estimators: build a problem, get its CVXPY form, solve, refine and certify."""

from dualsvm.comparison.program_files import export_program
from dualsvm.comparison.runner import compare_program
from dualsvm.estimators import Problem, build_problems
from dualsvm.estimators.by_hand import decision_function, kernel_program, matrix_program
from dualsvm.formulation import Formulation, formulate
from dualsvm.problem import DEFAULT_TOL, Certificate, Program, Solution, certificate
from dualsvm.problem.validation import validate, validate_solution
from dualsvm.solve import Result, Settings, backend_order, refine_result, solve_raw
from dualsvm.solve import solve_program as solve

__all__ = [
    "Certificate",
    "Formulation",
    "Problem",
    "Program",
    "Result",
    "Settings",
    "Solution",
    "backend_order",
    "build_problems",
    "certify",
    "compare_program",
    "decision_function",
    "export_program",
    "formulate",
    "kernel_program",
    "matrix_program",
    "refine",
    "solve",
    "solve_raw",
    "validate",
]


def refine(program: Program, result: Result | Solution, settings: Settings | None = None) -> Result:
    """Take an answer to the exact optimum: if there are several, the one with the least Σ α² / weight.

    If that fails, the answer is returned as it was, with the reason in the result's ``unrefined``.
    """
    if not isinstance(result, Result):
        validate(program)
        result = Result(result, certify(program, result, (settings or Settings()).tol), "by hand")
    return refine_result(program, result.judged_on(program), settings)


def certify(
    program: Program, solution: Solution | Result, tol: float = DEFAULT_TOL, *, rescale: bool = True
) -> Certificate:
    """Check an answer against ``program``, from the numbers alone.

    With ``rescale``, the primal value may be taken at (w, b) times a factor of up to about 1 + ``tol``, so that a
    huge C does not fail a solver for margins that are short by a hair. A fit certifies with ``rescale=False``.
    """
    solution = solution.solution if isinstance(solution, Result) else solution
    validate_solution(program, solution)
    return certificate.certify(program, solution, tol, rescale=rescale)
