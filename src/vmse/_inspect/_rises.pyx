"""The chain rule from the networks' inputs back to the user's columns."""

from libc.math cimport NAN, isnan, sqrt

cdef enum:
    N_KNOTS = 64
    GROUP = 8  # Rows whose searches overlap.


def fill_rises(
    const double[:, :] values, const Py_ssize_t[::1] places, const double[:, ::1] moments,
    const double[:, ::1] knots, const double[:, ::1] steepness, double softness,
    const double[::1] units, float[:, :, ::1] gains, double[:, ::1] factors,
):
    """The derivatives of `scale_columns`."""
    cdef Py_ssize_t n_rows = values.shape[0], start, count, column, row, jump, i
    cdef Py_ssize_t[GROUP] below
    cdef double[GROUP] x
    cdef double unit, middle, rise, least, most, factor, score, beyond, bend
    cdef const double* own
    with nogil:
        for start from 0 <= start < n_rows by GROUP:
            count = min(n_rows - start, GROUP)
            for column in range(places.shape[0]):
                own = &knots[column, 0]
                for row in range(GROUP):
                    x[row], below[row] = values[start + min(row, count - 1), places[column]], 0
                jump = N_KNOTS // 2
                while jump:
                    for row in range(GROUP):
                        below[row] += jump * (own[below[row] + jump - 1] < x[row])
                    jump >>= 1
                unit, middle, rise = moments[column, 0], moments[column, 1], 1 / moments[column, 2]
                least, most = moments[column, 4], moments[column, 5]
                factor = units[column] * rise / unit
                for row in range(count):
                    # On a knot, the mean of the slopes on either side, as differences find.
                    i = below[row]
                    gains[start + row, column, 0] = 0.5 * (
                        steepness[column, i + (own[i] < x[row])]
                        + steepness[column, i + (own[i] <= x[row])]
                    )
                    score = min(max((x[row] / unit - middle) * rise, -1e9), 1e9)
                    beyond, bend = score - min(max(score, least), most), 1
                    if beyond:
                        bend = 1 + softness * beyond * beyond
                        bend = 0 if isnan(bend) else 1 / (bend * sqrt(bend))
                    gains[start + row, column, 1] = bend
                    factors[start + row, column] = NAN if isnan(x[row]) else factor


def scale_slopes(
    const double[:, :, ::1] slopes, const double[:, ::1] factors, const Py_ssize_t[::1] columns,
    const double[::1] others, double[:, :, ::1] out,
):
    cdef Py_ssize_t n = columns.shape[0], row, k, i
    with nogil:
        for row in range(out.shape[0]):
            for k in range(out.shape[1]):
                if n == out.shape[2]:
                    for i in range(n):
                        out[row, k, i] = slopes[row, k, i] * factors[row, i]
                    continue
                for i in range(out.shape[2]):
                    out[row, k, i] = others[i]
                for i in range(n):
                    out[row, k, columns[i]] = slopes[row, k, i] * factors[row, i]


def add_along(
    const double[:, :, ::1] found, const Py_ssize_t[:, ::1] links, const double[:, ::1] strengths,
    const float[:, :, ::1] gains, double[:, :, ::1] slopes,
):
    """A link joins a place in `found` to a direction, with a strength for each of its gains."""
    cdef Py_ssize_t row, link, place, i, k
    cdef double rise
    with nogil:
        for row in range(found.shape[0]):
            for link in range(links.shape[0]):
                place, i = links[link, 0], links[link, 1]
                rise = strengths[link, 0] * gains[row, i, 0] + strengths[link, 1] * gains[row, i, 1]
                for k in range(found.shape[1]):
                    slopes[row, k, i] += rise * found[row, k, place]
