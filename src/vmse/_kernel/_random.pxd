"""Random numbers as functions of a seed, so no thread, lane or CPU level can change them."""

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from vmse._kernel._math cimport normal_quantile
from vmse._kernel._vec cimport splat, splat_bits, to_float, uvec, vec


# What a member draws. Epoch t uses the streams ORDER + 2t and NOISE + 2t.
cdef enum Stream:
    WEIGHTS, BOOTSTRAP, ORDER, NOISE

# In a NOISE stream, sources of noise count up from 0, and other keys count down from these.
cdef enum:
    DROPOUT_KEYS = -2
    ENTRY_KEY = -400_000_000
    THINNING_KEY = -500_000_000
    ROUNDING_KEYS = -1_000_000_000
    MASK_KEYS = -2_000_000_000


cdef inline uint64_t draw(uint64_t seed, uint64_t index) noexcept nogil:
    """Number `index` of the SplitMix64 sequence that starts at `seed`."""
    cdef uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double to_unit(uint64_t bits) noexcept nogil:
    return <long long>(bits >> 11) * (1.0 / 9007199254740992.0)


cdef inline Py_ssize_t to_index(uint32_t bits, Py_ssize_t size) noexcept nogil:
    return (<uint64_t>bits * <uint64_t>size) >> 32


cdef inline vec uniform(uvec keys, uint32_t step) noexcept nogil:
    """One odd multiple of 2**-24 below 1 for each key, by hashing the key with the step."""
    cdef uvec h = keys + splat_bits(step * 0x9E3779B9U)
    h = (h ^ (h >> splat_bits(16))) * splat_bits(0x7FEB352DU)
    h = (h ^ (h >> splat_bits(15))) * splat_bits(0x846CA68BU)
    return to_float((h >> splat_bits(8)) | splat_bits(1)) * splat(1.0 / 16777216)


cdef inline vec normal(uvec keys, uint32_t step) noexcept nogil:
    return normal_quantile(uniform(keys, step) * splat(2) - splat(1))


cdef inline void list_rows(const uint8_t* counts, Py_ssize_t n_rows, int32_t* rows) noexcept nogil:
    """Writes each row as often as it is counted. `rows` needs 4 spare places."""
    cdef Py_ssize_t row, _copy
    for row in range(n_rows):
        # Always writing four spares a branch that a bootstrap's counts would mispredict.
        for _copy in range(4):
            rows[_copy] = <int32_t>row
        for _copy in range(4, counts[row]):
            rows[_copy] = <int32_t>row
        rows += counts[row]


cdef inline void sample_by_weight(
    const int32_t* rows, Py_ssize_t n, const double* weight, double offset, int32_t* sample
) noexcept nogil:
    """Systematic sampling: each of `rows` comes up its expected number of times, rounded."""
    cdef Py_ssize_t i, source = 0
    cdef double total = 0, reached = weight[rows[0]]
    for i in range(n):
        total += weight[rows[i]]
    cdef double spacing = total / n
    for i in range(n):
        while reached <= (i + offset) * spacing and source < n - 1:
            source += 1
            reached += weight[rows[source]]
        sample[i] = rows[source]


cdef inline void shuffle(
    const int32_t* rows, Py_ssize_t n, uint64_t seed, int32_t* order
) noexcept nogil:
    """Inside-out Fisher-Yates, two places a draw. `order` may be `rows`."""
    cdef Py_ssize_t pair
    cdef uint64_t bits
    for pair in range(n // 2):
        bits = draw(seed, pair)
        insert_at_random(rows[2 * pair], 2 * pair, <uint32_t>bits, order)
        insert_at_random(rows[2 * pair + 1], 2 * pair + 1, bits >> 32, order)
    if n % 2:
        insert_at_random(rows[n - 1], n - 1, <uint32_t>draw(seed, n // 2), order)


cdef inline void insert_at_random(
    int32_t row, Py_ssize_t filled, uint32_t bits, int32_t* order
) noexcept nogil:
    cdef Py_ssize_t place = to_index(bits, filled + 1)
    order[filled] = order[place]
    order[place] = row
