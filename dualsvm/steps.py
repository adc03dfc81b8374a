"""The steps beneath the estimators: build a problem, get its CVXPY form, solve, refine and certify."""

from dualsvm.certificate import Certificate, certify
from dualsvm.estimators.base import build_problems
from dualsvm.estimators.problems import Problem
from dualsvm.problem.formulation import Formulation, formulate
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.choice import backend_order
from dualsvm.solve.dispatch import refine, solve, solve_raw
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Settings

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
    "formulate",
    "refine",
    "solve",
    "solve_raw",
]
