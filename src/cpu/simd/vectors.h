#pragma once

// Vectors and their arithmetic, on the compiler's vector extensions. The headers of simd/ are the only ones
// that know an instruction set.
//
// All of a loop file lives in the namespace `STERNWAY_ISA`, and calls no inline function or template from
// outside it, not even std::min: the linker keeps one copy of those, which could be the AVX-512 one.
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cpu/simd/instruction_set.h"

#if defined(__AVX2__)
// GCC 12 warns about the operands that its own intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define STERNWAY_INLINE [[gnu::always_inline]] inline

/// Fully unrolls a loop over an array of vectors, so that the array stays in registers.
#define STERNWAY_UNROLL _Pragma("GCC unroll 16")

namespace sternway::cpu::STERNWAY_ISA {

using std::int64_t;

inline constexpr InstructionSet kInstructionSet = InstructionSet::STERNWAY_ISA;
inline constexpr int kVectorBytes = STERNWAY_VECTOR_BYTES;
inline constexpr int kCacheLineBytes = 64;

template <class T>
inline constexpr int kLanes = kVectorBytes / static_cast<int>(sizeof(T));

template <class T, int N>
struct VectorType {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vector = typename VectorType<T, N>::Type;

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Int32s = Vector<std::int32_t>;
using Int64s = Vector<std::int64_t>;

template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);  // NOLINT(bugprone-sizeof-expression)

/// The signed and the unsigned integer vector with the lanes of `V`, which are 4 or 8 bytes wide.
template <class V>
using IntsOf = Vector<std::conditional_t<sizeof(Lane<V>) == 4, std::int32_t, std::int64_t>, kLanesOf<V>>;
template <class V>
using BitsOf = Vector<std::make_unsigned_t<Lane<IntsOf<V>>>, kLanesOf<V>>;

template <class V, class T, int N>
inline constexpr bool kIsVector = std::is_same_v<V, Vector<T, N>>;

template <class To, class From>
STERNWAY_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

/// Converts each lane's value, as static_cast would.
template <class T, class V>
STERNWAY_INLINE Vector<T, kLanesOf<V>> convert_lanes(V v) {
  return __builtin_convertvector(v, Vector<T, kLanesOf<V>>);
}

/// `convert_lanes` to int64, which GCC would do in two halves.
template <class V>
STERNWAY_INLINE Vector<int64_t, kLanesOf<V>> widen_int32(V v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 32) return bits_as<Int64s>(_mm512_cvtepi32_epi64(bits_as<__m256i>(v)));
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 16)
    return bits_as<Vector<int64_t, 4>>(_mm256_cvtepi32_epi64(bits_as<__m128i>(v)));
#endif
  return convert_lanes<int64_t>(v);
}

/// `convert_lanes` to double, for the same reason.
template <class V>
STERNWAY_INLINE Vector<double, kLanesOf<V>> widen_floats(V v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 32) return _mm512_cvtps_pd(v);
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 16) return _mm256_cvtps_pd(v);
#endif
  return convert_lanes<double>(v);
}

template <class V>
STERNWAY_INLINE V broadcast(Lane<V> value) {
  return value - V{};  // subtracting zero, unlike adding it, keeps -0
}

/// A constant for `Uses` instructions in a row. With only 16 registers, GCC would let each of them read it
/// from memory, and the loads would outnumber the arithmetic.
template <int Uses, class V>
STERNWAY_INLINE V shared_constant(Lane<V> value) {
  V v = broadcast<V>(value);
#if defined(__AVX2__) && STERNWAY_VECTOR_BYTES == 32
  if constexpr (Uses > 2) asm volatile("" : "+x"(v));
#endif
  return v;
}

/// 0, 1, 2, ...
template <class V>
STERNWAY_INLINE V lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>) { return V{I...}; }
  (std::make_integer_sequence<int, kLanesOf<V>>());
}

template <auto Source, class V, int... I>
STERNWAY_INLINE auto shuffle_lanes(V a, V b, std::integer_sequence<int, I...> /*lanes*/) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, Source(I)...);
#else
  constexpr int kCount = kLanesOf<V>;
  return Vector<Lane<V>, sizeof...(I)>{(Source(I) < kCount ? a : b)[Source(I) % kCount]...};
#endif
}

/// `N` lanes, of which lane i is lane `Source(i)` of `a` followed by `b`.
template <int N, auto Source, class V>
STERNWAY_INLINE Vector<Lane<V>, N> shuffle(V a, V b) {
  return shuffle_lanes<Source>(a, b, std::make_integer_sequence<int, N>());
}

template <int First, int Step = 1>
constexpr int lanes_from(int lane) {
  return First + lane * Step;
}

template <class V>
STERNWAY_INLINE auto low_half(V v) {
  return shuffle<kLanesOf<V> / 2, lanes_from<0>>(v, v);
}

template <class V>
STERNWAY_INLINE auto high_half(V v) {
  return shuffle<kLanesOf<V> / 2, lanes_from<kLanesOf<V> / 2>>(v, v);
}

template <class V>
STERNWAY_INLINE Vector<Lane<V>, 2 * kLanesOf<V>> join_halves(V low, V high) {
  using Whole = Vector<Lane<V>, 2 * kLanesOf<V>>;
#if defined(__AVX2__)
  // The intrinsic lets the high half come straight from memory, which takes no shuffle unit.
  if constexpr (sizeof(V) == 16) {
    return bits_as<Whole>(_mm256_set_m128i(bits_as<__m128i>(high), bits_as<__m128i>(low)));
  } else
#endif
    return shuffle<kLanesOf<Whole>, lanes_from<0>>(low, high);
}

/// For vectors and scalars. NaN in `b` gives NaN; NaN in `a` alone gives either operand.
template <class V>
STERNWAY_INLINE V max(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (kIsVector<V, float, 16>) return _mm512_max_ps(a, b);
  if constexpr (kIsVector<V, double, 8>) return _mm512_max_pd(a, b);
#endif
#if defined(__AVX2__)
  if constexpr (kIsVector<V, float, 8>) return _mm256_max_ps(a, b);
  if constexpr (kIsVector<V, double, 4>) return _mm256_max_pd(a, b);
#endif
#if defined(__SSE2__)
  if constexpr (kIsVector<V, float, 4>) return _mm_max_ps(a, b);
  if constexpr (kIsVector<V, double, 2>) return _mm_max_pd(a, b);
#elif defined(__aarch64__)
  if constexpr (kIsVector<V, float, 4>) return vmaxq_f32(a, b);
  if constexpr (kIsVector<V, double, 2>) return vmaxq_f64(a, b);
#endif
  return a > b ? a : b;
}

/// Treats NaN as `max` does.
template <class V>
STERNWAY_INLINE V min(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (kIsVector<V, float, 16>) return _mm512_min_ps(a, b);
  if constexpr (kIsVector<V, double, 8>) return _mm512_min_pd(a, b);
#endif
#if defined(__AVX2__)
  if constexpr (kIsVector<V, float, 8>) return _mm256_min_ps(a, b);
  if constexpr (kIsVector<V, double, 4>) return _mm256_min_pd(a, b);
#endif
#if defined(__SSE2__)
  if constexpr (kIsVector<V, float, 4>) return _mm_min_ps(a, b);
  if constexpr (kIsVector<V, double, 2>) return _mm_min_pd(a, b);
#elif defined(__aarch64__)
  if constexpr (kIsVector<V, float, 4>) return vminq_f32(a, b);
  if constexpr (kIsVector<V, double, 2>) return vminq_f64(a, b);
#endif
  return a < b ? a : b;
}

#if defined(__AVX2__) || defined(__aarch64__)
inline constexpr bool kFmaIsFused = true;
#else
inline constexpr bool kFmaIsFused = false;
#endif

/// a * b + c, rounded once if `kFmaIsFused`.
template <class V>
STERNWAY_INLINE V fma(V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (kIsVector<V, float, 16>) return _mm512_fmadd_ps(a, b, c);
  if constexpr (kIsVector<V, double, 8>) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__AVX2__)
  if constexpr (kIsVector<V, float, 8>) return _mm256_fmadd_ps(a, b, c);
  if constexpr (kIsVector<V, double, 4>) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (kIsVector<V, float, 4>) return vfmaq_f32(c, a, b);
  if constexpr (kIsVector<V, double, 2>) return vfmaq_f64(c, a, b);
#endif
  return a * b + c;
}

template <class V>
STERNWAY_INLINE V abs(V v) {
  return bits_as<V>(bits_as<BitsOf<V>>(v) & ~bits_as<BitsOf<V>>(-V{}));
}

/// `v` in the lanes where a comparison gave true, and zero elsewhere.
template <class V, class Mask>
STERNWAY_INLINE V keep(Mask mask, V v) {
  return bits_as<V>(bits_as<IntsOf<V>>(mask) & bits_as<IntsOf<V>>(v));
}

/// A mask for `keep`: true in the lanes below `count`.
template <class V>
STERNWAY_INLINE IntsOf<V> first_lanes(int64_t count) {
  return bits_as<IntsOf<V>>(lane_numbers<IntsOf<V>>() < static_cast<Lane<IntsOf<V>>>(count));
}

struct Maximum {
  template <class V>
  STERNWAY_INLINE V operator()(V a, V b) const {
    return max(a, b);
  }
};

struct Plus {
  template <class V>
  STERNWAY_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

/// Combines all lanes, as a tree.
template <class V, class Combine>
STERNWAY_INLINE Lane<V> reduce(V v, Combine combine) {
  if constexpr (kLanesOf<V> == 2) {
    return combine(v[0], v[1]);
  } else {
    return reduce(combine(low_half(v), high_half(v)), combine);
  }
}

/// May ignore a NaN.
template <class V>
STERNWAY_INLINE Lane<V> reduce_max(V v) {
  return reduce(v, Maximum());
}

template <class V>
STERNWAY_INLINE Lane<V> reduce_sum(V v) {
  return reduce(v, Plus());
}

/// The sum of one or four vectors, as a tree.
template <class V, int N>
STERNWAY_INLINE V sum_of(const V (&v)[N]) {
  if constexpr (N == 1) {
    return v[0];
  } else {
    static_assert(N == 4);
    return (v[0] + v[1]) + (v[2] + v[3]);
  }
}

/// True if a comparison gave true in every lane.
template <class Mask>
STERNWAY_INLINE bool all_lanes(Mask mask) {
  if constexpr (sizeof(Mask) == 64) return all_lanes(low_half(mask) & high_half(mask));
#if defined(__AVX2__)
  if constexpr (sizeof(Mask) == 32) return _mm256_movemask_epi8(bits_as<__m256i>(mask)) == -1;
#endif
  return reduce(mask, [](auto a, auto b) { return a & b; }) != 0;
}

}  // namespace sternway::cpu::STERNWAY_ISA
