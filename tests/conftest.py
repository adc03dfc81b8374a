import itertools
import json
from dataclasses import dataclass, replace

import pytest
from sklearn.datasets import load_iris
from typer.testing import CliRunner

from dualsvm.backends.base import Backend
from dualsvm.backends.table import BACKENDS
from dualsvm.cli import COMMANDS, build_app


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    app = build_app(COMMANDS)

    def run(line, *more):
        result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def example():
    X, y = load_iris(return_X_y=True)
    return X[:100, :2], y[:100]


@pytest.fixture
def overlap():
    X, y = load_iris(return_X_y=True)
    return X[50:, :2], y[50:]


@pytest.fixture
def table(tmp_path):
    """A small CSV file in the commands' folder. At C = 1, w = (1, 0) and b = −2."""
    path = tmp_path / "d.csv"
    path.write_text("u,v,label\n0,0,a\n1,0,a\n1,1,a\n3,0,b\n3,1,b\n4,2.5,b\n")
    return path


class Substitute(Backend):
    install = "nothing"

    def __init__(self, name, solve, version):
        self.name, self._solve, self._version = name, solve, version

    def version(self):
        return self._version

    def check_options(self, options, max_iter=None):
        pass

    def solve(self, program, request):
        return self._solve(program, request)


@pytest.fixture
def substitute(monkeypatch):
    """Put a function in a backend's place. Without a version, the backend is not installed."""
    return lambda name, solve=None, version="9.9": monkeypatch.setitem(
        BACKENDS, name, Substitute(name, solve, version)
    )


@pytest.fixture
def lie():
    """Solves the problem with every target 10% too large, and claims success."""
    return lambda program, request: BACKENDS["clarabel"].solve(replace(program, p=1.1 * program.p), request)


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file with no extension, and give its path."""
    numbers = itertools.count()

    def write(content):
        path = tmp_path / f"data{next(numbers)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
