"""A program as a file that other solvers read: QPS, or NumPy's ``.npz``."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dualsvm.errors import InputError, TooLargeError, warn_caller
from dualsvm.problem.program import NO_EQUALITY, Program
from dualsvm.problem.validation import validate
from dualsvm.solve.result import Result
from dualsvm.storage.atomic import replacing

FORMAT = 1
MOST_VARIABLES = 3000
"""Q is dense. At this size it has 4.5 million lines of QPS."""

_SUFFIXES = (".qps", ".mps", ".npz")
_MOST_NAME = 200


def check_exportable(program: Program, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. End its name with {', '.join(_SUFFIXES)}.")
    if len(program) > MOST_VARIABLES:
        raise TooLargeError(
            f"The problem has {len(program):,} variables, and the limit for a file is {MOST_VARIABLES:,}, since Q "
            "is dense. Use fewer rows (--sample)."
        )


def export_program(
    program: Program, path: str | os.PathLike[str], result: Result | None = None, name: str = ""
) -> None:
    """Write ``minimise ½ αᵀQα + pᵀα subject to Aα = d, 0 ≤ α ≤ u``, as it stands and in full precision.

    Args:
        program: The program.
        path: Ends with ``.qps`` or ``.mps`` for free-format QPS, or with ``.npz``.
        result: From ``solve``. Its optimum is written too, if it is certified for this program.
        name: What the problem is called. In QPS it is only a comment.
    """
    validate(program)
    check_exportable(program, path)
    optimum: dict[str, Any] = {}
    if result and (certificate := result.judged_on(program).certificate).certified:
        # The certificate has the dual as it is maximised.
        optimum = {"optimum": -certificate.dual + 0.0, "gap": certificate.gap}
    elif result and result.certificate.certified:
        warn_caller("The result does not solve this program, so the file has no optimum. Solve it again.")
    with replacing(path) as stream:
        if Path(path).suffix.lower() != ".npz":
            stream.writelines(f"{lines}\n".encode("ascii") for lines in _qps(program, name, optimum))
            return
        if result and optimum:
            optimum |= {"alpha": result.solution.alpha, "multipliers": result.solution.multipliers}
        arrays: dict[str, Any] = {
            "Q": program.Q,
            "p": program.p,
            "A": program.A,
            "d": program.d,
            "u": program.u,
        }
        np.savez_compressed(stream, format=FORMAT, name=name, **arrays, **optimum)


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
