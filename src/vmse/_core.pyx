"""Per-example backprop with the VMSE correction and perturbed inputs.

`_core.pyi` describes the calls. Networks train in teams: one network with units across lanes, or
LANES with members across lanes. A buffer with a value per unit keeps member m's unit k at float
k * team_size + m. A pack is such a team of one-layer members, which all read the same example.
Each part of a step waits on the part before, so two teams take turns at each part, and the core
works on one while another waits.

Each part is a function of its own, which compiles its `_as` twin for each layout and usual size.
In one large function the compiler would keep the inner loops' counters in memory.
"""

from libc.math cimport sqrtf
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from vmse._kernel._dots cimport dot_rows
from vmse._kernel._layouts cimport (
    MEMBERS, PACK, UNITS, Layout, Matrix, add, copy, inner_product, padded_with,
)
from vmse._kernel._links cimport Loss, apply_link, descent
from vmse._kernel._math cimport absolute, clamp
from vmse._kernel._packs cimport only_in, update_pack
from vmse._kernel._random cimport BOOTSTRAP, WEIGHTS, draw, normal, to_index, to_unit, uniform
from vmse._kernel._sweep cimport SUM_THEN_UPDATE, Operands, Terms, sweep
from vmse._kernel._vec cimport (
    LANES, first_lane, if_less, max_lanes, prefetch, splat, uvec, vec, vmax,
)

include "_kernel/_memory.pxi"
include "_kernel/_network.pxi"
include "_kernel/_first_layer.pxi"
include "_kernel/_sparse.pxi"
include "_kernel/_team.pxi"
include "_kernel/_predictor.pxi"
include "_kernel/_passes.pxi"
include "_kernel/_walks.pxi"
include "_kernel/_slopes.pxi"
include "_kernel/_waves.pxi"
include "_kernel/_doubles.pxi"

N_LANES = LANES

cdef enum:
    N_EXAMPLES = 4  # At hand: two whose updates are owed, and two to sum for.
    PREFETCH_DISTANCE = 4
    N_MASK_OFFSETS = 512
    THINNING_MEMORY = 128  # In steps.


cdef struct Learner:
    Network* net
    # The rule's constants; see `Rule`.
    float lam, clip, damping, negligible, category_dropout, unit_dropout, least_step
    Loss loss
    bint adds_noise, needs_clean_pass, has_term_rates, prefetches
    vec* rate  # One vector: each lane's learning rate.
    # A value per output. The VMSE bracket is bracket_base + bracket_slope * e**2.
    vec* bracket_base
    vec* bracket_slope
    vec* sum_e2
    vec* sum_e4
    vec* clean_output
    uvec* rounding_keys
    float thinning, mean_square  # The latter is of the recent steps' sizes.
    uint64_t thinning_seed
    Terms steps  # The outputs that rounding leaves to update.
    # A value per dense input.
    vec* sigma
    uvec* noise_keys
    uvec* dropout_keys  # One for each categorical term.
    # Each step multiplies the first hidden layer by these, read from an offset that the seed draws.
    float* masks
    uint64_t mask_seed
    vec* term_rates  # One for each first-layer term.
    SparseRule sparse
    Example examples[N_EXAMPLES]
    Backlog backlog
    # Each lane's rows for this epoch. A pack has one order, and each row's `Example.lanes`.
    int32_t* orders
    Py_ssize_t order_stride
    uint32_t* row_lanes


cdef inline Example* example_of(Learner* learner, uint32_t step) noexcept nogil:
    return &learner.examples[step % <uint32_t>N_EXAMPLES]


cdef inline void prepare_example_as(
    Learner* learner, Py_ssize_t step, Layout layout
) noexcept nogil:
    cdef Network* net = learner.net
    cdef const float* upcoming
    cdef const int32_t* order = learner.orders + step
    cdef Py_ssize_t lane, j, team_size = LANES if layout == MEMBERS else 1
    cdef Example* example = example_of(learner, step)
    cdef Terms* terms = &example.terms
    cdef vec* values = terms.values
    cdef bint has_lookups = layout == UNITS and net.layers.n_inputs > net.n_dense
    cdef const float* row = net.examples + order[0] * net.width
    load_example(net, order, learner.order_stride, example, layout)
    if learner.needs_clean_pass:
        copy(example.clean_terms.values, values, net.n_dense_vecs)
        if has_lookups:
            look_up_rows(net, row, &example.clean_terms)
    if learner.adds_noise:
        for j in range(net.n_dense_vecs):
            values[j] = values[j] + learner.sigma[j] * normal(learner.noise_keys[j], step)
    if has_lookups:
        look_up_rows(net, row, terms)
        if learner.category_dropout:
            drop_categories(learner, <float*>values + net.first_category_term, step)
    if layout == UNITS and net.entries.n_read:
        if learner.needs_clean_pass:
            look_up_entries(net, order[0], &example.clean_terms)
        prepare_entries(net, &learner.sparse, order, step, example)
    if layout == UNITS or learner.prefetches:
        order += PREFETCH_DISTANCE
        for lane in range(team_size):
            upcoming = net.examples + order[lane * learner.order_stride] * net.width
            for j in range(0, min(net.width + 15, 128), 16):
                prefetch(upcoming + j)


cdef void prepare_example(Learner* learner, Py_ssize_t step) noexcept nogil:
    """Reads a step's example: x becomes x + eta, and some categories drop out."""
    if learner.net.is_pack:
        example_of(learner, step).lanes = learner.row_lanes[learner.orders[step]]
    if learner.net.team_size > 1 and not learner.net.is_pack:
        prepare_example_as(learner, step, MEMBERS)
    else:
        prepare_example_as(learner, step, UNITS)


cdef inline void drop_categories(Learner* learner, float* values, uint32_t step) noexcept nogil:
    cdef vec dropout = splat(learner.category_dropout), kept = splat(1) / (splat(1) - dropout)
    cdef Py_ssize_t j
    for j in range((learner.net.n_categorical + LANES - 1) // LANES):
        (<vec*>values)[j] = if_less(uniform(learner.dropout_keys[j], step), dropout, splat(0), kept)


cdef void drop_units(const Learner* learner, uint32_t step) noexcept nogil:
    cdef const Layer* layer = learner.net.layers
    cdef Py_ssize_t j, offset = draw(learner.mask_seed, step) % <uint64_t>N_MASK_OFFSETS
    cdef const vec* mask = <const vec*>(learner.masks + offset)
    for j in range(layer.n_vecs):
        layer.out[j], layer.slope[j] = layer.out[j] * mask[j], layer.slope[j] * mask[j]


cdef inline Layer with_sizes(const Layer* layer, int n_units, int n_inputs) noexcept nogil:
    """The same output layer. The compiler then knows each size that is not ANY."""
    cdef Layer top = layer[0]
    if n_units != ANY:
        top.n_units, top.n_vecs = n_units, (n_units + LANES - 1) // LANES
        top.matrix.n_rows = n_units
    if n_inputs != ANY:
        top.n_inputs, top.matrix = n_inputs, with_width(top.matrix, n_inputs // LANES)
    return top


cdef inline Layer with_one_unit(const Layer* layer) noexcept nogil:
    """The same, for a team with one output."""
    cdef Layer top = layer[0]
    top.n_units = top.n_vecs = top.matrix.n_rows = 1
    return top


cdef inline void judge_as(
    Learner* learner, uint32_t step, bint is_clean, Layer top, Layout layout
) noexcept nogil:
    cdef Network* net = learner.net
    cdef const vec* inputs = example_of(learner, step).terms.values
    if layout != PACK and net.n_layers > 1:
        inputs = (net.top - 1).out
        dot_rows(top.matrix, inputs, NULL, top.bias, top.out, False, layout)
    apply_link(net.link, top.out, top.n_vecs, top.n_units, layout)
    if is_clean:
        # f(x) is kept as a number, and the next pass overwrites all that its gradient needs.
        copy(learner.clean_output, top.out, top.n_vecs)
    else:
        learner.backlog.owes_last = set_output_delta(learner, step, inputs, top, layout)


cdef void judge(Learner* learner, uint32_t step, bint is_clean) noexcept nogil:
    """Ends a forward pass: sets the outputs and, unless the pass is clean, their delta."""
    cdef const Layer* top = learner.net.top
    if learner.net.is_pack:
        judge_as(learner, step, is_clean, top[0], PACK)
    elif learner.net.team_size > 1 and top.n_units == 1:
        judge_as(learner, step, is_clean, with_one_unit(top), MEMBERS)
    elif learner.net.team_size > 1:
        judge_as(learner, step, is_clean, top[0], MEMBERS)
    elif top.n_units == 1 and top.n_inputs == 32:
        judge_as(learner, step, is_clean, with_sizes(top, 1, 32), UNITS)
    elif top.n_units == 2 and top.n_inputs == 32:
        judge_as(learner, step, is_clean, with_sizes(top, 2, 32), UNITS)
    elif top.n_units == 1:
        judge_as(learner, step, is_clean, with_sizes(top, 1, ANY), UNITS)
    elif top.n_units == 2:
        judge_as(learner, step, is_clean, with_sizes(top, 2, ANY), UNITS)
    else:
        judge_as(learner, step, is_clean, top[0], UNITS)


cdef inline bint set_output_delta(
    Learner* learner, uint32_t index, const vec* inputs, Layer top, Layout layout
) noexcept nogil:
    """The step for each output's net input: the error, the VMSE bracket and the rate.

    Returns whether it is worth taking.
    """
    cdef Network* net = learner.net
    cdef const Example* example = example_of(learner, index)
    cdef vec rate = learner.rate[0], largest = splat(0)
    cdef vec norm, output, f, e, e2, step
    cdef Layout of_inputs = UNITS if layout == PACK else layout
    cdef float size
    cdef Py_ssize_t k
    if learner.damping:
        norm = splat(1) + inner_product(inputs, inputs, top.n_inputs, of_inputs)  # With the bias.
        rate = rate / (splat(1) + splat(learner.damping) * rate * norm)
    for k in range(top.n_vecs):
        f = output = top.out[k]
        if learner.needs_clean_pass:
            f = splat(learner.lam) * f + splat(1 - learner.lam) * learner.clean_output[k]
        e = padded_with(0, target(net, example, k, layout) - f, k, top.n_units, layout)
        if layout == PACK:
            e = only_in(example.lanes, e)
        e2 = e * e
        learner.sum_e2[k] = learner.sum_e2[k] + e2
        learner.sum_e4[k] = learner.sum_e4[k] + e2 * e2
        step = descent(net.link, learner.loss, e, output)
        step = step * (learner.bracket_base[k] + learner.bracket_slope[k] * e2)
        if learner.clip:
            step = clamp(step, -learner.clip, learner.clip)
        largest = vmax(largest, absolute(step))
        if learner.least_step:
            step = rounded(step, learner.least_step, uniform(learner.rounding_keys[k], index))
        top.delta[k] = step * rate
    if layout != UNITS or not (learner.negligible or learner.thinning):
        return True
    size = first_lane(max_lanes(largest, top.n_units))
    if learner.thinning:
        return survives_thinning(learner, index, size, top) & (not size < learner.negligible)
    return not size < learner.negligible


cdef inline bint survives_thinning(
    Learner* learner, uint32_t step, float size, Layer top
) noexcept nogil:
    """A small step is skipped or raised to the threshold, at random, so its mean is unchanged."""
    cdef float threshold = learner.thinning * sqrtf(learner.mean_square)
    cdef float chance = to_unit(draw(learner.thinning_seed, step))
    cdef vec factor = vmax(splat(threshold) / splat(size), splat(1))
    cdef Py_ssize_t k
    learner.mean_square += (size * size - learner.mean_square) / <float>THINNING_MEMORY
    for k in range(top.n_vecs):
        top.delta[k] = top.delta[k] * factor
    return not size <= chance * threshold


cdef inline vec rounded(vec step, float least, vec chance) noexcept nogil:
    """A step below `least` becomes 0 or that size, at random, so that its mean is unchanged."""
    cdef vec size = absolute(step), raised = if_less(step, splat(0), splat(-least), splat(least))
    return if_less(size, splat(least), if_less(chance * splat(least), size, raised, splat(0)), step)


cdef inline void descend_from_top_as(Learner* learner, Layer top, Layout layout) noexcept nogil:
    cdef Layer* below = learner.net.top - 1
    cdef Terms steps = Terms(top.delta, NULL, top.n_units)
    cdef Py_ssize_t k
    cdef float step
    if layout == UNITS and top.n_units > PADDING and learner.least_step:
        steps, top.matrix.n_rows = learner.steps, 0
        steps.count = 0
        for k in range(top.n_units):
            step = (<float*>top.delta)[k]
            (<float*>steps.values)[steps.count] = step
            steps.offsets[steps.count] = k * top.matrix.stride
            steps.count += step != 0
    sweep(top.matrix, Operands(&steps, &steps, below.out, below.slope, below.delta),
          SUM_THEN_UPDATE, layout)
    add(top.bias, top.delta, top.n_vecs)


cdef void descend_from_top(Learner* learner) noexcept nogil:
    """Passes the output layer's delta to the layer below, and updates the output layer."""
    cdef const Layer* top = learner.net.top
    if learner.net.team_size > 1 and top.n_units == 1:
        descend_from_top_as(learner, with_one_unit(top), MEMBERS)
    elif learner.net.team_size > 1:
        descend_from_top_as(learner, top[0], MEMBERS)
    elif top.n_units == 1 and top.n_inputs == 32:
        descend_from_top_as(learner, with_sizes(top, 1, 32), UNITS)
    elif top.n_units == 2 and top.n_inputs == 32:
        descend_from_top_as(learner, with_sizes(top, 2, 32), UNITS)
    else:
        descend_from_top_as(learner, top[0], UNITS)


cdef inline void descend_from_as(Layer* layer, int n_vecs, Layout layout) noexcept nogil:
    cdef Layer* below = layer - 1
    cdef Matrix matrix = with_width(layer.matrix, n_vecs)
    dot_rows(matrix, layer.delta, below.out, below.slope, below.delta, True, layout)
    add(layer.bias, layer.delta, matrix.n_vecs)


cdef void descend_from(const Network* net, Layer* layer) noexcept nogil:
    """The same for a hidden layer."""
    if net.team_size > 1:
        descend_from_as(layer, ANY, MEMBERS)
    elif layer.n_vecs == 2:
        descend_from_as(layer, 2, UNITS)
    elif layer.n_vecs == 4:
        descend_from_as(layer, 4, UNITS)
    elif layer.n_vecs == 1:
        descend_from_as(layer, 1, UNITS)
    else:
        descend_from_as(layer, ANY, UNITS)


cdef void descend_in_pack(Learner* learner, uint32_t step) noexcept nogil:
    cdef const Layer* top = learner.net.top
    update_pack(top.matrix, example_of(learner, step).terms, learner.term_rates, top.delta)
    add(top.bias, top.delta, top.n_vecs)


cdef inline void add_to_backlog(Learner* learner, uint32_t step) noexcept nogil:
    cdef Terms* terms = &example_of(learner, step).terms
    cdef vec* values = terms.values
    cdef const vec* rates = learner.term_rates
    cdef Py_ssize_t j
    if learner.backlog.owes_last and learner.has_term_rates:
        for j in range(learner.net.layers.n_input_vecs):
            values[j] = values[j] * rates[j]
        if learner.net.entries.n_read:
            apply_entry_rates(learner.net, &learner.sparse, example_of(learner, step))
    learner.backlog.earlier, learner.backlog.last = learner.backlog.last, terms


cdef inline void forward(
    Learner** learners, Py_ssize_t n_teams, Py_ssize_t step, bint is_clean
) noexcept nogil:
    cdef Py_ssize_t depth, team
    cdef Learner* learner
    cdef Example* example
    for team in range(n_teams):
        learner = learners[team]
        example = example_of(learner, step)
        sum_first_layer(
            learner.net, &learner.backlog,
            &example.clean_terms if is_clean else &example.terms,
            &example.terms if is_clean else &example_of(learner, step + 1).terms,
        )
        if learner.unit_dropout and not is_clean:
            drop_units(learner, step)
    for depth in range(1, learners[0].net.n_layers - 1):
        for team in range(n_teams):
            ascend_to(learners[team].net, learners[team].net.layers + depth)
    for team in range(n_teams):
        judge(learners[team], step, is_clean)


cdef inline void backward(Learner** learners, Py_ssize_t n_teams) noexcept nogil:
    """Passes the outputs' delta down the layers, and updates all but the first on the way."""
    cdef Py_ssize_t n_hidden = learners[0].net.n_layers - 1, depth, team
    for team in range(n_teams if n_hidden else 0):
        if learners[team].backlog.owes_last:
            descend_from_top(learners[team])
    for depth in range(n_hidden - 1, 0, -1):
        for team in range(n_teams):
            if learners[team].backlog.owes_last:
                descend_from(learners[team].net, learners[team].net.layers + depth)


cdef void learn_stretch(
    Learner** learners, Py_ssize_t n_teams, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t step, team
    for step in range(2 if start == 0 else 0):
        for team in range(n_teams):
            prepare_example(learners[team], step)
    for step in range(start, stop):
        if learners[0].needs_clean_pass:
            forward(learners, n_teams, step, True)
        forward(learners, n_teams, step, False)
        # Here the core would idle, waiting for the outputs, so later examples load for free.
        for team in range(n_teams):
            prepare_example(learners[team], step + 2)
        backward(learners, n_teams)
        for team in range(n_teams):
            if learners[team].net.is_pack:
                descend_in_pack(learners[team], step)
            else:
                add_to_backlog(learners[team], step)


include "_kernel/_epochs.pxi"


def draw_seeds(uint64_t seed, uint64_t[::1] out):
    cdef Py_ssize_t i
    for i in range(out.shape[0]):
        out[i] = draw(seed, i)


def draw_weights(const uint64_t[::1] seeds, const float[::1] limits, float[:, ::1] out):
    cdef Py_ssize_t member, i
    cdef uint64_t seed
    require(out.shape[0] == seeds.shape[0] and out.shape[1] == limits.shape[0], "out")
    with nogil:
        for member in range(seeds.shape[0]):
            seed = draw(seeds[member], WEIGHTS)
            for i in range(limits.shape[0]):
                if limits[i]:
                    out[member, i] = limits[i] * (2 * to_unit(draw(seed, i)) - 1)


def draw_bootstraps(const uint64_t[::1] seeds, uint8_t[:, ::1] counts):
    cdef Py_ssize_t member, i, n_rows = counts.shape[1]
    cdef uint64_t seed
    require(counts.shape[0] == seeds.shape[0], "counts")
    with nogil:
        for member in range(seeds.shape[0]):
            seed = draw(seeds[member], BOOTSTRAP)
            for i in range(n_rows):
                counts[member, to_index(draw(seed, i) >> 32, n_rows)] += 1
