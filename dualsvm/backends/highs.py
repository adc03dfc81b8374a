"""HiGHS fixes its number of threads once for each calling thread, and never looks for Ctrl-C.

So each call gets a thread of its own. After Ctrl-C, that thread is left to reach its iteration limit.
"""

import threading
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

from dualsvm.backends.adapter import CvxpyBackend
from dualsvm.backends.base import Request

_FINEST = 1e-10
"""HiGHS refuses a smaller tolerance."""


class HighsBackend(CvxpyBackend):
    def translate(self, request: Request) -> dict[str, Any]:
        tolerances = dict.fromkeys(self.accuracy_options, max(request.accuracy, _FINEST))
        return super().translate(request) | tolerances | dict(request.options)

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        call, raw = partial(super().run_solver, solver, data, verbose, options), Future[Any]()

        def solve() -> None:
            try:
                raw.set_result(call())
            except BaseException as error:
                raw.set_exception(error)

        try:
            threading.Thread(target=copy_context().run, args=[solve], daemon=True).start()
        except RuntimeError:  # No thread can start, as in a function that runs at exit.
            return call()
        return raw.result()
