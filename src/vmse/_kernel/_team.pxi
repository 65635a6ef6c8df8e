# The memory behind a `Network`. Part of _core.pyx.

cimport cython
from libc.stdint cimport uint32_t

from vmse._kernel._pairs cimport pairs_width
from vmse._kernel._sweep cimport Terms
from vmse._kernel._vec cimport LANES, vec

import numpy as np


cdef in_panels(places, Matrix first):
    """Reorders the first matrix's part of `places` into the blocks that `sweep_pairs` visits."""
    rows = places[:first.n_rows * first.n_vecs].reshape(first.n_rows, first.n_vecs)
    panels, start = [], 0
    while start < first.n_vecs:
        width = pairs_width(first.n_vecs - start)
        panels.append(rows[:, start:start + width].ravel())
        start += width
    return np.concatenate([*panels, places[rows.size:]])


@cython.final
cdef class Team(Memory):
    """Takes up one team after another, for the length of one call."""

    cdef Network net
    cdef object live  # With members across lanes, the stored place of each vector of weights.
    cdef float* weights
    cdef float* weight_sum
    cdef Py_ssize_t n_floats, n_stored, floats_per_example, most_entries
    cdef Py_ssize_t n_orders  # The examples that one step reads.

    def __init__(self, architecture, examples, bint averages, bint is_pack):
        cdef Network* net = &self.net
        net.is_pack = is_pack
        net.team_size = LANES if is_pack or architecture.members_across_lanes(LANES) else 1
        self.n_orders = 1 if is_pack else net.team_size
        net.activation, net.link = architecture.activation_code, architecture.output_code
        net.has_label = examples.n_targets < architecture.n_outputs
        net.n_dense = architecture.n_dense
        net.n_dense_vecs = round_up(net.n_dense * self.n_orders, LANES) // LANES
        net.n_categorical = architecture.n_categorical
        net.n_category_rows = architecture.n_category_rows

        n_targets = 1 if net.has_label else architecture.n_outputs
        cdef const float[:, ::1] values = readable(
            examples, net.n_dense + net.n_categorical + n_targets
        )
        net.examples, net.width = &values[0, 0], values.shape[1]
        self.lay_out(architecture)
        self.place_hats(architecture.hat_columns)
        if architecture.n_sparse:
            require(net.team_size == 1, "n_sparse")
            net.entries = readable_entries(examples, architecture.n_sparse)
            lengths = np.diff(examples.entries[0])
            self.most_entries = 1 + lengths.max()
            self.floats_per_example += int(lengths.mean()) * net.layers.matrix.stride
        if net.team_size > 1:
            live = architecture.live
            self.live = live if is_pack else in_panels(live, net.layers.matrix)
            self.point_at(self.take(self.n_floats))
            self.weight_sum = self.take(self.n_floats) if averages else NULL

    cdef lay_out(self, architecture):
        """Places each layer as `Architecture.blocks` does, unpadded if members fill the lanes."""
        cdef Network* net = &self.net
        cdef Py_ssize_t depth, n_rows, n_columns, n_inputs = architecture.n_terms
        cdef Py_ssize_t padding = PADDING if net.team_size == 1 else 1
        cdef Layer* layer
        net.n_layers = len(architecture.layer_sizes)
        net.layers = <Layer*>self.take(net.n_layers * sizeof(Layer) // sizeof(float))
        net.top = net.layers + net.n_layers - 1
        for depth in range(net.n_layers):
            layer = net.layers + depth
            layer.n_inputs, layer.n_input_vecs = n_inputs, self.count_vecs(n_inputs)
            layer.n_units = architecture.layer_sizes[depth]
            layer.n_vecs = self.count_vecs(layer.n_units)
            layer.out = self.buffer(layer.n_units)
            layer.slope = self.buffer(layer.n_units)
            layer.delta = self.buffer(layer.n_units)

            n_rows, n_columns = n_inputs, layer.n_units
            if depth > 0 and layer == net.top:
                n_rows, n_columns = n_columns, n_rows
            layer.matrix.n_rows, layer.matrix.n_vecs = n_rows, self.count_vecs(n_columns)
            layer.matrix.stride = round_up(n_columns, padding) * net.team_size
            self.floats_per_example += n_rows * layer.matrix.stride
            if depth == 0:
                # A hat of level 0 has only one row to choose from.
                layer.matrix.n_rows = net.n_dense + sum(architecture.hat_columns[:1])
                n_rows = architecture.n_input_rows
            layer.matrix_start = self.n_floats
            layer.bias_start = layer.matrix_start + n_rows * layer.matrix.stride
            self.n_floats = layer.bias_start + round_up(layer.n_units, padding) * net.team_size
            n_inputs = layer.n_units
        self.n_stored = architecture.n_stored if net.team_size > 1 else self.n_floats

    cdef place_hats(self, tuple hat_columns):
        cdef Network* net = &self.net
        cdef Py_ssize_t level, n_ranks, rank, lane, term = net.n_dense, row = net.n_dense
        cdef Hats* hats
        net.n_rank_vecs = round_up(max(hat_columns, default=0), LANES) // LANES
        net.shares = <vec*>self.take(net.n_rank_vecs * LANES)
        net.hats = <Hats*>self.take(len(hat_columns) * net.n_rank_vecs * sizeof(Hats) // 4)
        for level in range(len(hat_columns)):
            n_ranks = hat_columns[level]
            for rank from 0 <= rank < n_ranks by LANES:
                hats = net.hats + net.n_hat_vecs
                hats.first_rank, hats.first_term = rank, term + rank
                hats.n_cells = 1 << level
                for lane in range(LANES):
                    (<uint32_t*>&hats.first_offsets)[lane] = (
                        (row + (rank + lane << level)) * net.layers.matrix.stride
                    )
                net.n_hat_vecs += 1
            term += n_ranks
            row += n_ranks << level
        net.first_category_term, net.first_category_row = term, row
        net.first_sparse_row = row + net.n_category_rows

    cdef void point_at(self, float* weights) noexcept:
        cdef Layer* layer
        cdef Py_ssize_t depth
        self.weights = weights
        for depth in range(self.net.n_layers):
            layer = self.net.layers + depth
            layer.matrix.weights = weights + layer.matrix_start
            layer.bias = <vec*>(weights + layer.bias_start)

    cdef load_weights(self, float[:, ::1] stored, float[:, ::1] averaged):
        """Takes up a team's rows of both. One member is trained in place."""
        if self.net.team_size == 1:
            self.point_at(&stored[0, 0])
            self.weight_sum = NULL if averaged is None else &averaged[0, 0]
            return
        cdef const Py_ssize_t[::1] live = self.live
        cdef Py_ssize_t k, lane
        for k in range(live.shape[0]):
            for lane in range(LANES):
                self.weights[k * LANES + lane] = stored[min(lane, stored.shape[0] - 1), live[k]]

    cdef store_weights(self, const float* weights, float scale, float[:, ::1] stored):
        cdef const Py_ssize_t[::1] live = self.live
        cdef Py_ssize_t k, lane
        if self.net.team_size == 1:
            for k in range(self.n_floats):
                stored[0, k] = scale * weights[k]
            return
        for k in range(live.shape[0]):
            for lane in range(stored.shape[0]):
                stored[lane, live[k]] = scale * weights[k * LANES + lane]

    cdef spread(self, const float[:, :] table, vec* buffer):
        """Writes (members or 1, units) values into a buffer."""
        cdef Py_ssize_t k, lane
        for lane in range(self.net.team_size):
            for k in range(table.shape[1]):
                (<float*>buffer)[k * self.net.team_size + lane] = (
                    table[min(lane, table.shape[0] - 1), k]
                )

    cdef Py_ssize_t count_vecs(self, Py_ssize_t n_units) noexcept:
        return round_up(n_units * self.net.team_size, LANES) // LANES

    cdef vec* buffer(self, Py_ssize_t n_units) except NULL:
        """Zeros for each unit of each member."""
        return <vec*>self.take(n_units * self.net.team_size)

    cdef Terms terms(self, Py_ssize_t count, Py_ssize_t n_floats) except *:
        """With room for `n_floats` values and for a vector's worth of them to spill over."""
        n_floats += LANES
        return Terms(self.buffer(n_floats), <uint32_t*>self.take(n_floats), count)
