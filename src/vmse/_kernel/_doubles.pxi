# Networks in float64, whose outputs follow even the least change of an input. Part of _core.pyx.

from libc.math cimport fabs

from vmse._kernel._activations cimport RELU, SMOOTH_RELU, Activation
from vmse._kernel._links cimport IDENTITY_LINK


def add_precise_outputs(
    architecture, const float[:, ::1] weights, const double[:, ::1] inputs, double share,
    double[:, :, ::1] out,
):
    cdef Py_ssize_t n_dense = architecture.n_dense, n_categorical = architecture.n_categorical
    cdef Py_ssize_t n_codes = architecture.n_category_rows, n_outputs = architecture.n_outputs
    cdef Activation activation = architecture.activation_code
    cdef const Py_ssize_t[::1] sizes = np.array(architecture.layer_sizes, np.intp)
    cdef const Py_ssize_t[::1] hat_columns = np.array(architecture.hat_columns, np.intp)
    cdef const Py_ssize_t[::1] starts = np.array([b[0] for b in architecture.blocks], np.intp)
    cdef double[:, ::1] units = np.zeros((2, max(architecture.layer_sizes)))
    cdef Py_ssize_t top = sizes.shape[0] - 1, member, row, depth, i, k, stride
    cdef const float* matrix
    cdef double* below
    cdef double* sums
    require(architecture.output_code == IDENTITY_LINK, "output")
    require(not architecture.n_sparse, "n_sparse")
    require(activation == RELU or activation == SMOOTH_RELU, "activation")
    require(weights.shape[1] == architecture.n_stored, "weights")
    require(inputs.shape[1] == n_dense + n_categorical, "inputs")
    require(out.shape[0] == 1 or out.shape[0] == weights.shape[0], "out")
    require(out.shape[1] == inputs.shape[0] and out.shape[2] == n_outputs, "out")
    with nogil:
        for member in range(weights.shape[0]):
            for row in range(inputs.shape[0]):
                for depth in range(top + 1):
                    below, sums = &units[1 - depth % 2, 0], &units[depth % 2, 0]
                    matrix = &weights[member, starts[2 * depth]]
                    for k in range(sizes[depth]):
                        sums[k] = weights[member, starts[2 * depth + 1] + k]
                    if depth == 0:
                        matrix = add_rows(matrix, &inputs[row, 0], n_dense, sizes[0], sums)
                        for i in range(hat_columns.shape[0]):
                            matrix = add_hats(
                                matrix, &inputs[row, 0], hat_columns[i], 1 << i, sizes[0], sums
                            )
                        for i in range(n_dense, n_dense + n_categorical):
                            k = max(min(<Py_ssize_t>inputs[row, i], n_codes - 1), 0)
                            add_row(matrix + k * round_up(sizes[0], PADDING), 1, sizes[0], sums)
                        continue
                    for i in range(sizes[depth - 1]):
                        below[i] = rectified(below[i], activation == SMOOTH_RELU)
                    if depth < top:
                        add_rows(matrix, below, sizes[depth - 1], sizes[depth], sums)
                        continue
                    stride = round_up(sizes[depth - 1], PADDING)
                    for k in range(n_outputs):
                        for i in range(sizes[depth - 1]):
                            sums[k] += matrix[k * stride + i] * below[i]
                for k in range(n_outputs):
                    out[member % out.shape[0], row, k] += share * units[top % 2, k]


cdef inline double rectified(double z, bint is_smooth) noexcept nogil:
    cdef double gate = min(max(0.5 * z + 0.5, 0.0), 1.0)
    return max(z, gate * gate if is_smooth else 0.0)


cdef inline void add_row(
    const float* row, double value, Py_ssize_t n_units, double* sums
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n_units):
        sums[k] += value * row[k]


cdef const float* add_rows(
    const float* rows, const double* values, Py_ssize_t n_rows, Py_ssize_t n_units, double* sums
) noexcept nogil:
    """Returns the row after them."""
    cdef Py_ssize_t i, stride = round_up(n_units, PADDING)
    for i in range(n_rows):
        add_row(rows + i * stride, values[i], n_units, sums)
    return rows + n_rows * stride


cdef const float* add_hats(
    const float* rows, const double* ranks, Py_ssize_t n_ranks, Py_ssize_t n_cells,
    Py_ssize_t n_units, double* sums,
) noexcept nogil:
    """One level of hats. Returns the row after them."""
    cdef Py_ssize_t i, cell, stride = round_up(n_units, PADDING)
    cdef double place
    for i in range(n_ranks):
        place = min(1.0, max(0.0, ranks[i] + 0.5)) * n_cells
        cell = max(min(<Py_ssize_t>place, n_cells - 1), 0)
        add_row(rows + (i * n_cells + cell) * stride, 1 - fabs(2 * (place - cell) - 1), n_units,
                sums)
    return rows + n_ranks * n_cells * stride
