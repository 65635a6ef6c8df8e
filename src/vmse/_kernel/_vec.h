/* Vector primitives and CPU detection. The compiler's flags set the width. */
#ifndef VMSE_VEC_H
#define VMSE_VEC_H
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
/* The builtin also asks the OS, through XGETBV, whether it saves these registers. */
#define cpu_runs_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_runs_avx512() (cpu_runs_avx2() && __builtin_cpu_supports("avx512f"))
/* Subnormal floats cost x86 cores up to 100 times as much; flush them while the kernel runs. */
#define get_float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#else
#define cpu_runs_avx2() 0
#define cpu_runs_avx512() 0
#define get_float_mode() 0u
#define set_float_mode(mode) ((void)(mode))
#endif
#define FLUSH_SUBNORMALS 0x8040u

/* Scratch buffers share blocks of this many floats, unless a sanitizer is to see each one's end. */
#ifdef VMSE_CHECKED
#define SCRATCH_BLOCK 0
#else
#define SCRATCH_BLOCK 4096
#endif

#if defined(VMSE_ONE_LANE) || !defined(__GNUC__)
#define LANES 1
typedef float vec;
typedef double dvec;
typedef uint32_t uvec;
#define prefetch(address) ((void)(address))
static inline vec splat(float x) { return x; }
static inline vec from_bits(uvec bits) { vec x; memcpy(&x, &bits, 4); return x; }
static inline uvec to_bits(vec x) { uvec bits; memcpy(&bits, &x, 4); return bits; }
static inline uvec to_integer(vec x) { return (uvec)(int32_t)x; }
static inline vec to_float(uvec x) { return (vec)(int32_t)x; }
static inline vec if_less(vec a, vec b, vec yes, vec no) { return a < b ? yes : no; }
static inline vec evens(vec a, vec b) { (void)b; return a; }
static inline vec odds(vec a, vec b) { (void)a; return b; }
#define even_quads evens
#define odd_quads odds
static inline vec vmax(vec a, vec b) { return a > b ? a : b; }
static inline vec vmin(vec a, vec b) { return a < b ? a : b; }
static inline vec sum_lanes(vec x, size_t n) { (void)n; return x; }
static inline vec max_lanes(vec x, size_t n) { (void)n; return x; }
static inline float first_lane(vec x) { return x; }
static inline vec lane_numbers(void) { return 0; }
#else

#if defined(__AVX512F__)
#define LANES 16
#define EACH_LANE(f, k) f(0, k), f(1, k), f(2, k), f(3, k), f(4, k), f(5, k), f(6, k), f(7, k), \
    f(8, k), f(9, k), f(10, k), f(11, k), f(12, k), f(13, k), f(14, k), f(15, k)
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define EACH_LANE(f, k) f(0, k), f(1, k), f(2, k), f(3, k), f(4, k), f(5, k), f(6, k), f(7, k)
#define X86(name) _mm256_##name
#else
#define LANES 4
#define EACH_LANE(f, k) f(0, k), f(1, k), f(2, k), f(3, k)
#ifdef __x86_64__
#define X86(name) _mm_##name
#endif
#endif

/* Aligned to 4 bytes, so that a vector may start at any float. */
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef double dvec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4)));

/* Block sizes and layouts reach the kernel's inner loops as constants only if these are inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif
#define SAME(lane, k) (k)
#define NUMBER(lane, k) (lane)
#define ALTERNATE(lane, k) (((lane) & ~3) + (lane) % 2 * 2 + (k) + (lane) / 2 % 2 * LANES)
#define ALTERNATE_QUAD(lane, k) (((lane) / 4 * 8 + 4 * (k) + (lane) % 4) % (2 * LANES))
#define PARTNER(lane, k) ((lane) ^ ((k) % LANES))
#define SWAP(x, k) SHUFFLE(x, x, EACH_LANE(PARTNER, k))

#define prefetch(address) __builtin_prefetch(address)
static inline vec splat(float x) { return (vec){EACH_LANE(SAME, x)}; }
static inline vec lane_numbers(void) { return (vec){EACH_LANE(NUMBER, 0)}; }
static inline vec from_bits(uvec bits) { return (vec)bits; }
static inline uvec to_bits(vec x) { return (uvec)x; }
static inline uvec to_integer(vec x) { return (uvec)__builtin_convertvector(x, ivec); }
static inline vec to_float(uvec x) { return __builtin_convertvector((ivec)x, vec); }
static inline vec if_less(vec a, vec b, vec yes, vec no) {
    ivec less = a < b;
    return (vec)((less & (ivec)yes) | (~less & (ivec)no));
}

/* Alternate floats within each quad of 4, and alternate quads: one instruction on every level. */
static inline vec evens(vec a, vec b) { return SHUFFLE(a, b, EACH_LANE(ALTERNATE, 0)); }
static inline vec odds(vec a, vec b) { return SHUFFLE(a, b, EACH_LANE(ALTERNATE, 1)); }
static inline vec even_quads(vec a, vec b) { return SHUFFLE(a, b, EACH_LANE(ALTERNATE_QUAD, 0)); }
static inline vec odd_quads(vec a, vec b) { return SHUFFLE(a, b, EACH_LANE(ALTERNATE_QUAD, 1)); }

/* Both give b where a is NaN. */
#ifdef X86
static inline vec vmax(vec a, vec b) { return X86(max_ps)(a, b); }
static inline vec vmin(vec a, vec b) { return X86(min_ps)(a, b); }
#else
static inline vec vmax(vec a, vec b) { return if_less(b, a, a, b); }
static inline vec vmin(vec a, vec b) { return if_less(a, b, a, b); }
#endif

/* Both leave the answer for the first n lanes in each of those. The others must not affect it. */
static inline vec sum_lanes(vec x, size_t n) {
    if (LANES > 8 && n > 8) x += SWAP(x, 8);
    if (LANES > 4 && n > 4) x += SWAP(x, 4);
    if (n > 2) x += SWAP(x, 2);
    return n > 1 ? x + SWAP(x, 1) : x;
}
static inline vec max_lanes(vec x, size_t n) {
    if (LANES > 8 && n > 8) x = vmax(x, SWAP(x, 8));
    if (LANES > 4 && n > 4) x = vmax(x, SWAP(x, 4));
    if (n > 2) x = vmax(x, SWAP(x, 2));
    return n > 1 ? vmax(x, SWAP(x, 1)) : x;
}
static inline float first_lane(vec x) { return x[0]; }
#endif

/* Spelled out, since a compiler may fuse a * b + c in one copy of a loop and not in another. */
#if defined(X86) && defined(__FMA__)
static inline vec multiply_add(vec a, vec b, vec c) { return X86(fmadd_ps)(a, b, c); }
#else
static inline vec multiply_add(vec a, vec b, vec c) { return a * b + c; }
#endif

static inline uvec splat_bits(uint32_t x) { uvec zero = {0}; return zero + x; }
static inline dvec splat_double(double x) { dvec zero = {0}; return x - zero; }
#endif
