# Dual coordinate descent (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008), on CSR or dense rows.
# A step minimises over one α and updates w, so it reads one row twice. A sweep takes one step on each variable that
# shrinking has kept. The equalities Aα = d use an augmented Lagrangian with the penalty parameter ρ. An equality's
# ``excess`` is Aα − d, and its ``shift`` is its multiplier plus ρ × ``excess``. So a step adds sign × Δα to the first,
# and ρ × sign × Δα to the second. The multiplier itself is updated after each sweep.
#
# The file also has the inner loops of newton.py, which is Newton's method on the primal. Its unknowns are w and the
# equalities' multipliers λ. From a variable's reduced gradient r = sign × (⟨w, x⟩ + λ) + p, it gets
# α = clip(θ (μ × centre − r), 0, u), with θ = 1 / (δ + μ). Here δ is what a squared loss adds to the dual's diagonal,
# and μ is the weight of a proximal term that draws α towards ``centre``.

cdef inline void prefetch_row(const Rows* X, intp row) noexcept nogil:
    """Rows come in random order, so without this most of a sweep is spent waiting for memory."""
    # After 128 entries, the processor's own prefetching has seen the pattern.
    cdef intp k, end = min(X.ends[row], X.starts[row] + 128)
    for k in range(X.starts[row], end, 8):
        prefetch(X.values + k)
    for k in range(X.starts[row], end if X.columns else 0, 16):
        prefetch(X.columns + k)


def dcd_sweeps(
    rows, variables, at, double shrink, double give, intp count, double margin, double relaxation, intp limit
):
    """Sweep over the variables in random order, and set aside those that a gradient above ``margin`` holds at a bound.

    The sweeps repeat until they have done some 100 µs of work, which hides the cost of a call, or until ``limit``.

    Args:
        rows, variables, at: matrices.Rows, dcd.Variables and dcd.Iterate. The last is changed in place.
        count: The number of variables that shrinking has kept. They come first in ``at.order``.
        relaxation: Each step is this many times the one that minimises. With zero nothing moves, so that over all
            variables the gap is the true one.
        shrink: Each later sweep's ``margin`` is this share of the largest projected gradient in the sweep before it.
            Zero turns shrinking off.
        give: An equality holds when its excess is this many times its shift. It is zero for a true equality, and
            1 / intercept_scaling² for the one that stands in for a penalised intercept.
        limit: The most sweeps.

    Returns:
        The number of sweeps, and their work as a number of entries read. Then, for the last sweep: how many variables
        are kept; the sum of their terms of the duality gap, each taken just before that variable's step; the largest
        projected gradient; and the most by which w misses a constraint that has no slack, such as a hard margin.
    """
    cdef Rows X = rows_of(rows)
    point, group, order = indices_of(variables.point), indices_of(variables.group), indices_of(at.order)
    sign, p, u, delta = doubles(variables.sign), doubles(variables.p), doubles(variables.u), doubles(variables.delta)
    curvature, rho = doubles(variables.curvature), doubles(variables.rho)
    alpha, w, shift, excess = doubles(at.alpha), doubles(at.w), doubles(at.shift), doubles(at.excess)
    cdef uint64_t[::1] random = at.random
    cdef intp equalities = len(at.shift) - 1, sweeps = 0, kept, j, k
    cdef double gap = 0, worst = 0, breach = 0, work = 0, r, g, old, change, length
    with nogil:
        while sweeps < limit and work < 1e5 and (count or not sweeps):
            for k in range(count if relaxation else 0):  # Fisher–Yates, with Knuth's linear congruential generator.
                random[0] = random[0] * 6364136223846793005ULL + 1442695040888963407ULL
                j = k + <intp>((random[0] >> 32) * <uint64_t>(count - k) >> 32)
                order[k], order[j] = order[j], order[k]
            kept, gap, worst, breach = 0, 0, 0, 0
            for k in range(count):
                j = order[k]
                prefetch_row(&X, point[order[min(k + 2, count - 1)]])
                old, length = alpha[j], X.ends[point[j]] - X.starts[point[j]]
                r = sign[j] * (row_dot(&X, point[j], w) + shift[group[j]]) + p[j]
                work += length + 12  # Visiting a variable costs about as much as reading twelve entries.
                if (old == 0 and r > margin) or (old == u[j] and r < -margin):
                    continue
                order[kept], kept, g = j, kept + 1, r + delta[j] * old
                if (old == 0 and g >= 0) or (old == u[j] and g <= 0):
                    continue
                worst = max(worst, fabs(g))
                if r >= 0:
                    gap += old * (r + delta[j] * old / 2)
                elif delta[j]:
                    gap += g * g / (2 * delta[j])
                elif u[j] < INFINITY:
                    gap -= (u[j] - old) * r
                else:
                    breach = max(breach, -r)
                if relaxation:
                    alpha[j] = min(max(old - relaxation * g / curvature[j], 0.0), u[j])
                    change = sign[j] * (alpha[j] - old)
                    row_axpy(&X, point[j], change, w)
                    excess[group[j]] += change
                    shift[group[j]] += rho[group[j]] * change
                    work += length / 2
            for k in range(equalities if relaxation else 0):  # The augmented Lagrangian's step on its multipliers.
                shift[k] += rho[k] * (excess[k] - give * shift[k])
            count, sweeps, margin = kept, sweeps + 1, shrink * worst if shrink else INFINITY
    return sweeps, work, count, gap, worst, breach


def conjugate_gradients(
    rows, const intp[::1] point, const intp[::1] equality, const double[::1] theta, intp equalities, double damping,
    const double[::1] right, double[::1] x, double accuracy, intp limit,
):
    """Solve newton.py's system, (diag(I, damping) + MᵀθM) x = right, from x = 0. Returns the number of iterations.

    x is the step in (w, λ), and diag(I, damping) has 1 for each weight and ``damping`` for each λ. M has a row for each
    entry of ``point``: that row of X, then a one in the column of its equality, if it has one.

    The preconditioner is diag(I, damping) plus only 1% of MᵀθM's diagonal. With more features than rows of M, the
    system has the eigenvalue 1 many times over. That suits conjugate gradients, and the whole diagonal would spread
    those eigenvalues apart (Hsia, Chiang and Lin, 2018). The iterations stop when the preconditioned residual's norm is
    ``accuracy`` times its first value, or after ``limit`` of them.
    """
    cdef Rows X = rows_of(rows)
    cdef intp size = len(x), width = size - equalities, iteration = 0, j, k
    cdef double norm = 0, first_norm, last_norm, length, along
    cdef void* owned = NULL
    try:
        residual, direction = new_doubles(&owned, size), new_doubles(&owned, size)
        product, inverse = new_doubles(&owned, size), new_doubles(&owned, size)
        with nogil:
            for k in range(size):
                inverse[k] = 1 if k < width else damping
            for j in range(len(point)):
                for k in range(X.starts[point[j]], X.ends[point[j]]):
                    inverse[X.columns[k] if X.columns else k - X.starts[point[j]]] += 0.01 * theta[j] * X.values[k] ** 2
                if equality[j] >= 0:
                    inverse[width + equality[j]] += 0.01 * theta[j]
            for k in range(size):
                inverse[k], residual[k] = 1 / inverse[k], right[k]
                direction[k], norm = inverse[k] * right[k], norm + inverse[k] * right[k] * right[k]
            first_norm = norm
            while iteration < limit and norm > accuracy * accuracy * first_norm:
                for k in range(size):
                    product[k] = direction[k] * (1 if k < width else damping)
                for j in range(len(point)):
                    along = row_dot(&X, point[j], direction)
                    along += direction[width + equality[j]] if equality[j] >= 0 else 0
                    row_axpy(&X, point[j], theta[j] * along, product)
                    if equality[j] >= 0:
                        product[width + equality[j]] += theta[j] * along
                length = norm / dot(direction, product, size)
                for k in range(size):
                    x[k], residual[k] = x[k] + length * direction[k], residual[k] - length * product[k]
                    product[k] = inverse[k] * residual[k]
                last_norm, norm, iteration = norm, dot(residual, product, size), iteration + 1
                for k in range(size):
                    direction[k] = product[k] + norm / last_norm * direction[k]
                if iteration % 8 == 0 and len(point) > 10000:
                    with gil:
                        PyErr_CheckSignals()
    finally:
        free_all(owned)
    return iteration


def weighted_products(rows, const double[::1] theta, double[:, ::1] out):
    """Fill the zeroed ``out`` with Xᵀ diag(θ) X, for sparse ``Rows`` with sorted columns."""
    cdef Rows X = rows_of(rows)
    cdef intp row, k, at
    with nogil:
        for row in range(len(theta)):
            for k in range(X.starts[row], X.ends[row] if theta[row] else 0):
                scaled, line = theta[row] * X.values[k], &out[X.columns[k], 0]
                for at in range(X.starts[row], k, 2):  # Loading two sums before storing either hides their latency.
                    one, two = X.columns[at], X.columns[at + 1]
                    line[one], line[two] = line[one] + scaled * X.values[at], line[two] + scaled * X.values[at + 1]
                if (k - X.starts[row]) % 2 == 0:
                    line[X.columns[k]] += scaled * X.values[k]
        for row in range(len(out)):
            for k in range(row):
                out[k, row] = out[row, k]


def line_search(double slope, double curvature, const double[::1] change, double[:, ::1] state):
    """Go along a Newton step until the size of the objective's derivative has fallen to 5% of its first value.

    The derivative is piecewise linear and rises, so its zero is found by Newton's method, safeguarded by bisection.

    Args:
        slope, curvature: The first two derivatives of ½‖w‖² + λᵀd along the step.
        change: What the whole step adds to the reduced gradient r.
        state: Shape (6, variables), in the notation above. Its rows are μ × centre; θ; u; r; α; and θ where 0 < α < u,
            with 0 elsewhere. The last three are updated.

    Returns:
        The multiple of the step that was taken, which can exceed 1.
    """
    pull, theta, u, r, alpha, free = &state[0, 0], &state[1, 0], &state[2, 0], &state[3, 0], &state[4, 0], &state[5, 0]
    cdef double first = slope - dot(&change[0], alpha, len(change)), length = 1, low = 0, high = INFINITY, moved, rise
    cdef intp turn, j
    with nogil:
        for turn in range(30):
            for j in range(len(change)):
                moved = theta[j] * (pull[j] - r[j] - length * change[j])
                alpha[j], free[j] = min(max(moved, 0.0), u[j]), theta[j] if (moved > 0) & (moved < u[j]) else 0
            rise = slope + length * curvature - dot(&change[0], alpha, len(change))
            if not fabs(rise) > 0.05 * fabs(first) or turn == 29:
                break
            low, high, moved = low if rise > 0 else length, length if rise > 0 else high, curvature
            for j in range(len(change)):
                moved += free[j] * change[j] * change[j]
            length -= rise / moved
            length = length if low < length < high else (low + min(high, 3 * low + 2)) / 2
        axpy(length, &change[0], r, len(change))
    return length
