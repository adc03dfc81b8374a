"""A quadratic program as a file that other solvers read and write: QPS (MPS with a matrix Q), or NumPy's ``.npz``."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dualsvm._util import Floats
from dualsvm.data.words import quote
from dualsvm.errors import InputError, TooLargeError, check_limit, warn_caller, within
from dualsvm.estimators.by_hand import matrix_program
from dualsvm.problem import NO_EQUALITY, Program, validate
from dualsvm.solve import Result
from dualsvm.storage.atomic import FilePath, replacing

FORMAT = 1
"""The version of the ``.npz`` layout."""
MOST_VARIABLES = 3000
"""The most variables in a file. Q is dense, and at this size its lower triangle takes 4.5 million lines of QPS."""

_SUFFIXES = (".qps", ".mps", ".npz")
_SECTIONS = ("NAME", "ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS", "QUADOBJ", "QMATRIX")
_MOST_NAME = 200
"""The most characters of a problem's name that go into the QPS file's opening comment."""
_SMALLEST_READ = 1e-9
"""Readers of QPS, such as HiGHS's, drop matrix entries below this."""


def is_program_file(path: FilePath | None) -> bool:
    return Path(path or "").suffix.lower() in _SUFFIXES


def check_exportable(program: Program, path: FilePath) -> None:
    if not is_program_file(path):
        raise InputError(f"Cannot tell the format of {path}. End its name with {', '.join(_SUFFIXES)}.")
    if program.l1 or program.term:
        cause = "A file of Q, p, A, d and u cannot express an L1 penalty, a regularizer or a Convex."
        raise InputError(f"{cause} Leave that out, or take the CVXPY problem from dualsvm.steps.formulate.")
    _check_size(len(program))


def _check_size(variables: int) -> None:
    remedy = "Use fewer rows (--sample), since a file holds Q as a dense matrix."
    check_limit(variables, MOST_VARIABLES, "The problem has {} variables or more", remedy)


def export_program(program: Program, path: FilePath, result: Result | None = None, name: str = "") -> None:
    """Write ``minimise ½ αᵀQα + pᵀα subject to Aα = d, 0 ≤ α ≤ u``, as it stands and in full precision.

    Args:
        program: The program.
        path: Ends with ``.qps`` or ``.mps`` for free-format QPS, or with ``.npz``.
        result: From ``solve``. Its optimum is written too, if it is certified for this program.
        name: What the problem is called. In QPS it is only a comment.

    Warns:
        UserWarning: If the optimum depends on entries of Q below 1e-9, which readers of QPS drop.
    """
    validate(program)
    check_exportable(program, path)
    optimum: dict[str, Any] = {}
    if result and (certificate := result.judged_on(program).certificate).certified:
        # The certificate's dual value is that of the maximisation, and the file's problem is a minimisation.
        optimum = {"optimum": -certificate.dual + 0.0, "gap": certificate.gap}
    elif result and result.certificate.certified:
        warn_caller("The result does not solve this program, so the file has no optimum. Solve it again.")
    with replacing(path) as stream:
        if Path(path).suffix.lower() != ".npz":
            _warn_of_small_entries(program, path, result.solution.alpha if result and optimum else None)
            stream.writelines(f"{lines}\n".encode("ascii") for lines in _qps(program, name, optimum))
            return
        if result and optimum:
            optimum |= {"alpha": result.solution.alpha, "multipliers": result.solution.multipliers}
        arrays: dict[str, Any] = {key: getattr(program, key) for key in "QpAdu"}
        np.savez_compressed(stream, format=FORMAT, name=name, **arrays, **optimum)


def _warn_of_small_entries(program: Program, path: FilePath, alpha: Floats | None) -> None:
    """Warn if a QPS reader would find another optimum, because it drops Q's entries below ``_SMALLEST_READ``.

    Given the optimal ``alpha``, the test is whether dropping them changes the gradient there. Without it, the test is
    whether even Q's largest entry is below 1,000 times that threshold.
    """
    Q = program.Q
    small = np.where(np.abs(Q) < _SMALLEST_READ, Q, 0.0)
    if alpha is None:
        matters = 0 < np.abs(Q).max() < 1e3 * _SMALLEST_READ
    else:
        matters = np.abs(small @ alpha).max() > 1e-6 * np.abs(np.r_[program.p, Q @ alpha]).max()
    if matters:
        cause = f"{path} has entries of Q below {_SMALLEST_READ:g}, which readers of QPS such as HiGHS drop"
        warn_caller(f"{cause}, and they then find another optimum. Write a .npz file, or scale the features.")


def _qps(program: Program, name: str, optimum: dict[str, Any]) -> Iterator[str]:
    yield f"* {ascii(name)[1:-1][:_MOST_NAME]}"
    yield from (f"* {key} {float(value)!r}" for key, value in optimum.items())
    yield "NAME dualsvm\nROWS\n N cost"
    yield from (f" E e{row}" for row in range(len(program.d)))
    yield "COLUMNS"
    for column, (cost, row, sign) in enumerate(zip(program.p, program.equality, program.sign, strict=True)):
        yield f" a{column} cost {float(cost)!r}" + ("" if row == NO_EQUALITY else f" e{row} {sign:g}")
    yield "RHS"
    yield from (f" rhs e{row} {value!r}" for row, value in enumerate(program.d.tolist()))
    yield "BOUNDS"
    yield from (f" UP box a{column} {u!r}" for column, u in enumerate(program.u.tolist()) if u < np.inf)
    yield "QUADOBJ"
    for column, entries in enumerate(program.Q):
        lower = enumerate(entries[column:].tolist(), column)
        if lines := [f" a{column} a{row} {value!r}" for row, value in lower if value]:
            yield "\n".join(lines)
    yield "ENDATA"


def read_program(path: FilePath) -> Program:
    """The program in a file that ``export_program`` wrote, or in any QPS file of the same form.

    Raises:
        InputError: If the file is damaged, or its QP is not a convex one of the form that ``matrix_program`` takes.
    """
    with within(str(path)):
        if Path(path).suffix.lower() == ".npz":
            return matrix_program(*_read_npz(path))
        with open(path, encoding="utf-8-sig", errors="replace") as lines:
            return matrix_program(*_read_qps(lines))


def _read_npz(path: FilePath) -> list[Floats]:
    try:
        with zipfile.ZipFile(path) as archive:
            # The largest member is Q, with 8 bytes for each of n² entries. So n is checked before anything is unpacked.
            _check_size(int((max((each.file_size for each in archive.infolist()), default=0) / 8) ** 0.5))
        with np.load(path) as file:
            version = int(file.get("format", FORMAT))
            arrays = [file[key].astype(np.float64) for key in "QpAdu"]
    except TooLargeError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"It is not a .npz file with the arrays Q, p, A, d and u ({error}).") from None
    if version > FORMAT:
        raise InputError(f"Its format is {version}, and this dualsvm reads format {FORMAT}. Upgrade dualsvm.")
    return arrays


def _read_qps(lines: Iterable[str]) -> list[Floats]:
    """Q, p, A, d and u. HiGHS's reader would not serve, since it drops small entries and skips damaged lines."""
    rows, columns = dict[str, int](), dict[str, int]()
    # Row 0 of `linear` is the objective, and its last column is the right-hand side.
    linear, Q = np.zeros((2, MOST_VARIABLES + 1, MOST_VARIABLES + 1))
    u = np.full(MOST_VARIABLES, np.inf)
    section, equalities = "", 0
    for number, line in enumerate(lines, 1):
        if not (words := line.split()) or line.startswith("*"):
            continue
        try:
            match section, words:
                case _, ["ENDATA"]:
                    n, used = len(columns), slice(1, equalities + 1)
                    return [Q[:n, :n], linear[0, :n], linear[used, :n], linear[used, -1], u[:n]]
                case _, [name, *_] if name in _SECTIONS and not line[0].isspace():
                    section = name
                case "ROWS", ["N", name] if 0 not in rows.values():
                    rows[name] = 0
                case "ROWS", ["E", name]:
                    rows[name] = equalities = equalities + 1
                    _check_size(equalities)
                case "COLUMNS" | "RHS", [name, *entries] if len(entries) in (2, 4):
                    column = -1 if section == "RHS" else columns.setdefault(name, len(columns))
                    _check_size(len(columns))
                    for row, value in zip(entries[::2], entries[1::2], strict=True):
                        linear[rows[row], column] = float(value)
                case "BOUNDS", ["UP", _, name, value]:
                    u[columns[name]] = float(value)
                case "BOUNDS", ["PL" | "LO", _, name, *lower] if not any(map(float, lower)):
                    pass  # 0 ≤ α < ∞ is the default.
                case "QUADOBJ" | "QMATRIX", [one, other, value]:
                    Q[columns[one], columns[other]] = Q[columns[other], columns[one]] = float(value)
                case "ROWS" | "BOUNDS" | "RANGES", _:
                    raise ValueError("the program is not of the form Aα = d, 0 ≤ α ≤ u, with one objective")
                case _:
                    raise ValueError("it is not valid QPS")
        except InputError:
            raise
        except (KeyError, ValueError) as error:
            cause = f"no row or column is named {error}" if isinstance(error, KeyError) else error
            raise InputError(f"Line {number:,}, {quote(line.strip())}: {cause!s:.100}.") from None
    raise InputError("It ends before ENDATA, so it has been cut short. Export it again.")
