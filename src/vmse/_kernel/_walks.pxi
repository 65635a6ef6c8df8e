# Networks' outputs for rows that mix the columns of two others. Part of _core.pyx.

from libc.stdint cimport int32_t, uint64_t

from vmse._kernel._activations cimport activate
from vmse._kernel._layouts cimport MEMBERS
from vmse._kernel._links cimport apply_link
from vmse._kernel._panels cimport Batch, Panels
from vmse._kernel._random cimport draw, to_index
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, get_float_mode, multiply_add, prefetch, set_float_mode, splat, vec,
)


cdef struct Strided:
    # Some units' biases, and their weights.
    const float* biases
    const float* weights
    Py_ssize_t n_inputs, input_stride, unit_stride


@cython.final
cdef class Walker(Memory):
    """Mixes each of the examples but the last with the last, as a `Design` says.

    A vector holds one unit for several coalitions, so no layer sums across lanes. A column adds one
    vector to the first layer, and a coalition's opposite costs that layer a subtraction. `columns`
    numbers the column behind each input, from 0.
    """

    cdef Predictor net
    cdef Py_ssize_t n_starts, n_columns, n_pairs, band, n_vecs, row_vecs, side
    cdef const int32_t[::1] columns
    cdef const int32_t[::1] firsts
    cdef const float[:, :, ::1] masks
    cdef const float[:, :, ::1] weights
    cdef vec* rows  # Each example, as `read_row` leaves it.
    cdef vec* goals  # (columns, vectors): what the last example's columns add.
    cdef vec* starts  # As `goals`, for the start.
    cdef vec* changes  # From one to the other, in the design's order.
    cdef vec* held  # The first layer's net inputs with the first `n_held` changes.
    cdef Py_ssize_t n_held
    cdef vec* ends  # Their sum for the start and the goal.
    cdef vec* units[2]  # (2, `side`), for even and odd depths: coalitions, and their opposites.

    def __init__(self, Predictor net, examples, const int32_t[::1] columns, design):
        cdef Py_ssize_t n_inputs = net.n_dense + net.n_categorical, i
        cdef const float[:, ::1] inputs = readable(examples, n_inputs)
        self.net, self.columns, self.n_starts = net, columns, examples.n_rows - 1
        self.n_columns, self.firsts, self.masks, self.weights = design
        self.n_pairs, self.band = self.masks.shape[0] * PADDING, self.masks.shape[1]
        require(columns.shape[0] == n_inputs and self.n_starts > 0, "columns")
        for i in range(n_inputs):
            require(0 <= columns[i] < self.n_columns, "columns")
        shape = self.firsts.shape[0], self.band, PADDING
        require(design.masks.shape == design.weights.shape == shape and design.masks.size, "design")
        for i in range(self.firsts.shape[0]):
            require((self.firsts[i - 1] if i else 0) <= self.firsts[i], "design")
            require(self.firsts[i] + self.band <= self.n_columns, "design")
        self.n_vecs, self.row_vecs = net.layers.n_vecs, net.first_batch(NULL, 0).stride // LANES
        self.rows = <vec*>self.take((self.n_starts + 1) * self.row_vecs * LANES)
        self.goals = <vec*>self.take(self.n_columns * self.n_vecs * LANES)
        self.starts = <vec*>self.take(self.n_columns * self.n_vecs * LANES)
        self.changes = <vec*>self.take(self.n_columns * self.n_vecs * LANES)
        self.held = <vec*>self.take(self.n_vecs * LANES)
        self.ends = <vec*>self.take(self.n_vecs * LANES)
        for i in range(net.n_layers):
            self.side = max(self.side, net.layers[i].n_units)
        for i in range(2):
            self.units[i] = <vec*>self.take(2 * self.side * LANES)
        for i in range(self.n_starts + 1):
            net.read_row(&inputs[i, 0], self.rows + i * self.row_vecs)

    def sum_members(self, const int32_t[:, ::1] orders):
        cdef Py_ssize_t n_outputs = self.net.n_outputs, n_pairs = self.n_pairs
        cdef Py_ssize_t member, start, pair, k
        require(orders.shape[0] == self.n_starts and orders.shape[1] == self.n_columns, "orders")
        require(0 <= np.min(orders) and np.max(orders) < self.n_columns, "orders")
        result = np.zeros((n_outputs, self.n_starts, 2, n_pairs), np.float32)
        cdef float[:, :, :, ::1] sums = result
        cdef const vec* outputs
        cdef unsigned int float_mode = get_float_mode()
        with nogil:
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            for member in range(self.net.n_members):
                self.sum_columns(member, self.n_starts, self.goals)
                for start in range(self.n_starts):
                    self.begin(member, start, &orders[start, 0])
                    for pair from 0 <= pair < n_pairs by LANES:
                        outputs = self.evaluate(member, pair)
                        for k in range(n_outputs):
                            (<vec*>&sums[k, start, 0, pair])[0] += outputs[k]
                            (<vec*>&sums[k, start, 1, pair])[0] += outputs[self.side + k]
            set_float_mode(float_mode)
        return result

    def add_credits(self, uint64_t seed, double share, double[:, :, ::1] out):
        cdef Py_ssize_t n_columns = self.n_columns, n_outputs = self.net.n_outputs, member, start
        cdef Py_ssize_t size = n_columns * n_outputs, pair, i, k
        require(out.shape[0] == self.n_starts and out.shape[1] == n_columns, "out")
        require(out.shape[2] == n_outputs, "out")
        cdef int32_t* order = <int32_t*>self.take(n_columns)
        cdef vec* products = <vec*>self.take((size + LANES) * LANES)  # (outputs, places)
        cdef float* credits = self.take(size + LANES)
        cdef unsigned int float_mode = get_float_mode()
        with nogil:
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            for member in range(self.net.n_members):
                self.sum_columns(member, self.n_starts, self.goals)
                for start in range(self.n_starts):
                    draw_order(draw(seed, member * self.n_starts + start), n_columns, order)
                    self.begin(member, start, order)
                    for i in range(size):
                        products[i], credits[i] = splat(0), 0
                    for pair from 0 <= pair < self.n_pairs by LANES:
                        self.weigh(self.evaluate(member, pair), pair, products)
                    add_lane_sums(products, size, credits)
                    for i in range(n_columns):
                        for k in range(n_outputs):
                            out[start, order[i], k] += share * credits[k * n_columns + i]
            set_float_mode(float_mode)

    cdef inline void weigh(self, const vec* outputs, Py_ssize_t pair, vec* products) noexcept nogil:
        cdef const float* weights = &self.weights[pair // PADDING, 0, pair % PADDING]
        cdef Py_ssize_t band = self.band, k, i
        cdef vec gap
        products += self.firsts[pair // PADDING]
        for k in range(self.net.n_outputs):
            gap = outputs[k] - outputs[self.side + k]
            for i in range(band):
                products[i] += gap * (<const vec*>(weights + i * PADDING))[0]
            products += self.n_columns

    cdef void begin(self, Py_ssize_t member, Py_ssize_t start, const int32_t* order) noexcept nogil:
        cdef Py_ssize_t n_vecs = self.n_vecs, i, j, own
        cdef vec at_start, at_goal
        self.sum_columns(member, start, self.starts)
        for j in range(n_vecs):
            at_start = at_goal = first_rows(self.net.member(member), self.net.layers, j)[0]
            for i in range(self.n_columns):
                own = order[i] * n_vecs + j
                at_start, at_goal = at_start + self.starts[own], at_goal + self.goals[own]
                self.changes[i * n_vecs + j] = self.goals[own] - self.starts[own]
            self.held[j], self.ends[j] = at_start, at_start + at_goal
        self.n_held = 0
        self.prefetch_knots(member, start + 1)

    cdef inline void prefetch_knots(self, Py_ssize_t member, Py_ssize_t row) noexcept nogil:
        cdef Batch batch = self.net.first_batch(self.rows + row * self.row_vecs, 1)
        cdef const vec* knot
        cdef Py_ssize_t i, j
        for j in range(self.n_vecs):
            for i in range(batch.n_ranks):
                knot = first_rows(self.net.member(member) + batch.knots[i], self.net.layers, j)
                prefetch(knot)
                prefetch(knot + 2)

    cdef const vec* evaluate(self, Py_ssize_t member, Py_ssize_t pair) noexcept nogil:
        """The outputs for a vector of pairs, laid out as `units`. Take the pairs in order."""
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs, depth, j
        cdef vec* units
        self.first_layer(pair)
        for depth in range(top):
            for j in range(2):
                activate(self.net.activation, self.units[depth % 2] + j * self.side, NULL,
                         self.net.layers[depth].n_units, False)
            self.upper_layer(member, depth + 1)
        units = self.units[top % 2]
        for j in range(2):
            apply_link(self.net.link, units + j * self.side, n_outputs, n_outputs, MEMBERS)
        return units

    cdef void first_layer(self, Py_ssize_t pair) noexcept nogil:
        cdef Py_ssize_t n_vecs = self.n_vecs, n_units = self.net.layers.n_units, i, j
        cdef Py_ssize_t first = self.firsts[pair // PADDING]
        cdef vec* units = self.units[0]
        for i in range(self.n_held, first):
            for j in range(n_vecs):
                self.held[j] = self.held[j] + self.changes[i * n_vecs + j]
        self.n_held = first
        mix_units(
            Strided(<float*>self.held, <float*>(self.changes + first * n_vecs), self.band,
                    n_vecs * LANES, 1),
            n_units, &self.masks[pair // PADDING, 0, pair % PADDING], PADDING, 0, units, 1,
        )
        for i in range(n_units):
            units[self.side + i] = splat((<float*>self.ends)[i]) - units[i]

    cdef void upper_layer(self, Py_ssize_t member, Py_ssize_t depth) noexcept nogil:
        cdef const Panels* layer = self.net.layers + depth
        cdef const float* weights = self.net.member(member) + layer.start
        cdef const float* inputs = <float*>self.units[1 - depth % 2]
        cdef vec* out = self.units[depth % 2]
        cdef Py_ssize_t stride = round_up(layer.n_inputs, PADDING), unit
        if self.net.has_few_outputs and depth == self.net.n_layers - 1:
            mix_units(Strided(weights + layer.n_units * stride, weights, layer.n_inputs, 1, stride),
                      layer.n_units, inputs, LANES, self.side, out, 2)
            return
        for unit from 0 <= unit < layer.n_units by 2 * LANES:
            mix_units(Strided(weights, weights + 2 * LANES, layer.n_inputs, 2 * LANES, 1),
                      min(layer.n_units - unit, 2 * LANES), inputs, LANES, self.side, out + unit, 2)
            weights += layer.panel_size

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


cdef inline void mix_tile(
    Strided layer, Py_ssize_t first, const float* inputs, Py_ssize_t stride, Py_ssize_t side,
    vec* out, int height, int n_sides,
) noexcept nogil:
    """The net inputs of `height` units from the first, summed in registers."""
    cdef vec[16] sums
    cdef vec[2] values
    cdef const float* weights = layer.weights + first * layer.unit_stride
    cdef vec factor
    cdef Py_ssize_t _i
    cdef int unit, k
    for unit in range(height):
        for k in range(n_sides):
            sums[n_sides * unit + k] = splat(layer.biases[first + unit])
    for _i in range(layer.n_inputs):
        for k in range(n_sides):
            values[k] = (<const vec*>inputs)[k * side]
        for unit in range(height):
            factor = splat(weights[unit * layer.unit_stride])
            for k in range(n_sides):
                sums[n_sides * unit + k] = multiply_add(factor, values[k], sums[n_sides * unit + k])
        inputs, weights = inputs + stride, weights + layer.input_stride
    for unit in range(height):
        for k in range(n_sides):
            out[k * side + first + unit] = sums[n_sides * unit + k]


cdef inline void mix_units(
    Strided layer, Py_ssize_t n_units, const float* inputs, Py_ssize_t stride, Py_ssize_t side,
    vec* out, int n_sides,
) noexcept nogil:
    """Inputs are `stride` floats apart. Sides are `side` vectors apart, there and in `out`."""
    cdef int height = (16 if LANES == 16 else 8) // n_sides  # Only AVX-512 has 32 registers.
    cdef Py_ssize_t unit = 0
    while unit + height <= n_units:
        mix_tile(layer, unit, inputs, stride, side, out, height, n_sides)
        unit += height
    while unit + 4 <= n_units:
        mix_tile(layer, unit, inputs, stride, side, out, 4, n_sides)
        unit += 4
    if unit + 2 <= n_units:
        mix_tile(layer, unit, inputs, stride, side, out, 2, n_sides)
        unit += 2
    if unit < n_units:
        mix_tile(layer, unit, inputs, stride, side, out, 1, n_sides)


cdef inline void draw_order(uint64_t seed, Py_ssize_t n, int32_t* order) noexcept nogil:
    cdef Py_ssize_t i, other
    for i in range(n):
        other = to_index(draw(seed, i) >> 32, i + 1)
        order[i] = order[other]
        order[other] = i
