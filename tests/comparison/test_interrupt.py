"""OSQP and SCS catch Ctrl-C themselves, and return as if they had failed."""

import signal
import subprocess
import sys
import time

import pytest

# The solver is asked for an accuracy that it cannot reach, once the comparison proper has begun.
SCRIPT = """
import sys
from dualsvm.backends.cvxpy_solvers import CvxpyBackend
from dualsvm.cli import main

translate = CvxpyBackend.translate

def endless(self, request):
    options = translate(self, request)
    if request.seconds is not None:
        print("solving", self.name, file=sys.stderr, flush=True)
        options |= dict.fromkeys(self.accuracy_options, 1e-300) | dict.fromkeys(self.iteration_options, 10**9)
    return options

CvxpyBackend.translate = endless
main(["compare", "breast_cancer", "--sample", "150", "--json", "--backends", sys.argv[1] + ",clarabel"])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
@pytest.mark.parametrize("backend", ["osqp", "scs"])
def test_ctrl_c_stops_the_program(backend):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, backend],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            assert any(line.startswith("solving") for line in process.stderr)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, out) == (130, "")
    assert "solving" not in err
    assert "Traceback" not in err
