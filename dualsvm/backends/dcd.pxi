# Dual coordinate descent (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008), on CSR or dense rows.
#
# A step minimises over one α and updates w, so it reads one row twice. An equality is held by an augmented
# Lagrangian: its multiplier moves by ρ times each step, which is all that couples its variables.

cdef struct Rows:
    # The fields of dcd.Rows. ``columns`` is NULL for dense rows.
    const intp* starts
    const intp* ends
    const uint32_t* columns
    const double* values


cdef Rows rows_of(rows):
    cdef Rows X
    X.starts, X.ends = indices_of(rows.starts), indices_of(rows.ends)
    X.columns, X.values = columns_of(rows.columns), doubles(rows.values)
    return X


cdef inline void prefetch_row(const Rows* X, intp row) noexcept nogil:
    """Rows come in random order, so without this most of a sweep is spent waiting for memory."""
    cdef intp k, end = min(X.ends[row], X.starts[row] + 128)  # By then the processor has seen the pattern.
    for k in range(X.starts[row], end, 8):
        prefetch(X.values + k)
    for k in range(X.starts[row], end if X.columns else 0, 16):
        prefetch(X.columns + k)


cdef inline double row_dot(const Rows* X, intp row, const double* w) noexcept nogil:
    cdef intp k, start = X.starts[row], end = X.ends[row]
    cdef double even = 0, odd = 0  # Two sums halve the chain of dependent additions.
    if X.columns == NULL:
        return dot(X.values + start, w, end - start)
    for k in range(start, end - 1, 2):
        even += X.values[k] * w[X.columns[k]]
        odd += X.values[k + 1] * w[X.columns[k + 1]]
    return even + odd + (X.values[end - 1] * w[X.columns[end - 1]] if (end - start) % 2 else 0)


cdef inline void row_axpy(const Rows* X, intp row, double factor, double* w) noexcept nogil:
    cdef intp k
    if X.columns == NULL:
        axpy(factor, X.values + X.starts[row], w, X.ends[row] - X.starts[row])
        return
    for k in range(X.starts[row], X.ends[row]):
        w[X.columns[k]] += factor * X.values[k]


def dcd_sweep(rows, variables, at, intp count, double margin, double relaxation):
    """Step on each variable in play, in random order, and set aside those whose bound holds by ``margin``.

    Args:
        rows, variables, at: dcd.Rows, dcd.Variables and dcd.Iterate. The last is changed in place.
        count: The variables in play are the first so many of ``at.order``.
        relaxation: Each step is this many times the one that minimises. With zero nothing moves, so that over all
            variables the gap is the true one.

    Returns:
        How many stay in play, the sum of their shares of the gap as they were met, the largest projected gradient,
        the largest breach of a hard constraint, and the number of entries read.
    """
    cdef Rows X = rows_of(rows)
    point, group, order = indices_of(variables.point), indices_of(variables.group), indices_of(at.order)
    sign, p, u, delta = doubles(variables.sign), doubles(variables.p), doubles(variables.u), doubles(variables.delta)
    curvature, rho = doubles(variables.curvature), doubles(variables.rho)
    alpha, w, shift, excess = doubles(at.alpha), doubles(at.w), doubles(at.shift), doubles(at.excess)
    cdef uint64_t[::1] random = at.random
    cdef intp kept = 0, j, k
    cdef double gap = 0, worst = 0, breach = 0, work = 0, r, g, old, change, length
    with nogil:
        for k in range(count if relaxation else 0):  # Fisher–Yates, with Knuth's linear congruential generator.
            random[0] = random[0] * 6364136223846793005ULL + 1442695040888963407ULL
            j = k + <intp>((random[0] >> 32) * <uint64_t>(count - k) >> 32)
            order[k], order[j] = order[j], order[k]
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
    return kept, gap, worst, breach, work
