# Weighted sums of cosine features, and their slopes, in either precision. Part of _core.pyx.

from libc.math cimport M_PI
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from vmse._kernel._math cimport cosine_of_turns
from vmse._kernel._vec cimport (
    LANES, dvec, first_lane, multiply_add, splat, splat_double, sum_lanes, vec,
)

ctypedef fused wide:
    vec
    dvec

cdef enum:
    WAVE_VECS = 8  # A chunk of features, whose angles stay in registers.
    WAVE_ROWS = 48
    WAVE_SUMS = 384  # Vectors of running sums that fit in L1 beside a chunk's frequencies.
    COSINE_TERMS = 11

# Taylor's series of cos(pi x), in powers of x**2.
cdef double[COSINE_TERMS] cosine_series = np.cumprod(
    [1] + [-(np.pi**2) / (n * (n - 1)) for n in range(2, 2 * COSINE_TERMS, 2)]
).tolist()


cdef inline wide cosine(wide turns) noexcept nogil:
    cdef wide square, half
    cdef int n
    if wide is vec:
        return cosine_of_turns(turns)
    else:
        square = turns - ((turns + splat_double(1.5 * 2.0**52)) - splat_double(1.5 * 2.0**52))
        square, half = square * square, splat_double(cosine_series[COSINE_TERMS - 1])
        for n in range(COSINE_TERMS - 2, -1, -1):
            half = half * square + splat_double(cosine_series[n])
        return (half + half) * half - splat_double(1)


cdef inline wide plus_product(wide a, wide b, wide c) noexcept nogil:
    if wide is vec:
        return multiply_add(a, b, c)
    else:
        return a * b + c


cdef inline wide scalar_at(const wide* scalars, Py_ssize_t i) noexcept nogil:
    if wide is vec:
        return splat((<const float*>scalars)[i])
    else:
        return splat_double((<const double*>scalars)[i])


cdef inline double take_sum(wide* sums) noexcept nogil:
    """The sum over lanes, which then start again from 0."""
    cdef double total = 0
    cdef size_t lane
    if wide is vec:
        total = first_lane(sum_lanes(sums[0], LANES))
        sums[0] = splat(0)
    else:
        for lane in range(sizeof(dvec) // sizeof(double)):
            total += (<double*>sums)[lane]
        sums[0] = splat_double(0)
    return total


cdef inline wide plus_dot(const wide* a, const wide* b, wide total) noexcept nogil:
    cdef wide other = a[1] * b[1]
    cdef int j
    total = plus_product(a[0], b[0], total)
    for j in range(2, WAVE_VECS, 2):
        total = plus_product(a[j], b[j], total)
        other = plus_product(a[j + 1], b[j + 1], other)
    return total + other


cdef struct Moves:
    # A block of points, each as moves along some coordinates: from 0, or from the point before.
    Py_ssize_t n_rows
    bint are_chained
    const int32_t* leaves
    int32_t* stops  # For each row, one past its last move.
    int32_t* coordinates
    void* lengths  # In the waves' precision.


@cython.final
cdef class WaveSums(Memory):
    """Holds a copy of the frequencies, (coordinates + 1, features), and of each leaf's head."""

    cdef Py_ssize_t n_coordinates, n_leaves, n_outputs, n_chunks, chunk_bytes
    cdef bint is_precise
    cdef char* frequencies  # (chunks, coordinates + 1, chunk)
    cdef char* heads  # (chunks, leaves, outputs, chunk)

    def __init__(self, frequencies, heads):
        self.is_precise = frequencies.dtype == np.float64
        require(self.is_precise or frequencies.dtype == np.float32, "frequencies")
        require(heads.dtype == frequencies.dtype and heads.ndim == 3 and heads.size, "heads")
        require(frequencies.shape[1:] == heads.shape[2:] and frequencies.size, "heads")
        self.n_coordinates, (self.n_leaves, self.n_outputs) = len(frequencies) - 1, heads.shape[:2]
        self.chunk_bytes = WAVE_VECS * (sizeof(dvec) if self.is_precise else sizeof(vec))
        self.n_chunks = round_up(frequencies[0].nbytes, self.chunk_bytes) // self.chunk_bytes
        self.frequencies = self.in_chunks(frequencies)
        self.heads = self.in_chunks(heads.reshape(-1, heads.shape[2]))

    cdef char* in_chunks(self, matrix) except NULL:
        cdef const unsigned char[:, ::1] rows = np.ascontiguousarray(matrix).view(np.uint8)
        cdef Py_ssize_t size = self.chunk_bytes, chunk, row
        cdef char* chunks = <char*>self.take(self.n_chunks * rows.shape[0] * size // 4)
        for chunk in range(self.n_chunks):
            for row in range(rows.shape[0]):
                memcpy(chunks + (chunk * rows.shape[0] + row) * size, &rows[row, chunk * size],
                       min(size, rows.shape[1] - chunk * size))
        return chunks

    def evaluate(
        self, const double[:, ::1] points, const int32_t[::1] leaves, bint are_chained,
        double[:, :, ::1] out,
    ):
        cdef Py_ssize_t n_rows = points.shape[0], n_sums = out.shape[1] * out.shape[2], start, i
        require(points.shape[1] == self.n_coordinates and leaves.shape[0] == n_rows, "points")
        require(out.shape[0] == n_rows and out.shape[1] == self.n_outputs, "out")
        require(1 <= out.shape[2] <= 1 + self.n_coordinates, "out")
        for i in range(n_rows):
            if not 0 <= leaves[i] < self.n_leaves:
                require(False, "leaves")
        cdef Py_ssize_t size = max(min(max(WAVE_SUMS // n_sums, 8), WAVE_ROWS, n_rows), 1)
        cdef Memory memory = Memory()
        cdef Moves moves
        moves.are_chained, moves.stops = are_chained, <int32_t*>memory.take(size)
        moves.coordinates = <int32_t*>memory.take(size * self.n_coordinates)
        moves.lengths = memory.take(2 * size * self.n_coordinates)
        cdef void* sums = memory.take(size * n_sums * sizeof(dvec) // sizeof(float))
        with nogil:
            for start from 0 <= start < n_rows by size:
                moves.n_rows, moves.leaves = min(size, n_rows - start), &leaves[start]
                self.list_moves(&points[start, 0], &moves)
                if self.is_precise:
                    sum_waves(self, &moves, <dvec*>sums, out.shape[2], &out[start, 0, 0])
                else:
                    sum_waves(self, &moves, <vec*>sums, out.shape[2], &out[start, 0, 0])

    cdef void list_moves(self, const double* points, Moves* moves) noexcept nogil:
        cdef Py_ssize_t n = self.n_coordinates, count = 0, row, c
        cdef double length
        for row in range(moves.n_rows):
            for c in range(n):
                length = points[row * n + c]
                if row and moves.are_chained:
                    length -= points[(row - 1) * n + c]
                moves.coordinates[count] = c
                if self.is_precise:
                    (<double*>moves.lengths)[count] = length
                else:
                    (<float*>moves.lengths)[count] = length
                count += length != 0
            moves.stops[row] = count


cdef void sum_waves(
    WaveSums waves, const Moves* moves, wide* sums, Py_ssize_t n_parts, double* out
) noexcept nogil:
    """`sums` and `out` are (rows, outputs, parts): a value, and then any slopes."""
    cdef Py_ssize_t n_sums = waves.n_outputs * n_parts, chunk, row, i, part
    for chunk in range(waves.n_chunks):
        if n_parts == 1:
            add_chunk(waves, chunk, moves, sums, 1)
        else:
            add_chunk(waves, chunk, moves, sums, n_parts)
    for row in range(moves.n_rows):
        if is_repeat(moves, row):
            memcpy(out + row * n_sums, out + (row - 1) * n_sums, n_sums * sizeof(double))
            continue
        for i from row * n_sums <= i < (row + 1) * n_sums by n_parts:
            out[i] = take_sum(sums + i)
            for part in range(i + 1, i + n_parts):
                out[part] = take_sum(sums + part) * (2 * M_PI)


cdef inline bint is_repeat(const Moves* moves, Py_ssize_t row) noexcept nogil:
    return moves.are_chained and row and moves.stops[row] == moves.stops[row - 1]


cdef inline void add_chunk(
    WaveSums waves, Py_ssize_t chunk, const Moves* moves, wide* sums, Py_ssize_t n_parts
) noexcept nogil:
    cdef Py_ssize_t n = waves.n_coordinates, n_outputs = waves.n_outputs, move = 0, row, k, c
    cdef const wide* frequencies = <const wide*>waves.frequencies + chunk * (n + 1) * WAVE_VECS
    cdef const wide* heads = <const wide*>waves.heads
    cdef const wide* own
    cdef wide* totals
    cdef wide[WAVE_VECS] turns, features, pulls
    cdef wide length, quarter
    cdef int j
    if wide is vec:
        quarter = splat(0.25)
    else:
        quarter = splat_double(0.25)
    heads += chunk * waves.n_leaves * n_outputs * WAVE_VECS
    for j in range(WAVE_VECS):
        turns[j] = frequencies[n * WAVE_VECS + j]
    for row in range(moves.n_rows):
        if is_repeat(moves, row):
            continue
        if not moves.are_chained:
            for j in range(WAVE_VECS):
                turns[j] = frequencies[n * WAVE_VECS + j]
        while move < moves.stops[row]:
            own = frequencies + moves.coordinates[move] * WAVE_VECS
            length = scalar_at(<const wide*>moves.lengths, move)
            for j in range(WAVE_VECS):
                turns[j] = plus_product(length, own[j], turns[j])
            move += 1
        own = heads + moves.leaves[row] * n_outputs * WAVE_VECS
        totals = sums + row * n_outputs * n_parts
        for j in range(WAVE_VECS):
            features[j] = cosine(turns[j])
        for k in range(n_outputs):
            totals[k * n_parts] = plus_dot(features, own + k * WAVE_VECS, totals[k * n_parts])
        if n_parts == 1:
            continue
        for j in range(WAVE_VECS):
            features[j] = cosine(turns[j] + quarter)
        for k in range(n_outputs):
            for j in range(WAVE_VECS):
                pulls[j] = features[j] * own[k * WAVE_VECS + j]
            totals = sums + (row * n_outputs + k) * n_parts + 1
            for c in range(n_parts - 1):
                totals[c] = plus_dot(pulls, frequencies + c * WAVE_VECS, totals[c])
