"""From a nearly optimal β to the exact optimum, by Cholesky solves on the free variables.

This is the quick case of ``solve.refine``: it gives up wherever the optimum may not be unique, or rounding matters.
"""

import numpy as np

from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm._util.jit import compiled, non_literal
from dualsvm._util.scratch import floats, ints, matrix
from dualsvm.backends.compiled.state import State, survey
from dualsvm.problem.certificate.rounding import ULPS
from dualsvm.problem.kernels.blas import cholesky
from dualsvm.problem.kernels.row_cache import RowCache, add_rows, load

EXACT, NEAR, UNFINISHED = range(3)
"""β is the one optimum; it is optimal, but may have ties or be ill-conditioned; or it needs more steps."""

_MOST_ROUNDS = 8
_FEW_VIOLATORS = 50
_TIE = 32
"""A reduced gradient within this many times its rounding error may be zero."""
_LEAST_PIVOT = 1e-7
"""A smaller pivot, relative to K's diagonal, would magnify rounding beyond the eighth digit of α."""
_MOST_NOISE = 1e-9


@compiled(inner=True)
def polish(
    state: State, cache: RowCache, multipliers: Floats, roundoff: float, most_free: int, space: Floats
) -> int:
    """Pivot until the optimality conditions hold to rounding, and set the multipliers."""
    point, group, low, high, q, length, beta, scores = state
    face, space = ints(space, len(beta))
    slope, space = floats(space, len(beta))
    solved, definite, held = False, True, 0
    for _ in range(_MOST_ROUNDS):
        noise, spread = _price(state, multipliers, space)
        noise, residual = ULPS * roundoff * noise, 0.0
        for k in range(len(beta)):
            slope[k] = scores[point[k]] + q[k] + multipliers[group[k]]
            if low[k] < beta[k] < high[k]:
                residual = max(residual, abs(slope[k]))
        count, free, ties, worst_error = 0, 0, 0, 0.0
        for k in range(len(beta)):
            error = noise * length[k] + ULPS * EPS * abs(q[k])
            is_free, wrong = low[k] < beta[k] < high[k], slope[k] if beta[k] > low[k] else -slope[k]
            if is_free or wrong > error + 2 * residual * solved:
                face[count], count, free, worst_error = k, count + 1, free + is_free, max(worst_error, error)
            else:
                ties += wrong > -_TIE * (error + residual)
        stationary = residual <= worst_error
        if count == free and (
            not count or (solved and ((definite and stationary) or not (held or definite)))
        ):
            sharp = worst_error <= _MOST_NOISE * spread or count <= 1
            return EXACT if (definite or not count) and stationary and sharp and not ties else NEAR
        if count > most_free:
            return NEAR
        if count > 2 * free + _FEW_VIOLATORS:  # More steps are cheaper than pivoting for them all.
            return UNFINISHED
        held, definite = _to_face_optimum(
            state, cache, face[:count], slope, len(multipliers) - 1, roundoff, space
        )
        solved = True
    return UNFINISHED


@compiled(inner=True)
def _price(state: State, multipliers: Floats, space: Floats) -> tuple[float, float]:
    """Put β on each bound that it misses only by rounding, and fit the multipliers to the free variables.

    Returns:
        Σ|β| × length, which sizes the scores' rounding, and the range of the scores.
    """
    point, group, low, high, q, length, beta, scores = state
    largest, weighted = 0.0, 0.0
    for k in range(len(beta)):
        largest, weighted = max(largest, abs(beta[k])), weighted + abs(beta[k]) * length[k]
    sums = matrix(space, non_literal(2), len(multipliers))[0]
    for own in range(len(multipliers)):
        sums[0, own] = sums[1, own] = 0.0
    for k in range(len(beta)):
        near = min(_TIE * ULPS * EPS * largest, (high[k] - low[k]) / 4)
        if beta[k] - low[k] <= near or high[k] - beta[k] <= near:
            beta[k] = low[k] if beta[k] - low[k] <= near else high[k]
        else:
            sums[0, group[k]] += 1
            sums[1, group[k]] += scores[point[k]] + q[k]
    spread = survey(state, multipliers)[1]
    for own in range(len(multipliers) - 1):
        if sums[0, own]:
            multipliers[own] = -sums[1, own] / sums[0, own]
    return weighted, spread


@compiled(inner=True)
def _to_face_optimum(
    state: State, cache: RowCache, face: Ints, slope: Floats, equalities: int, roundoff: float, space: Floats
) -> tuple[int, bool]:
    """Go to the optimum over ``face``, holding each variable that reaches a bound on the way.

    With K = RᵀR, the step is −R⁻¹y, where y is R⁻ᵀ × the slope, less its part along each whitened constraint.

    Returns:
        How many variables were held, and whether K is safely definite on the face.
    """
    point, group, low, high, _, _, beta, scores = state
    size, most_held = len(face), min(len(face), 24 + len(face) // 16)
    own, space = ints(space, size)
    mine, space = ints(space, size)
    vectors, space = matrix(space, non_literal(4), size)
    y, step, moved, is_open = vectors[0], vectors[1], vectors[2], vectors[3]
    for i in range(size):
        own[i], mine[i], y[i], is_open[i] = point[face[i]], group[face[i]], slope[face[i]], 1.0
        moved[i] = -beta[face[i]]
    R, space = matrix(space, size, size)
    basis, space = matrix(space, equalities + most_held + 1, size)
    least_pivot, rank, held = _factor(cache, own, mine, roundoff, R, space), non_literal(0), 0
    _forward(R, y)
    for each in range(equalities):
        for i in range(size):
            basis[rank, i] = mine[i] == each
        rank = _constrain(R, basis, rank, y)
    while least_pivot > 0:
        _backward(R, y, step)
        for each in range(equalities):
            _keep_sum(step, is_open, mine, each)
        length, blocked = 1.0, -1
        for i in range(size):
            k = face[i]
            step[i] = -step[i] * is_open[i]
            room = high[k] - beta[k] if step[i] > 0 else beta[k] - low[k]
            if room < length * abs(step[i]):
                length, blocked = room / abs(step[i]), i
        for i in range(size):
            k = face[i]
            beta[k], y[i] = min(max(beta[k] + length * step[i], low[k]), high[k]), y[i] * (1 - length)
        if blocked < 0:
            break
        beta[face[blocked]] = high[face[blocked]] if step[blocked] > 0 else low[face[blocked]]
        is_open[blocked], held = 0.0, held + 1
        if held >= most_held:
            break
        for i in range(size):
            basis[rank, i] = i == blocked
        rank = _constrain(R, basis, rank, y)
    for i in range(size):
        moved[i] += beta[face[i]]
    add_rows(cache, own, moved, scores, space)
    cache.counters[1] += size * size * (size / 100 + 2 + held / 2)
    return held, least_pivot > _LEAST_PIVOT


@compiled(inner=True)
def _keep_sum(step: Floats, is_open: Floats, group: Ints, equality: int) -> None:
    """Take out of ``step`` what rounding left of its sum over an equality."""
    total, members = 0.0, 0.0
    for i in range(len(step)):
        total += step[i] * is_open[i] * (group[i] == equality)
        members += is_open[i] * (group[i] == equality)
    for i in range(len(step)):
        step[i] -= total / max(members, 1.0) * (group[i] == equality)


@compiled(inner=True)
def _factor(cache: RowCache, points: Ints, group: Ints, roundoff: float, R: Floats, space: Floats) -> float:
    """Fill in the upper triangular R, and give its least squared pivot relative to K's diagonal, or 0 if it failed.

    A ridge at the level of rounding makes a singular K definite. Along a flat direction the step is then
    enormous, so that it runs to the next bound, as it should.
    """
    size, largest = len(points), 1e-300
    for i in range(size):
        row, out, rest = cache.rows[load(cache, points[i:], space)], R[i][i:], points[i:]
        for j in range(size - i):
            out[j] = row[np.uint64(rest[j])]
        largest = max(largest, R[i, i])
    for i in range(size):
        R[i, i] += ULPS * roundoff * size * largest
        # Adding a constant on each equality changes no feasible step, and removes a null direction.
        out, rest, constant = R[i][i:], group[i:], largest / size * (group[i] >= 0)
        for j in range(size - i):
            out[j] += constant * (rest[j] == rest[0])
    if not cholesky(R, space):
        return 0.0
    least = np.inf
    for i in range(size):
        least = min(least, R[i, i] ** 2 / largest)
    return least


@compiled(inner=True)
def _constrain(R: Floats, basis: Floats, rank: int, y: Floats) -> int:
    """Keep later steps orthogonal to the normal in ``basis[rank]``, and return the new rank."""
    normal = basis[rank]
    _forward(R, normal)
    before = _dot(normal, normal)
    for turn in range(2 * rank):  # Gram–Schmidt needs a second pass to be accurate.
        _add(-_dot(basis[turn % rank], normal), basis[turn % rank], normal)
    after = _dot(normal, normal)
    if after <= 1e-20 * before:
        return rank
    for i in range(len(normal)):
        normal[i] /= np.sqrt(after)
    for turn in range(rank, 2 * rank + 2):
        _add(-_dot(basis[turn % (rank + 1)], y), basis[turn % (rank + 1)], y)
    return rank + 1


@compiled(inner=True)
def _forward(R: Floats, y: Floats) -> None:
    """Replace y by R⁻ᵀy."""
    for i in range(len(y)):
        if y[i]:
            y[i] /= R[i, i]
            _add(-y[i], R[i][i + 1 :], y[i + 1 :])


@compiled(inner=True)
def _backward(R: Floats, y: Floats, out: Floats) -> None:
    """Put R⁻¹y in ``out``."""
    for i in range(len(y) - 1, -1, -1):
        out[i] = (y[i] - _dot(R[i][i + 1 :], out[i + 1 :])) / R[i, i]


@compiled(fastmath={"contract", "reassoc"}, inner=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled(inner=True)
def _add(factor: float, a: Floats, out: Floats) -> None:
    for i in range(len(a)):
        out[i] += factor * a[i]
