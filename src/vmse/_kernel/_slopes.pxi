# The derivatives of networks' outputs in their dense inputs. Part of _core.pyx.

from libc.stdint cimport int32_t

from vmse._kernel._dots cimport dot_vector
from vmse._kernel._layouts cimport Matrix
from vmse._kernel._links cimport EXP_LINK, LOGISTIC_LINK, SOFTMAX_LINK, Link
from vmse._kernel._panels cimport Batch, Panels, dense_batch, multiply
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, get_float_mode, multiply_add, set_float_mode, splat, vec,
)


@cython.final
cdef class Differentiator(Memory):
    """Holds each layer's transpose, so that a backward pass runs as fast as a forward one."""

    cdef Predictor net
    cdef Panels* layers
    cdef float* weights
    cdef Py_ssize_t member_size

    def __init__(self, Predictor net, architecture, const float[:, ::1] weights):
        cdef Py_ssize_t member, depth, j, start
        cdef Panels* layer
        cdef vec* panel
        require(weights.shape[0] == net.n_members, "weights")
        require(weights.shape[1] == architecture.n_stored, "weights")
        self.net = net
        self.layers = <Panels*>self.take(net.n_layers * sizeof(Panels) // sizeof(float))
        for depth in range(net.n_layers):
            layer = self.layers + depth
            layer.n_inputs, layer.n_units = net.layers[depth].n_units, net.layers[depth].n_inputs
            layer.n_vecs = round_up(layer.n_units, LANES) // LANES
            layer.start, layer.panel_size = self.member_size, (1 + layer.n_inputs) * 2 * LANES
            self.member_size += (layer.n_vecs + 1) // 2 * layer.panel_size
        self.weights = self.take(net.n_members * self.member_size)
        for depth in range(net.n_layers):
            layer, start = self.layers + depth, architecture.blocks[2 * depth][0]
            for member in range(net.n_members):
                for j in range(layer.n_vecs):
                    panel = <vec*>first_rows(self.weights + member * self.member_size, layer, j) + 2
                    if 0 < depth == net.n_layers - 1:
                        copy_rows(layer, &weights[member, start + j * LANES], layer.n_inputs, panel)
                    else:
                        copy_transposed(layer, &weights[member, start], j * LANES, panel)

    def add_slopes(
        self, examples, const int32_t[::1] rows, double share, double[:, ::1] out,
        double[:, :, ::1] slopes,
    ):
        cdef Py_ssize_t n_dense = self.net.n_dense, n_outputs = self.net.n_outputs
        cdef const float[:, ::1] values = readable(examples, n_dense + self.net.n_categorical)
        cdef Py_ssize_t n_examples = examples.n_rows, n_rows = rows.shape[0], start, count, row
        for row in range(n_rows):
            if not 0 <= rows[row] < n_examples:
                require(False, "rows")
        require(out.shape[0] == n_rows and out.shape[1] == n_outputs, "out")
        require(slopes.shape[0] == n_rows and slopes.shape[1] == n_outputs, "slopes")
        require(slopes.shape[2] == n_dense, "slopes")
        cdef Backward backward = Backward(self, min(n_rows, BATCH_ROWS))
        cdef unsigned int float_mode = get_float_mode()
        with nogil:
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            for start from 0 <= start < n_rows by BATCH_ROWS:
                count = min(n_rows - start, BATCH_ROWS)
                for row in range(count):
                    self.net.read_row(&values[rows[start + row], 0],
                                      backward.rows + row * backward.row_vecs)
                backward.run(count, share, &out[start, 0],
                             &slopes[start, 0, 0] if n_dense else NULL)
            set_float_mode(float_mode)


@cython.final
cdef class Backward(Pass):
    """Takes a batch forward once, and back once for each output."""

    cdef Differentiator transposed
    cdef Py_ssize_t row_vecs, n_passes
    cdef vec* rows  # As `read_row` leaves them.
    cdef float* outputs  # (rows, outputs)
    cdef vec* by_input  # (rows, vectors of dense inputs)
    # For each output, sums over the members: `by_input`, and then hats' slopes, (rows, ranks).
    cdef vec* totals

    def __init__(self, Differentiator transposed, Py_ssize_t n_rows):
        cdef Predictor net = transposed.net
        self.prepare(net, n_rows, True)
        self.transposed, self.row_vecs = transposed, net.first_batch(NULL, 0).stride // LANES
        # The last class gains what the others lose.
        self.n_passes = net.n_outputs - (net.link == SOFTMAX_LINK)
        self.rows = <vec*>self.take(n_rows * self.row_vecs * LANES)
        self.outputs = self.take(n_rows * net.n_outputs)
        self.by_input = <vec*>self.take(n_rows * transposed.layers.n_vecs * LANES)
        self.totals = <vec*>self.take(net.n_outputs * self.total_vecs(n_rows) * LANES)

    cdef inline Py_ssize_t total_vecs(self, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t n_hat_vecs = round_up(n_rows * self.net.n_ranks, LANES) // LANES
        return n_rows * self.transposed.layers.n_vecs + n_hat_vecs

    cdef void run(
        self, Py_ssize_t n_rows, double share, double* out, double* slopes
    ) noexcept nogil:
        cdef Py_ssize_t n_outputs = self.net.n_outputs, size = self.total_vecs(n_rows), member, k, i
        cdef Py_ssize_t n_input_vecs = n_rows * self.transposed.layers.n_vecs
        cdef Batch batch = self.net.first_batch(self.rows, n_rows)
        cdef vec* totals = self.totals
        cdef const vec* by_input = self.by_input
        for i in range(n_outputs * size):
            totals[i] = splat(0)
        for member in range(self.net.n_members):
            self.net.net_inputs(member, 0, &batch, 0, self.net.layers.n_vecs, self.units[0])
            self.finish(member, n_rows, self.outputs)
            for i in range(n_rows * n_outputs):
                out[i] += share * self.outputs[i]
            for k in range(self.n_passes):
                self.descend(member, n_rows, k)
                for i in range(n_input_vecs):
                    totals[k * size + i] = totals[k * size + i] + by_input[i]
                add_hat_slopes(self.net.member(member), self.net.layers, batch, self.units[0],
                               totals + k * size + n_input_vecs)
        for k in range(self.n_passes if self.n_passes < n_outputs else 0):
            for i in range(size):
                totals[self.n_passes * size + i] = (
                    totals[self.n_passes * size + i] - totals[k * size + i]
                )
        for k in range(n_outputs):
            self.add_totals(totals + k * size, n_rows, share, slopes + k * self.net.n_dense)

    cdef void add_totals(
        self, vec* totals, Py_ssize_t n_rows, double share, double* slopes
    ) noexcept nogil:
        cdef Py_ssize_t n_dense = self.net.n_dense, n_ranks = self.net.n_ranks, row, i
        cdef Py_ssize_t n_vecs = self.transposed.layers.n_vecs
        cdef const float* by_hats = <float*>(totals + n_rows * n_vecs)
        cdef const float* n_cells = self.net.n_cells
        cdef const float* dense
        for row in range(n_rows):
            dense = <float*>(totals + row * n_vecs)
            for i in range(n_ranks):
                slopes[i] += share * (dense[i] + n_cells[i] * by_hats[row * n_ranks + i])
            for i in range(n_ranks, n_dense):
                slopes[i] += share * dense[i]
            slopes += self.net.n_outputs * n_dense

    cdef void descend(self, Py_ssize_t member, Py_ssize_t n_rows, Py_ssize_t k) noexcept nogil:
        """Overwrites `units` with output k's derivative in each net input, and sets `by_input`."""
        cdef const float* weights = self.transposed.weights + member * self.transposed.member_size
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs, depth, row, i
        cdef const Panels* layer
        cdef vec* below
        cdef const vec* slopes
        cdef Batch batch
        for row in range(n_rows):
            link_slopes(self.net.link, self.outputs + row * n_outputs, n_outputs, k,
                        <float*>(self.units[top] + row * self.net.layers[top].n_vecs))
        for depth in range(top, -1, -1):
            layer = self.transposed.layers + depth
            below = self.units[depth - 1] if depth else self.by_input
            batch = dense_batch(self.units[depth], n_rows, self.net.layers[depth].n_vecs)
            multiply(weights, layer, &batch, 0, layer.n_vecs, below)
            if depth:
                slopes = self.slopes[depth - 1]
                for i in range(n_rows * layer.n_vecs):
                    below[i] = below[i] * slopes[i]


cdef inline void add_hat_slopes_as(
    const float* member, const Panels* layer, Batch batch, const vec* deltas, vec* totals,
    Py_ssize_t n_vecs,
) noexcept nogil:
    cdef vec[LANES] products  # Each is yet to be summed over its lanes.
    cdef Matrix lanes = Matrix(<float*>products, LANES, 1, LANES)
    cdef Py_ssize_t count = 0, row, rank, j, place
    cdef const vec* knot
    cdef vec ones = splat(1), product
    for row in range(batch.n_rows):
        for rank in range(batch.n_ranks):
            place, product = batch.knots[row * batch.stride + rank], splat(0)
            for j in range(n_vecs):
                knot = first_rows(member + place, layer, j)
                product = multiply_add(deltas[row * n_vecs + j], knot[2] - knot[0], product)
            products[count] = product
            count += 1
            if count == LANES:
                totals[0] = totals[0] + dot_vector(lanes, 0, &ones, NULL, False)
                totals, count = totals + 1, 0
    if count:
        lanes.n_rows = count
        totals[0] = totals[0] + dot_vector(lanes, 0, &ones, NULL, False)


cdef void add_hat_slopes(
    const float* member, const Panels* layer, Batch batch, const vec* deltas, vec* totals
) noexcept nogil:
    """For each row and rank, the rise across its cell, to floats in `totals`."""
    if layer.n_vecs == 2:
        add_hat_slopes_as(member, layer, batch, deltas, totals, 2)
    else:
        add_hat_slopes_as(member, layer, batch, deltas, totals, layer.n_vecs)


cdef inline void link_slopes(
    Link link, const float* outputs, Py_ssize_t n_outputs, Py_ssize_t k, float* out
) noexcept nogil:
    """Output k's derivative in each of the output layer's net inputs."""
    cdef Py_ssize_t j
    cdef float own = outputs[k], others = 0  # 1 - own would lose a small class.
    for j in range(n_outputs):
        out[j] = -own * outputs[j] if link == SOFTMAX_LINK else 0
        others += outputs[j] if j != k else 0
    if link == SOFTMAX_LINK:
        out[k] = own * others
    elif link == LOGISTIC_LINK:
        out[k] = own * (1 - own)
    else:
        out[k] = own if link == EXP_LINK else 1
