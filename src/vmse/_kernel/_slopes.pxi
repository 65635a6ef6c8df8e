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
                backward.run(count, share, &out[start, 0], &slopes[start, 0, 0])
            set_float_mode(float_mode)


@cython.final
cdef class Backward(Pass):
    """Takes a batch forward once, and back once for each output."""

    cdef Differentiator transposed
    cdef Py_ssize_t row_vecs, n_passes
    cdef vec* rows  # As `read_row` leaves them.
    cdef float* outputs  # (rows, outputs)
    cdef vec* by_input  # (rows, vectors of dense inputs)
    cdef vec* by_hats  # For each rank, yet to be summed over lanes.
    cdef vec* totals  # (passes, rows, vectors of dense inputs), over the members.

    def __init__(self, Differentiator transposed, Py_ssize_t n_rows):
        cdef Predictor net = transposed.net
        self.prepare(net, n_rows, True)
        self.transposed, self.row_vecs = transposed, net.first_batch(NULL, 0).stride // LANES
        # One of two classes gains what the other loses.
        self.n_passes = 1 if net.link == SOFTMAX_LINK and net.n_outputs == 2 else net.n_outputs
        self.rows = <vec*>self.take(n_rows * self.row_vecs * LANES)
        self.outputs = self.take(n_rows * net.n_outputs)
        self.by_input = <vec*>self.take(n_rows * transposed.layers.n_vecs * LANES)
        self.by_hats = <vec*>self.take(round_up(net.n_ranks, LANES) * LANES)
        self.totals = <vec*>self.take(self.n_passes * n_rows * transposed.layers.n_vecs * LANES)

    cdef void run(
        self, Py_ssize_t n_rows, double share, double* out, double* slopes
    ) noexcept nogil:
        cdef Py_ssize_t n_outputs = self.net.n_outputs, n_dense = self.net.n_dense
        cdef Py_ssize_t n_vecs = self.transposed.layers.n_vecs, member, row, k, i
        cdef Batch batch = self.net.first_batch(self.rows, n_rows)
        cdef const float* total
        cdef double factor
        for i in range(self.n_passes * n_rows * n_vecs):
            self.totals[i] = splat(0)
        for member in range(self.net.n_members):
            self.net.net_inputs(member, 0, &batch, 0, self.net.layers.n_vecs, self.units[0])
            self.finish(member, n_rows, self.outputs)
            for i in range(n_rows * n_outputs):
                out[i] += share * self.outputs[i]
            for k in range(self.n_passes):
                self.descend(member, n_rows, k)
                self.add_first_layer(member, &batch, self.totals + k * n_rows * n_vecs)
        for k in range(n_outputs):
            factor = share if k < self.n_passes else -share
            for row in range(n_rows):
                total = <float*>(self.totals + (k % self.n_passes * n_rows + row) * n_vecs)
                for i in range(n_dense):
                    slopes[(row * n_outputs + k) * n_dense + i] += factor * total[i]

    cdef void descend(self, Py_ssize_t member, Py_ssize_t n_rows, Py_ssize_t k) noexcept nogil:
        """Overwrites `units` with output k's derivative in each net input, and sets `by_input`."""
        cdef const float* weights = self.transposed.weights + member * self.transposed.member_size
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs, depth, row, i
        cdef const Panels* layer
        cdef vec* below
        cdef Batch batch
        for row in range(n_rows):
            link_slopes(self.net.link, self.outputs + row * n_outputs, n_outputs, k,
                        <float*>(self.units[top] + row * self.net.layers[top].n_vecs))
        for depth in range(top, -1, -1):
            layer = self.transposed.layers + depth
            below = self.units[depth - 1] if depth else self.by_input
            batch = dense_batch(self.units[depth], n_rows, self.net.layers[depth].n_vecs)
            multiply(weights, layer, &batch, 0, layer.n_vecs, below)
            for i in range(n_rows * layer.n_vecs if depth else 0):
                below[i] = below[i] * self.slopes[depth - 1][i]

    cdef void add_first_layer(
        self, Py_ssize_t member, const Batch* batch, vec* totals
    ) noexcept nogil:
        """Adds `by_input`, and the slope of the piece of broken line on which each rank lies."""
        cdef Py_ssize_t n_vecs = self.transposed.layers.n_vecs, n_ranks = batch.n_ranks
        cdef Py_ssize_t width = self.net.layers.n_vecs, row, i, j
        cdef vec* by_hats = self.by_hats
        cdef Matrix lanes = Matrix(<float*>by_hats, round_up(n_ranks, LANES), 1, LANES)
        cdef vec ones = splat(1), left, right, total
        cdef const float* weights
        cdef const vec* knot
        for i in range(batch.n_rows * n_vecs):
            totals[i] = totals[i] + self.by_input[i]
        for row in range(batch.n_rows if n_ranks else 0):
            for j in range(0, width, 2):
                weights = <const float*>first_rows(self.net.member(member), self.net.layers, j)
                left = self.units[0][row * width + j]
                right = self.units[0][row * width + j + 1] if j + 1 < width else splat(0)
                for i in range(n_ranks):
                    knot = <const vec*>(weights + batch.knots[row * batch.stride + i])
                    total = multiply_add(left, knot[2] - knot[0], by_hats[i] if j else splat(0))
                    by_hats[i] = multiply_add(right, knot[3] - knot[1], total)
            for i in range((n_ranks + LANES - 1) // LANES):
                totals[row * n_vecs + i] = multiply_add(
                    (<vec*>self.net.n_cells)[i], dot_vector(lanes, i * LANES, &ones, NULL, False),
                    totals[row * n_vecs + i],
                )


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
