# Turns an example's sparse entries into looked-up terms. Part of _core.pyx.

from libc.stdint cimport int32_t, int64_t, uint32_t

from vmse._kernel._entries cimport Entries, prefetch_entries
from vmse._kernel._random cimport uniform
from vmse._kernel._sweep cimport Terms
from vmse._kernel._vec cimport LANES, if_less, prefetch, splat, splat_bits, uvec, vec


cdef struct SparseRule:
    const float* rates  # One for each sparse input.
    float limit, dropout  # See `Rule`.
    uint32_t dropout_key


cdef Entries readable_entries(examples, Py_ssize_t n_sparse) except *:
    """It points into arrays that the examples keep."""
    require(examples.sparse is not None, "examples")
    cdef const int64_t[::1] starts = examples.entries[0]
    cdef const uint32_t[::1] inputs = examples.entries[1]
    cdef const float[::1] values = examples.entries[2]
    require(starts.shape[0] > examples.n_rows, "examples")
    require(starts[starts.shape[0] - 1] <= min(inputs.shape[0], values.shape[0]), "examples")
    if not values.shape[0]:
        return Entries(&starts[0], NULL, NULL, n_sparse)
    return Entries(&starts[0], &inputs[0], &values[0], n_sparse)


cdef inline Terms list_entries(const Network* net, int32_t row, Terms* terms) noexcept nogil:
    """Appends the entries that the network reads, and returns those, with inputs for offsets."""
    cdef Entries entries = net.entries
    cdef Py_ssize_t n_fixed = net.layers.n_inputs, count = 0
    cdef float* values = <float*>terms.values + n_fixed
    cdef uint32_t* inputs = terms.offsets + n_fixed
    cdef int64_t i
    for i in range(entries.starts[row], entries.starts[row + 1]):
        inputs[count], values[count] = entries.inputs[i], entries.values[i]
        count += entries.inputs[i] < entries.n_read
    if not count:  # Looked-up rows get their last update only in a step that looks some up.
        inputs[0], values[0], count = 0, 0, 1
    terms.count = n_fixed + count
    return Terms(<vec*>values, inputs, count)


cdef inline void find_rows(const Network* net, Terms listed) noexcept nogil:
    cdef uvec stride = splat_bits(net.layers.matrix.stride)
    cdef uvec* offsets = <uvec*>listed.offsets
    cdef Py_ssize_t j
    for j in range((listed.count + LANES - 1) // LANES):
        offsets[j] = (offsets[j] + splat_bits(net.first_sparse_row)) * stride
    for j in range(listed.count):
        prefetch(net.layers.matrix.weights + listed.offsets[j])


cdef void look_up_entries(const Network* net, int32_t row, Terms* terms) noexcept nogil:
    find_rows(net, list_entries(net, row, terms))


cdef void prepare_entries(
    const Network* net, const SparseRule* rule, const int32_t* rows, uint32_t step, Example* example
) noexcept nogil:
    """Looks up the first of `rows`, drops some of its entries, and finds the others' rates."""
    cdef Terms listed = list_entries(net, rows[0], &example.terms)
    cdef vec dropout = splat(rule.dropout), kept = splat(1) / (splat(1) - dropout), chance
    cdef Py_ssize_t j
    for j in range((listed.count + LANES - 1) // LANES if rule.dropout else 0):
        chance = uniform((<uvec*>listed.offsets)[j] + splat_bits(rule.dropout_key), step)
        listed.values[j] = if_less(chance, dropout, splat(0), kept * listed.values[j])
    for j in range(listed.count):
        (<float*>example.entry_rates)[j] = rule.rates[listed.offsets[j]]
    find_rows(net, listed)
    prefetch_entries(&net.entries, rows)


cdef void apply_entry_rates(
    const Network* net, const SparseRule* rule, Example* example
) noexcept nogil:
    """Multiplies the entries by their rates, slowed so that a long row cannot overshoot."""
    cdef Terms entries = looked_up(&example.terms, net.layers.n_inputs)
    cdef Py_ssize_t j, n_vecs = (entries.count + LANES - 1) // LANES
    cdef vec* changes = example.entry_rates
    cdef vec slowing = splat(1)
    for j in range(n_vecs):
        changes[j] = changes[j] * entries.values[j]
    if rule.limit:
        slowing = splat(rule.limit) / vmax(
            inner_product(changes, entries.values, entries.count, UNITS), splat(rule.limit)
        )
    for j in range(n_vecs):
        entries.values[j] = changes[j] * slowing
