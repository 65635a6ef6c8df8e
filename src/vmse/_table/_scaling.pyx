"""Turns float64 columns into the inputs of the networks."""

from cython cimport floating
from libc.math cimport isinf, isnan, sqrt
from libc.stdint cimport int32_t

cdef enum:
    N_KNOTS = 64
    BLOCK_ROWS = 128

KNOTS = N_KNOTS


cdef inline Py_ssize_t knot_below(double x, const double* knots) noexcept nogil:
    """Knots increase, and are padded with copies of the last."""
    cdef Py_ssize_t at = 0, jump = N_KNOTS // 2
    while jump:
        at += jump * (knots[at + jump] < x)
        jump >>= 1
    return min(at, N_KNOTS - 2)


cdef inline double rank_of(double x, const double* knots, const double* ranks) noexcept nogil:
    cdef Py_ssize_t at = knot_below(x, knots)
    # Halved, so that no difference overflows.
    cdef double part = 0.5 * x - 0.5 * knots[at], gap = 0.5 * knots[at + 1] - 0.5 * knots[at]
    part = min(max(part, 0.0), gap) / gap if gap > 0 else 0.0
    return ranks[at] + part * (ranks[at + 1] - ranks[at])


def scale_columns(
    const double[:, :] values, const double[:, ::1] moments, const double[:, ::1] knots,
    const double[:, ::1] ranks, const int32_t[:, ::1] slots, double softness, floating[:, ::1] out,
):
    cdef Py_ssize_t n_rows = values.shape[0], block, row, column
    cdef Py_ssize_t rank_slot, score_slot, flag_slot, infinite_column = -1
    cdef double x, score, unit, middle, spread, least, most, beyond
    cdef bint is_missing
    with nogil:
        for block in range((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
            for column in range(values.shape[1]):
                rank_slot, score_slot, flag_slot = (
                    slots[column, 0], slots[column, 1], slots[column, 2]
                )
                unit, middle, spread = moments[column, 0], moments[column, 1], moments[column, 2]
                least, most = moments[column, 4], moments[column, 5]
                for row in range(block * BLOCK_ROWS, min(n_rows, (block + 1) * BLOCK_ROWS)):
                    x = values[row, column]
                    if isinf(x):
                        infinite_column = column
                    is_missing = isnan(x)
                    if is_missing:
                        x = moments[column, 3]
                    if flag_slot >= 0:
                        out[row, flag_slot] = is_missing
                    if rank_slot >= 0:
                        out[row, rank_slot] = rank_of(x, &knots[column, 0], &ranks[column, 0])
                    if score_slot >= 0:
                        score = min(max((x / unit - middle) / spread, -1e9), 1e9)
                        beyond = score - min(max(score, least), most)
                        if beyond:
                            score += beyond / sqrt(1 + softness * beyond * beyond) - beyond
                        out[row, score_slot] = score
    return infinite_column
