"""Checks on a program that may have been built or edited by hand."""

from numbers import Real

import numpy as np

from dualsvm.errors import InfeasibleError, InputError
from dualsvm.problem.kernels.operators import KernelOperator
from dualsvm.problem.program import NO_EQUALITY, Program, Solution

_SLACK = 1e-9
"""A sum of bounds may be off by this share through rounding."""


def validate(program: Program) -> None:
    """Raise ``InputError``, naming the field, unless ``program`` is of the form that the solvers assume."""
    validate_fields(program)
    data = slice(len(program) - program.sides)
    if len(program.d) and (loose := program.equality[data] == NO_EQUALITY).any():
        raise InputError(
            f"The program's variable {loose.argmax()} is in no equality. If there are any, every variable must be "
            "in one, except those of side constraints."
        )
    for row, (members, total) in enumerate(zip(program.members, program.d, strict=True)):
        if not members.any():
            raise InputError(f"The program's equality {row} holds no variable. Take its entry out of d.")
        low, high = (side * program.u[members & (program.sign == side)].sum() + 0.0 for side in (-1, 1))
        if not low * (1 + _SLACK) <= total <= high * (1 + _SLACK):
            raise InfeasibleError(
                f"The program's d[{row}] is {total:g}, and within their bounds its variables can only sum to "
                f"between {low:g} and {high:g}. Change d or u."
            )


def validate_fields(program: Program) -> None:
    """The checks of each field alone, which also hold for any part of a program."""
    if not isinstance(program, Program) or not isinstance(program.points, KernelOperator):
        raise InputError(
            "Expected a Program whose points are a kernel operator. Take the .program of one of build_problems' "
            "results, or build one with kernel_program."
        )
    count, last = np.size(program.p), len(program.points) - 1
    if not count:
        raise InputError("The program has no variables. Give p at least one entry.")
    for name in ("point", "sign", "p", "u", "equality", "weight", "d"):
        values, length = getattr(program, name), np.size(program.d) if name == "d" else count
        kinds, what = ("iu", "integers") if name in ("point", "equality") else ("iuf", "numbers")
        if not isinstance(values, np.ndarray) or values.shape != (length,) or values.dtype.kind not in kinds:
            raise InputError(f"The program's {name} must be a NumPy array of {length} {what}.")
    rules = {
        "p": (np.isfinite(program.p), "finite"),
        "d": (np.isfinite(program.d), "finite"),
        "u": (program.u > 0, "above zero; leave out a variable that must be zero"),
        "sign": (np.abs(program.sign) == 1, "1 or -1"),
        "weight": (np.isfinite(program.weight) & (program.weight > 0), "finite and above zero"),
        "point": ((program.point >= 0) & (program.point <= last), f"from 0 to {last}"),
        "equality": (
            (program.equality >= NO_EQUALITY) & (program.equality < len(program.d)),
            f"a position in d, or {NO_EQUALITY} for none",
        ),
    }
    for name, (sound, rule) in rules.items():
        if not sound.all():
            found = getattr(program, name)[position := sound.argmin()]
            raise InputError(f"The program's {name}[{position}] is {found}. Every entry must be {rule}.")
    if not (isinstance(program.sides, int | np.integer) and 0 <= program.sides <= count):
        raise InputError(f"The program's sides is {program.sides}. It must be a count from 0 to {count}.")
    for name in ("ridge", "intercept_scaling"):
        if not (isinstance(value := getattr(program, name), Real) and 0 <= float(value) < np.inf):
            raise InputError(f"The program's {name} is {value!r}. It must be a finite number, at least 0.")
    if program.ridge and np.isfinite(program.u).any():
        raise InputError(
            "A program with a ridge has a squared loss, so every entry of its u must be infinite."
        )
    if not program.points.is_finite():
        raise InputError("The program's points hold NaN or infinity. Every entry must be finite.")
    if is_local(program):
        raise InputError(
            'The kernel is indefinite on this data, and indefinite="local" leaves the program without an optimum '
            'that could be proven or compared. Use indefinite="shift" (--indefinite shift), or another kernel.'
        )


def is_local(program: object) -> bool:
    """Whether this is a program with an indefinite kernel, of which only a stationary point can be had."""
    points = program.points if isinstance(program, Program) else None
    return isinstance(points, KernelOperator) and not points.convex


def validate_solution(program: Program, solution: Solution) -> None:
    """Raise ``InputError`` unless ``solution`` has the program's shape."""
    shapes = np.shape(solution.alpha), np.shape(solution.multipliers)
    if shapes != ((len(program),), program.d.shape):
        raise InputError(
            f"The program has {len(program)} variables and {len(program.d)} equalities, but α and the multipliers "
            f"have the shapes {shapes[0]} and {shapes[1]}. Give an answer to this program."
        )
