# Networks' outputs as columns are swapped, one at a time, between two rows. Part of _core.pyx.

from libc.stdint cimport int32_t, uint8_t, uint64_t

from vmse._kernel._panels cimport Batch
from vmse._kernel._random cimport draw, to_index
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, get_float_mode, multiply_add, set_float_mode, splat, vec,
)


@cython.final
cdef class Walker(Pass):
    """Walks from each of the examples but the last, swapping in the last one's columns.

    A column adds one vector to the first layer, so a step costs only the layers above it. A swap
    of equal values costs nothing. `columns` numbers the column behind each input, from 0.
    """

    cdef Py_ssize_t n_walks, n_columns, n_steps, n_vecs, row_vecs
    cdef const int32_t[::1] columns
    cdef vec* rows  # Each example, as `read_row` leaves it.
    cdef uint8_t* differs  # (walks, columns)
    cdef vec* goals  # (columns, vectors): what the last example's columns add.
    cdef vec* changes  # As `goals`: what each column's next swap adds.
    cdef vec* state
    cdef float* values  # A member's distinct outputs, in the order of the steps.
    cdef int32_t* places  # (walks, steps): where in `values` the outputs before each swap are.

    def __init__(self, Predictor net, examples, const int32_t[::1] columns, Py_ssize_t n_steps):
        cdef Py_ssize_t n_inputs = net.n_dense + net.n_categorical, walk, i
        cdef const float[:, ::1] inputs = readable(examples, n_inputs)
        require(columns.shape[0] == n_inputs and examples.n_rows > 1 and n_steps > 0, "columns")
        self.prepare(net, BATCH_ROWS, False)
        self.columns, self.n_steps, self.n_walks = columns, n_steps, examples.n_rows - 1
        for i in range(n_inputs):
            require(0 <= columns[i] < n_inputs, "columns")
            self.n_columns = max(self.n_columns, columns[i] + 1)
        self.n_vecs, self.row_vecs = net.layers.n_vecs, net.first_batch(NULL, 0).stride // LANES
        self.rows = <vec*>self.take((self.n_walks + 1) * self.row_vecs * LANES)
        self.differs = <uint8_t*>self.take(self.n_walks * self.n_columns // 4 + 1)
        self.goals = <vec*>self.take(self.n_columns * self.n_vecs * LANES)
        self.changes = <vec*>self.take(self.n_columns * self.n_vecs * LANES)
        self.state = <vec*>self.take(self.n_vecs * LANES)
        self.values = self.take(self.n_walks * n_steps * net.n_outputs)
        self.places = <int32_t*>self.take(self.n_walks * n_steps)
        for walk in range(self.n_walks + 1):
            net.read_row(&inputs[walk, 0], self.rows + walk * self.row_vecs)
        for walk in range(self.n_walks):
            for i in range(n_inputs):
                self.differs[walk * self.n_columns + columns[i]] |= (
                    inputs[walk, i] != inputs[self.n_walks, i]
                )

    def add_outputs(self, const int32_t[:, ::1] swaps, double share, double[:, :, ::1] out):
        cdef Py_ssize_t n_outputs = self.net.n_outputs, member
        require(swaps.shape[0] == self.n_walks and swaps.shape[1] == self.n_steps, "swaps")
        require(0 <= np.min(swaps) and np.max(swaps) < self.n_columns, "swaps")
        require(out.shape[0] == 1 or out.shape[0] == self.net.n_members, "out")
        require(out.shape[1] == self.n_walks * self.n_steps and out.shape[2] == n_outputs, "out")
        with nogil:
            for member in range(self.net.n_members):
                self.walk(member, &swaps[0, 0])
                add_steps(self.values, self.places, out.shape[1], n_outputs, share,
                          &out[member % out.shape[0], 0, 0])

    def add_credits(self, uint64_t seed, double share, double[:, :, ::1] out):
        cdef Py_ssize_t n_columns = self.n_columns, member, walk, first
        cdef int32_t* swaps = <int32_t*>self.take(self.n_walks * self.n_steps)
        require(self.n_steps == 2 * n_columns and out.shape[0] == self.n_walks, "out")
        require(out.shape[1] == n_columns and out.shape[2] == self.net.n_outputs, "out")
        with nogil:
            for member in range(self.net.n_members):
                for walk in range(self.n_walks):
                    draw_round_trip(
                        draw(seed, member * self.n_walks + walk), n_columns,
                        swaps + walk * self.n_steps,
                    )
                self.walk(member, swaps)
                for walk in range(self.n_walks):
                    first = walk * self.n_steps
                    credit_steps(self.values, self.places + first, swaps + first, n_columns,
                                 out.shape[2], 0.5 * share, &out[walk, 0, 0])

    cdef void walk(self, Py_ssize_t member, const int32_t* swaps) noexcept nogil:
        """Fills `values` and `places`."""
        cdef unsigned int float_mode = get_float_mode()
        set_float_mode(float_mode | FLUSH_SUBNORMALS)
        if self.n_vecs == 2:
            self.walk_as(member, swaps, 2)
        else:
            self.walk_as(member, swaps, self.n_vecs)
        set_float_mode(float_mode)

    cdef inline void walk_as(
        self, Py_ssize_t member, const int32_t* swaps, Py_ssize_t n_vecs
    ) noexcept nogil:
        cdef Py_ssize_t n_steps = self.n_steps, n_waiting = 0, n_finished = 0, walk, step, j, column
        cdef vec* state = self.state
        cdef vec* waiting = self.units[0]
        cdef vec* change
        cdef int32_t* places = self.places
        cdef const uint8_t* differs
        cdef bint has_moved
        self.sum_columns(member, self.n_walks, self.goals)
        for walk in range(self.n_walks):
            self.start(member, walk)
            differs, has_moved = self.differs + walk * self.n_columns, True
            for step in range(walk * n_steps, (walk + 1) * n_steps):
                # Without branches, since equal values come at random.
                column = swaps[step]
                change = self.changes + column * n_vecs
                for j in range(n_vecs):
                    waiting[n_waiting * n_vecs + j] = state[j]
                    state[j] = state[j] + change[j]
                    change[j] = -change[j]
                n_waiting += has_moved
                places[step], has_moved = n_finished + n_waiting - 1, differs[column]
                if n_waiting == BATCH_ROWS:
                    self.finish(member, n_waiting, self.values + n_finished * self.net.n_outputs)
                    n_finished, n_waiting = n_finished + n_waiting, 0
        self.finish(member, n_waiting, self.values + n_finished * self.net.n_outputs)

    cdef void start(self, Py_ssize_t member, Py_ssize_t walk) noexcept nogil:
        """Sets `state` and `changes` for the walk's first row."""
        cdef Py_ssize_t i, j
        cdef vec total
        self.sum_columns(member, walk, self.changes)
        for j in range(self.n_vecs):
            total = first_rows(self.net.member(member), self.net.layers, j)[0]
            for i from j <= i < self.n_columns * self.n_vecs by self.n_vecs:
                total = total + self.changes[i]
                self.changes[i] = self.goals[i] - self.changes[i]
            self.state[j] = total

    cdef void sum_columns(self, Py_ssize_t member, Py_ssize_t row, vec* out) noexcept nogil:
        """What each column of an example adds to the first layer: (columns, vectors)."""
        cdef Batch batch = self.net.first_batch(self.rows + row * self.row_vecs, 1)
        cdef Py_ssize_t n_vecs = self.n_vecs, n_dense = self.net.n_dense, i, j
        cdef const int32_t* columns = &self.columns[0]
        cdef const vec* weights
        cdef const vec* knot
        cdef vec* own
        for i in range(self.n_columns * n_vecs):
            out[i] = splat(0)
        for j in range(n_vecs):
            weights = first_rows(self.net.member(member), self.net.layers, j)
            for i in range(n_dense):
                own = out + columns[i] * n_vecs + j
                own[0] = multiply_add(splat(batch.dense[i]), weights[2 + 2 * i], own[0])
            for i in range(batch.n_ranks):
                own = out + columns[i] * n_vecs + j
                knot = <const vec*>(<const float*>weights + batch.knots[i])
                own[0] = own[0] + multiply_add(
                    splat(batch.fractions[i]), knot[2] - knot[0], knot[0]
                )
            for i in range(batch.n_categorical):
                own = out + columns[n_dense + i] * n_vecs + j
                own[0] = own[0] + (<const vec*>(<const float*>weights + batch.categories[i]))[0]


cdef inline void add_steps_as(
    const float* values, const int32_t* places, Py_ssize_t n_steps, Py_ssize_t n_outputs,
    double share, double* out,
) noexcept nogil:
    cdef Py_ssize_t step, k
    for step in range(n_steps):
        for k in range(n_outputs):
            out[step * n_outputs + k] += share * values[places[step] * n_outputs + k]


cdef void add_steps(
    const float* values, const int32_t* places, Py_ssize_t n_steps, Py_ssize_t n_outputs,
    double share, double* out,
) noexcept nogil:
    if n_outputs == 1:
        add_steps_as(values, places, n_steps, 1, share, out)
    elif n_outputs == 2:
        add_steps_as(values, places, n_steps, 2, share, out)
    else:
        add_steps_as(values, places, n_steps, n_outputs, share, out)


cdef inline void credit_steps(
    const float* values, const int32_t* places, const int32_t* swaps, Py_ssize_t n_columns,
    Py_ssize_t n_outputs, double share, double* out,
) noexcept nogil:
    """Adds a share of each column's step in, less its step out, on one round trip."""
    cdef Py_ssize_t i, k
    cdef float before, after
    for k in range(n_outputs):
        # How far the way there lies above the way back. The two end where the other begins.
        before = values[places[n_columns] * n_outputs + k] - values[places[0] * n_outputs + k]
        for i in range(n_columns - 1, -1, -1):
            after = before
            before = (values[places[i] * n_outputs + k]
                      - values[places[n_columns + i] * n_outputs + k])
            out[swaps[i] * n_outputs + k] += share * (after - before)


cdef inline void draw_round_trip(uint64_t seed, Py_ssize_t n, int32_t* swaps) noexcept nogil:
    """A random order of n columns, twice."""
    cdef Py_ssize_t i, other
    for i in range(n):
        other = to_index(draw(seed, i) >> 32, i + 1)
        swaps[i] = swaps[other]
        swaps[other] = i
    for i in range(n):
        swaps[n + i] = swaps[i]
