"""Checks on a program that may have been built or edited by hand, and the proof that a program has no solution.

A program minimises ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u, as ``program.py`` describes. A side constraint is a
user's constraint ⟨g, w⟩ ≥ h, whose multiplier is one of the last variables.
"""

from numbers import Real

import numpy as np
from scipy import linalg, optimize, sparse

from dualsvm._util import EPS, Floats, Ints
from dualsvm.errors import InfeasibleError, InputError
from dualsvm.matrices import dense
from dualsvm.problem.certificate.rounding import ULPS, score_error, weight_error
from dualsvm.problem.kernels import KernelOperator
from dualsvm.problem.program import NO_EQUALITY, PER_VARIABLE, Program, Solution

_SLACK = 1e-9
"""An equality's right-hand side d may exceed the sum of its variables' bounds by this fraction of that sum, since the
sum is rounded. Any more is an ``InfeasibleError``.
"""


def validate(program: Program) -> None:
    """Raise ``InputError``, naming the field, unless ``program`` is of the form that the solvers assume."""
    validate_fields(program)
    data = slice(len(program) - program.sides)
    if len(program.d) and (loose := program.equality[data] == NO_EQUALITY).any():
        remedy = "If there are any, every variable must be in one, except those of side constraints."
        raise InputError(f"The program's variable {loose.argmax()} is in no equality. {remedy}")
    if not (sizes := program.over_equalities(np.add, np.ones(len(program)))).all():
        cause = f"The program's equality {sizes.argmin()} holds no variable."
        raise InputError(f"{cause} Take its entry out of d.")
    low, high = (program.totals(np.where(program.sign == side, program.u, 0.0)) + 0.0 for side in (-1, 1))
    if (beyond := (program.d < low * (1 + _SLACK)) | (program.d > high * (1 + _SLACK))).any():
        row = beyond.argmax()
        reach = f"within their bounds its variables can only sum to between {low[row]:g} and {high[row]:g}"
        raise InfeasibleError(f"The program's d[{row}] is {program.d[row]:g}, and {reach}. Change d or u.")


def validate_fields(program: Program) -> None:
    """Check each field's type, shape and range, and refuse an indefinite kernel.

    Unlike ``validate``, this does not check that the equalities can be met, so it also suits a subset of the variables.
    """
    if not isinstance(program, Program) or not isinstance(program.points, KernelOperator):
        remedy = "Take the .program of one of build_problems' results, or build one with kernel_program."
        raise InputError(f"Expected a Program whose points are a kernel operator. {remedy}")
    count, last = np.size(program.p), len(program.points) - 1
    if not count:
        raise InputError("The program has no variables. Give p at least one entry.")
    for name in (*PER_VARIABLE, "d"):
        values, length = getattr(program, name), np.size(program.d) if name == "d" else count
        kinds, what = ("iu", "integers") if name in ("point", "equality") else ("iuf", "numbers")
        if not isinstance(values, np.ndarray) or values.shape != (length,) or values.dtype.kind not in kinds:
            raise InputError(f"The program's {name} must be a NumPy array of {length} {what}.")
    is_known = (program.equality >= NO_EQUALITY) & (program.equality < len(program.d))
    rules = {
        "p": (np.isfinite(program.p), "finite"),
        "d": (np.isfinite(program.d), "finite"),
        "u": (program.u > 0, "above zero; leave out a variable that must be zero"),
        "sign": (np.abs(program.sign) == 1, "1 or -1"),
        "weight": (np.isfinite(program.weight) & (program.weight > 0), "finite and above zero"),
        "point": ((program.point >= 0) & (program.point <= last), f"from 0 to {last}"),
        "equality": (is_known, f"a position in d, or {NO_EQUALITY} for none"),
    }
    for name, (sound, rule) in rules.items():
        if not sound.all():
            found = getattr(program, name)[position := sound.argmin()]
            raise InputError(f"The program's {name}[{position}] is {found}. Every entry must be {rule}.")
    if not (isinstance(program.sides, int | np.integer) and 0 <= program.sides <= count):
        raise InputError(f"The program's sides is {program.sides}. It must be a count from 0 to {count}.")
    for name in ("ridge", "intercept_scaling", "l1"):
        if not (isinstance(value := getattr(program, name), Real) and 0 <= float(value) < np.inf):
            raise InputError(f"The program's {name} is {value!r}. It must be a finite number, at least 0.")
    if program.ridge and np.isfinite(program.u).any():
        raise InputError("With a ridge the loss is squared, so every entry of u must be infinite.")
    if (program.l1 or program.term) and (program.linear is None or (program.l1 and program.d.any())):
        raise InputError("A program with l1 or a term needs a linear kernel, and with l1 its d must be zero.")
    if not program.points.is_finite():
        raise InputError("The program's points hold NaN or infinity. Every entry must be finite.")
    if is_local(program):
        cause = "The kernel is indefinite here, which leaves the program without an optimum to prove."
        raise InputError(f'{cause} Use indefinite="shift" (--indefinite shift), or another kernel.')


def is_local(program: object) -> bool:
    """Whether this is a program with an indefinite kernel, for which a solver can find only a stationary point."""
    points = program.points if isinstance(program, Program) else None
    return isinstance(points, KernelOperator) and not points.convex


def validate_solution(program: Program, solution: Solution) -> None:
    """Raise ``InputError`` unless ``solution`` has the program's shape."""
    if not (isinstance(program, Program) and isinstance(solution, Solution)):
        cause = "Expected a Program and a Solution(alpha, multipliers), such as form.solution() gives."
        raise InputError(f"{cause} Got a {type(program).__name__} and a {type(solution).__name__} instead.")
    shapes = np.shape(solution.alpha), np.shape(solution.multipliers)
    if shapes != ((len(program),), program.d.shape):
        sizes = f"The program has {len(program)} variables and {len(program.d)} equalities"
        cause = f"{sizes}, but α and the multipliers have the shapes {shapes[0]} and {shapes[1]}."
        raise InputError(f"{cause} Give an answer to this program.")


# The Farkas certificate: a proof that there is no solution.
#
# A ray is a direction δ ≥ 0 over the unbounded variables with Aδ = 0, Qδ = 0 and pᵀδ < 0. Along it the dual
# improves for ever, so the primal has no feasible point. For a hard margin, δ is a point in both classes' hulls.

_MOST_KERNEL_CANDIDATES = 1500
"""The most variables that one search for a ray includes, unless the kernel is linear with few features.

The search factorises their block of the kernel matrix. A program with more is searched over a subset of this size.
"""
_MOST_FACTOR_ENTRIES = 20_000_000
"""For a linear kernel with few features, the most entries of X that a search for a ray makes dense. A program with more
is searched over a subset of its variables.
"""


def check_feasible(program: Program, suspects: Floats | None = None) -> None:
    """Raise ``InfeasibleError`` if a ray, as defined above, is found and verified. Finding none proves nothing.

    Args:
        program: The program.
        suspects: A failed solve's α. If the program is too large to search whole, the search takes the variables whose
            entries here are largest.
    """
    unbounded = np.flatnonzero(program.hard)
    if program.term is None and not (program.p[unbounded] < 0).any():
        return
    sides = np.flatnonzero(~program.is_data & program.hard)
    has_ray = _has_conic_ray if program.term else _has_ray
    if has_ray(program, sides[-_capacity(program) :]):
        cause = "The constraints contradict each other: no w meets them all."
        raise InfeasibleError(f"{cause} Relax or drop one.")
    if len(sides) < len(unbounded) and (
        _has_clashing_copies(program) or has_ray(program, _candidates(program, unbounded, suspects))
    ):
        what = "No tube of this width holds every target"
        if (program.p[: len(program) - program.sides] == -1).all():
            what = "The classes are not separable"
        under = " under these constraints" if len(sides) or program.term else ""
        cause = f"{what} with this kernel{under}, so C=inf has no solution."
        raise InfeasibleError(f"{cause} Use a finite C (in a program, a finite u).")


def _capacity(program: Program) -> int:
    """The most variables that one search for a ray may include."""
    if program.linear is not None and program.is_low_rank:
        return _MOST_FACTOR_ENTRIES // max(program.linear.width, 100)
    return _MOST_KERNEL_CANDIDATES


def _has_clashing_copies(program: Program) -> bool:
    """Whether two variables of opposite sign on equal points make a ray, as one row in both classes does.

    With a kernel that is not linear, that is the usual cause of infeasibility. This test is exact, whereas a numerical
    search among nearly dependent points can lose the ray in rounding.
    """
    data = program.hard & program.is_data
    kind = program.points.first_equal[program.point]
    for members in [*program.members, program.equality == NO_EQUALITY]:
        least = np.full((2, len(program.points)), np.inf)
        chosen = data & members
        np.minimum.at(least, ((program.sign[chosen] > 0).astype(np.intp), kind[chosen]), program.p[chosen])
        if (least.sum(axis=0) < -np.sqrt(EPS) * np.abs(least).sum(axis=0)).any():
            return True
    return False


def _candidates(program: Program, unbounded: Ints, suspects: Floats | None) -> Ints:
    """As many of the ``unbounded`` variables as a search can take: those with the largest ``suspects``, or random."""
    if suspects is None:
        suspects = np.random.default_rng(0).random(len(program.points))[program.point]
    return np.sort(unbounded[np.argsort(-suspects[unbounded], kind="stable")[: _capacity(program)]])


def _has_ray(program: Program, candidates: Ints) -> bool:
    """Whether non-negative least squares finds a ray over the variables ``candidates`` that passes ``_is_ray``."""
    part = program.subset(candidates)
    if not (part.p < 0).any():
        return False
    gain = -part.p / np.abs(part.p).max()
    system = np.vstack([_unit_factor(part).T * part.sign, part.A, gain])
    try:
        found = optimize.nnls(system, np.eye(len(system))[-1], maxiter=10 * sum(system.shape))[0]
    except RuntimeError:  # The search ran out of iterations, which proves nothing either way.
        return False
    return _is_ray(part, found)


def _has_conic_ray(program: Program, candidates: Ints) -> bool:
    """``_has_ray`` for a program with a convex term, searched with Clarabel.

    The term's constraints are b − Ax ∈ K for a cone K (see ``terms.py``), so A here is not the equalities' matrix. The
    ray δ comes with a z in the dual cone K*, such that Aᵀz = (Zᵀδ, 0) and pᵀδ + bᵀz < 0. Zᵀδ is the w that α = δ gives.
    """
    import cvxpy as cp

    term, part = program.term, program.subset(candidates)
    assert term is not None
    gain = np.r_[part.p, term.b]
    if (part.p >= 0).all() and term.holds_at_zero():
        return False
    Z = sparse.csr_array(part.Z)
    Z.resize(len(part), term.A.shape[1])
    system = sparse.block_array([[Z.T, -term.A.T], [part.sparse_A, None]], format="csr")
    lowest = np.repeat([0.0, -1.0], [len(part), len(term.b)])
    ray = cp.Variable(len(gain), bounds=[lowest, np.ones(len(gain))])
    cones = term.cones.dual_constraints(ray[len(part) :])
    search = cp.Problem(cp.Minimize(gain / (np.abs(gain).max() or 1.0) @ ray), [system @ ray == 0, *cones])
    data, chain, inverse = search.get_problem_data("CLARABEL", solver_opts={})
    raw = chain.solve_via_data(search, data, solver_opts={"max_threads": 1})
    found = chain.invert(raw, inverse).primal_vars
    if not found:
        return False
    delta, z = np.split(found[ray.id], [len(part)])
    checked = np.r_[np.maximum(delta, 0.0), term.cones.into_dual(z)]
    # The objective's fall along the ray must be far larger than the residual of the ray's equations could explain. Each
    # of the two is relative to the size of the terms that are summed in it.
    residual = np.abs(system @ checked).max() / max((abs(system) @ np.abs(checked)).max(), 1e-300)
    size = max(np.abs(gain) @ np.abs(checked), 1e-3 * abs(gain).max())
    improves = -gain @ checked > max(1e3 * residual, 1e-7) * size
    return bool(improves and residual < 1e-7)


def _unit_factor(program: Program) -> Floats:
    """A dense factor F of the kernel matrix K, with a row for each variable: Fᵀβ = 0 if and only if Kβ = 0.

    Each column is scaled so that its largest magnitude is 1.
    """
    if program.linear is not None and program.is_low_rank:
        factor = dense(program.linear.X[program.point])
    else:
        packed, order, rank, _ = linalg.lapack.dpstrf(program.points.block(program.point), lower=True)
        factor = np.tril(packed)[np.argsort(order), :rank]
    reach = np.abs(factor).max(axis=0)
    return np.asarray(factor[:, reach > 0] / reach[reach > 0])


def _is_ray(program: Program, ray: Floats) -> bool:
    """Whether δ = ``ray`` has pᵀδ clearly below zero, and Aδ = 0 and Qδ = 0 to within rounding."""
    slack = 100 * ULPS * EPS  # Least squares is exact only up to a modest multiple of rounding.
    if not -program.p @ ray > np.sqrt(EPS) * np.abs(program.p) @ ray:
        return False
    if np.abs(program.totals(ray)).max(initial=0) > slack * ray.sum():
        return False
    if (w := program.weights(ray)) is not None:
        return bool((np.abs(w) <= 100 * weight_error(program, ray)).all())
    return bool((np.abs(program.scores(ray)) <= 100 * np.asarray(score_error(program, ray, None))).all())
