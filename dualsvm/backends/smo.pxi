# Sequential minimal optimisation (Platt, 1998), with second-order selection (Fan, Chen and Lin, 2005).
#
# It works in the signed variables β = sign × α:
#
#     minimise  ½ βᵀKβ + qᵀβ    subject to    low ≤ β ≤ high,   and a fixed sum over each equality
#
# One such problem is a program, and q is sign × the dual's linear term p. A variable's point is its row of K, which in
# a regression two variables share. The gradient is g = Kβ + q, and the entries of Kβ are the scores.
#
# The variables fall into groups: one for each equality, and a last for those in none. Within an equality, β is optimal
# when no variable that can fall has a greater g than one that can rise. The violation is the largest such excess. A
# variable in no equality counts with 2|g|, if it has room to move downhill. A variable is free if it is strictly
# between its bounds. A bound "holds by" the amount by which g plus the equality's multiplier presses against it.
#
# Each round chooses a working set, takes steps on it, and updates every score. Shrinking keeps the variables whose
# bounds hold firmly out of the working set. Once the violation is small, or falls too slowly, the active-set method in
# active_set.pxi takes over. It solves exactly for a set of variables, its basis, and a change of that set is a pivot.
# "Work" is time in nanoseconds, estimated from operation counts so that results repeat. Rows of K come from the cache
# in row_cache.pxi, by the kernel's method: STORED looks them up, TILES suits rows of X with few non-zeros, and BLAS
# computes many rows of K at once.

cdef enum:
    # A program's status. EXACT: β is the only optimum. NEAR: β is as good as was asked or as rounding allows, but may
    # be inexact or one of several optima. UNFINISHED: it needs more steps.
    EXACT, NEAR, UNFINISHED
    CLOSED  # The tube of a ν-SVR has shrunk to ε = 0, and smo.py solves that case in another form.
    # To choose a working set, variables are ranked by their violation into this many levels. A finer ranking would not
    # help: the very worst tend to be neighbours, and once one of them has moved the others have little left to do.
    BUCKETS = 16
    # A program of at most this many variables aims at its final accuracy in one round, since setting up a round costs
    # more than its steps. A basis of at most this many is factorised without LAPACK.
    TINY = 32
    SEARCH_LANES = 16  # The search for the next variables keeps this many running maxima, so that it vectorises.
    POSITION = 4095  # A mask for the low bits of a double, in which ``with_position`` puts a working-set position.
    # For a linear kernel with the method TILES: if a program has more variables than this plus four for each feature,
    # only the working set's block of K is cached. The scores are then updated through w, and need no rows of K.
    MOST_CACHED_LINEAR = 500
    # When SMO is slow but factorising K over all free variables would cost too much, the active-set method is tried
    # once, with at most this many variables in its basis. A pivot then costs about a hundred SMO steps.
    SMALL_BASIS = 300
    # A round ends after this many steps for each variable of its working set, plus 100. The next working set can then
    # leave out the variables that have settled at a bound.
    STEPS_EACH = 8
    # After this many steps for each variable, counting at most 2,000 variables, SMO is taken to be slow on the program,
    # and the active-set method may take over although the violation is still large.
    SLOW_STEPS = 5

cdef double BARRED = 1e300  # Stands in for infinity, to keep a variable out of a search for a maximum or a minimum.
# The violation, as a share of the scores' typical size, at which SMO first considers handing over to the active-set
# method. Below it, that method usually finishes sooner than more steps would.
cdef double HANDOVER = 2e-3

cdef struct Plan:
    # How to solve each program.
    #   is_part        Whether the program is a working set of a larger one. Its q is then g at the starting β,
    #                  and its scores are only the change in Kβ since that start.
    #   accuracy       The violation to stop at, or zero for the exact optimum.
    #   tol            The relative gap at which a whole program may be left, if its exact optimum would take too long.
    #   scale          The typical size of a score: 1 for C-SVC, and 0 if p = 0. For a working set, the largest |score|.
    #   roundoff       The relative error of an entry of K.
    #   margin         A variable is left out of a working set if its bound holds by this share of the violation.
    #   work           The nanoseconds, as estimated, after which a program is left unfinished.
    #   held_mass      Σ |β| √K[i, i] over the variables outside a working set. They add to the scores' rounding error.
    #   enough_gap     The absolute gap at which a working set may be left, if its exact optimum would take too long.
    #   seed           Varies the order in which variables are moved to make the start feasible.
    #   most_rounding  The largest relative gap that rounding may hide if an answer is still to be certified.
    #   working_set    The most variables in one round's working set.
    #   most_steps     The SMO steps after which a program is left unfinished.
    #   may_close      Whether to stop as CLOSED if a row's α and α* are both above zero, as in a ν-SVR with ε = 0.
    #   keeps_no_rows  Whether to cache only each round's block of K, if the method is TILES. That suits many variables
    #                  of which few are free, since a row of K over all of them is then seldom needed twice.
    #   most_free      The most variables in the active-set method's basis. Zero turns that method off.
    double accuracy, tol, scale, roundoff, margin, work, held_mass, enough_gap, most_rounding
    bint is_part, may_close, keeps_no_rows
    intp working_set, most_free, seed
    int64_t most_steps


cdef struct State:
    # One program. The arrays have an entry for each variable, except the last three.
    intp count, equalities
    double held_mass  # If this program is a working set of a larger one, Σ |β| √K[i, i] over the variables outside it.
    double least_spread  # A floor for Survey.spread: the largest starting |score| if this is a working set, else 0.
    double largest_mass  # The largest Survey.mass since the scores were last computed from scratch.
    int* is_basic  # Whether each variable is in the active-set method's basis.
    int* point  # The position of the variable's point in the row cache.
    int* group
    double* low
    double* high
    double* q
    double* length  # √K[i, i].
    double* beta
    double* scores  # Kβ, for each point of the cache.
    double* multipliers  # The Lagrange multiplier of each group's equality. That of the last group is zero.
    double* extremes  # Room for two numbers for each group.

cdef struct Survey:
    # What ``survey`` measures in one pass over the variables.
    double violation
    double spread  # The range of the scores.
    double mass  # Σ |β| √K[i, i], plus State.held_mass. The scores' rounding error is in proportion to it.
    double longest  # The largest √K[i, i].
    intp n_free

cdef struct WorkingSet:
    # Copies of the chosen variables' data, padded to ``stride`` entries with dummies that can neither rise nor fall.
    intp size, most, stride, groups  # The variables chosen; the limit on those; the padded size; the number of groups.
    bint has_loose  # Whether the last group is that of the variables in no equality, which move alone.
    double flat  # A floor for the curvature along a step. The step's length is its slope divided by that curvature.
    int* chosen
    int* point  # Positions in the program's row cache.
    int* position  # Positions in the cache that the steps read, which may be one over the working set alone.
    intp room  # The number of entries of ``rows``.
    double* g
    double* beta
    double* low
    double* high
    double* diagonal
    # Two lines of ``stride`` entries for each group. The first is 0 for the group's variables that can rise, the second
    # for those that can fall, and all other entries are BARRED.
    double* bars
    double* rows  # K over the working set, a row at a time as the steps need it.
    int* slot  # For each variable, the place of its row in ``rows``, or −1.
    intp n_rows


cdef inline double gradient(const State* s, intp k) noexcept nogil:
    """Variable k's g plus its equality's multiplier. At the optimum, this is zero for a free variable."""
    return s.scores[s.point[k]] + s.q[k] + s.multipliers[s.group[k]]


cdef Survey survey(State* s) noexcept nogil:
    """Measure the violation and the rest of a Survey, and set the multipliers.

    An equality's multiplier is minus the midpoint between the least g of its variables that can rise and the greatest g
    of those that can fall. If there are variables of only one of those kinds, it is minus their extreme g.
    """
    cdef Survey found = Survey(0, 0, s.held_mass, 0, 0)
    cdef double least = INFINITY, greatest = -INFINITY, rising, falling, score
    cdef bint can_rise, can_fall
    cdef intp group, k
    for k in range(2 * s.equalities + 2):
        s.extremes[k] = BARRED
    for k in range(s.count):
        score, can_rise, can_fall = s.scores[s.point[k]], s.beta[k] < s.high[k], s.beta[k] > s.low[k]
        ends = s.extremes + 2 * s.group[k]
        ends[0] = min(ends[0], score + s.q[k] + BARRED * (1 - can_rise))
        ends[1] = min(ends[1], BARRED * (1 - can_fall) - (score + s.q[k]))
        least, greatest, found.n_free = min(least, score), max(greatest, score), found.n_free + (can_rise & can_fall)
        found.mass, found.longest = found.mass + fabs(s.beta[k]) * s.length[k], max(found.longest, s.length[k])
    for group in range(s.equalities):
        rising, falling = s.extremes[2 * group], -s.extremes[2 * group + 1]
        can_rise, can_fall = rising < BARRED, falling > -BARRED
        s.multipliers[group] = -(rising * can_rise + falling * can_fall) / max(can_rise + can_fall, 1)
        found.violation = max(found.violation, falling - rising)
    found.violation = max(found.violation, -2 * min(s.extremes[2 * s.equalities], s.extremes[2 * s.equalities + 1]))
    s.multipliers[s.equalities], s.largest_mass = 0, max(s.largest_mass, found.mass)
    found.spread = max(greatest - least, s.least_spread)
    return found


cdef void make_feasible(State* s, const double* totals, intp seed) noexcept nogil:
    """Clip β to its box, and meet each equality's total by moving few variables, the free ones first."""
    cdef intp group, k
    cdef int64_t turn
    cdef double excess, size, moved
    for k in range(s.count):
        s.beta[k] = min(max(s.beta[k], s.low[k]), s.high[k])
    for group in range(s.equalities):
        excess, size = -totals[group], 0
        for k in range(s.count):
            if s.group[k] == group:
                excess, size = excess + s.beta[k], size + fabs(s.beta[k])
        for turn in range(2 * s.count):
            if fabs(excess) <= 1e-15 * size:
                break
            # A large prime stride scatters the order, since data is often sorted and would make a lopsided start.
            k = (seed + turn * 1000000007) % s.count
            if s.group[k] == group and (turn >= s.count or s.low[k] < s.beta[k] < s.high[k]):
                moved = min(max(s.beta[k] - excess, s.low[k]), s.high[k])
                excess, size, s.beta[k] = excess + (moved - s.beta[k]), size + fabs(moved), moved


cdef int choose(
    const State* s, WorkingSet* w, intp most, double violation, double margin, const int* skip
) except -1 nogil:
    """Fill ``w.chosen`` with all variables but those whose bound holds by over ``margin`` × ``violation``.

    If there are more than ``most``, each side (rising or falling) of each group gets a share of the places, and fills
    it from its worst violators down, in BUCKETS levels. Returns whether there was room for them all. ``skip`` is NULL,
    or marks variables to leave out.
    """
    cdef intp sides = 2 * s.equalities + 2, unwanted = sides * BUCKETS, in_play, k, side
    cdef double steepness = (BUCKETS - 1) / ((0.5 + margin) * max(violation, 1e-300))
    cdef double claims = 0, slope, rank, room, taken
    cdef bint falls
    cdef void* owned = NULL
    try:
        bucket, share = new_ints(&owned, s.count), new_doubles(&owned, 2 * unwanted + 2)
        credit = share + unwanted + 1
        memset(share, 0, sizeof(double) * (2 * unwanted + 2))
        for k in range(s.count):
            slope = gradient(s, k)
            falls = (s.beta[k] >= s.high[k]) | ((slope > 0) & (s.beta[k] > s.low[k]))
            rank = BUCKETS if skip and skip[k] else (violation / 2 - (2 * falls - 1) * slope) * steepness + 0.99
            bucket[k] = (2 * s.group[k] + falls) * BUCKETS + <int>max(rank, 0.0) if rank < BUCKETS else unwanted
            share[bucket[k]] += 1
        in_play, share[unwanted] = s.count - <intp>share[unwanted], 0
        # In this loop, ``credit`` is each side's weight in dividing the places: 8 if it has variables in the two worst
        # buckets, 1 if it has only others, and else 0.
        for side in range(sides):
            for k in range(BUCKETS):
                credit[side] = max(credit[side], (share[side * BUCKETS + k] > 0) * (8.0 if k < 2 else 1.0))
            claims += credit[side]
        for side in range(sides):  # Each bucket's count becomes the share of it that is taken.
            room, credit[side] = in_play if in_play <= most else max(most - sides, 2) * credit[side] / claims, 0
            for k in range(side * BUCKETS, (side + 1) * BUCKETS):
                taken = min(share[k], room)
                share[k], room = taken / max(share[k], 1.0), room - taken
        w.size = 0
        for k in range(s.count):
            if bucket[k] != unwanted and w.size < most:
                credit[bucket[k]] += share[bucket[k]]
                if credit[bucket[k]] > 0:
                    w.chosen[w.size], w.size, credit[bucket[k]] = k, w.size + 1, credit[bucket[k]] - 1
    finally:
        free_all(owned)
    return in_play <= most


cdef void load_working_set(const State* s, WorkingSet* w) noexcept nogil:
    """Copy the data of the variables in ``w.chosen`` into ``w``. ``w.g`` includes their equalities' multipliers."""
    cdef intp i, k
    w.stride = (w.size + SEARCH_LANES - 1) // SEARCH_LANES * SEARCH_LANES
    w.has_loose, w.flat, w.n_rows = s.equalities == 0, 1e-100, 0
    for i in range(w.size):
        k = w.chosen[i]
        w.point[i], w.slot[i], w.g[i], w.diagonal[i] = s.point[k], -1, gradient(s, k), s.length[k] * s.length[k]
        w.beta[i], w.low[i], w.high[i] = s.beta[k], s.low[k], s.high[k]
        w.has_loose, w.flat = w.has_loose | (s.group[k] == s.equalities), max(w.flat, 1e-15 * w.diagonal[i])
    for i in range(w.size, w.stride):
        w.position[i], w.g[i], w.diagonal[i] = 0, 0, 0
    w.groups = s.equalities + w.has_loose
    for i in range(2 * w.groups * w.stride):
        w.bars[i] = BARRED
    for i in range(w.size):
        set_bars(w, s.group[w.chosen[i]], i)


cdef inline void set_bars(WorkingSet* w, intp group, intp i) noexcept nogil:
    w.bars[2 * group * w.stride + i] = BARRED * (w.beta[i] >= w.high[i])
    w.bars[(2 * group + 1) * w.stride + i] = BARRED * (w.beta[i] <= w.low[i])


cdef inline double with_position(double value, intp position) noexcept nogil:
    """``value`` with ``position`` in its lowest bits. Compilers vectorise a maximum, but not a search for its place."""
    return double_of((bits_of(value) & ~<int64_t>POSITION) | position)


cdef inline double largest_lane(double* lanes) noexcept nogil:
    cdef intp lane
    for lane in range(4):
        lanes[lane] = max(max(lanes[lane], lanes[lane + 4]), max(lanes[lane + 8], lanes[lane + 12]))
    return max(max(lanes[0], lanes[1]), max(lanes[2], lanes[3]))


cdef inline intp steepest(const double* g, double direction, const double* bars, intp stride) noexcept nogil:
    """The variable along which the objective falls most steeply in ``direction``, which is 1 to rise or −1 to fall.

    A variable whose entry of ``bars`` is BARRED is returned only if all of them are.
    """
    cdef double best[SEARCH_LANES]
    cdef intp block, lane, k
    for lane in range(SEARCH_LANES):
        best[lane] = -INFINITY
    for block in range(stride // SEARCH_LANES):
        for lane in range(SEARCH_LANES):
            k = block * SEARCH_LANES + lane
            best[lane] = max(with_position(-direction * g[k] - bars[k], k), best[lane])
    return bits_of(largest_lane(best)) & POSITION


cdef inline intp best_partner(
    const WorkingSet* w, intp i, const double* row, const double* cannot_fall, double* violation
) noexcept nogil:
    """The best variable j to lower while i rises: about the one with the largest (gⱼ − gᵢ)² / (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ).

    Only a j that can fall and has gⱼ > gᵢ counts. ``row`` is row i of K. ``violation`` is set to the largest gⱼ − gᵢ.
    """
    cdef double best[SEARCH_LANES]
    cdef double largest[SEARCH_LANES]
    cdef double slope, curvature, reciprocal
    cdef intp block, lane, k
    for lane in range(SEARCH_LANES):
        best[lane] = largest[lane] = 0
    for block in range(w.stride // SEARCH_LANES):
        for lane in range(SEARCH_LANES):
            k = block * SEARCH_LANES + lane
            slope = max(w.g[k] - cannot_fall[k] - w.g[i], 0.0)
            curvature = max(w.diagonal[i] + w.diagonal[k] - 2 * row[k], w.flat)
            # Subtracting the bits from this constant negates the exponent, and gives 1 / curvature within 12%. True
            # divisions would take half of an SMO step's time.
            reciprocal = double_of(<int64_t>0x7FDE623822FC16E6 - bits_of(curvature))
            best[lane] = max(with_position(slope * slope * reciprocal, k), best[lane])
            largest[lane] = max(slope, largest[lane])
    violation[0] = largest_lane(largest)
    return bits_of(largest_lane(best)) & POSITION


cdef inline const double* working_row(WorkingSet* w, RowCache* cache, intp i) noexcept nogil:
    """Row i of K over the working set."""
    cdef int wanted[BLAS_ROWS]
    cdef intp k, count = 1
    wanted[0] = w.position[i]
    if cache.rows == w.rows:  # It is a cache over the working set alone.
        return row_of(cache, wanted, 1)
    if w.slot[i] < 0:
        if cache.kernel.method == BLAS and cache.slot[w.point[i]] < 0:
            count = add_likely_rows(w, cache, wanted)
        row, out = row_of(cache, wanted, count), w.rows + w.n_rows * w.stride
        for k in range(w.stride):
            out[k] = row[w.position[k]]
        w.slot[i], w.n_rows = w.n_rows, w.n_rows + 1
    return w.rows + w.slot[i] * w.stride


cdef intp add_likely_rows(WorkingSet* w, const RowCache* cache, int* wanted) noexcept nogil:
    """Append to ``wanted``, which holds one point, those of the worst violators whose rows of K are not cached.

    BLAS then computes all of those rows in one call. Returns the new length, which is at most BLAS_ROWS.
    """
    cdef intp sides = 2 * w.groups, count = 1, turn, side, i
    # ``w.bars`` has room for a second copy, in which the variables whose rows are cached are barred too.
    cdef double* bars = w.bars + sides * w.stride
    for i in range(sides * w.stride):
        bars[i] = w.bars[i] + BARRED * (cache.slot[w.position[i % w.stride]] >= 0)
    for turn in range(BLAS_ROWS - 1):
        side = turn % sides
        i = steepest(w.g, 1 - 2 * (side % 2), bars + side * w.stride, w.stride)
        if bars[side * w.stride + i] == 0:
            wanted[count], count, bars[side * w.stride + i] = w.point[i], count + 1, BARRED
    return count


cdef int64_t take_steps(WorkingSet* w, RowCache* cache, double accuracy, int64_t limit) noexcept nogil:
    """Step until no group's violation is above ``accuracy``, at most ``limit`` times. Returns the number of steps.

    Raising βᵢ and lowering βⱼ by the same t keeps their equality's sum, and changes the objective by
    −t (gⱼ − gᵢ) + ½ t² (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ). So the best t is (gⱼ − gᵢ) / (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), clipped to the box.
    A variable in no equality moves alone, by −gᵢ / Kᵢᵢ, clipped likewise.
    """
    cdef intp idle = 0, group, i, j, k
    cdef int64_t steps = 0
    cdef double rise, fall, violation
    while steps < limit and idle < w.groups:
        group, idle = (steps + idle) % w.groups if w.groups > 1 else 0, idle + 1
        cannot_rise, cannot_fall = w.bars + 2 * group * w.stride, w.bars + (2 * group + 1) * w.stride
        i = steepest(w.g, 1, cannot_rise, w.stride)
        if w.has_loose and group == w.groups - 1:
            j = steepest(w.g, -1, cannot_fall, w.stride)
            rise, fall = -w.g[i] - cannot_rise[i], w.g[j] - cannot_fall[j]
            if not 2 * max(rise, fall) > accuracy:
                continue
            if rise > fall:
                j, rise, fall = i, min(rise / max(w.diagonal[i], w.flat), w.high[i] - w.beta[i]), 0
            else:
                i, rise, fall = j, 0, min(fall / max(w.diagonal[j], w.flat), w.beta[j] - w.low[j])
        else:
            if cannot_rise[i] != 0:
                continue
            row_i = working_row(w, cache, i)
            j = best_partner(w, i, row_i, cannot_fall, &violation)
            if not violation > accuracy or cannot_fall[j] != 0 or not w.g[j] > w.g[i]:
                continue
            rise = (w.g[j] - w.g[i]) / max(w.diagonal[i] + w.diagonal[j] - 2 * row_i[j], w.flat)
            rise = fall = min(rise, w.high[i] - w.beta[i], w.beta[j] - w.low[j])
        # A variable that reaches a bound lands exactly on it.
        w.beta[i] = w.high[i] if rise >= w.high[i] - w.beta[i] else w.beta[i] + rise
        w.beta[j] = w.low[j] if fall >= w.beta[j] - w.low[j] else w.beta[j] - fall
        row_i, row_j = working_row(w, cache, i), working_row(w, cache, j)
        for k in range(w.stride):
            w.g[k] += rise * row_i[k] - fall * row_j[k]
        set_bars(w, group, i)
        set_bars(w, group, j)
        steps, idle = steps + 1, 0
    return steps


cdef int64_t improve(State* s, WorkingSet* w, RowCache* cache, double accuracy, int64_t limit) except -1 nogil:
    """Take steps on the chosen variables, and bring β and all scores up to date. Returns the number of steps."""
    cdef intp i
    load_working_set(s, w)
    rows = cache_over(cache, w.point, w.size, w.position, w.rows, w.room)
    cdef int64_t steps = take_steps(w, rows, accuracy, limit) if w.size else 0
    cdef double* change = w.g
    for i in range(w.size):
        change[i], s.beta[w.chosen[i]] = w.beta[i] - s.beta[w.chosen[i]], w.beta[i]
    add_rows(cache, w.point, change, w.size, s.scores)
    cache.work += 3000 + 10.0 * s.count + steps * (60 + 0.5 * w.size) + w.n_rows * w.size
    return steps


cdef int recompute_scores(State* s, RowCache* cache) except -1 nogil:
    memset(s.scores, 0, sizeof(double) * cache.count)
    s.largest_mass = 0
    return add_rows(cache, s.point, s.beta, s.count, s.scores)


cdef int is_stopped(RowCache* cache, should_stop) except -1 nogil:
    """Whether ``should_stop`` says to stop, as at the time limit. It is asked only once in every 20 ms of work."""
    if cache.work > cache.polled + 2e7:
        with gil:
            if should_stop():
                return True
        cache.polled = cache.work
    return False


cdef int has_both_signs(const State* s, intp n_points) except -1 nogil:
    """Whether some row's α and α* are both non-zero. At a regression's optimum, that needs a tube with ε = 0."""
    cdef intp k
    cdef bint found = False
    cdef void* owned = NULL
    is_used = new_ints(&owned, n_points)
    memset(is_used, 0, sizeof(int) * n_points)
    for k in range(s.count):
        if s.beta[k] != 0:
            found, is_used[s.point[k]] = found | is_used[s.point[k]], True
    free_all(owned)
    return found


cdef int solve_program(
    State* s, WorkingSet* w, RowCache* cache, const double* totals, const Plan* plan, int64_t* steps, should_stop
) except -1 nogil:
    """Take one program from the β in ``s`` to its optimum, and return its status.

    Rounds of SMO go on until the violation reaches a goal, or until they prove slow. If the goal was ``plan.accuracy``,
    reaching it ends the solve. Otherwise the active-set method takes over. If that method would cost too much, or runs
    out of its share of the work, SMO resumes. A goal that was reached is then made twenty times smaller.
    """
    cdef double handover = HANDOVER, next_pivots = 0, goal, accuracy
    cdef bint can_pivot = plan.most_free > 0 and s.equalities <= 2, may_guess = True, is_slow, is_guess, has_all
    cdef int64_t taken
    if not plan.is_part:
        make_feasible(s, totals, plan.seed)
        recompute_scores(s, cache)
    while True:
        now, goal = survey(s), plan.accuracy
        if steps[0] >= plan.most_steps or cache.work >= plan.work or is_stopped(cache, should_stop):
            return UNFINISHED
        if goal == 0:
            goal = handover * (min(max(now.spread, 0.01 * plan.scale), plan.scale) if plan.scale else now.spread)
            # No step can lower a violation that is only rounding error.
            goal = max(goal, 4 * EPS * (now.mass * now.longest + plan.scale))
        factorising = factorising_work(min(now.n_free, greatest_rank(cache)))
        # ``is_guess`` means that SMO is slow, but that factorising K over all free variables would cost too much beside
        # the work so far. The active-set method then gets one try with at most SMALL_BASIS variables in its basis,
        # which succeeds if K has a low rank.
        is_slow = steps[0] > SLOW_STEPS * min(s.count, 2000) and cache.work > next_pivots
        is_guess = is_slow and cache.work < 1.5 * factorising
        is_slow &= not is_guess or (may_guess and cache.work > 1.5e7 and factorising > 1.5e7)
        if now.violation > goal and not (is_slow and can_pivot):
            has_all = choose(s, w, w.most, now.violation, plan.margin, NULL)
            # A round only cuts the violation to a tenth, or to a fifth if the working set had no room for some
            # candidates. The next round would undo any finer progress.
            accuracy = now.violation * (0.1 if has_all else 0.2)
            accuracy = min(0.9 * goal, now.violation / 2) if s.count <= TINY else max(0.9 * goal, accuracy)
            taken = min(<int64_t>STEPS_EACH * w.size + 100, plan.most_steps - steps[0])
            taken = improve(s, w, cache, accuracy, taken)
            steps[0] += taken
            if taken:
                continue
            is_slow = False
        is_slow &= now.violation > goal
        if plan.accuracy and not is_slow:
            return NEAR
        if plan.may_close and has_both_signs(s, cache.count):
            return CLOSED
        # Pivot if SMO is slow, if its goal is already tiny, or if factorising is cheap beside the work so far.
        # Otherwise the free variables are many, and further SMO steps cost less than the pivots that they save.
        if can_pivot and (is_slow or handover < 1e-6 or factorising < 0.15 * cache.work + 1e5):
            is_guess &= is_slow
            status = pivot_to_optimum(s, w, cache, plan, SMALL_BASIS if is_guess else plan.most_free, should_stop)
            if status != UNFINISHED:
                return status
            next_pivots, may_guess = 1.2 * cache.work, may_guess and not is_guess
        if not is_slow and handover < 1e-6:
            return NEAR
        handover /= 1 if is_slow else 20


cdef int allocate_arrays(State* s, WorkingSet* w, intp most, intp most_points, void** owned) except -1 nogil:
    """Room for programs of up to ``most`` variables on ``most_points`` points."""
    cdef intp stride = w.most + LANES, groups = s.equalities + 1
    s.point, s.group, s.is_basic = new_ints(owned, most), new_ints(owned, most), new_ints(owned, most)
    s.low, s.high, s.q = new_doubles(owned, most), new_doubles(owned, most), new_doubles(owned, most)
    s.length, s.beta, s.scores = new_doubles(owned, most), new_doubles(owned, most), new_doubles(owned, most_points)
    s.multipliers, s.extremes = new_doubles(owned, groups), new_doubles(owned, 2 * groups)
    w.chosen, w.point, w.slot = new_ints(owned, stride), new_ints(owned, stride), new_ints(owned, stride)
    w.g, w.beta, w.diagonal = new_doubles(owned, stride), new_doubles(owned, stride), new_doubles(owned, stride)
    w.low, w.high, w.position = new_doubles(owned, stride), new_doubles(owned, stride), new_ints(owned, stride)
    w.room = stride * stride
    w.bars, w.rows = new_doubles(owned, 4 * groups * stride), new_doubles(owned, w.room)
    return 0


def smo(
    parameters, variables, const intp[::1] starts, const double[:, ::1] totals, Plan plan, double[::1] room,
    double[:, ::1] results, should_stop,
):
    """Solve the programs whose variables run from each of ``starts`` to the next.

    Args:
        parameters: The KernelParameters, which are the arrays from which the entries of K are computed or read.
        variables: The ``Variables`` of smo.py. Its α is the start, and is overwritten, as are its scores.
        totals: Shape (programs, equalities): the sum that β must have over each equality.
        room: Memory for cached kernel rows. It must hold at least 3 × BLAS_ROWS of them, or else all. It is not used if
            every program reads a stored K in place (see ``is_whole`` below).
        results: Shape (programs, 3 + equalities). A row gets the status, the steps, the work and the multipliers.
        should_stop: Called now and then. It may raise, or return True to leave a program unfinished.
    """
    cdef const intp* point = indices_of(variables.point)
    cdef const intp* equality = indices_of(variables.equality)
    sign, p, u = doubles(variables.sign), doubles(variables.p), doubles(variables.u)
    diagonal, alpha, scores = doubles(variables.diagonal), doubles(variables.alpha), doubles(variables.scores)
    cdef intp program, first, most = 0, group, i, k
    cdef int64_t steps
    cdef bint is_low_rank, is_whole, is_twin
    cdef State s
    cdef WorkingSet w
    cdef RowCache cache, local
    cdef void* owned = NULL
    cache.kernel, s.equalities, s.held_mass = kernel_of(parameters), totals.shape[1], plan.held_mass
    s.least_spread = plan.scale * plan.is_part
    for program in range(len(starts) - 1):
        most = max(most, starts[program + 1] - starts[program])
    w.most = min(plan.working_set, most, POSITION + 1)
    cdef intp most_points = min(cache.kernel.count, 2 * most)
    try:
        with nogil:
            allocate_cache(&cache, most_points, &owned)
            is_low_rank = is_linear_in_tiles(&cache.kernel) and most > MOST_CACHED_LINEAR + 4 * cache.kernel.width
            if is_low_rank or (plan.keeps_no_rows and cache.kernel.method == TILES):
                local.kernel, cache.local = cache.kernel, &local
                allocate_cache(&local, most, &owned)
            allocate_arrays(&s, &w, most, most_points, &owned)
            place = new_ints(&owned, cache.kernel.count)  # For each row of the kernel, its position in the cache.
            own = new_ints(&owned, most)  # For each α of the program, the index of its β in ``s``.
            latest_at = new_ints(&owned, most_points)  # For each position in the cache, the latest β with that point.
            memset(place, -1, sizeof(int) * cache.kernel.count)

            for program in range(len(starts) - 1):
                first, s.count, steps = starts[program], 0, 0
                # If K is stored and the program has at least half as many variables as K has rows, the cache takes all
                # of K's points. Reading a row in place is then quicker than copying out the entries that are needed.
                is_whole = cache.kernel.method == STORED and 2 * (starts[program + 1] - first) >= cache.kernel.count
                cache.count = cache.kernel.count * is_whole
                for i in range(cache.count):
                    cache.points[i], place[i], latest_at[i] = i, i, -1
                for k in range(first, starts[program + 1]):
                    if place[point[k]] < 0:
                        cache.points[cache.count], place[point[k]], latest_at[cache.count] = point[k], cache.count, -1
                        cache.count += 1
                    i, group = latest_at[place[point[k]]], equality[k] if equality[k] >= 0 else s.equalities
                    # In an SVR with ε = 0, a row's α and α* have the same q. They become one β = α − α*, in [−u, u].
                    is_twin = i >= 0 and s.q[i] == sign[k] * p[k] and s.group[i] == group
                    if not (is_twin and (s.high[i] if sign[k] > 0 else s.low[i]) == 0):
                        i, s.count = s.count, s.count + 1
                        s.point[i], s.group[i], s.q[i] = place[point[k]], group, sign[k] * p[k]
                        s.low[i], s.high[i], s.beta[i], s.length[i] = 0, 0, 0, sqrt(fabs(diagonal[point[k]]))
                    s.low[i], s.high[i] = min(sign[k] * u[k], s.low[i]), max(sign[k] * u[k], s.high[i])
                    s.beta[i], own[k - first], latest_at[s.point[i]] = s.beta[i] + sign[k] * alpha[k], i, i
                for i in range(cache.count):
                    s.scores[i], place[cache.points[i]] = 0, -1
                memset(s.multipliers, 0, sizeof(double) * (s.equalities + 1))
                reset_cache(&cache, &room[0], len(room))
                own_totals = &totals[program, 0] if s.equalities else NULL
                results[program, 0] = solve_program(&s, &w, &cache, own_totals, &plan, &steps, should_stop)
                results[program, 1], results[program, 2] = steps, cache.work
                for i in range(s.equalities):
                    results[program, 3 + i] = s.multipliers[i]
                for k in range(first, starts[program + 1]):
                    i = own[k - first]
                    alpha[k], scores[k] = max(sign[k] * s.beta[i], 0.0) + 0.0, s.scores[s.point[i]]
    finally:
        free_all(owned)
