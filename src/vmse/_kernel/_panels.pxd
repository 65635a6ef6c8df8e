"""A layer's weights as prediction reads them, and their product with several rows at once.

Each sum runs over its inputs in order, however many rows are taken together, so a row's answer
does not depend on its batch.
"""

from libc.stdint cimport int32_t, uint32_t

from vmse._kernel._entries cimport Entries
from vmse._kernel._layouts cimport UNITS, padded_with
from vmse._kernel._math cimport absolute
from vmse._kernel._vec cimport LANES, first_lane, max_lanes, multiply_add, splat, vec, vmax


cdef struct Panels:
    # A panel holds two vectors of units: their biases, and then their rows of weights.
    Py_ssize_t start, panel_size  # In floats from the member's first weight, and in each panel.
    Py_ssize_t n_inputs, n_units, n_vecs


cdef struct Batch:
    # Some rows of a layer's inputs. Each field is the first row's, and rows are `stride` apart.
    Py_ssize_t n_rows, stride, n_ranks, n_categorical
    const float* dense
    const uint32_t* knots  # Where in a panel the knot below each rank is,
    const float* fractions  # and how far the rank is towards the next.
    const uint32_t* categories  # Where in a panel each category's row is.
    const Entries* entries  # NULL, unless the layer also reads these `rows` of them.
    const int32_t* rows


cdef inline Batch dense_batch(const vec* rows, Py_ssize_t n_rows, Py_ssize_t n_vecs) noexcept nogil:
    return Batch(n_rows, n_vecs * LANES, 0, 0, <const float*>rows, NULL, NULL, NULL, NULL, NULL)


cdef inline float largest_rank(const Batch* batch) noexcept nogil:
    """In size, over all the rows."""
    cdef vec largest = splat(0), own
    cdef Py_ssize_t j, row
    for j in range((batch.n_ranks + LANES - 1) // LANES):
        own = splat(0)
        for row in range(batch.n_rows):
            own = vmax(own, absolute((<const vec*>(batch.dense + row * batch.stride))[j]))
        largest = vmax(largest, padded_with(0, own, j, batch.n_ranks, UNITS))
    return first_lane(max_lanes(largest, LANES))


cdef inline void multiply_tile(
    const float* panel, Py_ssize_t n_inputs, const Batch* batch, Py_ssize_t first_row,
    vec* out, Py_ssize_t out_stride, int height, int width,
) noexcept nogil:
    """`height` rows times `width` vectors of a panel, summed in registers."""
    cdef vec[16] sums
    cdef const vec* weights = <const vec*>panel
    cdef Py_ssize_t i, stride = batch.stride, start = first_row * stride
    cdef const float* dense = batch.dense + start
    cdef vec factor
    cdef int row, k
    for row in range(height):
        for k in range(width):
            sums[2 * row + k] = weights[k]
    weights += 2 * batch.n_ranks  # The knots hold these inputs' weights.
    for i in range(batch.n_ranks, n_inputs):
        weights += 2
        for row in range(height):
            factor = splat(dense[row * stride + i])
            for k in range(width):
                sums[2 * row + k] = multiply_add(factor, weights[k], sums[2 * row + k])
    for i in range(start, start + batch.n_ranks):
        for row in range(height):
            weights = <const vec*>(panel + batch.knots[row * stride + i])
            factor = splat(batch.fractions[row * stride + i])
            for k in range(width):
                sums[2 * row + k] = multiply_add(splat(1) - factor, weights[k], sums[2 * row + k])
                sums[2 * row + k] = multiply_add(factor, weights[2 + k], sums[2 * row + k])
    for i in range(start, start + batch.n_categorical):
        for row in range(height):
            weights = <const vec*>(panel + batch.categories[row * stride + i])
            for k in range(width):
                sums[2 * row + k] = sums[2 * row + k] + weights[k]
    for row in range(height):
        for k in range(width):
            out[(first_row + row) * out_stride + k] = sums[2 * row + k]


cdef inline void multiply_panel(
    const float* panel, Py_ssize_t n_inputs, const Batch* batch,
    vec* out, Py_ssize_t out_stride, int width,
) noexcept nogil:
    cdef int height = 8 if LANES == 16 else 6  # Only AVX-512 has 32 registers.
    cdef Py_ssize_t row = 0
    while row + height <= batch.n_rows:
        multiply_tile(panel, n_inputs, batch, row, out, out_stride, height, width)
        row += height
    while row < batch.n_rows:
        multiply_tile(panel, n_inputs, batch, row, out, out_stride, 1, width)
        row += 1


cdef inline void multiply(
    const float* member, const Panels* layer, const Batch* batch,
    Py_ssize_t first_vec, Py_ssize_t n_vecs, vec* out,
) noexcept nogil:
    """out, (rows, n_vecs), gets the net inputs of the units from an even `first_vec` on."""
    cdef const float* panel = member + layer.start + first_vec // 2 * layer.panel_size
    cdef Py_ssize_t j
    for j in range(0, n_vecs, 2):
        if j + 1 < n_vecs:
            multiply_panel(panel, layer.n_inputs, batch, out + j, n_vecs, 2)
        else:
            multiply_panel(panel, layer.n_inputs, batch, out + j, n_vecs, 1)
        panel += layer.panel_size
