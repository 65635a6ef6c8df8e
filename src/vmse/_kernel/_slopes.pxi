# The derivatives of networks' outputs along directions in their dense inputs. Part of _core.pyx.

from libc.stdint cimport int32_t, uint32_t

from vmse._kernel._dots cimport Four, fold_four, fold_quads
from vmse._kernel._links cimport EXP_LINK, LOGISTIC_LINK, SOFTMAX_LINK, Link
from vmse._kernel._panels cimport Batch, Panels, dense_batch, multiply
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, get_float_mode, multiply_add, set_float_mode, splat, sum_lanes, vec,
)

cdef enum:
    # Members take turns on this many floats of inputs and sums, over which their knots load once.
    SLOPE_FLOATS = 196_608
    WAITING_PRODUCTS = 64
    MOST_HELD = 4  # Outputs whose derivatives stay in registers.


cdef struct Move:
    # A row's direction: gain * (upper - lower) + other_gain * other, from places in a panel.
    uint32_t upper, lower, other
    float gain, other_gain


cdef struct Heading:
    const float* panels  # Of one member's first layer.
    const Move* moves
    Py_ssize_t panel_size, n_directions


@cython.final
cdef class LinearLayers(Memory):
    """The layers above the first without their biases, or those layers' transposes."""

    cdef Panels* layers
    cdef float* weights
    cdef Py_ssize_t member_size

    def __init__(self, Predictor net, blocks, const float[:, ::1] weights, bint are_transposed):
        cdef Py_ssize_t member, depth, j, start
        cdef Panels* layer
        cdef vec* panel
        self.layers = <Panels*>self.take(net.n_layers * sizeof(Panels) // sizeof(float))
        for depth in range(1, net.n_layers):
            layer = self.layers + depth
            layer.n_inputs, layer.n_units = net.layers[depth].n_inputs, net.layers[depth].n_units
            if are_transposed:
                layer.n_inputs, layer.n_units = layer.n_units, layer.n_inputs
            layer.n_vecs = round_up(layer.n_units, LANES) // LANES
            layer.start, layer.panel_size = self.member_size, (1 + layer.n_inputs) * 2 * LANES
            self.member_size += (layer.n_vecs + 1) // 2 * layer.panel_size
        self.weights = self.take(net.n_members * self.member_size)
        for depth in range(1, net.n_layers):
            layer, start = self.layers + depth, blocks[2 * depth][0]
            for member in range(net.n_members):
                for j in range(layer.n_vecs):
                    panel = self.rows(member, depth, j)
                    # The output layer is stored transposed.
                    if are_transposed == (depth == net.n_layers - 1):
                        copy_rows(layer, &weights[member, start + j * LANES], layer.n_inputs, panel)
                    else:
                        copy_transposed(layer, &weights[member, start], j * LANES, panel)

    cdef inline vec* rows(self, Py_ssize_t member, Py_ssize_t depth, Py_ssize_t j) noexcept nogil:
        """Vector j of each row of weights, two vectors apart."""
        cdef const float* weights = self.weights + member * self.member_size
        return <vec*>first_rows(weights, self.layers + depth, j) + 2

    cdef void apply(
        self, Py_ssize_t member, Py_ssize_t depth, const vec* inputs, Py_ssize_t n_rows, vec* out
    ) noexcept nogil:
        cdef const Panels* layer = self.layers + depth
        cdef Batch batch = dense_batch(inputs, n_rows, round_up(layer.n_inputs, LANES) // LANES)
        multiply(self.weights + member * self.member_size, layer, &batch, 0, layer.n_vecs, out)


@cython.final
cdef class Differentiator(Memory):
    """Calls change nothing, so threads can share it."""

    cdef Predictor net
    cdef LinearLayers upwards, downwards
    cdef tuple each_input

    def __init__(self, Predictor net, architecture, const float[:, ::1] weights):
        require(weights.shape[0] == net.n_members, "weights")
        require(weights.shape[1] == architecture.n_stored, "weights")
        self.net = net
        self.upwards = LinearLayers(net, architecture.blocks, weights, False)
        self.downwards = LinearLayers(net, architecture.blocks, weights, True)
        self.each_input = (
            np.arange(net.n_dense, dtype=np.int32).repeat(2).reshape(-1, 2),
            np.tile(np.float32([1, 0]), (1, net.n_dense, 1)),
        )

    def add_slopes(
        self, examples, const int32_t[::1] rows, double share, double[:, ::1] out,
        double[:, :, ::1] slopes,
    ):
        cdef Py_ssize_t n_dense = self.net.n_dense, n_outputs = self.net.n_outputs, start, i
        cdef const float[:, ::1] values = readable(examples, n_dense + self.net.n_categorical)
        cdef const int32_t[:, ::1] places
        cdef const float[:, :, ::1] gains
        places, gains = getattr(examples, "directions", self.each_input)
        cdef Py_ssize_t n_examples = examples.n_rows, n_rows = rows.shape[0], n = places.shape[0]
        for i in range(n_rows):
            if not 0 <= rows[i] < n_examples:
                require(False, "rows")
        require(places.shape[1] == gains.shape[2] == 2 and gains.shape[1] == n, "directions")
        require(gains.shape[0] == 1 or gains.shape[0] == n_examples, "directions")
        for i in range(n):
            if not (0 <= places[i, 0] < n_dense and 0 <= places[i, 1] < n_dense):
                require(False, "directions")
        require(out.shape[0] == n_rows and out.shape[1] == n_outputs, "out")
        require(slopes.shape[0] == n_rows and slopes.shape[1] == n_outputs, "slopes")
        require(slopes.shape[2] == n, "slopes")
        cdef SlopePass work = SlopePass(self, n_rows, n)
        if n:
            work.places, work.gains = &places[0, 0], &gains[0, 0, 0]
            work.gain_stride = 2 * n if gains.shape[0] > 1 else 0
        cdef unsigned int float_mode = get_float_mode()
        with nogil:
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            for start from 0 <= start < n_rows by work.block_rows:
                work.rows, work.n_rows = &rows[start], min(n_rows - start, work.block_rows)
                for i in range(work.n_rows):
                    work.read_row(&values[work.rows[i], 0], i)
                work.run(share, &out[start, 0], &slopes[start, 0, 0] if n else NULL)
            set_float_mode(float_mode)


@cython.final
cdef class SlopePass(Pass):
    """Takes rows forward once. Then it carries either each direction up, or each output down.

    A direction moves two inputs. Its *tangent*, its change of the first layer, serves all outputs.
    """

    cdef LinearLayers linear
    cdef bint goes_up
    cdef Py_ssize_t n_directions, n_carried, row_vecs, row_floats, block_rows, stack_rows, n_rows
    cdef const int32_t* rows  # The block's, among the examples.
    cdef const int32_t* places  # (directions, 2)
    cdef const float* gains  # (examples, directions, 2)
    cdef Py_ssize_t gain_stride
    cdef vec* inputs  # As `read_row` leaves them.
    cdef float* outputs  # (rows of a batch, outputs)
    cdef vec* stacks[2]  # (rows, carried, vectors of units), for even and odd depths.
    cdef Move* moves  # (rows, directions)
    cdef vec* spare
    # Sums over the members. Up: (rows, directions, vectors of outputs). Down: (rows, carried,
    # directions).
    cdef float* totals

    def __init__(self, Differentiator parent, Py_ssize_t n_rows, Py_ssize_t n_directions):
        cdef Predictor net = parent.net
        cdef Py_ssize_t widest = 0, output_vecs = net.layers[net.n_layers - 1].n_vecs, depth
        for depth in range(net.n_layers):
            widest = max(widest, net.layers[depth].n_vecs)
        self.prepare(net, min(n_rows, BATCH_ROWS))
        # The last class gains what the others lose.
        self.n_directions, self.n_carried = n_directions, net.n_outputs - (net.link == SOFTMAX_LINK)
        self.goes_up = n_directions < self.n_carried or net.n_layers == 1
        self.linear, self.row_floats = parent.downwards, self.n_carried * n_directions
        if self.goes_up:
            self.linear, self.n_carried = parent.upwards, n_directions
            self.row_floats = n_directions * output_vecs * LANES
        self.row_vecs = net.first_batch(NULL, 0).stride // LANES
        self.block_rows = SLOPE_FLOATS // (self.row_floats + self.row_vecs * LANES) + 1
        self.block_rows = max(min(round_up(self.block_rows, BATCH_ROWS), n_rows), 1)
        # Whole tiles of rows, which stay in L1 with all that they carry.
        self.stack_rows = 8 * (6 // max(self.n_carried, 1)) or 1 + 31 // self.n_carried
        self.stack_rows = min(self.stack_rows, self.block_rows)
        self.inputs = <vec*>self.take(self.block_rows * self.row_vecs * LANES)
        self.outputs = self.take(min(n_rows, BATCH_ROWS) * net.n_outputs + LANES)
        for depth in range(2):
            self.stacks[depth] = <vec*>self.take(self.stack_rows * self.n_carried * widest * LANES)
        self.moves = <Move*>self.take(self.block_rows * n_directions * sizeof(Move) // 4)
        self.spare = <vec*>self.take(
            (WAITING_PRODUCTS + MOST_HELD * n_directions + output_vecs + LANES) * LANES
        )
        self.totals = self.take(self.block_rows * self.row_floats + LANES)

    cdef void read_row(self, const float* example, Py_ssize_t row) noexcept nogil:
        """Of a direction's two inputs, only the first may have hats."""
        cdef Batch batch = self.net.first_batch(self.inputs + row * self.row_vecs, 1)
        cdef const float* gains = self.gains + self.rows[row] * self.gain_stride
        cdef Move* moves = self.moves + row * self.n_directions
        cdef uint32_t size = 2 * LANES, one, other
        cdef Py_ssize_t i
        self.net.read_row(example, self.inputs + row * self.row_vecs)
        for i in range(self.n_directions):
            one, other = self.places[2 * i], (1 + self.places[2 * i + 1]) * size
            if one < batch.n_ranks:
                moves[i] = Move(batch.knots[one] + size, batch.knots[one], other,
                                gains[0] * self.net.n_cells[one], gains[1])
            else:
                moves[i] = Move((1 + one) * size, other, other, gains[0], gains[0] + gains[1])
            gains += 2

    cdef inline Heading heading(self, Py_ssize_t member, Py_ssize_t row) noexcept nogil:
        return Heading(self.net.member(member), self.moves + row * self.n_directions,
                       self.net.layers.panel_size, self.n_directions)

    cdef void run(self, double share, double* out, double* slopes) noexcept nogil:
        cdef Py_ssize_t n_outputs = self.net.n_outputs, member, start, first, count, i
        cdef Batch batch
        for i in range(self.n_rows * self.row_floats):
            self.totals[i] = 0
        for member in range(self.net.n_members):
            if self.n_rows * self.net.n_ranks > self.net.first_category:
                self.net.prefetch_knots(member)
            for start from 0 <= start < self.n_rows by BATCH_ROWS:
                batch = self.net.first_batch(
                    self.inputs + start * self.row_vecs, min(self.n_rows - start, BATCH_ROWS)
                )
                self.forward(member, &batch, self.outputs)
                for i in range(batch.n_rows * n_outputs):
                    out[start * n_outputs + i] += share * self.outputs[i]
                if not self.row_floats:
                    continue
                for first from 0 <= first < batch.n_rows by self.stack_rows:
                    count = min(batch.n_rows - first, self.stack_rows)
                    if self.goes_up:
                        self.carry_up(member, start, first, count)
                    else:
                        self.carry_down(member, start, first, count)
        for i in range(self.n_rows):
            self.add_totals(self.totals + i * self.row_floats, share,
                            slopes + i * n_outputs * self.n_directions)

    cdef void add_totals(self, const float* totals, double share, double* slopes) noexcept nogil:
        cdef Py_ssize_t n = self.n_directions, n_outputs = self.net.n_outputs, k, i
        cdef Py_ssize_t stride = round_up(n_outputs, LANES)
        if self.goes_up:
            for k in range(n_outputs):
                for i in range(n):
                    slopes[k * n + i] += share * totals[i * stride + k]
            return
        for i in range(self.n_carried * n):
            slopes[i] += share * totals[i]
        for k in range(self.n_carried if self.n_carried < n_outputs else 0):
            for i in range(n):
                slopes[self.n_carried * n + i] -= share * totals[k * n + i]

    cdef void pass_activations(
        self, Py_ssize_t depth, Py_ssize_t first, Py_ssize_t count, vec* stack
    ) noexcept nogil:
        cdef Py_ssize_t n_vecs = self.net.layers[depth].n_vecs
        cdef const vec* slopes = self.slopes[depth] + first * n_vecs
        if n_vecs == 2:
            scale_stack(stack, slopes, count, self.n_carried, 2)
        else:
            scale_stack(stack, slopes, count, self.n_carried, n_vecs)

    cdef void carry_up(
        self, Py_ssize_t member, Py_ssize_t start, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        """For `count` rows from `first` in the batch, which is at `start` in the block."""
        cdef Py_ssize_t n = self.n_directions, n_vecs = self.net.layers.n_vecs, row, depth, i, k
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs
        cdef Heading heading
        for row in range(count):
            heading = self.heading(member, start + first + row)
            for i in range(n):
                for k in range(n_vecs):
                    self.stacks[0][(row * n + i) * n_vecs + k] = tangent(heading, i, k)
        for depth in range(top):
            self.pass_activations(depth, first, count, self.stacks[depth % 2])
            self.linear.apply(member, depth + 1, self.stacks[depth % 2], count * n,
                              self.stacks[1 - depth % 2])
        n_vecs = self.net.layers[top].n_vecs
        for row in range(count):
            for k in range(n_outputs):
                (<float*>self.spare)[k] = link_slope(
                    self.net.link, self.outputs[(first + row) * n_outputs + k]
                )
            add_linked(self.net.link, self.spare, self.stacks[top % 2] + row * n * n_vecs, n,
                       n_outputs, <vec*>(self.totals + (start + first + row) * self.row_floats))

    cdef void carry_down(
        self, Py_ssize_t member, Py_ssize_t start, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t top = self.net.n_layers - 1, n_outputs = self.net.n_outputs, depth, j
        cdef Py_ssize_t n_vecs = self.net.layers[top - 1].n_vecs
        for j in range(n_vecs):
            seed_outputs(self.net.link, self.outputs + first * n_outputs, count, n_outputs,
                         self.linear.rows(member, top, j),
                         self.slopes[top - 1] + first * n_vecs + j,
                         self.stacks[(top - 1) % 2] + j, n_vecs)
        for depth in range(top - 1, 0, -1):
            self.linear.apply(member, depth, self.stacks[depth % 2], count * self.n_carried,
                              self.stacks[1 - depth % 2])
            self.pass_activations(depth - 1, first, count, self.stacks[1 - depth % 2])
        self.add_products(member, start + first, count)

    cdef void add_products(
        self, Py_ssize_t member, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        """Of each output's derivatives in the first layer with each tangent."""
        cdef Py_ssize_t n_vecs = self.net.layers.n_vecs, n_waiting = 0, n_held, n_done, row, k, i
        cdef float* totals = self.totals + first * self.row_floats
        cdef const vec* pulls = self.stacks[0]
        cdef vec* products = self.spare  # Each is yet to be summed over its lanes.
        for row in range(first, first + count):
            for k from 0 <= k < self.n_carried by MOST_HELD:
                n_held = min(self.n_carried - k, MOST_HELD)
                multiply_tangents(self.heading(member, row), pulls, n_held, n_vecs,
                                  products + n_waiting)
                pulls, n_waiting = pulls + n_held * n_vecs, n_waiting + n_held * self.n_directions
                if n_waiting >= WAITING_PRODUCTS:
                    n_done = n_waiting // LANES * LANES
                    add_lane_sums(products, n_done, totals)
                    totals, n_waiting = totals + n_done, n_waiting - n_done
                    for i in range(n_waiting):
                        products[i] = products[n_done + i]
        for i in range(n_waiting, round_up(n_waiting, LANES)):
            products[i] = splat(0)
        add_lane_sums(products, n_waiting, totals)


cdef inline vec tangent(Heading heading, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Vector j of direction i's."""
    cdef const float* rows = heading.panels + j // 2 * heading.panel_size + j % 2 * LANES
    cdef const Move* move = heading.moves + i
    cdef vec step = (<const vec*>(rows + move.upper))[0] - (<const vec*>(rows + move.lower))[0]
    cdef vec other = splat(move.other_gain) * (<const vec*>(rows + move.other))[0]
    return multiply_add(splat(move.gain), step, other)


cdef inline void multiply_tangents_as(
    Heading heading, const vec* pulls, int n_held, Py_ssize_t n_vecs, vec* out
) noexcept nogil:
    cdef vec[MOST_HELD] sums
    cdef vec[MOST_HELD * 2] held
    cdef vec own
    cdef Py_ssize_t i, j
    cdef int k
    for k in range(n_held):
        held[2 * k], held[2 * k + 1] = pulls[k * n_vecs], pulls[k * n_vecs + (n_vecs > 1)]
    for i in range(heading.n_directions):
        own = tangent(heading, i, 0)
        for k in range(n_held):
            sums[k] = held[2 * k] * own
        for j in range(1, n_vecs):
            own = tangent(heading, i, j)
            for k in range(n_held):
                sums[k] = multiply_add(
                    held[2 * k + 1] if j == 1 else pulls[k * n_vecs + j], own, sums[k]
                )
        for k in range(n_held):
            out[k * heading.n_directions + i] = sums[k]


cdef inline void multiply_tangents_of(
    Heading heading, const vec* pulls, int n_held, Py_ssize_t n_vecs, vec* out
) noexcept nogil:
    if n_vecs == 1:
        multiply_tangents_as(heading, pulls, n_held, 1, out)
    elif n_vecs == 2:
        multiply_tangents_as(heading, pulls, n_held, 2, out)
    else:
        multiply_tangents_as(heading, pulls, n_held, n_vecs, out)


cdef inline void multiply_tangents(
    Heading heading, const vec* pulls, Py_ssize_t n_held, Py_ssize_t n_vecs, vec* out
) noexcept nogil:
    """`out` is (held, directions), lane by lane. Each branch compiles the loops for one shape."""
    if n_held == 1:
        multiply_tangents_of(heading, pulls, 1, n_vecs, out)
    elif n_held == 2:
        multiply_tangents_of(heading, pulls, 2, n_vecs, out)
    elif n_held == 3:
        multiply_tangents_of(heading, pulls, 3, n_vecs, out)
    else:
        multiply_tangents_of(heading, pulls, MOST_HELD, n_vecs, out)


cdef inline void scale_stack(
    vec* stack, const vec* factors, Py_ssize_t n_rows, Py_ssize_t n_carried, Py_ssize_t n_vecs
) noexcept nogil:
    cdef Py_ssize_t _row, _k, j
    for _row in range(n_rows):
        for _k in range(n_carried):
            for j in range(n_vecs):
                stack[j] = stack[j] * factors[j]
            stack += n_vecs
        factors += n_vecs


cdef inline vec fold_run(const vec* vectors) noexcept nogil:
    return fold_four(Four(vectors[0], vectors[1], vectors[2], vectors[3]))


cdef void add_lane_sums(const vec* vectors, Py_ssize_t n, float* totals) noexcept nogil:
    """For n vectors, or a few more to make a whole vector of sums."""
    cdef Py_ssize_t i
    cdef vec sums, high
    for i from 0 <= i < n by LANES:
        sums = fold_run(vectors + i) if LANES > 1 else vectors[i]
        if LANES > 4:
            sums = fold_quads(sums, fold_run(vectors + i + 4))
        if LANES > 8:
            high = fold_quads(fold_run(vectors + i + 8), fold_run(vectors + i + 12))
            sums = fold_quads(sums, high)
        (<vec*>(totals + i))[0] += sums


cdef inline float link_slope(Link link, float output) noexcept nogil:
    """In the output's own net input. For a softmax, before the others make room."""
    if link == LOGISTIC_LINK:
        return output * (1 - output)
    return output if link == EXP_LINK or link == SOFTMAX_LINK else 1


cdef inline void add_linked(
    Link link, const vec* slopes, const vec* rises, Py_ssize_t n, Py_ssize_t n_outputs, vec* totals
) noexcept nogil:
    """Adds what n rises in the output layer's net inputs do to the outputs."""
    cdef Py_ssize_t n_vecs = (n_outputs + LANES - 1) // LANES, i, j
    cdef vec mean = splat(0)
    for i from 0 <= i < n * n_vecs by n_vecs:
        if link == SOFTMAX_LINK:
            mean = splat(0)
            for j in range(n_vecs):
                mean = multiply_add(slopes[j], rises[i + j], mean)
            mean = sum_lanes(mean, n_outputs)
        for j in range(n_vecs):
            totals[i + j] = multiply_add(slopes[j], rises[i + j] - mean, totals[i + j])


cdef void seed_outputs(
    Link link, const float* outputs, Py_ssize_t n_rows, Py_ssize_t n_outputs, const vec* weights,
    const vec* slopes, vec* out, Py_ssize_t stride,
) noexcept nogil:
    """Each carried output's derivative in one vector of the last hidden layer's net inputs."""
    cdef Py_ssize_t row, k
    if link != SOFTMAX_LINK:
        for row in range(n_rows):
            for k in range(n_outputs):
                out[(row * n_outputs + k) * stride] = (
                    splat(link_slope(link, outputs[row * n_outputs + k])) * weights[2 * k]
                ) * slopes[row * stride]
    elif n_outputs == 2:
        seed_classes(outputs, n_rows, 2, weights, slopes, out, stride)
    elif n_outputs == 3:
        seed_classes(outputs, n_rows, 3, weights, slopes, out, stride)
    elif n_outputs == 4:
        seed_classes(outputs, n_rows, 4, weights, slopes, out, stride)
    else:
        seed_classes(outputs, n_rows, n_outputs, weights, slopes, out, stride)


cdef inline void seed_classes(
    const float* outputs, Py_ssize_t n_rows, Py_ssize_t n_classes, const vec* weights,
    const vec* slopes, vec* out, Py_ssize_t stride,
) noexcept nogil:
    """From sums over the classes after each and before it. 1 - its own would lose a small class."""
    cdef Py_ssize_t row, k
    cdef vec others, mix, share, own
    for row in range(n_rows):
        others = mix = splat(0)
        for k in range(n_classes - 1, 0, -1):
            share = splat(outputs[k])
            others, mix = others + share, multiply_add(share, weights[2 * k], mix)
            out[(k - 1) * stride] = multiply_add(others, weights[2 * k - 2], -mix)
        others = mix = splat(0)
        for k in range(n_classes - 1):
            share, own = splat(outputs[k]), out[k * stride] - mix
            own = multiply_add(others, weights[2 * k], own)
            out[k * stride] = own * share * slopes[row * stride]
            others, mix = others + share, multiply_add(share, weights[2 * k], mix)
        outputs, out = outputs + n_classes, out + (n_classes - 1) * stride
