#pragma once

// Lets the AVX-512 loops run where there is only AVX2, for tests only. It takes the place of the compiler's
// header, selects the very branches that AVX-512 takes, and does each of their intrinsics lane by lane. One
// that is missing here fails to compile. On a processor that has AVX-512, a test compares the two bit for
// bit.
#pragma GCC system_header
#include_next <immintrin.h>
#include <math.h>
#include <stdint.h>

#define __AVX512F__ 1

namespace stand_ins {

template <class Lane, int N>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(N * sizeof(Lane))));
};

/// Reads `from` as `N` lanes of `From`, and converts each to a lane of `To`.
template <class Result, class To, class From, int N, class V>
static Result convert(V from) {
  return (Result) __builtin_convertvector((typename VectorOf<From, N>::Type)from,
                                          typename VectorOf<To, N>::Type);
}

/// Lane i of the result is `each(i)`.
template <class V, class Each>
static V by_lane(const Each& each) {
  V result{};
  for (unsigned i = 0; i < sizeof(V) / sizeof(result[0]); ++i) result[i] = each(i);
  return result;
}

template <class V, class Half>
union Halves {
  V whole;
  Half half[2];
};

/// An AVX2 intrinsic on each half of the operands.
template <class Half, class V, class Apply, class... More>
static V by_half(const Apply& apply, V first, More... more) {
  Halves<V, Half> result;
  for (int i = 0; i < 2; ++i)
    result.half[i] = apply(Halves<V, Half>{first}.half[i], Halves<V, Half>{more}.half[i]...);
  return result.whole;
}

/// Copies the 16-bit lanes that `mask` names, and touches no other.
static void copy_masked(void* target, const void* source, uint32_t mask) {
  for (int i = 0; i < 32; ++i) {
    if ((mask >> i & 1) != 0) __builtin_memcpy((char*)target + 2 * i, (const char*)source + 2 * i, 2);
  }
}

template <class V>
static V load_masked(uint32_t mask, const void* source) {
  V result{};
  copy_masked(&result, source, mask);
  return result;
}

template <class V>
static void store_masked(void* target, uint32_t mask, V values) {
  copy_masked(target, &values, mask);
}

/// Like the instruction, it faults on an address that is not aligned.
static void stream(__m512i* target, __m512i values) {
  if ((uintptr_t)target % 64 != 0) __builtin_trap();
  __builtin_memcpy(target, &values, 64);
}

/// a * 2^floor(n), for an `n` that is finite or NaN.
template <class V>
static V scale(V a, V n) {
  return by_lane<V>([&](int i) {
    return n[i] != n[i] ? a[i] + n[i] : ldexp(a[i], (int)fmax(fmin(floor(n[i]), 9999), -9999));
  });
}

static __m512 widen_float16(__m256i values) {
  return by_lane<__m512>([&](int i) { return _cvtsh_ss(((__v16hu)values)[i]); });
}

static __m256i narrow_to_float16(uint16_t mask, __m512 values) {
  return (__m256i)by_lane<__v16hu>(
      [&](int i) { return (mask >> i & 1) != 0 ? _cvtss_sh(values[i], _MM_FROUND_TO_NEAREST_INT) : 0; });
}

}  // namespace stand_ins

#define STERNWAY_BY_HALF(Half, intrinsic, ...) \
  stand_ins::by_half<Half>([](auto... operands) { return intrinsic(operands...); }, __VA_ARGS__)

#define _mm512_max_ps(a, b) STERNWAY_BY_HALF(__m256, _mm256_max_ps, a, b)
#define _mm512_max_pd(a, b) STERNWAY_BY_HALF(__m256d, _mm256_max_pd, a, b)
#define _mm512_min_ps(a, b) STERNWAY_BY_HALF(__m256, _mm256_min_ps, a, b)
#define _mm512_min_pd(a, b) STERNWAY_BY_HALF(__m256d, _mm256_min_pd, a, b)
#define _mm512_fmadd_ps(a, b, c) STERNWAY_BY_HALF(__m256, _mm256_fmadd_ps, a, b, c)
#define _mm512_fmadd_pd(a, b, c) STERNWAY_BY_HALF(__m256d, _mm256_fmadd_pd, a, b, c)
#define _mm512_scalef_ps stand_ins::scale
#define _mm512_scalef_pd stand_ins::scale
#define _mm512_slli_epi32(v, bits) ((__m512i)((__v16su)(v) << (bits)))
#define _mm512_cvtepi32_epi64 stand_ins::convert<__m512i, int64_t, int32_t, 8>
#define _mm512_cvtepu16_epi32(v) (stand_ins::convert<__m512i, uint32_t, uint16_t, 16>(v))
#define _mm512_cvtps_pd stand_ins::convert<__m512d, double, float, 8>
#define _mm512_cvtph_ps stand_ins::widen_float16
#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph(mask, v, rounding) \
  ((rounding) == _MM_FROUND_TO_NEAREST_INT ? stand_ins::narrow_to_float16(mask, v) : __m256i{})
#define _mm512_maskz_loadu_epi16 stand_ins::load_masked<__m512i>
#define _mm256_maskz_loadu_epi16 stand_ins::load_masked<__m256i>
#define _mm512_mask_storeu_epi16 stand_ins::store_masked
#define _mm256_mask_storeu_epi16 stand_ins::store_masked
#define _mm512_stream_si512 stand_ins::stream
