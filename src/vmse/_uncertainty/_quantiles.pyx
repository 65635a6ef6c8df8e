"""The loops over rows behind `predict_quantiles`."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, copysign, fabs, rint, sqrt
from libc.stdint cimport int64_t


cdef enum:
    MOST_EDGES = 64
    BIN_STEPS = 32
    GROUP = 16  # Rows that take each step together, so that their searches overlap.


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


@cython.final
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


@cython.final
cdef class BrokenLine:
    """A `Line`."""

    cdef const double[::1] levels, values

    def __init__(self, line):
        self.levels, self.values = line.levels, line.values

    cdef inline double at(self, double level) noexcept nogil:
        cdef Py_ssize_t n = self.levels.shape[0]
        if n < 2:
            return self.values[0]
        return between(&self.values[0], n, place_among(&self.levels[0], n, level))


cdef inline double between(const double* values, Py_ssize_t n, double place) noexcept nogil:
    cdef Py_ssize_t k = min(<Py_ssize_t>place, n - 2)
    return min(values[k] + (place - k) * (values[k + 1] - values[k]), values[k + 1])


cdef struct Group:
    Py_ssize_t n_rows, n_outcomes
    double totals[GROUP][MOST_EDGES + 1]  # The probability below each outcome, and then of all.
    # The rest are for one output.
    double[GROUP] centres, sizes, floors, ceilings, widenings


@cython.final
cdef class Inverse:
    """From levels to one output's values. `Errors` describes the parts."""

    cdef const double[::1] edges
    cdef const double[:, ::1] steps  # The line at even steps through each bin.
    cdef BrokenLine line
    cdef int n_roots
    cdef bint is_whole
    cdef double unit, mass, floor, ceiling
    cdef Placer placer

    def __init__(self, edges, line, Placer placer, support, double unit):
        if len(edges) > MOST_EDGES:
            raise ValueError("The distribution of errors has too many bins.")
        self.placer, self.unit, self.edges, self.line = placer, unit, edges, BrokenLine(line)
        self.steps = line.at(np.linspace(edges[:len(edges) - 1], edges[1:], BIN_STEPS + 1).T.copy())
        self.n_roots, self.is_whole, self.mass = placer.n_roots, support.is_whole, support.mass
        self.floor, self.ceiling = support.floor, support.ceiling

    cdef inline void place(
        self, Group* group, Py_ssize_t row, double prediction, double stretch, double doubt
    ) noexcept nogil:
        """`doubt` adds to the standard deviation."""
        cdef double centre, size, value, own, floor = self.floor, ceiling = self.ceiling, wider = 0
        centre, size = self.placer.place(prediction / self.unit)
        size *= stretch
        if doubt or stretch > 1:
            value = self.unit * unroot(centre, self.n_roots)
            floor, ceiling = min(floor, value), max(ceiling, value)
            own = unroot(fabs(centre) + size, self.n_roots)
            own = 1.25 * (own - unroot(fabs(centre), self.n_roots))
            wider = self.unit * (sqrt(own * own + doubt * doubt) - own)
        group.centres[row], group.sizes[row], group.widenings[row] = centre, size, wider
        group.floors[row], group.ceilings[row] = floor, ceiling

    cdef inline void find_values(
        self, const Group* group, const double* shares, double* out
    ) noexcept nogil:
        """Off the mass, with these shares of the rows' probabilities below them."""
        cdef Py_ssize_t n_bins = self.edges.shape[0] - 1, n = n_bins - 1, half, row, at
        cdef Py_ssize_t[GROUP] bins
        cdef double gap, part
        for row in range(group.n_rows):
            bins[row] = 0
        while n:
            half = (n + 1) >> 1
            for row in range(group.n_rows):
                bins[row] += half * (group.totals[row][bins[row] + half] < shares[row])
            n -= half
        for row in range(group.n_rows):
            at = bins[row]
            part = shares[row] - group.totals[row][at]
            gap = group.totals[row][at + 1] - group.totals[row][at]
            out[row] = part / gap if part < gap else 1
        for row in range(group.n_rows):
            at, part = bins[row], out[row]
            if 0 < at < n_bins - 1:
                part = between(&self.steps[at, 0], BIN_STEPS + 1, part * BIN_STEPS)
            else:  # In the tails, the line bends too sharply for even steps.
                part = self.line.at(self.edges[at] + part * (self.edges[at + 1] - self.edges[at]))
            part = group.centres[row] + group.sizes[row] * part
            out[row] = self.unit * unroot(part, self.n_roots)

    cdef inline void find_quantiles(
        self, const Group* group, double level, double* out
    ) noexcept nogil:
        cdef Py_ssize_t n_bins = self.edges.shape[0] - 1, row
        cdef double[GROUP] shares, past_mass
        cdef const double* ends
        for row in range(group.n_rows):
            shares[row] = level * group.totals[row][group.n_outcomes]
        self.find_values(group, shares, out)
        if group.n_outcomes == n_bins:
            return
        for row in range(group.n_rows):
            ends = &group.totals[row][n_bins]
            out[row] = self.mass if shares[row] > ends[0] else min(out[row], self.mass)
            shares[row] = max(shares[row] - (ends[1] - ends[0]), 0.0)
        self.find_values(group, shares, past_mass)
        for row in range(group.n_rows):
            if shares[row] > 0 and out[row] == self.mass:
                out[row] = max(self.mass, past_mass[row])


@cython.final
cdef class Inverses:
    """Those of outputs that share their rows' probabilities, with the corrections of levels."""

    cdef list parts
    cdef size_t[:, ::1] addresses  # Of each output's two parts, to reach them without the GIL.

    def __init__(self, errors):
        cdef Inverse inverse
        cdef Py_ssize_t k
        self.parts = [(own.inverse, BrokenLine(own.correction)) for own in errors]
        self.addresses = np.empty((len(errors), 2), np.uintp)
        for k, (inverse, correction) in enumerate(self.parts):
            self.addresses[k, 0] = <size_t><void*>inverse
            self.addresses[k, 1] = <size_t><void*>correction

    def fill(
        self, const double[:, ::1] probabilities, const double[:, :] predictions,
        const double[::1] stretches, const double[:, :] doubts, const double[::1] levels,
        const double[::1] scores, const double[:, :] bounds, double[:, :, :] out,
    ):
        """`scores` are a normal's at the levels."""
        cdef Py_ssize_t n_outputs = self.addresses.shape[0], n_levels = levels.shape[0]
        cdef Py_ssize_t start, row, k, j
        cdef double[:, ::1] corrected = np.empty((n_outputs, n_levels))
        cdef double[GROUP] values
        cdef double value, least, most, score
        cdef bint is_whole
        cdef void* own
        cdef Group group
        group.n_outcomes = probabilities.shape[1]
        with nogil:
            for k in range(n_outputs):
                for j in range(n_levels):
                    corrected[k, j] = (<BrokenLine><void*>self.addresses[k, 1]).at(levels[j])
            for start from 0 <= start < predictions.shape[0] by GROUP:
                group.n_rows = min(predictions.shape[0] - start, GROUP)
                for row in range(group.n_rows):
                    value = group.totals[row][0] = 0
                    for j in range(group.n_outcomes):
                        value += probabilities[start + row, j]
                        group.totals[row][j + 1] = value
                for k in range(n_outputs):
                    own, least, most = <void*>self.addresses[k, 0], bounds[0, k], bounds[1, k]
                    is_whole = (<Inverse>own).is_whole
                    for row in range(group.n_rows):
                        (<Inverse>own).place(&group, row, predictions[start + row, k],
                                             stretches[start + row], doubts[start + row, k])
                    for j in range(n_levels):
                        (<Inverse>own).find_quantiles(&group, corrected[k, j], values)
                        score = scores[j]
                        for row in range(group.n_rows):
                            value = min(max(values[row], group.floors[row]), group.ceilings[row])
                            value = min(max(value + group.widenings[row] * score, least), most)
                            out[start + row, k, j] = rint(value) + 0.0 if is_whole else value
