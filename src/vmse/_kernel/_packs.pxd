"""A pack's one layer. Its members share each term's value and row, but not its rate."""

from libc.stdint cimport uint8_t, uint32_t

from vmse._kernel._layouts cimport PACK, Matrix, factor_at
from vmse._kernel._sweep cimport Terms
from vmse._kernel._vec cimport (
    LANES, if_less, lane_numbers, multiply_add, splat, splat_bits, to_float, to_integer, uvec, vec,
)


cdef inline void mark_lanes(
    const uint8_t* counts, Py_ssize_t n_members, Py_ssize_t n_rows, uint32_t* lanes
) noexcept nogil:
    """Gives each row a bit for each member that counts it."""
    cdef Py_ssize_t lane, row
    for row in range(n_rows):
        lanes[row] = 0
    for lane in range(n_members):
        for row in range(n_rows):
            lanes[row] |= <uint32_t>counts[lane * n_rows + row] << lane


cdef inline vec only_in(uint32_t lanes, vec x) noexcept nogil:
    """0 in the lanes whose bit is not set, whatever x holds there."""
    cdef uvec bits = splat_bits(lanes) & (splat_bits(1) << to_integer(lane_numbers()))
    return if_less(splat(0), to_float(bits), x, splat(0))


cdef inline void update_pack_block(
    Matrix m, Terms terms, const vec* rates, const vec* delta, Py_ssize_t start, int width
) noexcept nogil:
    cdef vec[2] deltas
    cdef vec change
    cdef vec* row
    cdef Py_ssize_t i
    cdef int k
    m.weights += start * LANES
    for k in range(width):
        deltas[k] = delta[start + k]
    for i in range(terms.count):
        row = <vec*>(m.weights + terms.offsets[i])
        change = factor_at(terms.values, i, PACK) * rates[i]
        for k in range(width):
            row[k] = multiply_add(change, deltas[k], row[k])


cdef inline void update_pack(
    Matrix m, Terms terms, const vec* rates, const vec* delta
) noexcept nogil:
    """Term i's row += its value * rates[i] * delta. Even the dense terms need their offsets."""
    cdef Py_ssize_t at
    for at in range(0, m.n_vecs - 1, 2):
        update_pack_block(m, terms, rates, delta, at, 2)
    if m.n_vecs & 1:
        update_pack_block(m, terms, rates, delta, m.n_vecs - 1, 1)
