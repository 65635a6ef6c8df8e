"""Each output link, and the gradient of the loss that goes with it.

A new one needs a name in `Link` and in `OUTPUTS`, and a branch where it differs from the identity.
"""

from libc.math cimport INFINITY

from vmse._kernel._layouts cimport Layout, max_units, padded_with, sum_units
from vmse._kernel._math cimport absolute, clamp, exp, log2, logistic
from vmse._kernel._vec cimport if_less, splat, vec, vmax


# The positions of the names in `OUTPUTS`.
cdef enum Link:
    LOGISTIC_LINK, IDENTITY_LINK, SOFTMAX_LINK, EXP_LINK

cdef enum:
    # The exp link holds its net input within this, so that sums of e**4 stay finite.
    LARGEST_LOG = 20


cdef struct Loss:
    float power, softness  # See `Rule`.
    bint cross_entropy


cdef inline void apply_link(
    Link link, vec* out, Py_ssize_t n_vecs, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    """Turns the output layer's net inputs into outputs."""
    cdef Py_ssize_t k
    if link == SOFTMAX_LINK:
        softmax(out, n_vecs, n_units, layout)
    elif link == LOGISTIC_LINK:
        for k in range(n_vecs):
            out[k] = logistic(out[k])
    elif link == EXP_LINK:
        for k in range(n_vecs):
            out[k] = exp(clamp(out[k], -LARGEST_LOG, LARGEST_LOG))


cdef inline vec descent(Link link, Loss loss, vec error, vec output) noexcept nogil:
    """Minus the loss's gradient in the net input, over `rate_factor`. The rule clips this."""
    if link == LOGISTIC_LINK and not loss.cross_entropy:
        return error * (output * (splat(1) - output))
    if link == IDENTITY_LINK and loss.softness:
        return error / vmax(absolute(error), splat(loss.softness))
    if link == EXP_LINK and loss.power != 1:
        return error * exp(log2(output) * splat((1 - loss.power) * 0.69314718))
    return error


cdef inline double rate_factor(Link link) noexcept nogil:
    """The gradient of cross-entropy, or of half a deviance, is e; the squared error's is 2e."""
    return 1 if link == SOFTMAX_LINK or link == EXP_LINK else 2


cdef inline vec label_as_target(vec label, vec unit_numbers) noexcept nogil:
    """1 at the unit that the label names, and 0 at the others."""
    return if_less(absolute(label - unit_numbers), splat(0.5), splat(1), splat(0))


cdef inline void softmax(
    vec* out, Py_ssize_t n_vecs, Py_ssize_t n_units, Layout layout
) noexcept nogil:
    cdef vec largest = splat(-INFINITY), total = splat(0)
    cdef Py_ssize_t k
    for k in range(n_vecs):
        out[k] = padded_with(-INFINITY, out[k], k, n_units, layout)
        largest = vmax(largest, out[k])
    largest = max_units(largest, n_units, layout)
    for k in range(n_vecs):
        out[k] = exp(out[k] - largest)
        total = total + out[k]
    total = splat(1) / sum_units(total, n_units, layout)
    for k in range(n_vecs):
        out[k] = out[k] * total
