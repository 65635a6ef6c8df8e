"""The hidden units' activations, and their slopes."""

from vmse._kernel._math cimport clamp, cosine_of_turns, logistic
from vmse._kernel._vec cimport if_less, splat, vec, vmax


# The positions of the names in `ACTIVATIONS`.
cdef enum Activation:
    LOGISTIC, TANH, RELU, SMOOTH_RELU, COSINE


cdef struct Activated:
    vec value, slope


cdef inline Activated activated(Activation activation, vec z) noexcept nogil:
    cdef vec y, gate
    if activation == SMOOTH_RELU:  # ReLU, with a parabola between -1 and 1.
        gate = clamp(z * splat(0.5) + splat(0.5), 0, 1)
        return Activated(vmax(z, gate * gate), gate)
    if activation == RELU:
        return Activated(vmax(splat(0), z), if_less(splat(0), z, splat(1), splat(0)))
    if activation == LOGISTIC:
        y = logistic(z)
        return Activated(y, y - y * y)
    if activation == TANH:
        y = splat(2) * logistic(splat(2) * z) - splat(1)
        return Activated(y, splat(1) - y * y)
    return Activated(cosine_of_turns(z), splat(0))  # It is never trained.


cdef inline void activate_as(
    Activation activation, const vec* sums, vec* units, vec* slopes, Py_ssize_t n_vecs,
    bint with_slopes,
) noexcept nogil:
    cdef Activated unit
    cdef Py_ssize_t j
    for j in range(n_vecs):
        unit = activated(activation, sums[j])
        units[j] = unit.value
        if with_slopes:
            slopes[j] = unit.slope


cdef inline void activate(
    Activation activation, vec* units, vec* slopes, Py_ssize_t n_vecs, bint with_slopes
) noexcept nogil:
    """Replaces net inputs by activations."""
    activate_from(activation, units, units, slopes, n_vecs, with_slopes)


cdef inline void activate_from(
    Activation activation, const vec* sums, vec* units, vec* slopes, Py_ssize_t n_vecs,
    bint with_slopes,
) noexcept nogil:
    # Each branch compiles the loop for one activation.
    if activation == SMOOTH_RELU:
        activate_as(SMOOTH_RELU, sums, units, slopes, n_vecs, with_slopes)
    elif activation == RELU:
        activate_as(RELU, sums, units, slopes, n_vecs, with_slopes)
    elif activation == LOGISTIC:
        activate_as(LOGISTIC, sums, units, slopes, n_vecs, with_slopes)
    elif activation == TANH:
        activate_as(TANH, sums, units, slopes, n_vecs, with_slopes)
    else:
        activate_as(COSINE, sums, units, slopes, n_vecs, with_slopes)
