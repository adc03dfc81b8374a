# Entries of the kernel matrix, and its products with a vector, for kernels of the form
#
#     K[i, j] = f(scale × xᵢ·xⱼ − offsets[i] − offsets[j]),    where f is a power or the exponential.
#
# A row's "offset" is γ‖x‖² for the RBF kernel, −coef0 / 2 for a polynomial one, and 0 for a linear one.
#
# A "tile" is a few rows of X, transposed and dense: a line of −offsets, then a line for each feature. Each of those
# rows is one "lane" of the tile. One sparse row against a tile gives an entry of K for each lane, and the sums for
# those entries stay in registers.

ctypedef fused real:
    float
    double

cdef enum:
    STORED, TILES, BLAS, SCATTER  # The methods of getting entries of K, as in parameters.py.
    EXPONENTIAL = -1  # The degree that stands for exp in place of a power.
    TILE_BYTES = 256  # The size of a tile's line. Eight AVX2 registers: 32 lanes of float64, or 64 of float32.
    MOST_LANES = 64  # The lanes of a float32 tile, and so the length of a buffer that suits either precision.

cdef struct Kernel:
    # The fields of KernelParameters, for ``count`` rows.
    int method, degree
    intp count, width
    double scale, entry_cost
    const double* dense
    Rows X
    const double* offsets


cdef Kernel kernel_of(parameters):
    cdef Kernel kernel
    kernel.method, kernel.degree, kernel.scale = parameters.method, parameters.degree, parameters.scale
    kernel.count, kernel.width, kernel.entry_cost = len(parameters.offsets), parameters.width, parameters.entry_cost
    kernel.dense, kernel.offsets = doubles(parameters.dense), doubles(parameters.offsets)
    kernel.X = rows_of(parameters.X)
    return kernel


# The least x for which ``exp64`` and ``exp32`` compute eˣ: far enough from underflow that no product with a coefficient
# is subnormal. They are variables because GCC turns a maximum with a constant into a slower comparison and blend.
cdef float LEAST_X64 = -600, LEAST_X32 = -60


cdef inline double exp64(double x) noexcept nogil:
    """eˣ for x ≤ 0, to about one unit in the last place. Unlike the C library's, it vectorises.

    With x = k ln 2 + r, it is 2ᵏ times the Taylor series of eʳ, summed in Estrin's order for short dependency chains.
    """
    x = max(x, <double>LEAST_X64)
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0  # Adding 1.5 × 2⁵² leaves k in the low bits.
    cdef double k = shifted - 6755399441055744.0
    cdef double r = x - k * 0.6931471824645996 + k * 1.904654299957768e-09  # ln 2 in two parts.
    cdef double r2 = r * r, r4 = r2 * r2
    cdef double low = 1 + r * (1.0 / 2) + (1.0 / 6 + r * (1.0 / 24)) * r2
    cdef double middle = 1.0 / 120 + r * (1.0 / 720) + (1.0 / 5040 + r * (1.0 / 40320)) * r2
    cdef double high = 1.0 / 362880 + r * (1.0 / 3628800) + (1.0 / 39916800 + r * (1.0 / 479001600)) * r2
    high += r4 * (1.0 / 6227020800.0)
    return (1 + r * (low + (middle + high * r4) * r4)) * double_of(<uint64_t>(bits_of(shifted) + 1023) << 52)


cdef inline float exp32(float x) noexcept nogil:
    """eˣ for x ≤ 0 in float32, by the method of ``exp64``."""
    cdef float rounder = 12582912, log2_e = 1.442695, ln_2 = 0.6931472, one = 1
    cdef float c2 = 1.0 / 2, c3 = 1.0 / 6, c4 = 1.0 / 24, c5 = 1.0 / 120, c6 = 1.0 / 720, power
    x = max(x, LEAST_X32)
    cdef float shifted = x * log2_e + rounder
    cdef float r = x - (shifted - rounder) * ln_2, r2 = r * r
    cdef uint32_t bits
    memcpy(&bits, &shifted, 4)
    bits = (bits + 127) << 23
    memcpy(&power, &bits, 4)
    return (one + r + r2 * (c2 + c3 * r + r2 * (c4 + c5 * r + c6 * r2))) * power


cdef inline void apply_function(real* values, intp count, int degree) noexcept nogil:
    """Replace each value v by f(v): eᵛ if ``degree`` is EXPONENTIAL, and otherwise v to the power ``degree``."""
    cdef intp k
    if degree == EXPONENTIAL:
        for k in range(count):
            values[k] = exp32(values[k]) if real is float else exp64(values[k])
    elif degree == 3:  # The default degree. Unlike the general power, this vectorises.
        for k in range(count):
            values[k] *= values[k] * values[k]
    elif degree != 1:
        for k in range(count):
            values[k] = values[k] * values[k] if degree == 2 else <double>values[k] ** <double>degree


cdef inline void put_in_tile(const Kernel* kernel, intp row, real* lane, double scale) noexcept nogil:
    """Write a row's −offset, and ``scale`` times its entries, into a zeroed lane. A scale of 0 clears the entries."""
    cdef intp k, lanes = TILE_BYTES // sizeof(real)
    lane[0] = -kernel.offsets[row]
    for k in range(kernel.X.starts[row], kernel.X.ends[row]):
        lane[(kernel.X.columns[k] + 1) * lanes] = scale * kernel.X.values[k]


cdef inline void tile_arguments(
    const real* tile, const uint32_t* indices, const real* values, intp count, real offset, real* out
) noexcept nogil:
    """The argument of f between one sparse row, of ``count`` entries, and each lane of a tile."""
    cdef intp k, lane, lanes = TILE_BYTES // sizeof(real)
    cdef real sums[MOST_LANES]
    cdef const real* line
    for lane in range(lanes):
        sums[lane] = tile[lane] - offset
    for k in range(count):
        line = tile + (<intp>indices[k] + 1) * lanes
        for lane in range(lanes):
            sums[lane] += values[k] * line[lane]
    for lane in range(lanes):
        out[lane] = sums[lane]


cdef int fused_product(
    const Kernel* left, const intp* rows, intp n_rows, const Kernel* right, const intp* columns, intp n_columns,
    const double* coefficients, double* out, real precision,
) except -1 nogil:
    """Add K[rows, columns] @ coefficients to ``out``, without storing K.

    ``rows`` are positions in ``left``, and ``columns`` in ``right``. If ``coefficients`` is NULL, write
    K[columns, rows] to ``out`` instead. The value of ``precision`` is not read: its type selects float32 or float64
    arithmetic.
    """
    cdef intp lanes = TILE_BYTES // sizeof(real), used = 0, filled = 0, first = 0, count, j, k, lane
    cdef real[MOST_LANES] entries, partial
    cdef void* owned = NULL
    for j in range(n_columns):
        filled += right.X.ends[columns[j]] - right.X.starts[columns[j]]
    try:
        # The columns are read once for each tile, so they are first packed together, in the working precision.
        starts = <intp*>allocate(&owned, n_columns + 1, sizeof(intp))
        indices = <uint32_t*>allocate(&owned, filled, sizeof(uint32_t))
        values = <real*>allocate(&owned, filled, sizeof(real))
        offsets = <real*>allocate(&owned, n_columns, sizeof(real))
        weights = <real*>allocate(&owned, n_columns, sizeof(real))
        starts[0] = filled = 0
        for j in range(n_columns):
            if coefficients == NULL or coefficients[j] != 0:
                for k in range(right.X.starts[columns[j]], right.X.ends[columns[j]]):
                    indices[filled], values[filled] = right.X.columns[k], right.X.values[k]
                    filled += 1
                offsets[used], weights[used] = right.offsets[columns[j]], coefficients[j] if coefficients else 0
                used += 1
                starts[used] = filled

        tile = <real*>allocate(&owned, left.width + 1, TILE_BYTES)
        memset(tile, 0, (left.width + 1) * TILE_BYTES)
        memset(partial, 0, sizeof(partial))
        while first < n_rows:
            count = min(lanes, n_rows - first)
            for lane in range(count):
                put_in_tile(left, rows[first + lane], tile + lane, left.scale)
            for j in range(used):
                k = starts[j]
                tile_arguments(tile, indices + k, values + k, starts[j + 1] - k, offsets[j], &entries[0])
                apply_function(&entries[0], lanes, left.degree)
                if coefficients == NULL:
                    for lane in range(count):
                        out[j * n_rows + first + lane] = entries[lane]
                    continue
                for lane in range(lanes):
                    partial[lane] += weights[j] * entries[lane]
                if j % 128 == 127 or j == used - 1:  # Summing in two stages keeps the rounding error small.
                    for lane in range(count):
                        out[first + lane] += partial[lane]
                    memset(partial, 0, sizeof(partial))
            for lane in range(count):
                put_in_tile(left, rows[first + lane], tile + lane, 0)
            first += lanes
    finally:
        free_all(owned)
    return 0


def kernel_block(left, const intp[::1] rows, right, const intp[::1] columns, double[:, ::1] out):
    """Write K[rows, columns] to ``out``. ``left`` and ``right`` are KernelParameters with the method TILES."""
    cdef Kernel a = kernel_of(left), b = kernel_of(right)
    with nogil:
        fused_product[double](&b, &columns[0], len(columns), &a, &rows[0], len(rows), NULL, &out[0, 0], 0)


def kernel_times(
    left, const intp[::1] rows, right, const intp[::1] columns, const double[::1] beta, double[::1] out, bint float32
):
    """Add K[rows, columns] @ beta to ``out``. With ``float32``, entries are computed in that precision."""
    cdef Kernel a = kernel_of(left), b = kernel_of(right)
    with nogil:
        if float32:
            fused_product[float](&a, &rows[0], len(rows), &b, &columns[0], len(columns), &beta[0], &out[0], 0)
        else:
            fused_product[double](&a, &rows[0], len(rows), &b, &columns[0], len(columns), &beta[0], &out[0], 0)


def batch_times(parameters, const intp[::1] rows, const intp[::1] starts, const double[::1] beta, double[::1] out):
    """For each program k of a batch, write K[rows[run], rows[run]] @ beta[run] to the zeroed out[run].

    Here run is starts[k]:starts[k + 1]. The kernel's method must be TILES, or STORED for a K that is held whole.
    """
    cdef double[::1] sums = parameters.offsets.copy()  # Scratch space, with an entry for each row of K.
    cdef Kernel kernel = kernel_of(parameters)
    cdef intp program, first, count, i, j
    cdef bint is_whole
    with nogil:
        for program in range(len(starts) - 1):
            first, count, own = starts[program], starts[program + 1] - starts[program], &rows[starts[program]]
            if kernel.method == TILES:
                fused_product[double](&kernel, own, count, &kernel, own, count, &beta[first], &out[first], 0)
                continue
            is_whole = 3 * count > kernel.count  # Adding a whole stored row is quicker than picking out much of it.
            memset(&sums[0], 0, sizeof(double) * (kernel.count if is_whole else count))
            for j in range(first, first + count):
                row = kernel.dense + rows[j] * kernel.count
                if beta[j] != 0 and is_whole:
                    axpy(beta[j], row, &sums[0], kernel.count)
                elif beta[j] != 0:
                    for i in range(count):
                        sums[i] += beta[j] * row[own[i]]
            for i in range(count):
                out[first + i] = sums[own[i] if is_whole else i]


def kernel_of_products(real[:, ::1] tile, double scale, const double[::1] left, const double[::1] right, int degree):
    """Turn a block of inner products into entries of K, in place.

    ``tile`` here is any rectangular block, and not the transposed rows that the rest of this file calls a tile.
    ``left`` has the offset of each of its rows, and ``right`` that of each column.
    """
    cdef intp i, j
    with nogil:
        for i in range(tile.shape[0] if tile.shape[1] else 0):
            for j in range(tile.shape[1]):
                tile[i, j] = scale * tile[i, j] - left[i] - right[j]
            apply_function(&tile[i, 0], tile.shape[1], degree)


def compress_rows(const double[:, ::1] X, intp[::1] starts, uint32_t[::1] indices, double[::1] values):
    """Write dense rows in CSR form. ``indices`` and ``values`` have room for every entry."""
    cdef intp row, column, filled = 0
    with nogil:
        for row in range(X.shape[0]):
            for column in range(X.shape[1]):
                indices[filled], values[filled] = column, X[row, column]
                filled += X[row, column] != 0
            starts[row + 1] = filled
