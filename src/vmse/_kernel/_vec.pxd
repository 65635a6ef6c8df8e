# Cython takes these types for scalars; the C compiler sees vectors of LANES values.
# Constants must go through splat, or Cython would widen the expression to double.

cdef extern from "<_vec.h>" nogil:
    ctypedef float vec
    ctypedef double dvec  # As wide as a vec, so with half the lanes.
    ctypedef unsigned int uvec
    enum:
        LANES
        FLUSH_SUBNORMALS
        SCRATCH_BLOCK

    vec splat(float x)
    dvec splat_double(double x)
    uvec splat_bits(unsigned int x)
    vec lane_numbers()
    vec multiply_add(vec a, vec b, vec c)
    vec from_bits(uvec bits)
    uvec to_bits(vec x)
    uvec to_integer(vec x)
    vec to_float(uvec x)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec evens(vec a, vec b)
    vec odds(vec a, vec b)
    vec even_quads(vec a, vec b)
    vec odd_quads(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec sum_lanes(vec x, size_t n)
    vec max_lanes(vec x, size_t n)
    float first_lane(vec x)
    void prefetch(const void* address)
    unsigned int get_float_mode()
    void set_float_mode(unsigned int mode)
