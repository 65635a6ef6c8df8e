"""Per-example backprop with the VMSE correction and perturbed inputs.

Every function takes arrays, fills buffers and keeps nothing; `_core.pyi` describes the calls.
Networks train in teams: one network with units across lanes, or LANES with members across
lanes. A buffer with a value per unit keeps member m's unit k at float k * team_size + m.
"""

cimport cython
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from vmse._kernel._layers cimport (
    LOOKUPS, MEMBERS, UNITS, Layout, dot_rows, sum_units, sweep, update_rows,
)
from vmse._kernel._links cimport descent, rate_factor
from vmse._kernel._math cimport absolute, clamp
from vmse._kernel._random cimport (
    BOOTSTRAP, NOISE, ORDER, WEIGHTS,
    draw, list_rows, normal, sample_by_weight, shuffle, to_index, to_unit, uniform,
)
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, first_lane, get_float_mode, if_less, max_lanes, prefetch,
    set_float_mode, splat, uvec, vec, vmax,
)

import numpy as np

include "_kernel/_memory.pxi"
include "_kernel/_network.pxi"
include "_kernel/_predictor.pxi"

N_LANES = LANES

cdef enum:
    # Errors are summed in float32 for at most this many steps, and then in float64.
    LONGEST_STRETCH = 512
    # Weights to visit between calls of `poll`: some tens of milliseconds.
    WORK_PER_POLL = 100_000_000
    PREFETCH_DISTANCE = 4
    CACHED_FLOATS = 100_000


cdef struct Learner:
    # The rule's constants; see `Rule`.
    float lam, clip, damping, negligible, category_dropout
    bint adds_noise, needs_clean_pass, prefetches
    vec* rate  # One vector: each lane's learning rate.
    # A value per output. The VMSE bracket is bracket_base + bracket_slope * e**2.
    vec* bracket_base
    vec* bracket_slope
    vec* sum_e2
    vec* sum_e4
    vec* clean_output
    # A value per dense input.
    vec* sigma
    uvec* noise_keys
    uvec* dropout_keys  # One for each categorical term.
    # A value per first-layer term.
    vec* term_rates
    # The first layer's last update, spare terms times delta, is still to be applied.
    bint update_is_pending
    # Each lane's rows for this epoch.
    int32_t* orders
    Py_ssize_t order_stride, n_steps


cdef inline void perturb(Network* net, Learner* learner, uint32_t step) noexcept nogil:
    """x becomes x + eta, and some categories drop out."""
    cdef float dropout = learner.category_dropout
    cdef Py_ssize_t j
    if learner.adds_noise:
        for j in range(net.n_dense_vecs):
            net.terms[j] = net.terms[j] + learner.sigma[j] * normal(learner.noise_keys[j], step)
    if dropout:
        for j in range((net.n_categorical + LANES - 1) // LANES):
            net.category_values[j] = if_less(
                uniform(learner.dropout_keys[j], step), splat(dropout),
                splat(0), splat(1 / (1 - dropout)),
            )


cdef inline vec set_output_delta(Network* net, Learner* learner, Layout layout) noexcept nogil:
    """The step for each output's net input: the error, the VMSE bracket and the rate.

    Returns its size before the rate, lane by lane.
    """
    cdef Layer* top = net.layers + net.n_layers - 1
    cdef vec rate = learner.rate[0], largest = splat(0)
    cdef vec f, e, e2, step
    cdef Py_ssize_t k
    if learner.damping:
        rate = rate / (splat(1) + splat(learner.damping) * rate * top_input_norm(net, layout))
    for k in range(top.n_vecs):
        f = top.out[k]
        if learner.needs_clean_pass:
            f = splat(learner.lam) * f + splat(1 - learner.lam) * learner.clean_output[k]
        e = without_padding(net, target(net, k, layout) - f, k, top.n_units, layout)
        e2 = e * e
        learner.sum_e2[k] = learner.sum_e2[k] + e2
        learner.sum_e4[k] = learner.sum_e4[k] + e2 * e2
        step = descent(net.link, e, top.out[k])
        step = step * (learner.bracket_base[k] + learner.bracket_slope[k] * e2)
        if learner.clip:
            step = clamp(step, -learner.clip, learner.clip)
        largest = vmax(largest, absolute(step))
        top.delta[k] = step * rate
    return largest


cdef inline vec top_input_norm(Network* net, Layout layout) noexcept nogil:
    """The squared length of the output layer's input, counting the bias."""
    cdef Layer* top = net.layers + net.n_layers - 1
    cdef vec x, squares = splat(0)
    cdef Py_ssize_t j
    for j in range(top.n_input_vecs):
        x = without_padding(net, top.inputs[j], j, top.n_inputs, layout)
        squares = squares + x * x
    return splat(1) + sum_units(squares, layout)


cdef inline void add(vec* total, const vec* values, Py_ssize_t n_vecs) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_vecs):
        total[j] = total[j] + values[j]


cdef inline void backpropagate(Network* net, Learner* learner, Layout layout) noexcept nogil:
    """Passes the output's delta down the layers and updates each one on the way."""
    cdef Layer* layer
    cdef Layer* below
    cdef Py_ssize_t depth, j
    for depth in range(net.n_layers - 1, 0, -1):
        layer = net.layers + depth
        below = layer - 1
        if layer.rows_are_outputs:
            combine_rows(layer.matrix, layer.delta, NULL, below.slope, below.delta, layout)
            update_rows(layer.matrix, layer.delta, below.out, layout)
        else:
            dot_rows(layer.matrix, layer.delta, below.out, below.slope,
                     below.delta, True, layout)
        add(layer.bias, layer.delta, layer.n_vecs)

    add(net.layers.bias, net.layers.delta, net.layers.n_vecs)
    if learner.term_rates != NULL:
        for j in range(net.layers.n_input_vecs):
            net.terms[j] = net.terms[j] * learner.term_rates[j]
    learner.update_is_pending = True


cdef inline void apply_pending_update(Network* net, Learner* learner, Layout layout) noexcept nogil:
    if learner.update_is_pending:
        update_rows(net.layers.matrix, net.spare_terms, net.layers.delta, layout)
        learner.update_is_pending = False


cdef inline void forward_passes(
    Network* net, Learner* learner, uint32_t step, Layout layout
) noexcept nogil:
    """f(x) if the rule needs it, and then f(x + eta)."""
    cdef Layer* first = net.layers
    cdef Layer* top = net.layers + net.n_layers - 1
    cdef bint is_clean_pass = learner.needs_clean_pass
    cdef Py_ssize_t k
    while True:
        if is_clean_pass:
            keep_categories(net)
        else:
            perturb(net, learner, step)
        if learner.update_is_pending:
            # The last update rides on this forward pass, so the weights are read only once.
            sweep(first.matrix, net.spare_terms, first.delta, net.terms, first.bias, NULL,
                  first.out, True, True, layout)
            learner.update_is_pending = False
        else:
            first_layer(net, layout)
        upper_layers(net, layout)
        if not is_clean_pass:
            return
        # f(x) is kept as a number, and the next pass overwrites all that its gradient needs.
        for k in range(top.n_vecs):
            learner.clean_output[k] = top.out[k]
        is_clean_pass = False


cdef inline void load_step(
    Network* net, Learner* learner, Py_ssize_t step, Layout layout
) noexcept nogil:
    cdef const float* rows[LANES]
    cdef const float* upcoming
    cdef const int32_t* order = learner.orders + step
    cdef Py_ssize_t lane, column, team_size = LANES if layout == MEMBERS else 1
    for lane in range(team_size):
        rows[lane] = net.examples + order[lane * learner.order_stride] * net.width
    load_example(net, rows, net.width, layout)
    if learner.prefetches:
        order += PREFETCH_DISTANCE
        for lane in range(team_size):
            upcoming = net.examples + order[lane * learner.order_stride] * net.width
            for column in range(0, min(net.width + 15, 128), 16):
                prefetch(upcoming + column)


cdef inline void learn_steps(
    Network* net, Learner* learner, Py_ssize_t start, Py_ssize_t stop, Layout layout
) noexcept nogil:
    cdef Py_ssize_t step
    cdef vec size
    load_step(net, learner, start, layout)
    turn_to_next_example(net)
    for step in range(start, stop):
        forward_passes(net, learner, <uint32_t>step, layout)
        # Here the core would idle, waiting for the output, so the next example loads for free.
        load_step(net, learner, step + 1, layout)
        size = set_output_delta(net, learner, layout)
        if not is_negligible(size, learner.negligible, layout):
            backpropagate(net, learner, layout)
        turn_to_next_example(net)
        if layout == UNITS and net.has_lookups:
            # The next example has other rows, so its forward pass cannot carry this update.
            apply_pending_update(net, learner, LOOKUPS)
    apply_pending_update(net, learner, layout)


cdef inline bint is_negligible(vec size, float limit, Layout layout) noexcept nogil:
    return layout == UNITS and limit > 0 and first_lane(max_lanes(size)) < limit


cdef void learn_stretch(
    Network* net, Learner* learner, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Compiles the loop once for each layout."""
    if net.team_size > 1:
        learn_steps(net, learner, start, stop, MEMBERS)
    else:
        learn_steps(net, learner, start, stop, UNITS)


@cython.final
cdef class Trainer(Team):
    """Runs one team after another through the epochs of a round."""

    cdef Learner learner
    cdef object poll
    cdef double nu, rate_factor, tol
    cdef bint averages
    cdef Py_ssize_t patience, stretch, first_epoch, work
    cdef Py_ssize_t snapshot_steps, n_snapshots, unrecorded_steps
    cdef const double[::1] rates
    cdef const double[:, ::1] row_weights
    cdef const int32_t[::1] noise_sources
    cdef const uint8_t[:, ::1] counts
    cdef const uint64_t[::1] seeds
    cdef const double[:, ::1] previous_mse
    cdef double[:, :, ::1] mse, vse
    cdef int32_t[:, ::1] samples, orders
    cdef float* weight_sum
    cdef double[::1] best_mse
    cdef int32_t[::1] stale_epochs
    cdef Py_ssize_t first_member  # Of the current team.

    cdef set_rule(self, rule):
        cdef Learner* learner = &self.learner
        cdef Network* net = &self.net
        cdef Py_ssize_t n_outputs = net.layers[net.n_layers - 1].n_units
        learner.adds_noise = rule.sigma is not None
        learner.lam, learner.clip, learner.damping = rule.lam, rule.clip, rule.damping
        learner.negligible = rule.negligible
        require(0 <= rule.category_dropout < 1, "category_dropout")
        learner.category_dropout = rule.category_dropout if net.n_categorical else 0
        learner.needs_clean_pass = rule.lam != 1 and (
            learner.adds_noise or learner.category_dropout > 0
        )
        self.nu, self.tol, self.patience = rule.nu, rule.tol, rule.patience
        self.rate_factor = rate_factor(net.link) / max(1.0, rule.lam)

        learner.rate = self.buffer(1)
        learner.bracket_base = self.buffer(n_outputs)
        learner.bracket_slope = self.buffer(n_outputs)
        learner.sum_e2 = self.buffer(n_outputs)
        learner.sum_e4 = self.buffer(n_outputs)
        learner.clean_output = self.buffer(n_outputs)
        learner.sigma = self.buffer(net.n_dense)
        learner.noise_keys = <uvec*>self.buffer(net.n_dense)
        learner.dropout_keys = <uvec*>self.buffer(net.n_categorical)
        if learner.adds_noise:
            self.noise_sources = rule.noise_sources
            require(len(rule.sigma) == len(rule.noise_sources) == net.n_dense, "sigma")
            self.spread(rule.sigma, learner.sigma)

    cdef int train_team(self) except -1 nogil:
        cdef Learner* learner = &self.learner
        cdef Py_ssize_t lane, epoch, start, stop
        cdef unsigned int float_mode = get_float_mode()
        for lane in range(self.n_members):
            list_rows(&self.counts[self.first_member + lane, 0], self.counts.shape[1],
                      &self.samples[lane, 0])
        learner.orders, learner.order_stride = &self.orders[0, 0], self.orders.shape[1]
        self.n_snapshots = 0
        if self.averages:
            memset(self.weight_sum, 0, self.n_floats * sizeof(float))

        for epoch in range(self.rates.shape[0]):
            self.start_epoch(epoch)
            start = 0
            while start < learner.n_steps:
                stop = min(start + self.stretch, learner.n_steps)
                set_float_mode(float_mode | FLUSH_SUBNORMALS)
                learn_stretch(&self.net, learner, start, stop)
                self.bank_errors(epoch)
                self.unrecorded_steps += stop - start
                if self.unrecorded_steps >= self.snapshot_steps or stop == learner.n_steps:
                    self.take_snapshot()
                set_float_mode(float_mode)
                self.work += (stop - start) * self.work_per_example
                if self.work > WORK_PER_POLL:
                    self.work = 0
                    with gil:
                        self.poll()
                start = stop
            if not self.finish_epoch(epoch):
                break
        return 0

    cdef void start_epoch(self, Py_ssize_t epoch) noexcept nogil:
        """Sets each member's order, noise, rate and bracket."""
        cdef Learner* learner = &self.learner
        cdef Py_ssize_t team_size = self.net.team_size
        cdef Py_ssize_t lane, member, k, slot
        cdef uint64_t seed, streams = 2 * (self.first_epoch + epoch)
        cdef int32_t* rows
        cdef double mse, scale
        for lane in range(LANES):
            (<float*>learner.rate)[lane] = (
                self.rate_factor * self.rates[epoch] * self.is_training(lane % self.n_members)
            )
        for lane in range(self.n_members):
            member = self.first_member + lane
            seed = draw(self.seeds[member], ORDER + streams)
            rows = &self.samples[lane, 0]
            if self.row_weights is not None:
                sample_by_weight(
                    rows, learner.n_steps, &self.row_weights[member % self.row_weights.shape[0], 0],
                    to_unit(draw(seed, learner.n_steps)), &self.orders[lane, 0],
                )
                rows = &self.orders[lane, 0]
            shuffle(rows, learner.n_steps, seed, &self.orders[lane, 0])

            seed = draw(self.seeds[member], NOISE + streams)
            if learner.adds_noise:
                for k in range(self.net.n_dense):
                    (<uint32_t*>learner.noise_keys)[k * team_size + lane] = (
                        <uint32_t>draw(seed, self.noise_sources[k])
                    )
            for k in range(self.net.n_categorical):
                # Counted from the sequence's end, which no source of noise reaches.
                (<uint32_t*>learner.dropout_keys)[k] = <uint32_t>draw(seed, -2 - k)

            for k in range(self.mse.shape[2]):
                mse = self.mse[member, epoch - 1, k] if epoch else self.previous_mse[member, k]
                # With no previous epoch mse is NaN, and the bracket is 1.
                scale = 2 * self.nu if mse >= 0 else 0
                slot = k * team_size + lane
                (<float*>learner.bracket_slope)[slot] = scale
                (<float*>learner.bracket_base)[slot] = 1 - scale * mse if scale else 1
                if self.is_training(lane):
                    self.mse[member, epoch, k] = self.vse[member, epoch, k] = 0

    cdef void bank_errors(self, Py_ssize_t epoch) noexcept nogil:
        cdef float* sum_e2 = <float*>self.learner.sum_e2
        cdef float* sum_e4 = <float*>self.learner.sum_e4
        cdef Py_ssize_t lane, k, slot
        for k in range(self.mse.shape[2]):
            for lane in range(self.n_members):
                slot = k * self.net.team_size + lane
                self.mse[self.first_member + lane, epoch, k] += sum_e2[slot]
                self.vse[self.first_member + lane, epoch, k] += sum_e4[slot]
                sum_e2[slot] = sum_e4[slot] = 0

    cdef void take_snapshot(self) noexcept nogil:
        cdef float* weights = self.weights
        cdef float* weight_sum = self.weight_sum
        cdef Py_ssize_t k
        self.unrecorded_steps = 0
        if self.averages:
            self.n_snapshots += 1
            self.work += self.n_floats
            for k in range(self.n_floats):
                weight_sum[k] += weights[k]

    cdef bint finish_epoch(self, Py_ssize_t epoch) noexcept nogil:
        """Turns the sums into MSE and VSE, and applies the stopping rule. True to go on."""
        cdef Py_ssize_t lane, member, k, n_outputs = self.mse.shape[2]
        cdef double mse, mean_mse
        cdef bint goes_on = False, diverged = False
        for lane in range(self.n_members):
            if not self.is_training(lane):
                continue
            member, mean_mse = self.first_member + lane, 0
            for k in range(n_outputs):
                mse = self.mse[member, epoch, k] / self.learner.n_steps
                self.mse[member, epoch, k] = mse if isfinite(mse) else INFINITY
                self.vse[member, epoch, k] = max(
                    self.vse[member, epoch, k] / self.learner.n_steps - mse * mse, 0
                )
                mean_mse += mse / n_outputs
            diverged |= not isfinite(mean_mse)
            if mean_mse < self.best_mse[member] - self.tol:
                self.best_mse[member], self.stale_epochs[member] = mean_mse, 0
            else:
                self.stale_epochs[member] += 1
            goes_on |= self.is_training(lane)
        return goes_on and not diverged

    cdef inline bint is_training(self, Py_ssize_t lane) noexcept nogil:
        return self.patience == 0 or self.stale_epochs[self.first_member + lane] < self.patience


def train(
    architecture, examples, rule, rates, first_epoch, seeds, counts, row_weights, term_rates,
    previous_mse, best_mse, stale_epochs, weights, averaged, mse, vse, poll,
):
    cdef Trainer trainer = Trainer(architecture, examples, with_targets=True)
    cdef Py_ssize_t n_members = len(weights), team_size = trainer.net.team_size, first
    sample_sizes = counts.sum(axis=1, dtype=np.int64)
    require(counts.shape == (n_members, examples.n_rows) and sample_sizes.all(), "counts")
    require(team_size == 1 or (sample_sizes == sample_sizes[0]).all(), "counts")
    require(seeds.shape == best_mse.shape == stale_epochs.shape == (n_members,), "seeds")
    require(term_rates.shape == (n_members, trainer.net.layers.n_inputs), "term_rates")
    require(previous_mse.shape == (n_members, architecture.n_outputs), "previous_mse")
    require(mse.shape == vse.shape == (n_members, len(rates), architecture.n_outputs), "mse")
    require(row_weights is None or row_weights.shape[1] == examples.n_rows, "row_weights")

    trainer.set_rule(rule)
    trainer.rates, trainer.first_epoch, trainer.poll = rates, first_epoch, poll
    trainer.seeds, trainer.counts, trainer.row_weights = seeds, counts, row_weights
    trainer.previous_mse, trainer.mse, trainer.vse = previous_mse, mse, vse
    trainer.best_mse, trainer.stale_epochs = best_mse, stale_epochs
    trainer.learner.prefetches = examples.values.size > CACHED_FLOATS
    if (term_rates != 1).any():
        trainer.learner.term_rates = trainer.buffer(trainer.net.layers.n_inputs)
    trainer.averages, trainer.snapshot_steps = averaged is not None, rule.snapshot_steps
    trainer.stretch = max(1, min(
        LONGEST_STRETCH, rule.snapshot_steps, WORK_PER_POLL // trainer.work_per_example
    ))
    weight_sum = trainer.allocate(trainer.n_floats if trainer.averages else 1)
    trainer.weight_sum = address_of(weight_sum)
    shape = (team_size, sample_sizes.max() + PREFETCH_DISTANCE + 1)
    trainer.samples, trainer.orders = np.empty(shape, np.int32), np.zeros(shape, np.int32)

    for first in range(0, n_members, team_size):
        team = slice(first, first + team_size)
        trainer.load_weights(weights[team])
        if trainer.learner.term_rates != NULL:
            trainer.spread(term_rates[team], trainer.learner.term_rates)
        trainer.first_member, trainer.learner.n_steps = first, sample_sizes[first]
        with nogil:
            trainer.train_team()
        trainer.store_weights(trainer.packed, weights[team])
        if trainer.averages:
            weight_sum /= trainer.n_snapshots
            trainer.store_weights(weight_sum, averaged[team])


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
