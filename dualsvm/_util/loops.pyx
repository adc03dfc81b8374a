"""All compiled code, as one module. Each .pxi file lies beside the Python that calls it, and is included below.

Entry points take NumPy arrays and release the GIL. They start no threads: their callers run them on the pool in
``threads.py``, which survives a fork. Inner loops run over a fixed number of independent values ("lanes"), so that
any compiler can vectorise them without reordering a sum.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset
from scipy.linalg.cython_blas cimport dgemm, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

ctypedef Py_ssize_t intp

cdef double EPS = 2.0**-52

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define dualsvm_prefetch(address) __builtin_prefetch(address)
    #else
    #define dualsvm_prefetch(address) ((void)0)
    #endif

    #if defined(__linux__)
    #include <sys/mman.h>
    #define dualsvm_use_huge_pages(address, size) madvise(address, size, MADV_HUGEPAGE)
    #else
    #define dualsvm_use_huge_pages(address, size) ((void)0)
    #endif

    #if defined(__GNUC__) && defined(__x86_64__)
    #define dualsvm_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #elif defined(_MSC_VER) && defined(_M_X64)
    __declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);
    #define dualsvm_has_avx2() IsProcessorFeaturePresent(40 /* PF_AVX2_INSTRUCTIONS_AVAILABLE */)
    #else
    #define dualsvm_has_avx2() 0
    #endif
    """
    void prefetch "dualsvm_prefetch"(const void* address) noexcept nogil
    void use_huge_pages "dualsvm_use_huge_pages"(void* address, size_t size) noexcept nogil
    bint dualsvm_has_avx2() noexcept nogil


def has_avx2():
    """Whether this processor can run the module that was compiled for AVX2."""
    return dualsvm_has_avx2()


cdef void* allocate(void** owned, intp count, size_t size) except NULL nogil:
    """``malloc``, aligned to a cache line. The block joins the linked list ``owned``, which ``free_all`` frees."""
    cdef void** block = <void**>malloc(count * size + 64)
    if block == NULL:
        with gil:
            raise MemoryError(f"dualsvm could not allocate {count * size:,} bytes. Lower cache_size.")
    if count * size > 2**22:  # Past 4 MB, as in NumPy: faulting in small pages can take longer than filling them.
        use_huge_pages(<void*>((<uintptr_t>block + 4095) & ~<uintptr_t>4095), count * size - 4096)
    block[0], owned[0] = owned[0], block
    return <void*>((<uintptr_t>block + 64) & ~<uintptr_t>63)


cdef inline double* new_doubles(void** owned, intp count) except NULL nogil:
    return <double*>allocate(owned, count, sizeof(double))


cdef inline int* new_ints(void** owned, intp count) except NULL nogil:
    return <int*>allocate(owned, count, sizeof(int))


cdef void free_all(void* owned) noexcept nogil:
    cdef void* block
    while owned != NULL:
        block, owned = owned, (<void**>owned)[0]
        free(block)


cdef double* doubles(const double[::1] array) except? NULL:
    """The address of an array's entries. It is valid for as long as the caller holds the array."""
    return <double*>&array[0] if array.shape[0] else NULL


cdef intp* indices_of(const intp[::1] array) except? NULL:
    return <intp*>&array[0] if array.shape[0] else NULL


cdef uint32_t* columns_of(const uint32_t[::1] array) except? NULL:
    return <uint32_t*>&array[0] if array.shape[0] else NULL


cdef inline int64_t bits_of(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef inline double double_of(int64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline double dot(const double* a, const double* b, intp count) noexcept nogil:
    """a·b, in eight partial sums so that the loop vectorises. On short vectors this beats a call of BLAS."""
    cdef double sums[8]
    cdef intp k, lane, whole = count - count % 8
    memset(sums, 0, sizeof(sums))
    for k in range(0, whole, 8):
        for lane in range(8):
            sums[lane] += a[k + lane] * b[k + lane]
    cdef double total = (sums[0] + sums[4]) + (sums[1] + sums[5]) + ((sums[2] + sums[6]) + (sums[3] + sums[7]))
    for k in range(whole, count):
        total += a[k] * b[k]
    return total


cdef inline void axpy(double factor, const double* x, double* y, intp count) noexcept nogil:
    cdef intp k
    for k in range(count):
        y[k] += factor * x[k]


cdef struct Rows:
    # The fields of matrices.Rows: row i is values[starts[i]:ends[i]]. ``columns`` is NULL for dense rows.
    const intp* starts
    const intp* ends
    const uint32_t* columns
    const double* values


cdef Rows rows_of(rows):
    cdef Rows X
    X.starts, X.ends = indices_of(rows.starts), indices_of(rows.ends)
    X.columns, X.values = columns_of(rows.columns), doubles(rows.values)
    return X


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


include "../problem/kernels/products.pxi"
include "../problem/certificate/sums.pxi"
include "../backends/row_cache.pxi"
include "../backends/smo.pxi"
include "../backends/active_set.pxi"
include "../backends/dcd.pxi"
include "../backends/lasso.pxi"
