# SMO's cache of kernel rows over the points of one program. A row is computed when it is first needed.
# A program is one dual QP, and its points are the rows of X that its variables use.
#
# K[i, j] = f(scale × xᵢ·xⱼ − offsets[i] − offsets[j]), where f is the power ``kernel.degree`` or, for RBF, exp. A row's
# offset is γ‖x‖² for RBF, −coef0 / 2 for a polynomial kernel, and 0 for a linear one.
#
# ``kernel.method`` says how K's row is obtained: copied from a STORED matrix; from TILES, which are dense, transposed
# blocks of LANES rows of X; by a BLAS product of dense rows; or by SCATTER, which spreads one sparse row into a dense
# vector. A score is an entry of Kβ, where β = sign × α.

cdef enum:
    BLAS_ROWS = 64  # BLAS computes up to this many rows at once, since a single one would be bound by memory.
    LANES = 32  # The rows of X in one tile of float64.

cdef struct RowCache:
    # A full cache evicts by the clock rule: a hand goes round the slots, and takes the first whose row has not been
    # used since the hand last passed it.
    Kernel kernel
    intp count  # The number of points. Every index below is a position among them.
    intp* points  # Their rows in ``kernel``.
    double* features  # Their features: tiles, dense rows for BLAS, or room to scatter one sparse row.
    double* products  # For BLAS, room for the rows that it multiplies and for their products.
    double* offsets  # Their entries of ``kernel.offsets``.
    double* rows  # The cached rows of K, one in each slot.
    intp capacity, stride, hand  # The number of slots, the entries from one slot to the next, and the clock's hand.
    int* slot  # For each point, the place of its row in ``rows``, or −1.
    int* holder  # For each slot, its point, or −1.
    int* used  # For each slot, whether it was used since the hand passed.
    double work  # Nanoseconds spent on this program. They are estimated and not timed, so that results repeat.
    # NULL, or a second cache that holds K over just the points of SMO's working set. It is used when rows over all of
    # the program's points are not worth keeping, and this cache then keeps none.
    RowCache* local
    double polled  # The value of ``work`` when Python was last asked whether to stop.


cdef inline bint is_linear_in_tiles(const Kernel* kernel) noexcept nogil:
    """Whether the kernel is linear, or polynomial of degree 1, and its method is TILES."""
    return kernel.degree == 1 and kernel.method == TILES


cdef inline intp greatest_rank(const RowCache* cache) noexcept nogil:
    """The most variables whose columns of K and of the equalities can be linearly independent.

    K's rank is taken as the number of features for a linear kernel that is not stored, and else as the number of
    points. The equalities, of which there are at most two, add two.
    """
    return 2 + (cache.kernel.width if cache.kernel.degree == 1 and cache.kernel.method != STORED else cache.count)


cdef int allocate_cache(RowCache* cache, intp most_points, void** owned) except -1 nogil:
    cdef intp width = cache.kernel.width, padded = most_points + LANES
    cdef bint is_blas = cache.kernel.method == BLAS
    cache.local, cache.work = NULL, 0
    cache.points = <intp*>allocate(owned, most_points, sizeof(intp))
    cache.features = new_doubles(owned, (width + 1) * (padded if is_blas or cache.kernel.method == TILES else 1))
    cache.products = new_doubles(owned, is_blas * BLAS_ROWS * (width + most_points))
    cache.offsets, cache.slot = new_doubles(owned, most_points), new_ints(owned, most_points)
    cache.holder, cache.used = new_ints(owned, most_points), new_ints(owned, most_points)
    return 0


cdef void reset_cache(RowCache* cache, double* room, intp entries) noexcept nogil:
    """Empty the cache for the points now in ``cache.points``, and give it ``room``, of ``entries`` doubles, for rows.

    If K is stored and those points are all of its rows, K itself serves as the cache, with every row present.
    """
    cdef const Kernel* kernel = &cache.kernel
    cdef intp i, width = kernel.width, padded = (cache.count + LANES - 1) // LANES * LANES
    cdef bint is_whole = kernel.method == STORED and cache.count == kernel.count
    cache.rows, cache.stride = (<double*>kernel.dense if is_whole else room), (cache.count if is_whole else padded)
    cache.capacity, cache.hand, cache.work, cache.polled = min(cache.count, entries // padded), 0, 0, 0
    memset(cache.features, 0, sizeof(double) * (width + 1) * (padded if kernel.method == TILES else 1))
    for i in range(cache.count):
        cache.offsets[i] = kernel.offsets[cache.points[i]]
        cache.slot[i], cache.holder[i], cache.used[i] = i if is_whole else -1, -1, 0
        if kernel.method == BLAS:
            memcpy(cache.features + i * width, kernel.dense + cache.points[i] * width, sizeof(double) * width)
        elif kernel.method == TILES:
            lane = cache.features + (i - i % LANES) * (width + 1) + i % LANES
            put_in_tile(kernel, cache.points[i], lane, kernel.scale)


cdef RowCache* cache_over(
    RowCache* cache, const int* point, intp count, int* position, double* room, intp entries
) noexcept nogil:
    """The cache from which to read K among the ``count`` points in ``point``. Their places in it go to ``position``.

    If ``cache.local`` is NULL, the result is ``cache`` itself. Otherwise it is ``cache.local``, emptied and set to
    these points alone, with the ``entries`` doubles at ``room`` for its rows.
    """
    cdef intp i
    if cache.local == NULL:
        memcpy(position, point, sizeof(int) * count)
        return cache
    for i in range(count):
        cache.local.points[i], position[i] = cache.points[point[i]], i
    cache.work, cache.local.count = cache.work + cache.local.work + 0.2 * count * cache.kernel.width, count
    reset_cache(cache.local, room, entries)
    return cache.local


cdef inline double* row_of(RowCache* cache, const int* wanted, intp count) noexcept nogil:
    """The row of K for the point ``wanted[0]``.

    If BLAS has to compute it, the same call computes any missing rows among the ``count`` points in ``wanted``.
    """
    if cache.slot[wanted[0]] < 0:
        compute_rows(cache, wanted, count if cache.kernel.method == BLAS else 1)
    cache.used[cache.slot[wanted[0]]] = 1
    return cache.rows + cache.slot[wanted[0]] * cache.stride


cdef void compute_rows(RowCache* cache, const int* wanted, intp count) noexcept nogil:
    """Cache up to BLAS_ROWS missing rows of K for the points in ``wanted``. Only BLAS may have a ``count`` above 1."""
    cdef const Kernel* kernel = &cache.kernel
    cdef int missing[BLAS_ROWS]
    cdef int n_missing = 0, n = cache.count, width = kernel.width
    cdef intp i, j, k
    for i in range(count):
        if cache.slot[wanted[i]] < 0 and n_missing < BLAS_ROWS:
            take_slot(cache, wanted[i])
            missing[n_missing], n_missing = wanted[i], n_missing + 1
    cache.work += <double>n_missing * n * kernel.entry_cost

    cdef intp point = cache.points[missing[0]]
    cdef double* row = cache.rows + cache.slot[missing[0]] * cache.stride
    cdef double* products = cache.products + n_missing * <intp>width
    cdef double zero = 0, scale = kernel.scale, offset = kernel.offsets[point]
    if kernel.method == STORED:
        for j in range(n):
            row[j] = kernel.dense[point * kernel.count + cache.points[j]]
    elif kernel.method == TILES:
        k = kernel.X.starts[point]
        for j in range((n + LANES - 1) // LANES):
            tile, out = cache.features + j * LANES * (width + 1), row + j * LANES
            tile_arguments(tile, kernel.X.columns + k, kernel.X.values + k, kernel.X.ends[point] - k, offset, out)
        apply_function(row, n, kernel.degree)
    elif kernel.method == SCATTER:
        row_axpy(&kernel.X, point, scale, cache.features)
        for j in range(n):
            row[j] = row_dot(&kernel.X, cache.points[j], cache.features) - offset - cache.offsets[j]
        for k in range(kernel.X.starts[point], kernel.X.ends[point]):
            cache.features[kernel.X.columns[k]] = 0
        apply_function(row, n, kernel.degree)
    else:
        for i in range(n_missing):
            memcpy(cache.products + i * width, cache.features + missing[i] * <intp>width, sizeof(double) * width)
        # Fortran sees each of these row-major matrices as its transpose.
        dgemm(
            "T", "N", &n, &n_missing, &width, &scale, cache.features, &width, cache.products, &width, &zero,
            products, &n,
        )
        for i in range(n_missing):
            row, offset = cache.rows + cache.slot[missing[i]] * cache.stride, cache.offsets[missing[i]]
            for j in range(n):
                row[j] = products[i * n + j] - offset - cache.offsets[j]
            apply_function(row, n, kernel.degree)


cdef void take_slot(RowCache* cache, int point) noexcept nogil:
    """Give ``point`` a slot for its row of K, evicting another row by the clock rule if need be."""
    while cache.used[cache.hand]:
        cache.used[cache.hand], cache.hand = 0, (cache.hand + 1) % cache.capacity
    if cache.holder[cache.hand] >= 0:
        cache.slot[cache.holder[cache.hand]] = -1
    cache.slot[point], cache.holder[cache.hand], cache.used[cache.hand] = cache.hand, point, 1
    cache.hand = (cache.hand + 1) % cache.capacity


cdef int add_rows(RowCache* cache, const int* which, const double* weights, intp count, double* scores) except -1 nogil:
    """Add weights @ K[which] to ``scores``. Cached rows go first, before computing the others can evict them."""
    cdef const Kernel* kernel = &cache.kernel
    cdef const double* held[4]
    cdef double factors[4]
    cdef intp j, k, moved = 0, n_held = 0, n_missing = 0
    cdef void* owned = NULL
    for k in range(count):
        moved += weights[k] != 0
    if is_linear_in_tiles(kernel) and (cache.local or moved * kernel.count > kernel.X.starts[kernel.count]):
        return add_through_w(cache, which, weights, count, scores)
    try:
        if cache.local:
            columns = <intp*>allocate(&owned, count, sizeof(intp))
            for k in range(count):
                columns[k] = cache.points[which[k]]
            cache.work += moved * cache.count * kernel.entry_cost
            return fused_product[double](kernel, cache.points, cache.count, kernel, columns, count, weights, scores, 0)
        missing, missing_weights = new_ints(&owned, moved), new_doubles(&owned, moved)
        for k in range(count):
            if weights[k] != 0 and cache.slot[which[k]] < 0:
                missing[n_missing], missing_weights[n_missing], n_missing = which[k], weights[k], n_missing + 1
            elif weights[k] != 0:
                held[n_held], factors[n_held], n_held = row_of(cache, which + k, 1), weights[k], n_held + 1
            if n_held == 4:  # Add four rows in one pass, since writing ``scores`` is what limits the speed.
                n_held = 0
                for j in range(cache.count):
                    scores[j] += (factors[0] * held[0][j] + factors[1] * held[1][j]
                                  + factors[2] * held[2][j] + factors[3] * held[3][j])
        for k in range(n_held):
            axpy(factors[k], held[k], scores, cache.count)
        for k in range(n_missing):
            axpy(missing_weights[k], row_of(cache, missing + k, n_missing - k), scores, cache.count)
    finally:
        free_all(owned)
    cache.work += 0.25 * moved * cache.count
    return 0


cdef int add_through_w(
    RowCache* cache, const int* which, const double* weights, intp count, double* scores
) except -1 nogil:
    """Add weights @ K[which] to ``scores`` for a linear kernel, without computing any row of K.

    It forms w = weights @ X[which], and then one pass over X gives each point's product with w.
    """
    cdef const Kernel* kernel = &cache.kernel
    cdef intp j, k, lane, width = kernel.width, filled = kernel.X.starts[kernel.count] // kernel.count
    cdef double total = 0, constant = 0
    cdef double products[LANES]
    cdef void* owned = NULL
    try:
        w, every = new_doubles(&owned, width), <uint32_t*>allocate(&owned, width, sizeof(uint32_t))
        for k in range(width):
            w[k], every[k] = 0, k
        for k in range(count):
            if weights[k] != 0:
                row_axpy(&kernel.X, cache.points[which[k]], weights[k], w)
                total, constant = total + weights[k], constant + weights[k] * cache.offsets[which[k]]
        if 6 * filled < width:
            for j in range(cache.count):
                scores[j] += kernel.scale * row_dot(&kernel.X, cache.points[j], w) - total * cache.offsets[j] - constant
        else:
            for k in range((cache.count + LANES - 1) // LANES):
                j = k * LANES
                tile_arguments(cache.features + j * (width + 1), every, w, width, constant, &products[0])
                # A point's offset must be subtracted ``total`` times, and ``tile_arguments`` subtracted it once.
                for lane in range(min(<intp>LANES, cache.count - j)):
                    scores[j + lane] += products[lane] + (1 - total) * cache.offsets[j + lane]
    finally:
        free_all(owned)
    cache.work += cache.count * (2 + min(filled, width / 6.0))
    return 0
