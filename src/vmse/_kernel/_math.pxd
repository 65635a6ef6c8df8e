"""Elementary functions of vectors. The polynomials are Chebyshev fits."""

from vmse._kernel._vec cimport (
    from_bits, multiply_add, splat, splat_bits, to_bits, to_float, uvec, vec, vmax, vmin,
)

cdef enum:
    # Adding 1.5 * 2**23 rounds to an integer and leaves it in the low bits.
    ROUNDER = 12582912


cdef inline vec clamp(vec x, float low, float high) noexcept nogil:
    """x limited to [low, high]; NaN becomes low."""
    return vmin(vmax(x, splat(low)), splat(high))


cdef inline vec absolute(vec x) noexcept nogil:
    return from_bits(to_bits(x) & splat_bits(0x7FFFFFFF))


cdef inline vec exp(vec x) noexcept nogil:
    """e**x, to float32 rounding, held within 2**-100 and 2**100."""
    cdef vec power = clamp(x * splat(1.44269504), -100, 100)
    cdef vec rounded = power + splat(ROUNDER)
    cdef vec t = power - (rounded - splat(ROUNDER))
    cdef vec t2 = t * t
    cdef vec low = splat(1.00000007) + splat(0.693146949) * t
    cdef vec middle = splat(0.240221218) + splat(0.0555074262) * t
    cdef vec high = splat(0.00967545975) + splat(0.00132669704) * t
    return from_bits(
        to_bits(low + t2 * (middle + t2 * high)) + (to_bits(rounded) << splat_bits(23))
    )


cdef inline vec logistic(vec x) noexcept nogil:
    """To 3e-7. It divides anyway, so its exponential is a fraction, which needs fewer terms."""
    cdef vec power = clamp(x * splat(-1.44269504), -100, 100)
    cdef vec rounded = power + splat(ROUNDER + 127)  # With the bias of a float's exponent.
    cdef vec t = power - (rounded - splat(ROUNDER + 127))
    cdef vec even = multiply_add(t * t, splat(0.039937527), splat(1))
    cdef vec above = multiply_add(t, splat(0.346571423), even)
    cdef vec below = multiply_add(t, splat(-0.346571423), even)
    return below / multiply_add(from_bits(to_bits(rounded) << splat_bits(23)), above, below)


cdef inline vec cosine_of_turns(vec x) noexcept nogil:
    """cos(2 pi x), to 3e-6 for |x| < 2**22, and as small as a cosine for any x."""
    cdef vec rest = x - ((x + splat(ROUNDER)) - splat(ROUNDER))
    cdef vec u = vmin(rest * rest, splat(0.25))
    cdef vec p = (splat(-21.0654294) * u + splat(58.7869408)) * u - splat(85.2708436)
    return ((p * u + splat(64.9285878)) * u - splat(19.7389782)) * u + splat(0.9999992)


cdef inline vec log2(vec x) noexcept nogil:
    """For positive x, with a relative error near 1e-6."""
    cdef uvec root_half = splat_bits(0x3F3504F3)
    cdef uvec exponent = (to_bits(x) - root_half) & splat_bits(0xFF800000U)
    cdef vec m = from_bits(to_bits(x) - exponent) - splat(1)
    cdef vec p = splat(0.167693134) * m - splat(0.267768443)
    p = (p * m + splat(0.296179604)) * m - splat(0.359546475)
    p = ((p * m + splat(0.480611188)) * m - splat(0.721359689)) * m + splat(1.44269653)
    return p * m + to_float(exponent) * splat(1.0 / 8388608)


cdef inline vec normal_quantile(vec x) noexcept nogil:
    """The standard normal quantile of (1 + x) / 2, for |x| <= 1 - 2**-23, to 1e-5."""
    cdef vec w = log2((splat(1) - x) * (splat(1) + x)) * splat(-2.0 / 23) - splat(1)
    cdef vec p = splat(-0.0311066183) * w + splat(0.0355474334)
    p = ((p * w + splat(0.0621565306)) * w - splat(0.113058235)) * w + splat(0.0545772563)
    p = ((p * w - splat(0.0042147379)) * w - splat(0.0493321683)) * w + splat(0.173552033)
    p = ((p * w - splat(0.456309209)) * w + splat(1.99150144)) * w + splat(3.75665456)
    return p * x
