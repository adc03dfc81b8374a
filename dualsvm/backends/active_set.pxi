# The active-set method that takes SMO's β to the exact optimum (after Scheinberg, 2006).
#
# As in smo.pxi, the problem is to minimise ½ βᵀKβ + qᵀβ over a box, with a fixed sum of β in each of at most two
# equalities. The scores are Kβ. A variable's gradient is its entry of Kβ + q, plus its equality's multiplier. A
# violator is a variable whose gradient breaks the KKT conditions, and a bound "holds by" the gradient that presses
# against it. Work is time in nanoseconds, estimated from operation counts.
#
# The basic variables, at first those strictly between their bounds, move together by a Newton step that keeps the
# equalities; all others are held. A basic variable that reaches a bound leaves the basis, and once the basic gradients
# are zero the worst violator enters. Each such change is a pivot, and updates a Cholesky factor. Unlike that of SMO's
# steps, the number of pivots does not grow with the condition number of K, so the method also takes over where SMO
# converges slowly, as on a kernel of low numerical rank or at a large C.
#
# This is a quick, compiled form of solve/refine. It returns EXACT at the only optimum, and UNFINISHED if SMO should go
# on. It returns NEAR if β is good enough but may be inexact or one of several optima, which solve/refine then settles.

cdef enum:
    ULPS = 8  # The rounding error allowed to a sum, in units in the last place, as in the certificate.
    TIE = 32  # A gradient within this many times its rounding error may be zero, so the optimum may not be unique.
    # If more basic variables than this, plus a sixteenth of the basis, depend linearly on the others, they all leave at
    # once and the basis is factorised again. That costs less than a pivot for each.
    MOST_DEPENDENT = 24

# For the status EXACT, each squared diagonal entry of the Cholesky factor must exceed this share of K's largest
# diagonal entry in the basis. A smaller one could magnify rounding error enough to change α's first eight digits.
cdef double LEAST_PIVOT = 1e-7
# Also to keep α's digits, EXACT needs the basic gradients' rounding error to be within this share of the scores' range,
# if more than one basic variable is free.
cdef double MOST_NOISE = 1e-9

cdef struct Face:
    # One round's variables, ``size`` in all: first the ``basic`` ones, then the candidates to enter the basis. M is K
    # over those variables, with ``constant`` added to each entry whose two variables are in the same equality. The
    # constant changes no step that keeps the equalities, and makes M[basic, basic] definite if the step is unique.
    intp size, basic
    int* variables  # Each one's index in the State.
    int* position  # The position of each one's point in the row cache.
    int* group
    double* g
    # L has a row for each basic variable: [R, R⁻ᵀM[basic, candidates], R⁻ᵀE], where M[basic, basic] = RᵀR with R upper
    # triangular, and E's two columns mark the members of the equalities. A row has ``stride`` = size + 2 entries.
    double* L
    intp stride
    double constant
    # M's diagonal is raised by this share of itself, which is about its rounding error. A step along a direction with
    # no curvature is then very long, and so runs to a bound.
    double ridge


cdef int pivot_to_optimum(
    State* s, WorkingSet* w, RowCache* cache, const Plan* plan, intp most_basic, should_stop
) except -1 nogil:
    """Pivot until the optimality conditions hold to rounding, or to ``plan.accuracy``, or the work runs out.

    Each round pivots among the basic variables and one working set, then updates all scores. Returns EXACT, NEAR or
    UNFINISHED. The basis holds at most ``most_basic`` variables.
    """
    cdef intp k, turn = 0, n_free = 0, pivots = 1, candidates, violators, ties
    cdef double residual, last_residual = INFINITY, worst_error, error, wrong, gap, objective
    cdef bint definite = True, is_near, is_lost, has_all
    for k in range(s.count):
        s.is_basic[k] = is_free(s, k)
        n_free += s.is_basic[k]
    # The basis starts empty if the free variables are too many to factorise, or far more than K's rank. If K has a low
    # rank, the basis will then stay small.
    if n_free > min(most_basic, greatest_rank(cache) + MOST_DEPENDENT):
        memset(s.is_basic, 0, sizeof(int) * s.count)
    cdef double allowance = 5 * factorising_work(min(n_free, most_basic)) + 5e7
    cdef double most_work = min(3 * cache.work + allowance * (1 if most_basic > SMALL_BASIS else 40), plan.work)
    while True:
        now = settle(s, cache, plan)
        residual, worst_error, gap, objective, n_free, violators, ties = 0, 0, 0, 0, 0, 0, 0
        for k in range(s.count):
            if s.is_basic[k] and is_free(s, k):
                residual, n_free = max(residual, fabs(gradient(s, k))), n_free + 1
        for k in range(s.count):
            error, wrong = gradient_error(s, k, now.mass, plan), breach(s, k, gradient(s, k))
            gap += max(wrong, 0.0) * (s.beta[k] - s.low[k] if gradient(s, k) > 0 else s.high[k] - s.beta[k])
            objective += s.beta[k] * (s.scores[s.point[k]] / 2 + s.q[k])
            if s.is_basic[k] and is_free(s, k):
                worst_error = max(worst_error, error)
            else:
                violators += wrong > error + 2 * residual
                ties += wrong > -TIE * (error + residual)
        is_near = gap <= plan.tol * fabs(objective) / 10 + plan.enough_gap
        most_work = min(most_work, 1.5 * cache.work + allowance) if is_near else most_work
        if now.violation <= plan.accuracy and plan.accuracy:
            return NEAR
        # A whole program with two equalities and a ``plan.scale`` of zero is a ν-SVC, or a ν-SVR whose targets are all
        # equal. Its objective is ½‖w‖² alone. Once rounding error hides that objective, further pivots are of no use.
        # ``margin_is_lost`` in solve/bounds.py makes the same test for ν-SVC.
        is_lost = 2 * plan.most_rounding * objective < ULPS * plan.roundoff * now.mass * now.mass
        if is_lost and s.equalities == 2 and not (plan.scale or plan.is_part):
            return NEAR
        if not violators and (turn or not n_free) and residual <= worst_error:
            return EXACT if definite and not ties and (n_free <= 1 or worst_error <= MOST_NOISE * now.spread) else NEAR
        if not pivots and residual > last_residual / 2:  # Rounding leaves nothing more to gain.
            return NEAR if not violators or is_near else UNFINISHED
        if cache.work > most_work or (violators and n_free >= most_basic) or is_stopped(cache, should_stop):
            return NEAR if is_near else UNFINISHED
        # A Newton step moves gradients by about the violation, so a variable whose bound holds by less than twice that
        # is a candidate too. More candidates make each pivot dearer, but save rounds, whose cost grows with the
        # program's size and the basis.
        candidates = min(w.most, 48 + s.count // 16 + 2 * n_free)
        has_all = choose(s, w, candidates, max(now.violation, worst_error), 2.0, s.is_basic)
        pivots = pivot_on_working_set(
            s, w, cache, plan, now.mass, max(plan.accuracy / 4, 0.0 if has_all else now.violation / 40), most_work,
            most_basic, &definite, should_stop,
        )
        turn, last_residual = turn + 1, residual


cdef inline bint is_free(const State* s, intp k) noexcept nogil:
    return s.low[k] < s.beta[k] < s.high[k]


cdef inline double breach(const State* s, intp k, double g) noexcept nogil:
    """By how much the gradient g breaks a variable's optimality condition. It is negative if a bound holds firmly."""
    return max(g if s.beta[k] > s.low[k] else -INFINITY, -g if s.beta[k] < s.high[k] else -INFINITY)


cdef inline double gradient_error(const State* s, intp k, double mass, const Plan* plan) noexcept nogil:
    """A bound on the rounding error of variable k's gradient. ``mass`` is Σ |β| √K[i, i] over all variables."""
    return ULPS * (plan.roundoff * mass * s.length[k] + EPS * fabs(s.q[k]))


cdef inline double factorising_work(double size) noexcept nogil:
    """The estimated nanoseconds to form and factorise K over ``size`` variables."""
    return size * size * (size / 100 + 2)


cdef Survey settle(State* s, RowCache* cache, const Plan* plan) except * nogil:
    """Put β on each bound that it misses only by rounding, and return ``survey``'s measures of the result.

    An equality that has free basic variables gets the multiplier at which their gradients average zero.
    """
    cdef double largest = 0, near
    cdef intp k
    for k in range(s.count):
        largest = max(largest, fabs(s.beta[k]))
    for k in range(s.count):
        near = min(TIE * ULPS * EPS * largest, (s.high[k] - s.low[k]) / 4)
        if s.beta[k] - s.low[k] <= near or s.high[k] - s.beta[k] <= near:
            s.beta[k] = s.low[k] if s.beta[k] - s.low[k] <= near else s.high[k]
    cdef Survey now = survey(s)
    # If β was far larger earlier, the updated scores still hold the rounding error of that time, which could make a
    # zero gradient look non-zero. So they are computed afresh.
    if s.largest_mass > 4 * now.mass and not plan.is_part:
        recompute_scores(s, cache)
        now = survey(s)
    counts, sums = s.extremes, s.extremes + s.equalities + 1
    memset(s.extremes, 0, sizeof(double) * (2 * s.equalities + 2))
    for k in range(s.count):
        if s.is_basic[k] and is_free(s, k):
            counts[s.group[k]] += 1
            sums[s.group[k]] += s.scores[s.point[k]] + s.q[k]
    for k in range(s.equalities):
        if counts[k]:
            s.multipliers[k] = -sums[k] / counts[k]
    return now


cdef intp pivot_on_working_set(
    State* s, const WorkingSet* w, RowCache* cache, const Plan* plan, double mass, double accuracy, double most_work,
    intp most_basic, bint* definite, should_stop,
) except -1 nogil:
    """One round, in which the variables in ``w.chosen`` may enter. Returns the number of pivots.

    Sets ``definite`` to whether the final basis is well enough conditioned to determine its β; see LEAST_PIVOT. If the
    factorisation only removes dependent variables from the basis, the round ends there and counts as one pivot.
    """
    cdef Face face
    cdef intp pivots = 0, blocked, entering = -1, i, k
    cdef double length, worst, least = INFINITY, largest = 0
    cdef void* owned = NULL
    try:
        face.variables, face.basic = new_ints(&owned, s.count), 0
        for k in range(s.count):
            face.variables[face.basic] = k
            face.basic += s.is_basic[k]
        memcpy(face.variables + face.basic, w.chosen, sizeof(int) * w.size)
        face.size, face.stride = face.basic + w.size, face.basic + w.size + 2
        most_basic = max(min(face.size, most_basic), face.basic)
        face.L, face.g = new_doubles(&owned, most_basic * face.stride), new_doubles(&owned, face.size)
        y, step, change = new_doubles(&owned, face.size), new_doubles(&owned, face.size), new_doubles(&owned, face.size)
        members, point = new_ints(&owned, face.size), new_ints(&owned, face.size)
        face.position, face.group = new_ints(&owned, face.size), new_ints(&owned, face.size)
        for i in range(face.size):
            k = members[i] = face.variables[i]
            face.g[i], change[i], point[i] = gradient(s, k), -s.beta[k], s.point[k]
            face.group[i] = s.group[k]
        rows = cache_over(cache, point, face.size, face.position, w.rows, w.room)
        cache.work += factorising_work(face.basic) + (0.03 * face.basic + 2) * face.basic * w.size
        if not factorise(&face, s, rows, plan.roundoff):
            return 1

        while pivots < 4 * face.size + 10:
            blocked = take_newton_step(&face, s, y, step, &length)
            cache.work += 0.3 * face.basic * (face.size + face.basic) + 5 * face.size
            if blocked >= 0:
                leave_basis(&face, blocked)
                cache.work += 0.6 * (face.basic - blocked) * face.size
                pivots += length > 0 or blocked != entering
                if blocked != entering:
                    entering = -1
                    continue
                # The variable that just entered has itself hit a bound and left. The gradients of the other basic
                # variables are still zero, so the next violator can enter with no further Newton step.
                face.g[face.basic] *= length > 0  # If it could not move, its violation was only rounding error.
            worst, entering = accuracy, -1
            for i in range(face.basic, face.size):
                k = face.variables[i]
                if breach(s, k, face.g[i]) > max(worst, gradient_error(s, k, mass, plan) / 2):
                    worst, entering = breach(s, k, face.g[i]), i
            if entering < 0 or face.basic == most_basic or cache.work > most_work or is_stopped(cache, should_stop):
                break
            enter_basis(&face, s, rows, entering)
            cache.work += 0.3 * face.basic * (face.size - face.basic)
            entering, pivots = face.basic - 1, pivots + 1

        for i in range(face.size):
            change[i], s.is_basic[face.variables[i]] = change[i] + s.beta[members[i]], i < face.basic
        for i in range(face.basic):
            least = min(least, face.L[i * face.stride + i])
            largest = max(largest, s.length[face.variables[i]])
        definite[0] = least * least > LEAST_PIVOT * largest * largest
        add_rows(cache, point, change, face.size, s.scores)
    finally:
        free_all(owned)
    cache.work += 3000 + 20.0 * s.count
    return pivots


cdef inline void write_row(const Face* face, const State* s, const double* K_row, intp i) noexcept nogil:
    """Write row i of [M, E] to row i of L, from its diagonal on."""
    cdef double* out = face.L + i * face.stride
    cdef intp j, group = face.group[i]
    cdef double constant = face.constant * (group < s.equalities)
    for j in range(i, face.size):
        out[j] = K_row[face.position[j]] + constant * (face.group[j] == group)
    out[i] += face.ridge * (out[i] or face.constant)
    for j in range(2):
        out[face.size + j] = j == group < s.equalities


cdef bint factorise(Face* face, State* s, RowCache* cache, double roundoff) noexcept nogil:
    """Compute ``face.L``, and return True.

    If Cholesky's method fails, or many basic variables depend linearly on the others, the variables at fault are taken
    out of ``s.is_basic`` instead, and the result is False.
    """
    cdef int basic = face.basic, stride = face.stride, others = stride - basic, failed = 0
    cdef double one = 1, mean_length = 0
    cdef intp i, dependent = 0
    for i in range(face.size):
        mean_length += s.length[face.variables[i]] / face.size
    face.constant, face.ridge = mean_length * mean_length / 4 or 1, ULPS * roundoff * face.size
    for i in range(basic):
        write_row(face, s, row_of(cache, face.position + i, basic - i), i)
        if basic <= TINY:  # Calling LAPACK would take longer than the factorisation.
            eliminate_row(face, i)
    if basic > TINY:
        dpotrf("L", &basic, face.L, &stride, &failed)  # Fortran's lower triangle is our upper one.
    for i in range(basic):
        dependent += is_dependent(face, s, i)
    if failed or dependent > MOST_DEPENDENT + basic // 16:
        for i in range(basic):
            s.is_basic[face.variables[i]] = not (is_dependent(face, s, i) or 0 < failed <= i + 1)
        return False
    if basic > TINY:
        dtrsm("R", "L", "T", "N", &others, &basic, &one, face.L, &stride, face.L + basic, &stride)
    return True


cdef inline bint is_dependent(const Face* face, const State* s, intp i) noexcept nogil:
    """Whether basic variable i depends linearly on those before it: its entry on R's diagonal is mostly the ridge."""
    cdef double pivot = face.L[i * face.stride + i], length = s.length[face.variables[i]]
    return pivot * pivot < 30 * face.ridge * (length * length + face.constant)


cdef intp take_newton_step(Face* face, State* s, double* y, double* step, double* length) noexcept nogil:
    """Move the basic variables towards their optimum, as far as the box allows, and update the gradients.

    R and E are as in ``Face``. With y = R⁻ᵀ(g + Eλ), the step is −R⁻¹y. λ, the change in the multipliers, is chosen so
    that the step keeps the equalities. Sets ``length`` to the share of the step that was taken, and returns the
    position of the variable whose bound cut it short, or −1.
    """
    cdef intp basic = face.basic, blocked = -1, i, k
    cdef double first_first = 0, first_second = 0, second_second = 0, first_y = 0, second_y = 0, room
    cdef double shift[3]
    cdef double total[3]
    cdef double members[3]
    memcpy(y, face.g, sizeof(double) * basic)
    for i in range(basic):
        row = face.L + i * face.stride
        y[i] /= row[i]
        axpy(-y[i], row + i + 1, y + i + 1, basic - i - 1)
        first, second = row[face.size], row[face.size + 1]
        first_first, first_second = first_first + first * first, first_second + first * second
        second_second += second * second
        first_y, second_y = first_y + first * y[i], second_y + second * y[i]
    # λ solves a 2 × 2 system. An equality that has no basic variable, or does not exist, keeps λ = 0.
    first_first, second_second = first_first or 1, second_second or 1
    shift[0] = (first_second * second_y - second_second * first_y) / (first_first * second_second - first_second**2)
    shift[1], shift[2] = -(second_y + first_second * shift[0]) / second_second, 0
    for i in range(face.size):
        face.g[i] += shift[face.group[i]]
    for i in range(3):
        total[i] = members[i] = 0
    for i in range(basic - 1, -1, -1):
        row, k = face.L + i * face.stride, face.group[i]
        y[i] += shift[0] * row[face.size] + shift[1] * row[face.size + 1]
        step[i] = -(y[i] + dot(row + i + 1, step + i + 1, basic - i - 1)) / row[i]
        total[k], members[k] = total[k] + step[i] * (k < s.equalities), members[k] + 1

    length[0] = 1
    for i in range(basic):
        k = face.variables[i]
        # Remove what rounding has left of the step's sum over each equality, which should be zero.
        step[i] -= total[face.group[i]] / members[face.group[i]]
        room = s.high[k] - s.beta[k] if step[i] > 0 else s.beta[k] - s.low[k]
        if room < length[0] * fabs(step[i]):
            length[0], blocked = room / fabs(step[i]), i
    for i in range(basic if length[0] else 0):
        k, face.g[i] = face.variables[i], face.g[i] * (1 - length[0])
        s.beta[k] = min(max(s.beta[k] + length[0] * step[i], s.low[k]), s.high[k])
        axpy(-length[0] * y[i], face.L + i * face.stride + basic, face.g + basic, face.size - basic)
    if blocked >= 0:
        k = face.variables[blocked]
        s.beta[k] = s.high[k] if step[blocked] > 0 else s.low[k]
    return blocked


cdef inline void swap(Face* face, intp i, intp j) noexcept nogil:
    """Exchange two variables, except for their columns of L."""
    face.variables[i], face.variables[j] = face.variables[j], face.variables[i]
    face.position[i], face.position[j] = face.position[j], face.position[i]
    face.group[i], face.group[j] = face.group[j], face.group[i]
    face.g[i], face.g[j] = face.g[j], face.g[i]


cdef void enter_basis(Face* face, const State* s, RowCache* cache, intp j) noexcept nogil:
    """Make candidate j the last basic variable, by one more row of the Cholesky factorisation."""
    cdef intp last = face.basic, i
    swap(face, j, last)
    for i in range(last):
        row = face.L + i * face.stride
        row[j], row[last] = row[last], row[j]
    write_row(face, s, row_of(cache, face.position + last, 1), last)
    eliminate_row(face, last)
    face.basic += 1


cdef void eliminate_row(Face* face, intp last) noexcept nogil:
    """Turn row ``last`` of L from a row of [M, E] into a row of the factor. The rows above it are done."""
    cdef double* new = face.L + last * face.stride
    cdef double floor = face.ridge * (new[last] or face.constant) / 2
    cdef intp i
    for i in range(last):
        axpy(-face.L[i * face.stride + last], face.L + i * face.stride + last, new + last, face.stride - last)
    cdef double pivot = sqrt(max(new[last], floor))
    for i in range(last, face.stride):
        new[i] = new[i] / pivot if i > last else pivot


cdef void leave_basis(Face* face, intp leaving) noexcept nogil:
    """Make the basic variable at position ``leaving`` the first candidate.

    Its column of L moves behind those of the basis, and Givens rotations make R triangular again.
    """
    cdef intp last = face.basic - 1, first, i, j
    cdef double saved, cosine, sine, upper
    for i in range(face.basic):
        row, first = face.L + i * face.stride, max(leaving, i - 1)
        saved = row[leaving] if i <= leaving else 0
        memmove(row + first, row + first + 1, sizeof(double) * (last - first))
        row[last] = saved
    for i in range(leaving, last):
        swap(face, i, i + 1)
        row, below = face.L + i * face.stride, face.L + (i + 1) * face.stride
        saved = sqrt(row[i] * row[i] + below[i] * below[i])
        cosine, sine = row[i] / saved, below[i] / saved
        for j in range(i, face.stride):
            upper = row[j]
            row[j], below[j] = cosine * upper + sine * below[j], cosine * below[j] - sine * upper
    face.basic = last
