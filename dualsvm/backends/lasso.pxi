# Cyclic coordinate descent on a lasso problem, which is the inner loop of lasso.py:
#
#     minimise  ½ ‖residual‖² + penalty × ‖w‖₁,    where residual = Bw − c for a fixed vector c

def lasso_sweeps(columns, const double[::1] norms, double penalty, double[:, ::1] weights, double[:, ::1] residuals):
    """Fill each row of ``weights`` and ``residuals`` after the first with the result of one sweep from the row before.

    Args:
        columns: B's columns, as the rows of Bᵀ in CSR form (a ``Rows``).
        norms: Their squared lengths.

    Returns:
        The last sweep's largest violation of the optimality conditions. A weight's violation is measured as the size of
        its change times its column's squared length.
    """
    cdef Rows B = rows_of(columns)
    cdef intp sweep, j
    cdef double worst = 0, gradient, old
    with nogil:
        for sweep in range(1, weights.shape[0]):
            w, residual, worst = &weights[sweep, 0], &residuals[sweep, 0], 0
            memcpy(residual, &residuals[sweep - 1, 0], residuals.shape[1] * sizeof(double))
            for j in range(weights.shape[1]):
                old, gradient = weights[sweep - 1, j], row_dot(&B, j, residual)
                if gradient + penalty < norms[j] * old:  # Soft thresholding.
                    w[j] = old - (gradient + penalty) / norms[j]
                elif gradient - penalty > norms[j] * old:
                    w[j] = old - (gradient - penalty) / norms[j]
                else:
                    w[j] = 0
                if w[j] != old:
                    worst = max(worst, norms[j] * fabs(w[j] - old))
                    row_axpy(&B, j, w[j] - old, residual)
    return worst


def gather_columns(rows, const intp[::1] chosen, const double[::1] scale, const intp[::1] place, columns, norms):
    """Transpose a block of X into ``columns``, a ``Rows`` whose ``ends`` advance from its ``starts`` as it fills.

    X is ``rows``, and the block has its ``chosen`` rows, each times its ``scale``. Column j of X becomes the block's
    column ``place[j]``, or is left out if that is negative. ``norms`` gains the columns' squared lengths. If
    ``columns.values`` is empty, nothing is copied, and ``ends`` only counts each column's entries.
    """
    cdef Rows X = rows_of(rows)
    ends, index, values = indices_of(columns.ends), columns_of(columns.columns), doubles(columns.values)
    cdef double* squares = doubles(norms)
    cdef intp i, j, k
    with nogil:
        for i in range(chosen.shape[0]):
            for k in range(X.starts[chosen[i]], X.ends[chosen[i]]):
                j = place[X.columns[k] if X.columns else k - X.starts[chosen[i]]]
                if j >= 0 and values:
                    index[ends[j]], values[ends[j]] = i, scale[i] * X.values[k]
                    squares[j] += values[ends[j]] * values[ends[j]]
                if j >= 0:
                    ends[j] += 1
