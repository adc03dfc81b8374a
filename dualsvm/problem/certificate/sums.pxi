# The certificate's sums over each program's variables, in one pass. sums.py defines them in NumPy, and a test checks
# that the two agree. No solver uses this code, so a solver's bug cannot hide itself here.
#
# Program i has the variables starts[i]:starts[i + 1], with the constraints Aα = d and 0 ≤ α ≤ u. ``equality`` is each
# variable's row of A, or negative if it has none, and ``r`` is its reduced gradient.


cdef inline void add_compensated(double* total, double* lost, double term) noexcept nogil:
    """Add ``term`` to ``total`` by Kahan's summation, since Aα − d is tested against only a few units of rounding."""
    term -= lost[0]
    cdef double new = total[0] + term
    lost[0], total[0] = (new - total[0]) - term, new


def certificate_sizes(
    const intp[::1] starts, const intp[::1] equality, const double[::1] sign, const double[::1] u,
    const double[::1] alpha, double[:, ::1] sums, double[:, :, ::1] totals,
):
    """Fill the zeroed ``sums`` with rows for Σ|α|, the largest |α| and the furthest that an α lies outside its box.

    ``totals`` has the shape (4, programs, equalities). Its first layer gets Aα, and its second the same for α clipped
    to [0, u]. The other two hold their compensations in Kahan's summation.
    """
    cdef intp i, j, e
    cdef double clipped
    with nogil:
        for i in range(len(starts) - 1):
            for j in range(starts[i], starts[i + 1]):
                clipped, e = min(max(alpha[j], 0.0), u[j]), equality[j]
                sums[0, i] += fabs(alpha[j])
                sums[1, i], sums[2, i] = max(sums[1, i], fabs(alpha[j])), max(sums[2, i], fabs(alpha[j] - clipped))
                if e >= 0:
                    add_compensated(&totals[0, i, e], &totals[2, i, e], sign[j] * alpha[j])
                    add_compensated(&totals[1, i, e], &totals[3, i, e], sign[j] * clipped)
            sums[1, i] += 0 * sums[0, i]  # max() drops a NaN in α, and this carries it over from the sum.


def certificate_objectives(
    const intp[::1] starts, const double[::1] sign, const double[::1] p, const double[::1] u, const double[::1] alpha,
    const double[::1] r, const double[::1] error, limits, double[:, ::1] sums,
):
    """Fill the zeroed ``sums`` with a row for each of the first nine fields of ``Objectives``.

    Those fields are described in ``sums.py``, and so is ``limits``, which is a ``Limits``. Every α must have a finite
    upper bound. ``error`` is the rounding error of each ``r``.
    """
    cdef double centre = limits.centre, outlier_target = limits.outlier_target, outlier_loss = limits.outlier_loss
    cdef double outlier_bound = limits.outlier_bound, forgiven = limits.forgiven, shortfall, price, distance
    cdef intp i, j
    cdef bint sure
    with nogil:
        for i in range(len(starts) - 1):
            sums[8, i] = -INFINITY
            for j in range(starts[i], starts[i + 1]):
                sure, shortfall = r[j] < -min(error[j], forgiven), max(-r[j], 0.0)
                price, distance = u[j] if sure else alpha[j], fabs(sign[j] * p[j] - centre)
                sums[0, i] += price * shortfall
                sums[1, i] += price * shortfall * (price * shortfall <= outlier_loss)
                sums[2, i] += p[j] * alpha[j]
                sums[3, i] += alpha[j] * distance * (distance <= outlier_target)
                sums[4, i] += distance > outlier_target and alpha[j] > 0
                sums[5, i] += alpha[j] * (r[j] + shortfall) + (price - alpha[j]) * shortfall
                sums[6, i] += alpha[j] * error[j] * (not (sure and alpha[j] == u[j]) or p[j] == 0)
                if sure and (p[j] < 0 or u[j] > outlier_bound):
                    sums[7, i] = max(sums[7, i], INFINITY if u[j] > outlier_bound else shortfall / -p[j])
                if r[j] < p[j] and p[j] >= 0:
                    sums[8, i] = max(sums[8, i], -r[j] / p[j] if p[j] else INFINITY)
