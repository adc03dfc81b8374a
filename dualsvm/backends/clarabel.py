"""Clarabel never looks for Ctrl-C, so it runs beside the main thread, which can then tell it to stop."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from types import SimpleNamespace
from typing import Any

from scipy import sparse

from dualsvm.backends.adapter import CvxpyBackend


class ClarabelBackend(CvxpyBackend):
    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        """As CVXPY calls Clarabel, but with a callback, for which CVXPY has no option."""
        import clarabel
        from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

        # Its pool of threads does not survive a fork: the child would wait for it for ever.
        settings = solver.parse_solver_opts(verbose, {"max_threads": 1} | options)
        P = sparse.triu(data.get("P", sparse.csc_array((len(data["c"]),) * 2)), format="csc")
        cones, abandoned = dims_to_solver_cones(data["dims"]), threading.Event()

        def solve() -> Any:
            native = clarabel.DefaultSolver(P, data["c"], data["A"], data["b"], cones, settings)
            native.set_termination_callback(lambda progress: abandoned.is_set())
            return None if abandoned.is_set() else _with_last_iterate(native.solve())

        if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
            return solve()
        worker = ThreadPoolExecutor(1)
        try:
            return worker.submit(copy_context().run, solve).result()
        except RuntimeError:  # No thread can start, as in a function that runs at exit.
            return solve()
        finally:
            abandoned.set()
            worker.shutdown(wait=False)


def _with_last_iterate(raw: Any) -> Any:
    """CVXPY discards the point at which Clarabel stalled, but refinement can often finish from there."""
    if str(raw.status) != "InsufficientProgress":
        return raw
    fields = {name: getattr(raw, name) for name in dir(raw) if not name.startswith("_")}
    return SimpleNamespace(**fields | {"status": "AlmostSolved"})
