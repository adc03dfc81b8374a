"""Any CVXPY solver as a backend.

The program is the dual QP  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u. A working set is that QP over some of the
variables, with the rest held. A convex term is a user's own penalty or constraints on w, which can add cones to the QP.
A raw result is the object that the solver itself returns, before CVXPY reads it.
"""

import _thread
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from importlib import metadata
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, loading
from dualsvm.backends.base import Answer, Backend, Costs, LimitReached, NoSolutionClaim, Options, Request
from dualsvm.backends.quiet import quietly, stdout_to_stderr
from dualsvm.errors import BackendError, InputError
from dualsvm.formulation import Formulation, formulate, variable_count
from dualsvm.problem import FactorOperator, Program, StoredOperator, classification

_MOST_ITERATIONS = 2_000_000_000
"""Any larger iteration limit is lowered to this, the largest that Gurobi takes. Other solvers count in 32 bits too."""
_CONES = {"SOC": "a second-order", "PSD": "a semidefinite", "Exp": "an exponential", "Pow": "a power"}
"""The cones that a user's convex term can add to the program, in the order of the term's ``cones[2:]``.

A key is a part of the name of CVXPY's class for that cone, and a value is the wording for an error message.
"""


@dataclass(frozen=True)
class CvxpyBackend(Backend):
    """A CVXPY solver, with the names of its options. ``table.py`` has one for each solver that dualsvm knows.

    Attributes:
        name: CVXPY's name for the solver, in lower case.
        package: The distribution that provides it, if that has another name.
        accuracy_options: The solver's options that take the accuracy.
        interrupted: Reads from the solver's raw result whether it caught Ctrl-C.
        stopped_early: Reads from that result whether a limit was reached, where CVXPY's status does not say.
    """

    through_cvxpy = True
    takes_extended = True

    name: str
    package: str = ""
    install: str = ""
    costs: Costs = Backend.costs
    first_order: bool = False
    accuracy_options: tuple[str, ...] = ()
    iteration_options: tuple[str, ...] = ()
    time_option: str | None = None
    strategies: tuple[Options, ...] = ({},)
    working_set_size: int = 160
    interrupted: Callable[[Any], bool] = lambda raw: False
    stopped_early: Callable[[Any], bool] = lambda raw: False

    def __post_init__(self) -> None:
        vars(self).update(package=self.package or self.name, takes_accuracy=bool(self.accuracy_options))
        vars(self).update(install=self.install or f"pip install {self.package}")

    def version(self) -> str | None:
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None

    def unusable(self) -> str | None:
        if self.name.upper() in installed_solvers():
            return None
        return f"installed, but fails to load; run {self.install}" if self.version() else super().unusable()

    def refusal(self, program: Program) -> str | None:
        if program.term is None or self.unusable():
            return self.unusable()
        from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

        solver = SOLVER_MAP_CONIC.get(self.name.upper())
        taken = " ".join(each.__name__ for each in solver.SUPPORTED_CONSTRAINTS) if solver else ""
        for cones, (key, name) in zip(program.term.cones[2:], _CONES.items(), strict=True):
            if cones and key not in taken:
                return f"the regularizer or Convex needs {name} cone, which it lacks; use clarabel or scs"
        return None

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        """Raise ``InputError`` for options that the solver rejects, as found by trying them on a two-point SVM."""
        super().check_options({}, max_iter)
        if not options or self.unusable():
            return
        two_points = classification(FactorOperator(np.eye(2)), np.array([-1.0, 1.0]), np.ones(2), 1.0)
        try:
            with quietly():
                raw = self._call(formulate(two_points), self.translate(Request(1e-6, options=options)))[0]
            # PIQP reports a bad value in its status, and raises nothing.
            if "INVALID_SETTINGS" in str(getattr(getattr(raw, "info", None), "status", "")):
                raise ValueError("a value is out of range")
        except Exception as error:  # Each solver has an exception type of its own for a bad option.
            listed = ", ".join(f"{key}={value!r}" for key, value in options.items())
            cause = f"{self.name} rejects the options {listed} ({_first_line(error)})."
            raise InputError(f"{cause} Check their names and values in its documentation.") from error

    def solve(self, program: Program, request: Request) -> Answer:
        options = self.translate(request)
        with quietly(self.is_verbose(options)):
            is_reusable = request.is_working_set and program.linear is None and np.isfinite(program.u).all()
            form = _filled_template(self.name, program) if is_reusable else formulate(program)
            result, status = self._attempt(form, options)
            form.problem.unpack(result)
            try:
                # Read this while ``quietly`` holds its lock, since another thread may refill a cached formulation.
                solution = form.solution()
            except InputError:  # On a cone, Gurobi can reach an optimum and yet fail to compute its duals.
                raise BackendError(f"{self.name} gave no multipliers") from None
        solution = replace(solution, alpha=solution.alpha[: len(program)])
        iterations = int(result.attr.get("num_iters") or 0)
        seconds = sum(result.attr.get(key) or 0.0 for key in ("setup_time", "solve_time"))
        # If Clarabel or OSQP meets a limit with a nearly good answer, it reports "inaccurate" and names no limit. So
        # the time and the iterations that were used are compared with the limits here.
        used = [(self.time_option or "", seconds), *((key, iterations) for key in self.iteration_options)]
        met = any(0 < options.get(key, 0) <= amount for key, amount in used)
        at_limit = status == "user_limit" or (status != "optimal" and met)
        return Answer(solution, status == "optimal", iterations, at_limit, seconds=seconds or None)

    def translate(self, request: Request) -> dict[str, Any]:
        """The request in the solver's own option names."""
        options: dict[str, Any] = dict.fromkeys(self.accuracy_options, request.accuracy)
        if request.seconds is not None and self.time_option:
            options[self.time_option] = max(request.seconds, 1e-3)  # To some solvers, 0 is no limit.
        if request.max_iter is not None:
            options |= dict.fromkeys(self.iteration_options, request.max_iter)
        options |= {self.spelling(key): value for key, value in request.options.items()}
        for key in self.iteration_options:
            if isinstance(options.get(key), Integral):
                options[key] = min(int(options[key]), _MOST_ITERATIONS)
        return options

    def is_verbose(self, options: Options) -> bool:
        """Whether the user has asked for the solver's log, by CVXPY's option or by Gurobi's or HiGHS's own."""
        return any(map(options.get, ("verbose", "OutputFlag", "output_flag", "log_to_console")))

    def status(self, raw: Any, reported: str) -> str:
        """How the solver ended, in CVXPY's words, given its raw result and the status that CVXPY read from it."""
        return "user_limit" if self.stopped_early(raw) else reported

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        """The raw result of CVXPY's ``solver`` on the matrices in ``data``."""
        return solver.solve_via_data(data, False, verbose, options)

    def _attempt(self, form: Formulation, options: dict[str, Any]) -> tuple[Any, str]:
        """Run the solver, and return CVXPY's result and the status. Raises ``BackendError`` if there are no values."""
        status, result = "solver_error", None
        try:
            raw, chain, inverse, seconds = self._call(form, options)
            if self.interrupted(raw):
                if threading.current_thread() is not threading.main_thread():
                    _thread.interrupt_main()  # The solver took a signal that was meant for the main thread.
                raise KeyboardInterrupt
            status = self.status(raw, status)
            result = chain.invert(raw, inverse)
            status = self.status(raw, result.status)
            # Not every solver reports its time.
            result.attr["solve_time"] = result.attr.get("solve_time") or seconds
        except Exception as error:  # Solvers fail with ValueError, AttributeError and more.
            if status != "user_limit":  # At a limit, Gurobi can have α but no multipliers to read.
                raise BackendError(f"{self.name} crashed: {_first_line(error)}") from error
        if result is not None and result.status in ("optimal", "optimal_inaccurate", "user_limit"):
            return result, status
        if status == "user_limit":
            raise LimitReached(f"{self.name} reached its iteration or time limit with no values")
        if "infeasible" in status or "unbounded" in status:
            raise NoSolutionClaim(f"{self.name} reports that the dual is {status}")
        raise BackendError(f"{self.name} stopped with a numerical error")

    def _call(self, form: Formulation, options: dict[str, Any]) -> tuple[Any, Any, Any, float]:
        """Run the solver. Returns its raw result, CVXPY's solving chain, the data to invert that, and the seconds.

        ``Problem.solve`` would do this and the inversion, but hides the raw result that tells Ctrl-C from failure.
        """
        options, logs = dict(options), self.is_verbose(options)
        verbose = bool(options.pop("verbose", False))
        data, chain, inverse = form.problem.get_problem_data(self.name.upper(), solver_opts=options)
        began = time.perf_counter()
        with stdout_to_stderr() if logs else nullcontext():
            raw = self.run_solver(chain.solver, data, verbose, options)
        return raw, chain, inverse, time.perf_counter() - began


# CVXPY takes as long to canonicalise a working set as a solver takes to solve it. So working sets are padded to a
# few sizes, and each size is canonicalised once, with parameters for its data.

_SIZE_STEP = 32
"""A working set is padded to a multiple of this many variables."""


@lru_cache(maxsize=16)
def _template(solver: str, size: int, equalities: int) -> tuple[Formulation, SimpleNamespace]:
    """A formulation of ``size`` variables, and the CVXPY parameters that stand for its data.

    ``solver`` is only a key for the cache, since CVXPY keeps a problem's canonical form for one solver at a time.
    """
    import cvxpy as cp

    data = SimpleNamespace(Q=cp.Parameter((size, size)), p=cp.Parameter(size), u=cp.Parameter(size))
    if equalities:
        data.sparse_A, data.d = cp.Parameter((equalities, size)), cp.Parameter(equalities)
    blank = classification(StoredOperator(np.eye(size)), np.ones(size), np.ones(size), 1.0, False)
    return formulate(replace(blank, d=np.zeros(equalities)), data), data


def _filled_template(solver: str, program: Program) -> Formulation:
    """A cached formulation whose parameters hold ``program``'s data, padded to a multiple of ``_SIZE_STEP`` variables.

    The padding variables come last, are in no equality, and have their optimum in the middle of [0, 1].
    """
    count, extra = len(program), -len(program) % _SIZE_STEP
    form, data = _template(solver, count + extra, len(program.d))
    Q = np.eye(count + extra)
    Q[:count, :count] = program.Q
    p, u = np.append(program.p, np.full(extra, -0.5)), np.append(program.u, np.ones(extra))
    values = {"Q": Q, "p": p, "sparse_A": np.pad(program.A, ((0, 0), (0, extra))), "d": program.d, "u": u}
    for name, parameter in vars(data).items():
        parameter.save_value(values[name])  # Unlike setting `value`, this does not check every entry again.
    return form


def installed_solvers() -> list[str]:
    """CVXPY's names for the solvers that it could import."""
    with quietly(), loading:
        from cvxpy.reductions.solvers.defines import INSTALLED_SOLVERS

    return list(INSTALLED_SOLVERS)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def _in_new_thread(call: Callable[[], Any], daemon: bool) -> Any:
    """The result of ``call``, which runs in a new thread so that Ctrl-C can interrupt the wait for it."""
    result = Future[Any]()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    try:
        threading.Thread(target=copy_context().run, args=[run], daemon=daemon).start()
    except RuntimeError:  # No thread can start, as in a function that runs at exit.
        return call()
    while not result.done():  # A wait with no timeout would miss a signal that arrives just before it blocks.
        wait([result], timeout=0.1)
    return result.result()


class ScsBackend(CvxpyBackend):
    def translate(self, request: Request) -> dict[str, Any]:
        """SCS's options, which in two cases name the linear solver QDLDL in place of its default, MKL.

        For a working set, setting up MKL would outlast the solve. And a thread that has used MKL takes one of MKL's
        locks as it ends, even after ``join`` has returned. The child of a fork at that moment would hang in SCS.
        """
        with loading:
            import scs  # type: ignore[import-untyped]

        avoids_mkl = request.is_working_set or threading.current_thread() is not threading.main_thread()
        plain = {"linear_solver": "qdldl"} if avoids_mkl and hasattr(scs, "LinearSolver") else {}
        return plain | super().translate(request)


# Clarabel does not check for Ctrl-C. It runs in a second thread, and the main thread stops it through a callback.


class ClarabelBackend(CvxpyBackend):
    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        """As CVXPY calls Clarabel, but with a callback, for which CVXPY has no option."""
        import clarabel
        from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

        # Clarabel's pool of threads does not survive a fork: the child process would wait for it for ever.
        settings = solver.parse_solver_opts(verbose, {"max_threads": 1} | options)
        P = sparse.triu(data.get("P", sparse.csc_array((len(data["c"]),) * 2)), format="csc")
        cones, abandoned = dims_to_solver_cones(data["dims"]), threading.Event()

        def solve() -> Any:
            native = clarabel.DefaultSolver(P, data["c"], data["A"], data["b"], cones, settings)
            native.set_termination_callback(lambda progress: abandoned.is_set())
            return None if abandoned.is_set() else _with_last_iterate(native.solve())

        if threading.current_thread() is not threading.main_thread():  # Only the main thread gets signals.
            return solve()
        try:
            return _in_new_thread(solve, daemon=False)
        finally:
            abandoned.set()


def _with_last_iterate(raw: Any) -> Any:
    """Clarabel's result ``raw``, with the status InsufficientProgress changed to AlmostSolved.

    CVXPY then keeps the last iterate instead of reporting a failure. The optimum can often be reached from there.
    """
    if str(raw.status) != "InsufficientProgress":
        return raw
    fields = {name: getattr(raw, name) for name in dir(raw) if not name.startswith("_")}
    return SimpleNamespace(**fields | {"status": "AlmostSolved"})


# HiGHS fixes its number of threads once for each calling thread, and never looks for Ctrl-C.
#
# So each call gets a thread of its own. After Ctrl-C, that thread is left to reach its iteration limit.

_FINEST = 1e-10
"""The smallest feasibility tolerance that HiGHS accepts. A finer accuracy is raised to this."""


class HighsBackend(CvxpyBackend):
    def translate(self, request: Request) -> dict[str, Any]:
        tolerances = dict.fromkeys(self.accuracy_options, max(request.accuracy, _FINEST))
        return super().translate(request) | tolerances | dict(request.options)

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        return _in_new_thread(partial(super().run_solver, solver, data, verbose, options), daemon=True)


# What is particular to Gurobi: its licence, its names and statuses, and its test of convexity.

_BUNDLED_LIMIT = 200
"""The most variables that a quadratic program may have under the evaluation licence that comes with gurobipy."""

_STATUSES = {
    # Stopped by Cutoff, IterationLimit, NodeLimit, TimeLimit, SolutionLimit, BestObjStop, WorkLimit, SoftMemLimit.
    **dict.fromkeys((6, 7, 8, 9, 10, 15, 16, 17), "user_limit"),
    13: "optimal_inaccurate",  # SUBOPTIMAL: it could not meet its tolerances.
    14: "solver_error",  # INPROGRESS
}
"""Gurobi's status codes that CVXPY misreads, with their true meaning in CVXPY's words.

CVXPY reads each of them as a limit or an error or, if Gurobi has no α to give, as infeasibility.
"""
_OTHER_LIMITS = ("WorkLimit", "SoftMemLimit", "MemLimit", "Cutoff", "BestObjStop", "BestBdStop")
"""Gurobi's options that can stop a solve early, other than its limits on iterations and time."""

_RIDGES = (0, 1, 10, 100, 1000)
"""The ridges that are tried in turn on Q's diagonal, until Gurobi accepts Q as positive semidefinite.

Their unit is the number of Q's rows × its largest entry × the machine epsilon. A smooth kernel has eigenvalues that
rounding leaves just below zero, and Gurobi refuses those whatever ``PSDTol`` says. Gurobi also drops entries below
1e-13. The answer is still checked against the true Q, which has no ridge.
"""


class GurobiBackend(CvxpyBackend):
    def unusable(self) -> str | None:
        if reason := super().unusable():
            return reason
        with loading:
            import gurobipy

            try:
                _environment(os.getpid())
            except gurobipy.GurobiError as error:
                return f"its licence does not start: {error}"
        return None

    def size_limit(self) -> int | None:
        if self.unusable():
            return None
        with loading:
            return _licence_limit()

    def refusal(self, program: Program) -> str | None:
        limit, count = self.size_limit(), variable_count(program)
        if limit is not None and count > limit:
            return f"its size-limited licence allows {limit} variables, and this problem has {count}"
        return super().refusal(program)

    def translate(self, request: Request) -> dict[str, Any]:
        # Without NonConvex=0, rounding in Q can silently make Gurobi start a global search.
        # Without DualReductions=0, Gurobi can claim an optimum for a hard-margin problem that has no solution.
        fixed = {"env": _environment(os.getpid()), "NonConvex": 0, "DualReductions": 0}
        return fixed | super().translate(request)

    @property
    def limit_options(self) -> tuple[str, ...]:
        return super().limit_options + _OTHER_LIMITS

    def spelling(self, option: str) -> str:
        """The canonical name of ``option``. Gurobi ignores letter case and underscores."""
        return _parameter_names().get(option.replace("_", "").lower(), option)

    def status(self, raw: Any, reported: str) -> str:
        return _STATUSES.get(raw["model"].Status, reported)

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        from gurobipy import GRB

        if "P" not in data:  # A convex term's cones have made it a conic program.
            return super().run_solver(solver, data, verbose, options)
        P = data["P"]
        unit = P.shape[0] * EPS * P.diagonal().max() * sparse.eye_array(P.shape[0])
        for ridge in _RIDGES:
            try:
                raw = super().run_solver(solver, data | {"P": P + ridge * unit}, verbose, dict(options))
            except Exception as error:
                if ridge == _RIDGES[-1] or getattr(error.__cause__, "errno", 0) != GRB.Error.Q_NOT_PSD:
                    raise
            else:
                if raw["model"].Status != GRB.LOADED:  # Older versions of CVXPY swallow the error.
                    break
        return raw


@cache
def _parameter_names() -> dict[str, str]:
    from gurobipy import GRB

    return {name.lower(): name for name in dir(GRB.Param) if not name.startswith("_")}


@cache
def _environment(process_id: int) -> Any:
    """A Gurobi environment, cached by ``process_id`` so that a forked process starts its own.

    OutputFlag=0 at its start keeps the licence banner off stdout.
    """
    import gurobipy

    return gurobipy.Env(params={"OutputFlag": 0})


@cache
def _licence_limit() -> int | None:
    """The licence's limit on variables. Gurobi has no query for it, so a model just past the limit is solved."""
    import gurobipy

    with gurobipy.Model(env=_environment(os.getpid())) as model:
        x = model.addMVar(_BUNDLED_LIMIT + 1)
        model.setObjective(x @ x)
        try:
            model.optimize()
        except gurobipy.GurobiError as error:
            if error.errno != gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED:
                raise
            return _BUNDLED_LIMIT
    return None
