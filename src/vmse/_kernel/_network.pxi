# A team of networks in training, and the parts of its forward pass. Part of _core.pyx.

from libc.stdint cimport int32_t, uint32_t

from vmse._kernel._activations cimport Activation, activate_from
from vmse._kernel._entries cimport Entries
from vmse._kernel._layouts cimport (
    MEMBERS, PACK, UNITS, Layout, Matrix, factor_at, load_columns, padded_with, unit_numbers,
)
from vmse._kernel._links cimport Link, label_as_target
from vmse._kernel._lookups cimport category_rows, rank_as_share
from vmse._kernel._sweep cimport SUM, Operands, Terms, sweep
from vmse._kernel._vec cimport (
    LANES, splat, splat_bits, to_float, to_integer, uvec, vec, vmin,
)

cdef enum:
    # Small layers spend more on their loops than in them, so the usual sizes are compiled apart.
    # This stands for a size that is known only at run time.
    ANY = 0


cdef struct Layer:
    # The output layer's rows are its units if there is a layer below, since it seldom has enough
    # units to fill a vector. Otherwise rows are inputs.
    Matrix matrix
    vec* bias
    Py_ssize_t matrix_start, bias_start  # In floats from the team's first weight.
    Py_ssize_t n_inputs, n_input_vecs, n_units, n_vecs
    vec* out
    vec* slope  # The activation's derivative.
    vec* delta


cdef struct Hats:
    # A vector of one level's hats. Level l cuts a rank into 2**l cells, with a triangle on each.
    uvec first_offsets  # Of each rank's first cell.
    Py_ssize_t first_rank, first_term
    float n_cells


cdef struct Example:
    # The first layer's inputs: dense inputs, hats level by level, categories, and sparse entries.
    Terms terms
    Terms clean_terms  # Unperturbed, if the rule needs them.
    vec* entry_rates
    const vec* targets
    uint32_t lanes  # In a pack, a bit for each member that learns from it.


cdef struct Network:
    Layer* layers
    Layer* top
    Py_ssize_t n_layers, team_size
    bint is_pack
    Activation activation
    Link link
    # A row is `width` floats: dense inputs, category codes, then targets or a class label.
    const float* examples
    Py_ssize_t width, n_dense, n_dense_vecs, n_categorical, n_category_rows
    bint has_label
    Hats* hats
    Py_ssize_t n_hat_vecs, n_rank_vecs, first_category_term, first_category_row, first_sparse_row
    Entries entries
    vec* shares  # Scratch, for the ranks.


cdef inline void load_example(
    const Network* net, const int32_t* rows, Py_ssize_t rows_apart, Example* example, Layout layout
) noexcept nogil:
    """Reads the dense inputs and finds the targets, of a row for each member."""
    cdef vec* values = example.terms.values
    cdef const float* row = net.examples + rows[0] * net.width
    cdef Py_ssize_t j
    if layout == MEMBERS:
        load_columns(net.examples, net.width, rows, rows_apart, values)
        example.targets = values + net.n_dense
        return
    for j in range(net.n_dense_vecs):
        values[j] = (<const vec*>row)[j]
    example.targets = <const vec*>(row + net.n_dense + net.n_categorical)


cdef inline vec target(
    const Network* net, const Example* example, Py_ssize_t k, Layout layout
) noexcept nogil:
    """Vector k of the example's targets."""
    if not net.has_label:
        return factor_at(example.targets, k, PACK) if layout == PACK else example.targets[k]
    return label_as_target(factor_at(example.targets, 0, layout), unit_numbers(k, layout))


cdef inline void look_up_rows(const Network* net, const float* row, Terms* terms) noexcept nogil:
    """Appends the hats and the categories to the dense terms, each with its weight row.

    A part's last vector spills over into the next part, which then overwrites it.
    """
    cdef float* values = <float*>terms.values
    cdef uint32_t* offsets = terms.offsets
    cdef vec* shares = net.shares
    cdef const Hats* hats = net.hats
    cdef const Hats* last = hats + net.n_hat_vecs
    cdef uvec stride = splat_bits(net.layers.matrix.stride), cell
    cdef Py_ssize_t j, first_term = net.first_category_term
    cdef vec place
    for j in range(net.n_rank_vecs):
        shares[j] = rank_as_share(terms.values[j])
    while hats < last:
        place = (<vec*>(<float*>shares + hats.first_rank))[0] * splat(hats.n_cells)
        cell, j = to_integer(place), hats.first_term
        place = place - to_float(cell)
        (<uvec*>(offsets + j))[0] = hats.first_offsets + cell * stride
        (<vec*>(values + j))[0] = splat(2) * vmin(place, splat(1) - place)
        hats += 1
    for j from 0 <= j < net.n_categorical by LANES:
        (<uvec*>(offsets + first_term + j))[0] = stride * category_rows(
            (<const vec*>(row + net.n_dense + j))[0], net.first_category_row, net.n_category_rows
        )
        (<vec*>(values + first_term + j))[0] = splat(1)


cdef inline Matrix with_width(Matrix m, int n_vecs) noexcept nogil:
    """The same matrix. Unless `n_vecs` is ANY, the compiler then knows its width."""
    if n_vecs != ANY:
        m.n_vecs, m.stride = n_vecs, round_up(n_vecs * LANES, PADDING)
    return m


cdef inline void sum_inputs(
    const Layer* layer, Matrix matrix, const Terms* inputs, vec* sums, Layout layout
) noexcept nogil:
    """The net inputs of a layer whose rows are inputs."""
    sweep(matrix, Operands(inputs, inputs, NULL, layer.bias, sums), SUM, layout)


cdef inline void activate_layer(
    const Network* net, Layer* layer, const vec* sums, Py_ssize_t n_vecs, Layout layout
) noexcept nogil:
    cdef vec* out = layer.out
    activate_from(net.activation, sums, out, layer.slope, n_vecs, True)
    if layout == UNITS and <size_t>layer.n_units % LANES:
        # Padding lanes must stay silent, or they would learn to act as extra units.
        out[n_vecs - 1] = padded_with(0, out[n_vecs - 1], n_vecs - 1, layer.n_units, UNITS)


cdef inline void ascend_to_as(
    const Network* net, Layer* layer, int n_rows, int n_vecs, Layout layout
) noexcept nogil:
    cdef Matrix matrix = with_width(layer.matrix, n_vecs)
    cdef Terms inputs = Terms((layer - 1).out, NULL, 0)
    cdef vec[32] registers  # For a known width, which spares the sums a trip through memory.
    cdef vec* sums = layer.out if n_vecs == ANY else registers
    if n_rows != ANY:
        matrix.n_rows = n_rows
    sum_inputs(layer, matrix, &inputs, sums, layout)
    activate_layer(net, layer, sums, matrix.n_vecs, layout)


cdef void ascend_to(const Network* net, Layer* layer) noexcept nogil:
    """Sets the activations of a hidden layer above the first."""
    if net.team_size > 1:
        ascend_to_as(net, layer, ANY, ANY, MEMBERS)
    elif layer.n_vecs == 32 // LANES and layer.n_inputs == 32:
        ascend_to_as(net, layer, 32, 32 // LANES, UNITS)
    elif layer.n_vecs == 2:
        ascend_to_as(net, layer, ANY, 2, UNITS)
    elif layer.n_vecs == 4:
        ascend_to_as(net, layer, ANY, 4, UNITS)
    else:
        ascend_to_as(net, layer, ANY, ANY, UNITS)
