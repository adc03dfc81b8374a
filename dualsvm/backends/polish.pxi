# From a nearly optimal β to the exact optimum, by an active-set method with one Cholesky factorisation for each face.
#
# This is the quick case of solve/refine. It leaves to that the programs whose optimum may not be unique, and those
# on which rounding matters. The notation is that of smo.pxi.

cdef enum:
    ULPS = 8  # The rounding error allowed to a sum, as in the certificate.
    TIE = 32  # A gradient within this many times its rounding error may be zero.
    MOST_FACES = 8

cdef double LEAST_PIVOT = 1e-7  # A smaller one, relative to K's diagonal, magnifies rounding past α's eighth digit.
cdef double MOST_NOISE = 1e-9  # The same limit for the gradient's rounding error, relative to the scores' range.

cdef struct Face:
    # The variables that may move. K = RᵀR on them, and "whitened" vectors are multiplied by R⁻ᵀ.
    intp size, rank
    int* variables
    double* R
    double* basis  # ``rank`` orthonormal rows: the whitened normals of the equalities and of the bounds that were hit.
    double* y  # The whitened gradient, less its part along ``basis``. The step is −R⁻¹y.
    intp held  # How many variables hit a bound.
    bint definite  # Whether every pivot was above LEAST_PIVOT.


cdef int polish(State* s, RowCache* cache, const Plan* plan) except -1 nogil:
    """Pivot until the optimality conditions hold to rounding. Returns EXACT, NEAR or UNFINISHED."""
    cdef Face face
    cdef intp k, turn, n_free, ties
    cdef double residual, error, worst_error, wrong
    cdef bint is_free, stationary, is_sharp
    cdef void* owned = NULL
    face.variables, face.held, face.definite = new_ints(&owned, s.count), 0, True
    try:
        for turn in range(MOST_FACES):
            now, residual = settle(s), 0
            for k in range(s.count):
                if s.low[k] < s.beta[k] < s.high[k]:
                    residual = max(residual, fabs(gradient(s, k)))
            face.size, n_free, ties, worst_error = 0, 0, 0, 0
            for k in range(s.count):  # The next face has the free variables and the violators.
                error = ULPS * (plan.roundoff * now.mass * s.length[k] + EPS * fabs(s.q[k]))
                is_free = s.low[k] < s.beta[k] < s.high[k]
                wrong = gradient(s, k) if s.beta[k] > s.low[k] else -gradient(s, k)
                if is_free or wrong > error + 2 * residual * (turn > 0):
                    face.variables[face.size], face.size = k, face.size + 1
                    n_free, worst_error = n_free + is_free, max(worst_error, error)
                else:
                    ties += wrong > -TIE * (error + residual)
            stationary = residual <= worst_error
            if face.size == 0 or (face.size == n_free and turn and (stationary if face.definite else not face.held)):
                is_sharp = face.size <= 1 or worst_error <= MOST_NOISE * now.spread
                return EXACT if (face.definite or face.size == 0) and stationary and is_sharp and not ties else NEAR
            if face.size > plan.most_free:
                return NEAR
            if face.size > 2 * n_free + 50:  # More SMO steps are cheaper than pivoting for so many violators.
                return UNFINISHED
            to_face_optimum(s, cache, &face, plan.roundoff)
        return UNFINISHED
    finally:
        free_all(owned)


cdef Survey settle(State* s) noexcept nogil:
    """Put β on each bound that it misses only by rounding, and fit the multipliers to the free variables."""
    cdef double largest = 0, near
    cdef intp k
    for k in range(s.count):
        largest = max(largest, fabs(s.beta[k]))
    for k in range(s.count):
        near = min(TIE * ULPS * EPS * largest, (s.high[k] - s.low[k]) / 4)
        if s.beta[k] - s.low[k] <= near or s.high[k] - s.beta[k] <= near:
            s.beta[k] = s.low[k] if s.beta[k] - s.low[k] <= near else s.high[k]
    cdef Survey now = survey(s)
    counts, sums = s.extremes, s.extremes + s.equalities + 1
    memset(s.extremes, 0, sizeof(double) * (2 * s.equalities + 2))
    for k in range(s.count):
        if s.low[k] < s.beta[k] < s.high[k]:
            counts[s.group[k]] += 1
            sums[s.group[k]] += s.scores[s.point[k]] + s.q[k]
    for k in range(s.equalities):
        if counts[k]:
            s.multipliers[k] = -sums[k] / counts[k]
    return now


cdef int to_face_optimum(State* s, RowCache* cache, Face* face, double roundoff) except -1 nogil:
    """Go to the optimum over the face. A variable that reaches a bound is held there, with no new factorisation."""
    cdef intp size = face.size, most_held = min(size, 24 + size // 16), blocked, equality, i, k
    cdef double least_pivot, length, room
    cdef void* owned = NULL
    try:
        point, group, is_open = new_ints(&owned, size), new_ints(&owned, size), new_ints(&owned, size)
        step, change, face.y = new_doubles(&owned, size), new_doubles(&owned, size), new_doubles(&owned, size)
        face.R, face.basis = new_doubles(&owned, size * size), new_doubles(&owned, (s.equalities + most_held) * size)
        for i in range(size):
            k = face.variables[i]
            point[i], group[i], is_open[i], face.y[i], change[i] = s.point[k], s.group[k], 1, gradient(s, k), -s.beta[k]
        least_pivot = factorise(face, cache, point, group, s.equalities, roundoff)
        face.rank, face.held, face.definite = 0, 0, least_pivot > LEAST_PIVOT
        whiten(face, face.y)
        for equality in range(s.equalities):
            for i in range(size):
                face.basis[face.rank * size + i] = group[i] == equality
            add_constraint(face)

        while least_pivot > 0:
            for i in range(size - 1, -1, -1):
                row = face.R + i * size
                step[i] = -(face.y[i] + dot(row + i + 1, step + i + 1, size - i - 1)) / row[i]
            for equality in range(s.equalities):
                keep_sum(step, is_open, group, size, equality)
            length, blocked = 1, -1
            for i in range(size):
                k, step[i] = face.variables[i], step[i] * is_open[i]
                room = s.high[k] - s.beta[k] if step[i] > 0 else s.beta[k] - s.low[k]
                if room < length * fabs(step[i]):
                    length, blocked = room / fabs(step[i]), i
            for i in range(size):
                k, face.y[i] = face.variables[i], face.y[i] * (1 - length)
                s.beta[k] = min(max(s.beta[k] + length * step[i], s.low[k]), s.high[k])
            if blocked < 0:
                break
            k, is_open[blocked], face.held = face.variables[blocked], 0, face.held + 1
            s.beta[k] = s.high[k] if step[blocked] > 0 else s.low[k]
            if face.held >= most_held:
                break
            for i in range(size):
                face.basis[face.rank * size + i] = i == blocked
            add_constraint(face)

        for i in range(size):
            change[i] += s.beta[face.variables[i]]
        add_rows(cache, point, change, size, s.scores)
    finally:
        free_all(owned)
    cache.work += <double>size * size * (size / 100.0 + 2 + face.held / 2.0)
    return 0


cdef void keep_sum(double* step, const int* is_open, const int* group, intp size, intp equality) noexcept nogil:
    """Take out of ``step`` what rounding left of its sum over an equality."""
    cdef double total = 0, members = 0
    cdef intp i
    for i in range(size):
        if is_open[i] and group[i] == equality:
            total, members = total + step[i], members + 1
    for i in range(size):
        step[i] -= total / max(members, 1.0) * (group[i] == equality)


cdef double factorise(
    Face* face, RowCache* cache, const int* point, const int* group, intp equalities, double roundoff
) noexcept nogil:
    """Fill in the upper triangular R. Returns its least squared pivot relative to K's diagonal, or 0 on failure.

    A ridge at the level of rounding makes a singular K definite. Along a flat direction the step is then
    enormous, so that it runs to the next bound, as it should.
    """
    cdef int size = face.size, failed
    cdef double largest = 1e-300, least = INFINITY, constant
    cdef intp i, j
    for i in range(size):
        row, out = row_of(cache, point + i, size - i), face.R + i * size
        for j in range(i, size):
            out[j] = row[point[j]]
        largest = max(largest, out[i])
    for i in range(size):
        # Adding a constant on each equality changes no feasible step, and removes a null direction.
        out, constant = face.R + i * size, largest / size * (group[i] < equalities)
        out[i] += ULPS * roundoff * size * largest
        for j in range(i, size):
            out[j] += constant * (group[j] == group[i])
    dpotrf("L", &size, face.R, &size, &failed)  # Fortran's lower triangle is our upper one.
    for i in range(size):
        least = min(least, face.R[i * size + i] * face.R[i * size + i] / largest)
    return 0 if failed else least


cdef void whiten(const Face* face, double* vector) noexcept nogil:
    """Replace ``vector`` by R⁻ᵀ times it."""
    cdef intp i, size = face.size
    for i in range(size):
        if vector[i] != 0:
            vector[i] /= face.R[i * size + i]
            axpy(-vector[i], face.R + i * size + i + 1, vector + i + 1, size - i - 1)


cdef void orthogonalise(const Face* face, double* vector, intp first) noexcept nogil:
    """Gram–Schmidt against the basis from row ``first`` on, then against all of it, which makes it accurate."""
    cdef intp turn
    for turn in range(first, 2 * face.rank):
        row = face.basis + turn % face.rank * face.size
        axpy(-dot(row, vector, face.size), row, vector, face.size)


cdef void add_constraint(Face* face) noexcept nogil:
    """Keep later steps orthogonal to the normal that was written after the last row of the basis."""
    cdef double* normal = face.basis + face.rank * face.size
    cdef intp i
    whiten(face, normal)
    cdef double before = dot(normal, normal, face.size)
    orthogonalise(face, normal, 0)
    cdef double after = dot(normal, normal, face.size)
    if after > 1e-20 * before:  # Otherwise the earlier constraints imply this one.
        for i in range(face.size):
            normal[i] /= sqrt(after)
        face.rank += 1
        orthogonalise(face, face.y, face.rank - 1)
