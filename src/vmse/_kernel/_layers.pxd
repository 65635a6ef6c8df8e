"""The layer primitives: the only code in which the two lane layouts differ.

Units across lanes: one network, and a vector holds LANES neighbouring units.
Members across lanes: LANES networks, and a vector holds the same unit of each.
Either way a weight matrix is rows of vectors, `stride` floats apart.
"""

from libc.stdint cimport uint32_t

from vmse._kernel._vec cimport (
    LANES, even_quads, evens, if_less, lane_numbers, max_lanes, multiply_add, odd_quads, odds,
    splat, sum_lanes, vec,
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


cdef inline vec unit_numbers(Py_ssize_t j, Layout layout) noexcept nogil:
    """Which unit each lane of vector j holds."""
    if layout == MEMBERS:
        return splat(j)
    return splat(j * LANES) + lane_numbers()


cdef inline vec padded_with(
    float filler, vec x, Py_ssize_t j, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    """Vector j of some units, with `filler` in the lanes past the last unit."""
    if layout == MEMBERS or (j + 1) * LANES <= n_units:
        return x
    return if_less(lane_numbers(), splat(n_units - j * LANES), x, splat(filler))


cdef inline void load_columns(
    const float** rows, Py_ssize_t n_columns, vec* out
) noexcept nogil:
    """Transposes LANES rows, so that out[j] holds column j of each. Rounds up to LANES columns."""
    cdef vec[LANES] block, mixed
    cdef vec a, b
    cdef Py_ssize_t start, i, stage
    for start from 0 <= start < n_columns by LANES:
        for i in range(LANES):
            block[i] = (<const vec*>(rows[i] + start))[0]
        for stage in range((LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8)):
            for i in range(LANES // 2):
                a, b = block[2 * i], block[2 * i + 1]
                mixed[i] = evens(a, b) if stage < 2 else even_quads(a, b)
                mixed[i + LANES // 2] = odds(a, b) if stage < 2 else odd_quads(a, b)
            for i in range(LANES):
                block[i] = mixed[i]
        for i in range(LANES):
            out[start + i] = block[i]


cdef struct Operands:
    const vec* changes
    const vec* delta
    const vec* factors
    const vec* bias
    const vec* scale
    vec* out


cdef inline void sweep_block(
    Matrix m, Operands v, Py_ssize_t start, int width, bint update, bint combine, Layout layout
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
    if v.bias != NULL:
        for k in range(width):
            sums[k] = v.bias[start + k]
    if update:
        for k in range(width):
            deltas[k] = v.delta[start + k]
    while i + depth <= m.n_rows:
        for j in range(depth):
            sweep_row(row_at(m, i + j, layout), i + j, v.changes, deltas, v.factors,
                      sums + j * width, width, update, combine, layout)
        i += depth
    while i < m.n_rows:
        sweep_row(row_at(m, i, layout), i, v.changes, deltas, v.factors,
                  sums, width, update, combine, layout)
        i += 1
    if combine:
        for k in range(width):
            for j in range(1, depth):
                sums[k] = sums[k] + sums[j * width + k]
            v.out[start + k] = sums[k] if v.scale == NULL else sums[k] * v.scale[start + k]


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
    cdef Operands v = Operands(changes, delta, factors, bias, scale, out)
    cdef Py_ssize_t at = 0, width
    while at < m.n_vecs:
        width = min(m.n_vecs - at, widest_block(layout == MEMBERS or (update and combine)))
        # Each branch compiles the block for a constant width, so that it unrolls.
        if width == 1:
            sweep_block(m, v, at, 1, update, combine, layout)
        elif width == 2:
            sweep_block(m, v, at, 2, update, combine, layout)
        elif width == 3:
            sweep_block(m, v, at, 3, update, combine, layout)
        elif width == 4:
            sweep_block(m, v, at, 4, update, combine, layout)
        elif width == 5:
            sweep_block(m, v, at, 5, update, combine, layout)
        elif width == 6:
            sweep_block(m, v, at, 6, update, combine, layout)
        elif width == 7:
            sweep_block(m, v, at, 7, update, combine, layout)
        elif width == 8:
            sweep_block(m, v, at, 8, update, combine, layout)
        at += width


cdef inline void combine_rows(
    Matrix m, const vec* factors, const vec* bias, const vec* scale, vec* out, Layout layout
) noexcept nogil:
    sweep(m, NULL, NULL, factors, bias, scale, out, False, True, layout)


cdef inline void update_rows(
    Matrix m, const vec* changes, const vec* delta, Layout layout
) noexcept nogil:
    sweep(m, changes, delta, NULL, NULL, NULL, NULL, True, False, layout)


cdef inline vec dot_step(
    vec total, vec* row, vec value, vec change, bint update
) noexcept nogil:
    cdef vec weight = row[0]
    if update:
        row[0] = weight + change * value
    return multiply_add(weight, value, total)


cdef inline vec dot_one(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update, Layout layout
) noexcept nogil:
    """Row i times x, not yet summed over lanes; 0 past the last row."""
    cdef vec total = splat(0), change = splat(0)
    cdef Py_ssize_t j
    if i < m.n_rows:
        if update:
            change = factor_at(changes, i, layout)
        for j in range(m.n_vecs):
            total = dot_step(total, row_at(m, i, layout) + j, x[j], change, update)
    return total


cdef struct Four:
    vec a, b, c, d


cdef inline Four dot_four(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update, Layout layout
) noexcept nogil:
    """`dot_one` for four rows, whose sums then need not wait for each other."""
    cdef Four sums, change
    cdef Py_ssize_t j
    cdef vec value
    if i + 4 > m.n_rows:
        sums.a = dot_one(m, i, x, changes, update, layout)
        sums.b = dot_one(m, i + 1, x, changes, update, layout)
        sums.c = dot_one(m, i + 2, x, changes, update, layout)
        sums.d = splat(0)
        return sums
    sums.a = sums.b = sums.c = sums.d = splat(0)
    change = sums
    if update:
        change.a, change.b = factor_at(changes, i, layout), factor_at(changes, i + 1, layout)
        change.c, change.d = factor_at(changes, i + 2, layout), factor_at(changes, i + 3, layout)
    for j in range(m.n_vecs):
        value = x[j]
        sums.a = dot_step(sums.a, row_at(m, i, layout) + j, value, change.a, update)
        sums.b = dot_step(sums.b, row_at(m, i + 1, layout) + j, value, change.b, update)
        sums.c = dot_step(sums.c, row_at(m, i + 2, layout) + j, value, change.c, update)
        sums.d = dot_step(sums.d, row_at(m, i + 3, layout) + j, value, change.d, update)
    return sums


cdef inline vec fold(vec a, vec b) noexcept nogil:
    """In each quad of lanes, the sums of neighbours: a's and then b's."""
    return evens(a, b) + odds(a, b)


cdef inline vec fold_quads(vec a, vec b) noexcept nogil:
    return even_quads(a, b) + odd_quads(a, b)


cdef inline vec fold_four(Four sums) noexcept nogil:
    return fold(fold(sums.a, sums.b), fold(sums.c, sums.d))


cdef inline vec dot_lanes(
    Matrix m, Py_ssize_t i, const vec* x, const vec* changes, bint update
) noexcept nogil:
    """The products of LANES rows with x, one a lane, for a third of the cost of LANES sums."""
    if LANES == 1:
        return dot_one(m, i, x, changes, update, UNITS)
    cdef vec low = fold_four(dot_four(m, i, x, changes, update, UNITS)), high
    if LANES > 4:
        low = fold_quads(low, fold_four(dot_four(m, i + 4, x, changes, update, UNITS)))
    if LANES > 8:
        high = fold_four(dot_four(m, i + 8, x, changes, update, UNITS))
        high = fold_quads(high, fold_four(dot_four(m, i + 12, x, changes, update, UNITS)))
        low = fold_quads(low, high)
    return low


cdef inline Matrix with_n_vecs(Matrix m, int n_vecs) noexcept nogil:
    """The same matrix, with a width that the compiler knows."""
    m.n_vecs = n_vecs
    return m


cdef inline vec finished(vec total, vec finish, bint is_backward) noexcept nogil:
    return total * finish if is_backward else total + finish


cdef inline void dot_rows(
    Matrix m, const vec* x, const vec* changes,
    const vec* finish, vec* out, bint update, Layout layout,
) noexcept nogil:
    """Forward: out[i] = row i . x + finish[i].

    Backward, with `update`: out[i] = row i . x * finish[i], and then row i += changes[i] * x.
    """
    cdef Four sums
    cdef vec total
    cdef Py_ssize_t i, j
    if layout == MEMBERS or LANES == 1:
        for i in range(0, m.n_rows - 3, 4):
            sums = dot_four(m, i, x, changes, update, layout)
            out[i] = finished(sums.a, finish[i], update)
            out[i + 1] = finished(sums.b, finish[i + 1], update)
            out[i + 2] = finished(sums.c, finish[i + 2], update)
            out[i + 3] = finished(sums.d, finish[i + 3], update)
        for i in range(m.n_rows & ~3, m.n_rows):
            out[i] = finished(dot_one(m, i, x, changes, update, layout), finish[i], update)
    elif m.n_rows < 4:
        total = splat(0)
        for j in range(m.n_rows - 1, -1, -1):
            sums.a = sum_lanes(dot_one(m, j, x, changes, update, layout))
            total = if_less(splat(j), lane_numbers(), total, sums.a)
        out[0] = finished(total, finish[0], update)
    else:
        for j in range((m.n_rows + LANES - 1) // LANES):
            # Two branches, so that the estimators' usual rows of two vectors compile unrolled.
            if update and m.n_vecs == 2:
                total = dot_lanes(with_n_vecs(m, 2), j * LANES, x, changes, update)
            else:
                total = dot_lanes(m, j * LANES, x, changes, update)
            out[j] = finished(total, finish[j], update)
