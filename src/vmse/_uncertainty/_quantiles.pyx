"""The loops over rows behind `predict_quantiles`."""

import numpy as np

from libc.math cimport INFINITY, copysign, fabs, rint, sqrt
from libc.stdint cimport int64_t


cdef enum:
    MOST_EDGES = 64
    BIN_STEPS = 32


cdef inline Py_ssize_t count_below(const double* ordered, Py_ssize_t n, double x) noexcept nogil:
    """A binary search without branches, which random rows would mispredict."""
    cdef Py_ssize_t at = 0, half
    while n > 1:
        half = n >> 1
        at += half * (ordered[at + half - 1] < x)
        n -= half
    return at + (n > 0 and ordered[at] < x)


cdef inline double place_among(const double* knots, Py_ssize_t n, double x) noexcept nogil:
    """From 0 at the first knot to n - 1 at the last."""
    if n < 2:
        return 0
    cdef Py_ssize_t at = count_below(knots + 1, n - 2, x)
    cdef double gap = knots[at + 1] - knots[at], part = x - knots[at]
    return at + ((part / gap if part < gap else 1) if part > 0 else 0)


def fill_ranks(const double[:] predictions, double unit, const double[::1] knots, float[:] out):
    """From -0.5 to 0.5, as the networks read them."""
    cdef Py_ssize_t row, n = knots.shape[0]
    with nogil:
        for row in range(predictions.shape[0]):
            out[row] = place_among(&knots[0], n, predictions[row] / unit) / (n - 1) - 0.5


cdef class Placer:
    """From a prediction to the centre and size of its errors. `Trend` describes the parts."""

    cdef const double[::1] knots, shifts, sizes
    cdef int n_roots
    cdef double sign, least

    def __init__(self, knots, shifts, sizes, int n_roots):
        self.knots, self.shifts, self.sizes, self.n_roots = knots, shifts, sizes, n_roots
        self.sign = copysign(1, knots[0] + knots[len(knots) - 1])
        self.least = abs(knots).min() / 4  # Near 0, a root would magnify the least error.

    cdef inline (double, double) place(self, double prediction) noexcept nogil:
        cdef Py_ssize_t n = self.knots.shape[0]
        cdef double part = place_among(&self.knots[0], n, prediction)
        cdef Py_ssize_t at = <Py_ssize_t>part, after = min(at + 1, n - 1)
        part -= at
        if self.n_roots:
            prediction = max(fabs(prediction), self.least)
            for _ in range(self.n_roots):
                prediction = sqrt(prediction)
            prediction *= self.sign
        return (
            prediction + self.shifts[at] + part * (self.shifts[after] - self.shifts[at]),
            self.sizes[at] + part * (self.sizes[after] - self.sizes[at]),
        )

    def fill(self, const double[:] predictions, double[::1] centres, double[::1] sizes):
        cdef Py_ssize_t row
        with nogil:
            for row in range(predictions.shape[0]):
                centres[row], sizes[row] = self.place(predictions[row])


def fill_distances(
    const float[:, :] inputs, const int64_t[::1] places, const double[::1] slopes,
    const double[:, :, ::1] boxes, double[::1] out,
):
    cdef Py_ssize_t row, box, k, n_places = places.shape[0]
    cdef double least, total, x, gap
    with nogil:
        for row in range(inputs.shape[0]):
            least = INFINITY
            for box in range(boxes.shape[0]):
                # Nearly every row is inside some box, and is soon seen to be outside the others.
                for k in range(n_places):
                    x = inputs[row, places[k]]
                    if x < boxes[box, k, 0] or x > boxes[box, k, 1]:
                        break
                else:
                    least = 0
                    break
            for box in range(boxes.shape[0] if least else 0):
                total = 0
                for k in range(n_places):
                    x = inputs[row, places[k]]
                    gap = slopes[k] * max(boxes[box, k, 0] - x, x - boxes[box, k, 1], 0.0)
                    total += gap * gap
                least = min(least, total)
            out[row] = sqrt(least)


cdef inline double unroot(double value, int n_roots) noexcept nogil:
    for _ in range(n_roots):
        value *= fabs(value)
    return value


cdef class Inverse:
    """From levels to one output's values. `Errors` describes the parts."""

    cdef const double[::1] edges, levels, values
    cdef const double[:, ::1] steps  # The line at even steps through each bin.
    cdef int n_roots
    cdef bint is_whole
    cdef double unit, mass, floor, ceiling
    cdef Placer placer

    def __init__(self, edges, line, Placer placer, support, double unit):
        if len(edges) > MOST_EDGES:
            raise ValueError("The distribution of errors has too many bins.")
        self.placer, self.unit = placer, unit
        self.edges, self.levels, self.values = edges, line.levels, line.values
        self.steps = line.at(np.linspace(edges[:len(edges) - 1], edges[1:], BIN_STEPS + 1).T.copy())
        self.n_roots, self.is_whole, self.mass = placer.n_roots, support.is_whole, support.mass
        self.floor, self.ceiling = support.floor, support.ceiling

    cdef inline double error_at(self, const double* totals, double share) noexcept nogil:
        """The error with `share` of the probability below it. `totals` is that below each edge."""
        cdef Py_ssize_t n_bins = self.edges.shape[0] - 1, n = self.levels.shape[0], k
        cdef Py_ssize_t at = count_below(totals + 1, n_bins - 1, share)
        cdef double part = share - totals[at], gap = totals[at + 1] - totals[at]
        part = part / gap if part < gap else 1
        cdef const double* values
        if 0 < at < n_bins - 1:
            part, n, values = part * BIN_STEPS, BIN_STEPS + 1, &self.steps[at, 0]
        else:  # In the tails, the line bends too sharply for even steps.
            part = self.edges[at] + part * (self.edges[at + 1] - self.edges[at])
            part, values = place_among(&self.levels[0], n, part), &self.values[0]
        k = min(<Py_ssize_t>part, n - 2)
        return min(values[k] + (part - k) * (values[k + 1] - values[k]), values[k + 1])

    def fill(
        self, const double[:, ::1] probabilities, const double[:] predictions,
        const double[:] stretches, const double[:] doubts, const double[::1] levels,
        const double[::1] scores, double least, double most, double[:, :] out,
    ):
        """`doubts` add to the standard deviation, and `scores` are a normal's at the levels."""
        cdef Py_ssize_t row, j, k, n_bins = self.edges.shape[0] - 1
        cdef bint has_mass = probabilities.shape[1] > n_bins
        cdef double[MOST_EDGES] totals
        cdef double unit = self.unit
        cdef double centre, size, binned, rest, share, value, floor, ceiling, own, wider
        with nogil:
            for row in range(predictions.shape[0]):
                centre, size = self.placer.place(predictions[row] / unit)
                size *= stretches[row]
                binned = totals[0] = 0
                for k in range(n_bins):
                    binned += probabilities[row, k]
                    totals[k + 1] = binned
                rest = probabilities[row, n_bins] if has_mass else 0
                floor, ceiling, wider = self.floor, self.ceiling, 0
                if doubts[row] or stretches[row] > 1:
                    value = unit * unroot(centre, self.n_roots)
                    floor, ceiling = min(floor, value), max(ceiling, value)
                    own = unroot(fabs(centre) + size, self.n_roots)
                    own = 1.25 * (own - unroot(fabs(centre), self.n_roots))
                    wider = unit * (sqrt(own * own + doubts[row] * doubts[row]) - own)
                for j in range(levels.shape[0]):
                    share = levels[j] * (binned + rest)
                    own = centre + size * self.error_at(totals, share)
                    value = unit * unroot(own, self.n_roots)
                    if has_mass and (share > binned or value > self.mass):
                        value = self.mass
                        if share > rest:
                            own = centre + size * self.error_at(totals, share - rest)
                            value = max(value, unit * unroot(own, self.n_roots))
                    value = min(max(value, floor), ceiling) + wider * scores[j]
                    value = min(max(value, least), most)
                    out[row, j] = rint(value) + 0.0 if self.is_whole else value
