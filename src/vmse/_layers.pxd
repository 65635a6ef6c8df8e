"""The layer primitives: the only code in which the two lane layouts differ.

Units across lanes: one network, and a vector holds LANES neighbouring units.
Members across lanes: LANES networks, and a vector holds the same unit of each.
Either way a weight matrix is rows of vectors, `stride` floats apart.
"""

from libc.stdint cimport uint32_t

from vmse._vec cimport (
    LANES, evens, if_less, max_lanes, odds, splat, sum_lanes, vec
)


cdef enum Layout:
    UNITS, MEMBERS
    LOOKUPS  # Units across lanes, and each input names its own row.


cdef struct Matrix:
    float* weights
    Py_ssize_t n_rows  # The rows that one example uses.
    Py_ssize_t n_vecs  # Vectors in a row.
    Py_ssize_t stride
    # Stored block after block, in the order of `sweep`. Strided blocks ran at half the speed.
    bint in_panels
    uint32_t* offsets  # For LOOKUPS: where each of those rows starts.


cdef inline vec* row_at(Matrix m, Py_ssize_t i, Layout layout) noexcept nogil:
    return <vec*>(m.weights + (m.offsets[i] if layout == LOOKUPS else i * m.stride))


cdef inline vec factor_at(const vec* factors, Py_ssize_t i, Layout layout) noexcept nogil:
    if layout == MEMBERS:
        return factors[i]
    return splat((<const float*>factors)[i])


cdef inline vec sum_units(vec x, Layout layout) noexcept nogil:
    """Completes a sum over units that has already run over their vectors."""
    if layout == MEMBERS:
        return x
    return sum_lanes(x)


cdef inline vec max_units(vec x, Layout layout) noexcept nogil:
    if layout == MEMBERS:
        return x
    return max_lanes(x)


cdef inline void load_columns(
    const float** rows, Py_ssize_t n_columns, vec* out
) noexcept nogil:
    """Transposes LANES rows, so that out[j] holds column j of each. Rounds up to LANES columns."""
    cdef vec[LANES] block, mixed
    cdef Py_ssize_t start, i, _stage
    for start from 0 <= start < n_columns by LANES:
        for i in range(LANES):
            block[i] = (<const vec*>(rows[i] + start))[0]
        for _stage in range((LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8)):
            for i in range(LANES // 2):
                mixed[i] = evens(block[2 * i], block[2 * i + 1])
                mixed[i + LANES // 2] = odds(block[2 * i], block[2 * i + 1])
            for i in range(LANES):
                block[i] = mixed[i]
        for i in range(LANES):
            out[start + i] = block[i]


cdef inline void sweep_block(
    Matrix m, Py_ssize_t start, const vec* changes, const vec* delta,
    const vec* factors, const vec* bias, const vec* scale, vec* out,
    int width, bint update, bint combine, Layout layout,
) noexcept nogil:
    """`sweep` on `width` vectors of each row, held in registers."""
    cdef vec[8] sums, deltas
    # Narrow blocks take several rows at once, or each multiply-add would wait for the last.
    cdef int depth = 1 if width > (2 if update else 4) else 2 if width > 1 else 4
    cdef Py_ssize_t i = 0
    cdef int j, k
    if layout == MEMBERS and m.in_panels:
        m.weights += start * m.n_rows * LANES
        m.stride = width * LANES
    else:
        m.weights += start * LANES
    for k in range(width * depth):
        sums[k] = splat(0)
    if bias != NULL:
        for k in range(width):
            sums[k] = bias[start + k]
    if update:
        for k in range(width):
            deltas[k] = delta[start + k]
    while i + depth <= m.n_rows:
        for j in range(depth):
            sweep_row(row_at(m, i + j, layout), i + j, changes, deltas, factors,
                      sums + j * width, width, update, combine, layout)
        i += depth
    while i < m.n_rows:
        sweep_row(row_at(m, i, layout), i, changes, deltas, factors,
                  sums, width, update, combine, layout)
        i += 1
    if combine:
        for k in range(width):
            for j in range(1, depth):
                sums[k] = sums[k] + sums[j * width + k]
            out[start + k] = sums[k] if scale == NULL else sums[k] * scale[start + k]


cdef inline void sweep_row(
    vec* row, Py_ssize_t i, const vec* changes, const vec* deltas, const vec* factors, vec* sums,
    int width, bint update, bint combine, Layout layout,
) noexcept nogil:
    cdef vec weight, change = splat(0), factor = splat(0)
    cdef int k
    if update:
        change = factor_at(changes, i, layout)
    if combine:
        factor = factor_at(factors, i, layout)
    for k in range(width):
        weight = row[k]
        if update:
            weight = weight + change * deltas[k]
            row[k] = weight
        if combine:
            sums[k] = sums[k] + factor * weight


cdef inline int widest_block(bint is_fused) noexcept nogil:
    """A fused block holds a sum and a delta for each vector, and only AVX-512 has 32 registers."""
    return 6 if is_fused and LANES < 16 else 8


cdef inline void sweep(
    Matrix m, const vec* changes, const vec* delta,
    const vec* factors, const vec* bias, const vec* scale, vec* out,
    bint update, bint combine, Layout layout,
) noexcept nogil:
    """One pass over the rows, to update them, to combine them, or both.

    update: row i += changes[i] * delta.
    combine: out = (bias + the sum of factors[i] * row i) * scale, where either may be NULL.
    """
    cdef Py_ssize_t at = 0, width
    while at < m.n_vecs:
        width = min(m.n_vecs - at, widest_block(layout == MEMBERS or (update and combine)))
        # Each branch compiles the block for a constant width, so that it unrolls.
        if width == 1:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 1, update, combine, layout)
        elif width == 2:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 2, update, combine, layout)
        elif width == 3:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 3, update, combine, layout)
        elif width == 4:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 4, update, combine, layout)
        elif width == 5:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 5, update, combine, layout)
        elif width == 6:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 6, update, combine, layout)
        elif width == 7:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 7, update, combine, layout)
        elif width == 8:
            sweep_block(m, at, changes, delta, factors, bias, scale, out, 8, update, combine, layout)
        at += width


cdef inline void combine_rows(
    Matrix m, const vec* factors, const vec* bias, const vec* scale, vec* out, Layout layout
) noexcept nogil:
    sweep(m, NULL, NULL, factors, bias, scale, out, False, True, layout)


cdef inline void update_rows(
    Matrix m, const vec* changes, const vec* delta, Layout layout
) noexcept nogil:
    sweep(m, changes, delta, NULL, NULL, NULL, NULL, True, False, layout)


cdef inline void dot_block(
    Matrix m, Py_ssize_t first, const vec* x, const vec* changes, vec* sums,
    int height, bint update, Layout layout,
) noexcept nogil:
    """Lane-wise products of x with `height` rows, each then updated if asked."""
    cdef vec[8] change
    cdef vec weight, value
    cdef vec* row
    cdef Py_ssize_t j
    cdef int i
    for i in range(height):
        sums[i] = splat(0)
        if update:
            change[i] = factor_at(changes, first + i, layout)
    for j in range(m.n_vecs):
        value = x[j]
        for i in range(height):
            row = row_at(m, first + i, layout)
            weight = row[j]
            sums[i] = sums[i] + weight * value
            if update:
                row[j] = weight + change[i] * value


cdef inline vec fold(vec a, vec b) noexcept nogil:
    """The sums of neighbouring lanes, a's and then b's."""
    return evens(a, b) + odds(a, b)


cdef inline vec finished(vec total, vec finish, bint is_backward) noexcept nogil:
    return total * finish if is_backward else total + finish


cdef inline void dot_rows(
    Matrix m, const vec* x, const vec* changes, const vec* lane_numbers,
    const vec* finish, vec* out, bint update, Layout layout,
) noexcept nogil:
    """Forward: out[i] = row i . x + finish[i].

    Backward, with `update`: out[i] = row i . x * finish[i], and then row i += changes[i] * x.
    """
    cdef vec[4] sums
    cdef vec[4] quads
    cdef vec result
    cdef Py_ssize_t i = 0, j, first
    if layout == MEMBERS or LANES == 1:
        while i + 4 <= m.n_rows:
            dot_block(m, i, x, changes, sums, 4, update, layout)
            for j in range(4):
                out[i + j] = finished(sums[j], finish[i + j], update)
            i += 4
        for j in range(i, m.n_rows):
            dot_block(m, j, x, changes, sums, 1, update, layout)
            out[j] = finished(sums[0], finish[j], update)
        return

    for first from 0 <= first < m.n_rows by LANES:
        if m.n_rows - first < 4:
            result = splat(0)
            for j in range(m.n_rows - first - 1, -1, -1):
                dot_block(m, first + j, x, changes, sums, 1, update, layout)
                result = if_less(splat(j), lane_numbers[0], result, sum_lanes(sums[0]))
            out[first // LANES] = finished(result, finish[first // LANES], update)
            break
        # Folding LANES rows together costs a third of summing each one's lanes.
        for j in range(LANES // 4):
            i = first + 4 * j
            if i + 4 <= m.n_rows:
                dot_block(m, i, x, changes, sums, 4, update, layout)
            else:
                dot_last_rows(m, i, x, changes, sums, update, layout)
            quads[j] = fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]))
        if LANES > 4:
            quads[0] = fold(quads[0], quads[1])
        if LANES > 8:
            quads[0] = fold(quads[0], fold(quads[2], quads[3]))
        out[first // LANES] = finished(quads[0], finish[first // LANES], update)


cdef inline void dot_last_rows(
    Matrix m, Py_ssize_t first, const vec* x, const vec* changes, vec* sums,
    bint update, Layout layout,
) noexcept nogil:
    """`dot_block` for four rows, of which some lie past the end."""
    cdef int i
    for i in range(4):
        sums[i] = splat(0)
        if first + i < m.n_rows:
            dot_block(m, first + i, x, changes, sums + i, 1, update, layout)
