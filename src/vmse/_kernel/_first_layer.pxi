# The first layer's sums and updates. Part of _core.pyx.
#
# Its inputs are known in advance, so its bias and its own rows are visited only every other step.
# The step in between takes a sum made before the last update, and adds what that update would have
# added: (1 + changes . inputs) * delta. That is exact. Looked-up rows are updated in every step.

from vmse._kernel._layouts cimport MEMBERS, UNITS, Layout, Matrix, copy, inner_product
from vmse._kernel._pairs cimport Pairs, sweep_pairs
from vmse._kernel._sweep cimport UPDATE_THEN_SUM, Operands, Terms, sweep
from vmse._kernel._vec cimport LANES, multiply_add, splat, vec


cdef struct Backlog:
    # The last two examples, with their terms multiplied by the terms' rates.
    const Terms* last
    const Terms* earlier
    bint owes_last  # Nothing has had its update yet. Its delta is still the layer's.
    bint owes_earlier  # The layer's own rows have not had its update.
    vec* earlier_delta
    vec* zeros
    bint has_next_sum
    vec* next_sum  # Of the layer's own rows, for the next inputs.


cdef inline void catch_up(
    Layer* layer, Matrix matrix, Backlog* backlog, const Terms* inputs, const Terms* next_inputs,
    vec* sums, Layout layout,
) noexcept nogil:
    """Brings the layer's own rows up to date, and sums them for both inputs."""
    cdef Pairs pairs
    pairs.changes[0], pairs.changes[1] = backlog.earlier.values, backlog.last.values
    pairs.deltas[0] = backlog.earlier_delta if backlog.owes_earlier else backlog.zeros
    pairs.deltas[1] = layer.delta if backlog.owes_last else backlog.zeros
    pairs.factors[0], pairs.factors[1] = inputs.values, next_inputs.values
    pairs.sums[0], pairs.sums[1] = sums, backlog.next_sum
    pairs.bias = layer.bias
    sweep_pairs(matrix, pairs, layout)
    backlog.owes_earlier, backlog.has_next_sum = False, True


cdef inline void use_next_sum(
    Layer* layer, Matrix matrix, Backlog* backlog, const Terms* inputs, vec* sums, Layout layout
) noexcept nogil:
    cdef const vec* delta = layer.delta if backlog.owes_last else backlog.zeros
    cdef const vec* changes = backlog.last.values
    cdef vec overlap = splat(1) + inner_product(changes, inputs.values, matrix.n_rows, layout)
    cdef Py_ssize_t k
    for k in range(matrix.n_vecs):
        backlog.earlier_delta[k] = delta[k]
        sums[k] = multiply_add(overlap, delta[k], backlog.next_sum[k])
    backlog.owes_earlier, backlog.has_next_sum = backlog.owes_last, False


cdef inline Terms looked_up(const Terms* terms, Py_ssize_t n_own) noexcept nogil:
    return Terms(<vec*>(<float*>terms.values + n_own), terms.offsets + n_own, terms.count - n_own)


cdef inline void sum_first_layer_as(
    const Network* net, Backlog* backlog, const Terms* inputs, const Terms* next_inputs,
    int n_vecs, Layout layout,
) noexcept nogil:
    cdef Layer* layer = net.layers
    cdef Matrix matrix = with_width(layer.matrix, n_vecs)
    cdef vec[64] registers  # For a known width, which spares the sums a trip through memory.
    cdef vec* sums = layer.out if n_vecs in (ANY, 1) else registers
    cdef Terms factors, changes
    if backlog.has_next_sum:
        use_next_sum(layer, matrix, backlog, inputs, sums, layout)
    elif layout == MEMBERS or backlog.owes_last or backlog.owes_earlier:
        catch_up(layer, matrix, backlog, inputs, next_inputs, sums, layout)
    else:
        factors = Terms(inputs.values, NULL, 0)
        sum_inputs(layer, matrix, &factors, sums, layout)
    if layout == UNITS and inputs.count > matrix.n_rows:
        factors, changes = looked_up(inputs, matrix.n_rows), looked_up(backlog.last, matrix.n_rows)
        matrix.n_rows, changes.count = 0, changes.count * backlog.owes_last
        sweep(matrix, Operands(&factors, &changes, layer.delta, sums, sums), UPDATE_THEN_SUM, UNITS)
    backlog.owes_last = False
    if net.n_layers > 1:
        activate_layer(net, layer, sums, matrix.n_vecs, layout)
    elif n_vecs > 1:
        copy(layer.out, registers, n_vecs)


cdef void sum_first_layer(
    const Network* net, Backlog* backlog, const Terms* inputs, const Terms* next_inputs
) noexcept nogil:
    """Sets the layer's activations, or an only layer's net inputs, as if it owed no update."""
    cdef Layer* layer = net.layers
    if net.is_pack:  # It never owes one.
        sum_inputs(layer, layer.matrix, inputs, layer.out, UNITS)
    elif net.team_size > 1:
        sum_first_layer_as(net, backlog, inputs, next_inputs, ANY, MEMBERS)
    elif layer.n_vecs == 32 // LANES:
        sum_first_layer_as(net, backlog, inputs, next_inputs, 32 // LANES, UNITS)
    elif layer.n_vecs == 64 // LANES:
        sum_first_layer_as(net, backlog, inputs, next_inputs, 64 // LANES, UNITS)
    elif layer.n_vecs == 1:
        sum_first_layer_as(net, backlog, inputs, next_inputs, 1, UNITS)
    else:
        sum_first_layer_as(net, backlog, inputs, next_inputs, ANY, UNITS)


cdef void clear_backlog(const Network* net, Backlog* backlog) noexcept nogil:
    """Applies all updates, by a forward pass whose result nobody reads."""
    backlog.has_next_sum = False
    sum_first_layer(net, backlog, backlog.last, backlog.last)
    backlog.has_next_sum = False
