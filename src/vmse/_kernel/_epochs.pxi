# Takes members through the epochs of a round. Part of _core.pyx.

cimport cython
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from vmse._kernel._layouts cimport confine
from vmse._kernel._links cimport Loss, rate_factor
from vmse._kernel._packs cimport mark_lanes
from vmse._kernel._random cimport (
    DROPOUT_KEYS, ENTRY_KEY, MASK_KEYS, NOISE, ORDER, ROUNDING_KEYS, THINNING_KEY, draw, list_rows,
    sample_by_weight, shuffle, to_unit,
)
from vmse._kernel._vec cimport FLUSH_SUBNORMALS, LANES, get_float_mode, set_float_mode, uvec

import numpy as np

cdef enum:
    # Errors are summed in float32 for at most this many steps, and then in float64.
    LONGEST_STRETCH = 512
    # Weights to visit between calls of `poll`: some tens of milliseconds.
    WORK_PER_POLL = 100_000_000
    WORK_PER_LAYER = 1000  # Besides its weights.
    CACHED_FLOATS = 100_000
    # Measured: two teams gain from taking turns while they nearly fit in L1, and four gain no more.
    MAX_INTERLEAVED = 2
    INTERLEAVED_FLOATS = 10_000  # A team's weights, and again those that one example uses.


cdef struct Course:
    # One team's way through the round.
    Learner learner
    Py_ssize_t first_member, n_members, n_steps
    int32_t* samples  # Each member's rows, `order_stride` apart.
    bint goes_on
    float* weights
    float* weight_sum  # NULL unless they are averaged.
    Py_ssize_t n_snapshots, last_snapshot


@cython.final
cdef class Trainer(Memory):
    """Trains some teams at a time, in step. No team's result depends on the others."""

    cdef list teams
    cdef Course courses[MAX_INTERLEAVED]
    cdef object poll
    cdef double nu, rate_factor, tol
    cdef Py_ssize_t patience, stretch, snapshot_steps, first_epoch
    cdef Py_ssize_t team_size, n_floats, work, work_per_step
    cdef const double[::1] rates
    cdef const double[:, ::1] row_weights
    cdef const int32_t[::1] noise_sources
    cdef const float[:, ::1] bounds, sparse_rates
    cdef const uint8_t[:, ::1] counts
    cdef const uint64_t[::1] seeds
    cdef uint64_t pack_seed
    cdef const double[::1] sample_sizes  # The steps in which each member learns.
    cdef const double[:, ::1] previous_mse
    cdef double[:, :, ::1] mse, vse
    cdef double[::1] best_mse
    cdef int32_t[::1] stale_epochs

    def __init__(self, architecture, examples, rule, averages, is_pack, n_members, most_steps):
        cdef Team team = Team(architecture, examples, averages, is_pack)
        self.team_size, self.n_floats = team.net.team_size, team.n_floats
        self.work_per_step = team.floats_per_example + WORK_PER_LAYER * team.net.n_layers
        self.nu, self.tol, self.patience = rule.nu, rule.tol, rule.patience
        self.rate_factor = rate_factor(team.net.link) / max(1.0, rule.lam)
        self.snapshot_steps = rule.snapshot_steps
        self.stretch = max(1, min(
            LONGEST_STRETCH, self.snapshot_steps, WORK_PER_POLL // self.work_per_step
        ))
        require(0 <= rule.category_dropout < 1, "category_dropout")
        require(0 <= rule.unit_dropout < 1, "unit_dropout")
        require(self.team_size == 1 or not rule.unit_dropout, "unit_dropout")
        require(self.team_size == 1 or not rule.thinning, "thinning")
        if rule.sigma is not None:
            require(len(rule.sigma) == len(rule.noise_sources) == team.net.n_dense, "sigma")
            self.noise_sources = rule.noise_sources
        self.bounds = rule.bounds
        if rule.bounds is not None:
            require(self.team_size == 1 and rule.bounds.shape == (2, self.n_floats), "bounds")

        is_small = team.n_floats + team.floats_per_example <= INTERLEAVED_FLOATS
        n_teams = MAX_INTERLEAVED if is_small else 1
        n_teams = min(n_teams, round_up(n_members, self.team_size) // self.team_size)
        self.teams = [team]
        self.teams += [Team(architecture, examples, averages, is_pack) for _ in range(n_teams - 1)]
        for index, team in enumerate(self.teams):
            self.equip(&self.courses[index], team, rule, most_steps)
            self.courses[index].learner.prefetches = examples.values.size > CACHED_FLOATS

    cdef equip(self, Course* course, Team team, rule, Py_ssize_t most_steps):
        cdef Learner* learner = &course.learner
        cdef Network* net = &team.net
        cdef Py_ssize_t n_outputs = net.top.n_units, n_terms = net.layers.n_inputs
        learner.net = net
        learner.lam, learner.clip, learner.damping = rule.lam, rule.clip, rule.damping
        learner.thinning = rule.thinning
        learner.loss = Loss(rule.power, rule.softness, rule.cross_entropy)
        learner.negligible, learner.least_step = rule.negligible, rule.least_step
        learner.category_dropout = rule.category_dropout if net.n_categorical else 0
        learner.unit_dropout = rule.unit_dropout if net.n_layers > 1 else 0
        learner.adds_noise = rule.sigma is not None
        learner.needs_clean_pass = rule.lam != 1 and (
            learner.adds_noise or learner.category_dropout > 0 or learner.unit_dropout > 0
        )
        learner.rate = team.buffer(LANES // net.team_size)
        learner.bracket_base = team.buffer(n_outputs)
        learner.bracket_slope = team.buffer(n_outputs)
        learner.sum_e2 = team.buffer(n_outputs)
        learner.sum_e4 = team.buffer(n_outputs)
        learner.clean_output = team.buffer(n_outputs)
        learner.rounding_keys = <uvec*>team.buffer(n_outputs)
        learner.steps = team.terms(n_outputs, n_outputs if learner.least_step else 0)
        learner.sigma = team.buffer(net.n_dense)
        learner.noise_keys = <uvec*>team.buffer(net.n_dense)
        learner.dropout_keys = <uvec*>team.buffer(net.n_categorical)
        if learner.unit_dropout:
            learner.masks = self.take(N_MASK_OFFSETS + net.layers.n_units)
        learner.term_rates = team.buffer(n_terms)
        for index in range(n_terms, round_up(n_terms, LANES) if net.entries.n_read else 0):
            (<float*>learner.term_rates)[index] = 1  # The last vector covers some entries.
        learner.sparse.limit, learner.sparse.dropout = rule.sparse_limit, rule.category_dropout
        n_places = n_terms + team.most_entries
        for index in range(N_EXAMPLES):
            learner.examples[index].terms = team.terms(n_terms, max(n_places, net.width))
            for term in range(net.n_dense if net.is_pack else 0):
                learner.examples[index].terms.offsets[term] = term * net.layers.matrix.stride
            if net.entries.n_read:
                learner.examples[index].entry_rates = team.buffer(team.most_entries)
            if learner.needs_clean_pass:
                learner.examples[index].clean_terms = team.terms(n_terms, n_places)
        learner.backlog.last = learner.backlog.earlier = &learner.examples[0].terms
        learner.backlog.earlier_delta = team.buffer(net.layers.n_units)
        learner.backlog.next_sum = team.buffer(net.layers.n_units)
        learner.backlog.zeros = team.buffer(net.layers.n_units)
        if learner.adds_noise:
            team.spread(rule.sigma[None], learner.sigma)
        learner.order_stride = most_steps + PREFETCH_DISTANCE + 2
        learner.orders = <int32_t*>self.take(team.n_orders * learner.order_stride)
        course.samples = <int32_t*>self.take(team.n_orders * learner.order_stride)
        if net.is_pack:
            learner.row_lanes = <uint32_t*>self.take(most_steps)

    cdef train_members(self, weights, averaged, term_rates, n_steps):
        cdef Py_ssize_t first, n_teams, index, size = self.team_size
        cdef Course* course
        cdef Team team
        for first in range(0, len(weights), size * len(self.teams)):
            parts = [slice(at, at + size) for at in range(first, len(weights), size)]
            n_teams = min(len(parts), len(self.teams))
            for index in range(n_teams):
                team, course, part = self.teams[index], &self.courses[index], parts[index]
                team.load_weights(weights[part], None if averaged is None else averaged[part])
                team.spread(term_rates[part], course.learner.term_rates)
                course.learner.has_term_rates = size == 1 or (term_rates[part] != 1).any()
                if team.net.entries.n_read:
                    course.learner.sparse.rates = &self.sparse_rates[<Py_ssize_t>part.start, 0]
                course.weights, course.weight_sum = team.weights, team.weight_sum
                course.first_member, course.n_members = part.start, len(weights[part])
                course.n_steps = n_steps[part.start]
            with nogil:
                self.train_teams(n_teams)
            for index in range(n_teams):
                team, course, part = self.teams[index], &self.courses[index], parts[index]
                if size > 1:
                    team.store_weights(team.weights, 1, weights[part])
                if averaged is not None:
                    team.store_weights(team.weight_sum, 1.0 / course.n_snapshots, averaged[part])
                    self.keep_in_bounds(team.weight_sum)  # A mean can be rounded out of them.

    cdef int train_teams(self, Py_ssize_t n_teams) except -1 nogil:
        cdef Course* busy[MAX_INTERLEAVED]
        cdef Py_ssize_t index, epoch, n_busy
        for index in range(n_teams):
            self.start_round(&self.courses[index])
        for epoch in range(self.rates.shape[0]):
            n_busy = 0
            for index in range(n_teams):
                if self.courses[index].goes_on:
                    busy[n_busy] = &self.courses[index]
                    self.start_epoch(busy[n_busy], epoch)
                    n_busy += 1
            self.run_epoch(busy, n_busy, epoch)
        return 0

    cdef int run_epoch(self, Course** busy, Py_ssize_t n_busy, Py_ssize_t epoch) except -1 nogil:
        cdef Learner* learners[MAX_INTERLEAVED]
        cdef Py_ssize_t index, start = 0, stop
        cdef unsigned int float_mode = get_float_mode()
        while n_busy:
            stop = round_up(start + 1, self.stretch)
            for index in range(n_busy):
                learners[index], stop = &busy[index].learner, min(stop, busy[index].n_steps)
            self.work += (stop - start) * n_busy * self.work_per_step
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            learn_stretch(learners, n_busy, start, stop)
            for index in range(n_busy - 1, -1, -1):
                # Where only another team's epoch ends, this one must notice nothing.
                if stop % self.stretch == 0 or stop == busy[index].n_steps:
                    self.end_stretch(busy[index], epoch, stop)
                if stop == busy[index].n_steps:
                    self.end_epoch(busy[index], epoch)
                    n_busy -= 1
                    busy[index] = busy[n_busy]
            set_float_mode(float_mode)
            if self.work > WORK_PER_POLL:
                self.work = 0
                with gil:
                    self.poll()
            start = stop
        return 0

    cdef void start_round(self, Course* course) noexcept nogil:
        cdef const uint8_t* counts = &self.counts[course.first_member, 0]
        cdef Py_ssize_t lane, row, n_rows = self.counts.shape[1]
        if course.learner.net.is_pack:
            mark_lanes(counts, course.n_members, n_rows, course.learner.row_lanes)
            for row in range(n_rows):
                course.samples[row] = row
        else:
            for lane in range(course.n_members):
                list_rows(counts + lane * n_rows, n_rows,
                          course.samples + lane * course.learner.order_stride)
        course.goes_on, course.n_snapshots = True, 0
        if course.weight_sum != NULL:
            memset(course.weight_sum, 0, self.n_floats * sizeof(float))

    cdef void start_epoch(self, Course* course, Py_ssize_t epoch) noexcept nogil:
        """Sets each member's rate, order, random keys and bracket."""
        cdef Py_ssize_t lane, member
        cdef uint64_t streams = 2 * (self.first_epoch + epoch)
        course.last_snapshot = 0
        for lane in range(LANES):
            member = course.first_member + lane % course.n_members
            (<float*>course.learner.rate)[lane] = (
                self.rate_factor * self.rates[epoch] * self.is_training(member)
            )
        if course.learner.net.is_pack:
            self.set_order(course, 0, draw(self.pack_seed, ORDER + streams))
        for lane in range(course.n_members):
            member = course.first_member + lane
            if not course.learner.net.is_pack:
                self.set_order(course, lane, draw(self.seeds[member], ORDER + streams))
            self.set_keys(&course.learner, lane, draw(self.seeds[member], NOISE + streams))
            self.set_bracket(&course.learner, lane, member, epoch)

    cdef void set_order(self, Course* course, Py_ssize_t lane, uint64_t seed) noexcept nogil:
        cdef int32_t* rows = course.samples + lane * course.learner.order_stride
        cdef int32_t* order = course.learner.orders + lane * course.learner.order_stride
        cdef Py_ssize_t member = course.first_member + lane
        if self.row_weights is not None:
            sample_by_weight(
                rows, course.n_steps, &self.row_weights[member % self.row_weights.shape[0], 0],
                to_unit(draw(seed, course.n_steps)), order,
            )
            rows = order
        shuffle(rows, course.n_steps, seed, order)

    cdef void set_keys(self, Learner* learner, Py_ssize_t lane, uint64_t seed) noexcept nogil:
        cdef Py_ssize_t k, size = self.team_size
        for k in range(learner.net.n_dense if learner.adds_noise else 0):
            (<uint32_t*>learner.noise_keys)[k * size + lane] = draw(seed, self.noise_sources[k])
        for k in range(learner.net.n_categorical):
            (<uint32_t*>learner.dropout_keys)[k] = draw(seed, DROPOUT_KEYS - k)
        for k in range(learner.net.top.n_units if learner.least_step else 0):
            (<uint32_t*>learner.rounding_keys)[k * size + lane] = draw(seed, ROUNDING_KEYS - k)
        learner.sparse.dropout_key = draw(seed, ENTRY_KEY)
        learner.thinning_seed, learner.mean_square = draw(seed, THINNING_KEY), 0
        if learner.unit_dropout:
            learner.mask_seed, seed = draw(seed, MASK_KEYS), draw(seed, MASK_KEYS - 1)
            for k in range(N_MASK_OFFSETS + learner.net.layers.n_units):
                learner.masks[k] = (
                    (to_unit(draw(seed, k)) >= learner.unit_dropout) / (1 - learner.unit_dropout)
                )

    cdef void set_bracket(
        self, Learner* learner, Py_ssize_t lane, Py_ssize_t member, Py_ssize_t epoch
    ) noexcept nogil:
        cdef Py_ssize_t k, slot
        cdef double mse, scale
        for k in range(self.mse.shape[2]):
            mse = self.mse[member, epoch - 1, k] if epoch else self.previous_mse[member, k]
            # With no previous epoch mse is NaN, and the bracket is 1.
            scale = 2 * self.nu if mse >= 0 else 0
            slot = k * self.team_size + lane
            (<float*>learner.bracket_slope)[slot] = scale
            (<float*>learner.bracket_base)[slot] = 1 - scale * mse if scale else 1
            if self.is_training(member):
                self.mse[member, epoch, k] = self.vse[member, epoch, k] = 0

    cdef void end_stretch(self, Course* course, Py_ssize_t epoch, Py_ssize_t step) noexcept nogil:
        """Banks the errors, and takes a snapshot if one is due."""
        cdef float* sum_e2 = <float*>course.learner.sum_e2
        cdef float* sum_e4 = <float*>course.learner.sum_e4
        cdef Py_ssize_t lane, k, slot
        for k in range(self.mse.shape[2]):
            for lane in range(course.n_members):
                slot = k * self.team_size + lane
                self.mse[course.first_member + lane, epoch, k] += sum_e2[slot]
                self.vse[course.first_member + lane, epoch, k] += sum_e4[slot]
            for slot in range(k * self.team_size, (k + 1) * self.team_size):
                sum_e2[slot] = sum_e4[slot] = 0
        if step - course.last_snapshot < self.snapshot_steps and step < course.n_steps:
            return
        clear_backlog(course.learner.net, &course.learner.backlog)
        self.keep_in_bounds(course.weights)
        course.last_snapshot = step
        if course.weight_sum != NULL:
            course.n_snapshots += 1
            self.work += self.n_floats
            add(<vec*>course.weight_sum, <vec*>course.weights, self.n_floats // LANES)

    cdef void keep_in_bounds(self, float* weights) noexcept nogil:
        if self.bounds is not None:
            confine(<vec*>weights, <const vec*>&self.bounds[0, 0], <const vec*>&self.bounds[1, 0],
                    self.n_floats // LANES)

    cdef void end_epoch(self, Course* course, Py_ssize_t epoch) noexcept nogil:
        """Turns the sums into MSE and VSE, and applies the stopping rule."""
        cdef Py_ssize_t member, k, n_outputs = self.mse.shape[2]
        cdef double mse, mean_mse
        cdef bint goes_on = False, diverged = False
        for member in range(course.first_member, course.first_member + course.n_members):
            if not self.is_training(member):
                continue
            mean_mse = 0
            for k in range(n_outputs):
                mse = self.mse[member, epoch, k] / self.sample_sizes[member]
                self.mse[member, epoch, k] = mse if isfinite(mse) else INFINITY
                self.vse[member, epoch, k] = max(
                    self.vse[member, epoch, k] / self.sample_sizes[member] - mse * mse, 0
                )
                mean_mse += mse / n_outputs
            diverged |= not isfinite(mean_mse)
            if mean_mse < self.best_mse[member] - self.tol:
                self.best_mse[member], self.stale_epochs[member] = mean_mse, 0
            else:
                self.stale_epochs[member] += 1
            goes_on |= self.is_training(member)
        course.goes_on = goes_on and not diverged

    cdef inline bint is_training(self, Py_ssize_t member) noexcept nogil:
        return self.patience == 0 or self.stale_epochs[member] < self.patience


def train(
    architecture, examples, rule, rates, first_epoch, seeds, pack_seed, counts, row_weights,
    term_rates, sparse_rates, previous_mse, best_mse, stale_epochs, weights, averaged, mse, vse,
    poll,
):
    n_members, sample_sizes = len(weights), counts.sum(axis=1, dtype=np.int64)
    require(counts.shape == (n_members, examples.n_rows) and sample_sizes.all(), "counts")
    is_pack = pack_seed is not None
    require(not (is_pack and (architecture.hidden_layer_sizes or architecture.n_sparse)), "pack")
    n_steps = np.full(n_members, examples.n_rows) if is_pack else sample_sizes
    cdef Trainer trainer = Trainer(
        architecture, examples, rule, averaged is not None, is_pack, n_members, n_steps.max()
    )
    require(trainer.team_size == 1 or (n_steps == n_steps[0]).all(), "counts")
    require(weights.shape[1] == (<Team>trainer.teams[0]).n_stored, "weights")
    require(averaged is None or averaged.shape == weights.shape, "averaged")
    require(seeds.shape == best_mse.shape == stale_epochs.shape == (n_members,), "seeds")
    require(term_rates.shape == (n_members, architecture.n_terms), "term_rates")
    require(sparse_rates.shape == (n_members, architecture.n_sparse), "sparse_rates")
    require(previous_mse.shape == (n_members, architecture.n_outputs), "previous_mse")
    require(mse.shape == vse.shape == (n_members, len(rates), architecture.n_outputs), "mse")
    require(row_weights is None or row_weights.shape[1] == examples.n_rows, "row_weights")

    trainer.rates, trainer.first_epoch, trainer.poll = rates, first_epoch, poll
    trainer.seeds, trainer.counts, trainer.row_weights = seeds, counts, row_weights
    trainer.previous_mse, trainer.mse, trainer.vse = previous_mse, mse, vse
    trainer.best_mse, trainer.stale_epochs = best_mse, stale_epochs
    trainer.sparse_rates, trainer.pack_seed = sparse_rates, pack_seed or 0
    if is_pack and row_weights is not None:  # It samples all rows, so these are expected sizes.
        sample_sizes = (counts * row_weights).sum(axis=1) / row_weights.mean()
    trainer.sample_sizes = sample_sizes.astype(np.float64)
    trainer.train_members(weights, averaged, term_rates, n_steps)
