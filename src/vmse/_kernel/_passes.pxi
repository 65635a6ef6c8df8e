# A member's forward pass that keeps the activations' slopes. Part of _core.pyx.

from libc.string cimport memcpy

from vmse._kernel._activations cimport activate
from vmse._kernel._layouts cimport MEMBERS, UNITS
from vmse._kernel._links cimport apply_link
from vmse._kernel._panels cimport Batch, Panels, dense_batch
from vmse._kernel._vec cimport LANES, splat, vec


cdef class Pass(Memory):
    """One call's buffers, which keep every layer's values for a batch of rows."""

    cdef Predictor net
    cdef vec** units  # For each layer, (rows, vectors).
    cdef vec** slopes  # Of the activations, as `units`.
    cdef vec* few_outputs  # (vectors of rows, outputs)

    cdef prepare(self, Predictor net, Py_ssize_t n_rows):
        cdef Py_ssize_t depth, size
        self.net = net
        self.units = <vec**>self.take(2 * net.n_layers * sizeof(vec*) // sizeof(float))
        self.slopes = self.units + net.n_layers
        for depth in range(net.n_layers):
            size = n_rows * net.layers[depth].n_vecs * LANES
            self.units[depth] = <vec*>self.take(size)
            self.slopes[depth] = <vec*>self.take(size)
        self.few_outputs = <vec*>self.take(BATCH_ROWS * PADDING)

    cdef void forward(self, Py_ssize_t member, const Batch* inputs, float* out) noexcept nogil:
        """`out` gets the linked outputs, (rows, outputs)."""
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs
        cdef Py_ssize_t n_rows = inputs.n_rows, depth, n_vecs, row, count
        cdef vec* lanes
        cdef Batch batch
        self.net.net_inputs(member, 0, inputs, 0, self.net.layers.n_vecs, self.units[0])
        for depth in range(top):
            n_vecs = self.net.layers[depth].n_vecs
            activate(self.net.activation, self.units[depth], self.slopes[depth], n_rows * n_vecs,
                     True)
            batch = dense_batch(self.units[depth], n_rows, n_vecs)
            if self.net.has_few_outputs and depth + 1 == top:
                self.sum_few_outputs(member, &batch)
            else:
                self.net.net_inputs(member, depth + 1, &batch, 0,
                                    self.net.layers[depth + 1].n_vecs, self.units[depth + 1])
        n_vecs = self.net.layers[top].n_vecs
        if n_outputs >= PADDING:
            for row in range(n_rows):
                apply_link(self.net.link, self.units[top] + row * n_vecs, n_vecs, n_outputs, UNITS)
                memcpy(out + row * n_outputs, self.units[top] + row * n_vecs,
                       n_outputs * sizeof(float))
            return
        for row from 0 <= row < n_rows by LANES:
            lanes = self.few_outputs + row // LANES * n_outputs
            count = min(n_rows - row, LANES)
            if top == 0:
                transpose(<float*>(self.units[0] + row * n_vecs), n_vecs * LANES, count, n_outputs,
                          <float*>lanes, LANES)
            apply_link(self.net.link, lanes, n_outputs, n_outputs, MEMBERS)
            transpose(<float*>lanes, LANES, n_outputs, count, out + row * n_outputs, n_outputs)

    cdef void sum_few_outputs(self, Py_ssize_t member, const Batch* hidden) noexcept nogil:
        cdef const Panels* top = self.net.layers + self.net.n_layers - 1
        cdef const float* weights = self.net.member(member) + top.start
        cdef Py_ssize_t stride = round_up(top.n_inputs, PADDING), row, k
        for row in range((hidden.n_rows + LANES - 1) // LANES):
            for k in range(top.n_units):
                self.few_outputs[row * top.n_units + k] = splat(weights[top.n_units * stride + k])
        add_products(hidden, weights, stride, top.n_units, self.few_outputs)


cdef inline void transpose(
    const float* matrix, Py_ssize_t stride, Py_ssize_t n_rows, Py_ssize_t n_columns,
    float* out, Py_ssize_t out_stride,
) noexcept nogil:
    cdef Py_ssize_t row, column
    for row in range(n_rows):
        for column in range(n_columns):
            out[column * out_stride + row] = matrix[row * stride + column]


cdef inline const vec* first_rows(
    const float* member, const Panels* layer, Py_ssize_t j
) noexcept nogil:
    """Vector j of the first layer's biases. Each row of weights lies two vectors after the last."""
    return <const vec*>(member + layer.start + j // 2 * layer.panel_size) + j % 2
