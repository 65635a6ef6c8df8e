# A team of networks in memory, and its forward pass. Part of _core.pyx.

from vmse._kernel._activations cimport Activation, activate
from vmse._kernel._layers cimport Matrix, combine_rows, load_columns, widest_block
from vmse._kernel._links cimport Link, apply_link, label_as_target
from vmse._kernel._vec cimport SCRATCH_BLOCK, splat_bits, to_float, to_integer, vmin

cdef enum:
    MAX_HAT_LEVELS = 16


cdef struct Layer:
    Matrix matrix
    vec* bias
    Py_ssize_t matrix_start, bias_start  # In floats from the team's first weight.
    Py_ssize_t n_inputs, n_input_vecs, n_units, n_vecs
    # The output layer is stored transposed, since it seldom has enough units to fill a vector.
    bint rows_are_outputs
    vec* inputs
    vec* out
    vec* slope  # The activation's derivative.
    vec* delta


cdef struct Network:
    Layer* layers
    Py_ssize_t n_layers, team_size
    Activation activation
    Link link
    vec* unit_numbers  # k at each place that holds a unit k.
    # An example is `width` floats: dense inputs, category codes, then targets or a class label.
    const float* examples
    const float* example
    const float* next_example
    Py_ssize_t width, n_dense, n_dense_vecs, n_categorical, n_category_rows
    bint has_label
    # The first layer's inputs: dense inputs, then hats level by level, then categories.
    vec* terms
    vec* spare_terms  # The last example's until its update is applied, and then the next one's.
    vec* category_values  # 1, unless perturbed.
    bint has_lookups
    Py_ssize_t n_hat_levels
    Py_ssize_t hat_columns[MAX_HAT_LEVELS]


cdef inline void load_example(
    Network* net, const float** rows, Py_ssize_t n_columns, Layout layout
) noexcept nogil:
    """Reads each member's next example into the spare terms."""
    cdef Py_ssize_t j
    if layout == MEMBERS:
        load_columns(rows, n_columns, net.spare_terms)
        return
    net.next_example = rows[0]
    for j in range(net.n_dense_vecs):
        net.spare_terms[j] = (<const vec*>rows[0])[j]


cdef inline void turn_to_next_example(Network* net) noexcept nogil:
    net.terms, net.spare_terms = net.spare_terms, net.terms
    net.layers.inputs, net.example = net.terms, net.next_example


cdef inline vec without_padding(
    Network* net, vec x, Py_ssize_t j, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    """Vector j of some units, with 0 in the lanes past the last unit."""
    if layout == MEMBERS:
        return x
    return if_less(net.unit_numbers[j], splat(n_units), x, splat(0))


cdef inline vec target(Network* net, Py_ssize_t k, Layout layout) noexcept nogil:
    """Vector k of the current example's targets."""
    cdef const vec* targets = <const vec*>(net.example + net.n_dense + net.n_categorical)
    cdef vec label
    if layout == MEMBERS:
        targets = net.terms + net.n_dense
    if not net.has_label:
        return targets[k]
    label = targets[0] if layout == MEMBERS else splat((<const float*>targets)[0])
    return label_as_target(label, net.unit_numbers[k])


cdef inline void keep_categories(Network* net) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < net.n_categorical by LANES:
        net.category_values[j // LANES] = splat(1)


cdef inline void look_up_rows(Network* net) noexcept nogil:
    """Appends the hats and the categories to the terms, each with its weight row.

    Hat level l cuts the rank in [-0.5, 0.5] into 2**l cells, with one triangle on each.
    A part's last vector spills over into the next part, which then overwrites it.
    """
    cdef float* terms = <float*>net.terms
    cdef uint32_t* offsets = net.layers.matrix.offsets
    cdef uvec stride = splat_bits(net.layers.matrix.stride), cell, row
    cdef Py_ssize_t n_terms = net.n_dense, first_row = net.n_dense, level, j
    cdef vec place, code
    cdef const float* codes = net.example + net.n_dense
    for level in range(net.n_hat_levels):
        for j from 0 <= j < net.hat_columns[level] by LANES:
            place = clamp((<vec*>(terms + j))[0] + splat(0.5), 0, 0.9999999) * splat(1 << level)
            cell = to_integer(place)
            place = place - to_float(cell)
            row = (to_integer(net.unit_numbers[j // LANES]) << splat_bits(level)) + cell
            (<vec*>(terms + n_terms + j))[0] = splat(2) * vmin(place, splat(1) - place)
            (<uvec*>(offsets + n_terms + j))[0] = (row + splat_bits(first_row)) * stride
        n_terms += net.hat_columns[level]
        first_row += net.hat_columns[level] << level
    for j from 0 <= j < net.n_categorical by LANES:
        code = clamp((<const vec*>(codes + j))[0], 0, net.n_category_rows - 1)
        (<vec*>(terms + n_terms + j))[0] = net.category_values[j // LANES]
        (<uvec*>(offsets + n_terms + j))[0] = (to_integer(code) + splat_bits(first_row)) * stride


cdef inline void first_layer(Network* net, Layout layout) noexcept nogil:
    cdef Layer* first = net.layers
    if layout == UNITS and net.has_lookups:
        look_up_rows(net)
        combine_rows(first.matrix, net.terms, first.bias, NULL, first.out, LOOKUPS)
    else:
        combine_rows(first.matrix, net.terms, first.bias, NULL, first.out, layout)


cdef inline void activate_layer(Network* net, Layer* layer, Layout layout) noexcept nogil:
    cdef vec* out = layer.out
    cdef Py_ssize_t j, n_vecs = layer.n_vecs
    activate(net.activation, out, layer.slope, n_vecs)
    if layout == UNITS and layer.n_units % LANES:
        # Padding lanes must stay silent, or they would learn to act as extra units.
        j = n_vecs - 1
        out[j] = without_padding(net, out[j], j, layer.n_units, layout)


cdef inline void upper_layers(Network* net, Layout layout) noexcept nogil:
    """The rest of the forward pass, from the first layer's net input."""
    cdef Layer* layer = net.layers
    cdef Py_ssize_t _depth
    for _depth in range(1, net.n_layers):
        activate_layer(net, layer, layout)
        layer += 1
        if layer.rows_are_outputs:
            dot_rows(layer.matrix, layer.inputs, NULL, layer.bias, layer.out,
                     False, layout)
        else:
            combine_rows(layer.matrix, layer.inputs, layer.bias, NULL, layer.out, layout)
    apply_link(net.link, layer.out, layer.n_vecs, layer.n_units, layout)


cdef float* address_of(float[::1] array):
    return &array[0]


cdef in_panels(places, Matrix first):
    """Reorders the first matrix's part of `places` into the blocks that `sweep` visits."""
    rows = places[:first.n_rows * first.n_vecs].reshape(first.n_rows, first.n_vecs)
    width = widest_block(True)
    panels = [rows[:, start:start + width].ravel() for start in range(0, first.n_vecs, width)]
    return np.concatenate([*panels, places[rows.size:]])


cdef class Team:
    """Owns the memory behind a `Network`, for the length of one call."""

    cdef Network net
    cdef list owned
    cdef object live, packed
    cdef float* weights
    cdef float* free
    cdef Py_ssize_t n_free, n_members, n_floats, n_stored, work_per_example

    def __init__(self, architecture, examples, bint with_targets):
        cdef Network* net = &self.net
        cdef const float[:, ::1] values = examples.values
        cdef Py_ssize_t i, level, n_columns
        self.owned = [values]
        net.team_size = LANES if architecture.members_across_lanes(LANES) else 1
        net.activation, net.link = architecture.activation_code, architecture.output_code
        net.examples, net.width = &values[0, 0], values.shape[1]
        net.has_label = examples.n_targets < architecture.n_outputs
        net.n_dense, net.n_dense_vecs = architecture.n_dense, self.count_vecs(architecture.n_dense)
        net.n_categorical = architecture.n_categorical
        net.n_category_rows = architecture.n_category_rows
        net.n_hat_levels = len(architecture.hat_columns)
        require(net.n_hat_levels <= MAX_HAT_LEVELS, "hat_columns")
        for level in range(net.n_hat_levels):
            net.hat_columns[level] = architecture.hat_columns[level]
        net.has_lookups = net.n_hat_levels or net.n_categorical

        n_columns = net.n_dense + net.n_categorical
        if with_targets:
            n_columns += 1 if net.has_label else architecture.n_outputs
        require(net.width >= n_columns, "examples")
        # The last example is read in whole vectors too.
        require((values.shape[0] - examples.n_rows) * net.width >= PADDING, "examples")

        n_columns = max(architecture.n_terms, net.width, *architecture.layer_sizes)
        net.terms, net.spare_terms = self.buffer(n_columns), self.buffer(n_columns)
        net.unit_numbers = self.buffer(n_columns)
        for i in range(self.count_vecs(n_columns) * LANES):
            (<float*>net.unit_numbers)[i] = i // net.team_size
        net.category_values = self.buffer(net.n_categorical)
        keep_categories(net)
        self.lay_out(architecture)
        if net.team_size > 1:
            net.layers.matrix.in_panels = True
            self.live = in_panels(architecture.live, net.layers.matrix)
            self.packed = self.allocate(self.n_floats)
            self.point_at(address_of(self.packed))

    cdef lay_out(self, architecture):
        """Places each layer as `Architecture.blocks` does, unpadded if members fill the lanes."""
        cdef Network* net = &self.net
        cdef Py_ssize_t depth, i, n_rows, n_columns, n_inputs = architecture.n_terms
        cdef Py_ssize_t padding = PADDING if net.team_size == 1 else 1
        cdef Layer* layer
        net.n_layers = len(architecture.layer_sizes)
        net.layers = <Layer*>self.take(net.n_layers * sizeof(Layer) // sizeof(float))
        for depth in range(net.n_layers):
            layer = net.layers + depth
            layer.n_inputs, layer.n_input_vecs = n_inputs, self.count_vecs(n_inputs)
            layer.n_units = architecture.layer_sizes[depth]
            layer.n_vecs = self.count_vecs(layer.n_units)
            layer.inputs = net.layers[depth - 1].out if depth else net.terms
            layer.out = self.buffer(layer.n_units)
            layer.slope = self.buffer(layer.n_units)
            layer.delta = self.buffer(layer.n_units)

            layer.rows_are_outputs = 0 < depth == net.n_layers - 1
            n_rows, n_columns = n_inputs, layer.n_units
            if layer.rows_are_outputs:
                n_rows, n_columns = n_columns, n_rows
            layer.matrix.n_rows, layer.matrix.n_vecs = n_rows, self.count_vecs(n_columns)
            layer.matrix.stride = round_up(n_columns, padding) * net.team_size
            self.work_per_example += n_rows * layer.matrix.stride + 1000
            if depth == 0:
                n_rows = architecture.n_input_rows
            layer.matrix_start = self.n_floats
            layer.bias_start = layer.matrix_start + n_rows * layer.matrix.stride
            self.n_floats = layer.bias_start + round_up(layer.n_units, padding) * net.team_size
            n_inputs = layer.n_units
        self.n_stored = architecture.n_stored if net.team_size > 1 else self.n_floats
        if net.has_lookups:
            net.layers.matrix.offsets = <uint32_t*>self.buffer(architecture.n_terms)
            for i in range(net.n_dense):
                net.layers.matrix.offsets[i] = i * net.layers.matrix.stride

    cdef void point_at(self, float* weights) noexcept nogil:
        cdef Layer* layer
        cdef Py_ssize_t depth
        self.weights = weights
        for depth in range(self.net.n_layers):
            layer = self.net.layers + depth
            layer.matrix.weights = weights + layer.matrix_start
            layer.bias = <vec*>(weights + layer.bias_start)

    cdef load_weights(self, stored):
        """Takes up a team's stored weights, (members, n_stored). One member is used in place."""
        require(stored.shape[1] == self.n_stored, "weights")
        self.n_members = len(stored)
        if self.net.team_size == 1:
            self.packed = stored[0]
            self.point_at(address_of(self.packed))
        else:
            self.packed.reshape(-1, LANES)[:, :self.n_members] = stored[:, self.live].T

    cdef store_weights(self, packed, stored):
        if self.net.team_size == 1:
            stored[0] = packed
        else:
            stored[:, self.live] = packed.reshape(-1, LANES)[:, :self.n_members].T

    cdef spread(self, values, vec* buffer):
        """Writes (units,) or (members, units) values into a buffer."""
        cdef const float[:, :] table = np.atleast_2d(values)
        cdef Py_ssize_t k, lane
        for k in range(table.shape[1]):
            for lane in range(self.net.team_size):
                (<float*>buffer)[k * self.net.team_size + lane] = table[lane % table.shape[0], k]

    cdef Py_ssize_t count_vecs(self, Py_ssize_t n_units) noexcept:
        return round_up(n_units * self.net.team_size, LANES) // LANES

    cdef vec* buffer(self, Py_ssize_t n_units) except NULL:
        """Zeros for each unit of each member, with room to overrun by a vector's worth of units."""
        return <vec*>self.take((n_units + LANES) * self.net.team_size)

    cdef float* take(self, Py_ssize_t n_floats) except NULL:
        n_floats = round_up(n_floats, PADDING)
        if n_floats > self.n_free:
            self.n_free = max(n_floats, SCRATCH_BLOCK)
            self.free = address_of(self.allocate(self.n_free))
        self.n_free -= n_floats
        self.free += n_floats
        return self.free - n_floats

    cdef allocate(self, Py_ssize_t n_floats):
        """Zeros that start on a cache line."""
        block = np.zeros(n_floats + PADDING, np.float32)
        cdef Py_ssize_t skip = (-<size_t>address_of(block)) % (PADDING * 4) // 4
        self.owned.append(block)
        return block[skip:skip + n_floats]
