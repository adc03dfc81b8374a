"""A fit leaves its host as it found it: able to fork, print, warn and stop, with BLAS's threads as they were."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from known import IRIS
from threadpoolctl import threadpool_info, threadpool_limits

from dualsvm import SVC
from dualsvm._util.threads import in_parallel, thread_limit
from dualsvm.backends.cvxpy_solvers import CvxpyBackend

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork and signals")

PRELUDE = """
import os, signal, sys, threading, numpy as np
from dualsvm import SVC, available_backends

def data(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] + random.normal(size=rows) > 0

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(90)
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
"""


def run(script, prelude=PRELUDE, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"} | environment
    ran = subprocess.run(
        [sys.executable, "-c", prelude + script], capture_output=True, text=True, timeout=300, env=environment
    )
    assert ran.returncode == 0, ran.stderr
    return ran


@posix
def test_fork_during_another_threads_first_fits_and_after_them():
    run("""
def fits():
    models = [SVC(backend="clarabel").fit(*data(200, 5))]
    models += [SVC(kernel="linear", backend=name).fit(*data(40, 3)) for name in available_backends()]
    return all(model.certificate_.certified for model in models)

thread = threading.Thread(target=fits)
thread.start()
while "cvxpy" not in sys.modules:  # It is there as soon as its import begins.
    thread.join(0.001)
in_a_child(fits)
thread.join()
in_a_child(fits)
""")


@posix
def test_fork_while_another_thread_holds_every_lock_of_a_fit():
    run("""
from threadpoolctl import threadpool_info
from dualsvm._util import threads as forking
from dualsvm.backends.quiet import quietly
from dualsvm.problem.program import Program
from dualsvm._util.threads import thread_limit

SVC(backend="clarabel").fit(*data(20, 2))
counts = lambda: [each["num_threads"] for each in threadpool_info()]
before, inside, done, forking._SOLVER_PATIENCE = counts(), threading.Event(), threading.Event(), 0.01

def hold():
    with thread_limit(), quietly(), getattr(Program.members, "lock", threading.Lock()):
        inside.set()
        done.wait()

threading.Thread(target=hold, daemon=True).start()
inside.wait()
in_a_child(lambda: SVC(backend="clarabel").fit(*data(20, 2)).certificate_.certified and counts() == before)
done.set()
""")


@posix
def test_ctrl_c_stops_clarabel_at_its_next_iteration():
    ran = run("""
import clarabel
signal.signal(signal.SIGINT, signal.default_int_handler)
Solver, caught, ended = clarabel.DefaultSolver, threading.Event(), threading.Event()

class Interrupted:
    def __init__(self, *arguments):
        self.solver = Solver(*arguments)
        self.set_termination_callback = self.solver.set_termination_callback

    def solve(self):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert caught.wait(60)
        print(self.solver.solve().status, file=sys.stderr)
        ended.set()

clarabel.DefaultSolver = Interrupted
try:
    SVC(backend="clarabel").fit(*data(100, 5))
except KeyboardInterrupt:
    caught.set()
assert ended.wait(60)
""")
    assert ran.stderr.strip() == "CallbackTerminated"


def test_only_the_solvers_own_prints_and_warnings_are_silenced(monkeypatch, capsys):
    run_solver = CvxpyBackend.run_solver

    def speak(who):
        print(who)
        warnings.warn(who, stacklevel=1)

    def noisy_solver(*arguments):
        speak("solver")
        with ThreadPoolExecutor(1) as other:
            other.submit(speak, "host").result()
        return run_solver(*arguments)

    monkeypatch.setattr(CvxpyBackend, "run_solver", noisy_solver)
    stdout = sys.stdout
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        SVC(backend="scs").fit(*IRIS)
    assert {str(each.message) for each in heard} == set(capsys.readouterr().out.split()) == {"host"}
    assert sys.stdout is stdout


def _blas_threads():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


def test_blas_gets_its_threads_back_when_the_first_thread_in_is_the_first_out():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        before, spells = _blas_threads(), [(first, thread_limit()), (second, thread_limit())]
        for thread, spell in spells:
            thread.submit(spell.__enter__).result()
            assert set(thread.submit(_blas_threads).result()) == {1}
        for thread, spell in spells:
            assert set(second.submit(_blas_threads).result()) == {1}
            thread.submit(spell.__exit__, None, None, None).result()
        assert _blas_threads() == before


def test_after_ctrl_c_blas_is_restored_and_a_helper_starts_no_further_solve():
    meeting, ended, fitted = threading.Barrier(2, timeout=60), threading.Event(), []

    def work(_):
        meeting.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        meeting.wait()
        try:
            fitted.append(SVC().fit(*IRIS))
        finally:
            ended.set()

    with threadpool_limits(2, "blas"):
        if max(before := _blas_threads()) < 2:
            pytest.skip("this BLAS has no threads")
        with pytest.raises(KeyboardInterrupt):
            in_parallel(work, "ab")
        assert _blas_threads() == before
        meeting.wait()
        assert ended.wait(60)
    assert not fitted


def test_work_is_shared_among_as_many_threads_as_blas_had():
    meeting = threading.Barrier(2, timeout=60)
    with threadpool_limits(2, "blas"), thread_limit() as cores:
        if cores < 2:
            pytest.skip("this BLAS has no threads")
        assert sorted(in_parallel(lambda _: meeting.wait(), "ab")) == [0, 1]
    with threadpool_limits(1, "blas"):
        assert set(in_parallel(lambda _: threading.get_ident(), "abcd")) == {threading.get_ident()}


def test_scs_in_a_thread_leaves_mkl_alone_so_that_a_fork_cannot_inherit_its_lock():
    pytest.importorskip("scs")
    run("""
models = []
thread = threading.Thread(target=lambda: models.append(SVC(backend="scs").fit(*data(40, 3))))
thread.start()
thread.join()
assert models[0].certificate_.certified
assert "scs._scs_mkl" not in sys.modules
""")
