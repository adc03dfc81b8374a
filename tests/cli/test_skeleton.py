import math
import subprocess
import sys
import warnings
from concurrent.futures import BrokenExecutor

import pytest
from typer.testing import CliRunner

from dualsvm.cli import build_app
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError, UnavailableError
from dualsvm.selection.options import ModelOptions


def run(command, *arguments):
    return CliRunner().invoke(build_app({"go": command}), ["go", *arguments])


def parsed(*arguments):
    seen = []

    def command(data: DataOptions, model: ModelOptions, path: str = "") -> None:
        seen.extend([data, model, path])

    result = run(command, *arguments)
    assert result.exit_code == 0, result.output
    return seen


def test_groups_have_their_defaults():
    assert parsed() == [DataOptions(), ModelOptions(), ""]


def test_groups_arrive_as_one_value_each():
    flags = "-C 1 -C inf --kernel rbf --gamma auto --gamma 0.5 --no-intercept --no-header --skip-rows 0"
    assert parsed(*flags.split(), "--path", "p", "--drop", 'a, "b,c"', "--drop", "d") == [
        DataOptions(header=False, skip_rows=0, drop=("a", "b,c", "d")),
        ModelOptions(C=(1, math.inf), kernel="rbf", gamma=("auto", 0.5), no_intercept=True),
        "p",
    ]


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("[bold]x[/] \x1b[2J"), 2, "error: [bold]x[/] \\x1b[2J\n"),
        (UnavailableError("no licence"), 3, "error: no licence\n"),
        (PermissionError(13, "Permission denied", "f.csv"), 2, "error: f.csv: Permission denied.\n"),
        (OSError(28, "No space left on device"), 2, "error: No space left on device.\n"),
        (MemoryError(), 2, "error: There is not enough memory."),
        (BrokenExecutor(), 2, "error: A worker process died"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_errors_become_a_line_and_an_exit_code(error, code, message):
    def command() -> None:
        raise error

    result = run(command)
    assert (result.exit_code, result.stdout) == (code, "")
    assert result.stderr.startswith(message)


def test_a_warning_is_one_line_said_once():
    def command() -> None:
        warnings.warn("two\n  lines", stacklevel=1)
        warnings.warn("two\n  lines", stacklevel=1)

    assert run(command).stderr == "warning: two lines\n"


def test_a_closed_pipe_is_quiet():
    script = (
        "from dualsvm.cli import build_app\ndef go():\n input()\n print('x')\nbuild_app({'go': go})(['go'])"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(flag):
    command = [sys.executable, "-X", "importtime", "-c", "from dualsvm.cli import main; main()", flag]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "dualsvm" in result.stdout
    assert "typer" in imported
    assert not imported & {"sklearn", "cvxpy", "pandas", "matplotlib"}
