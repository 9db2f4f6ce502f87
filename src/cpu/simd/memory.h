#pragma once

// Moving vectors to and from memory, which need not be aligned. Half types are widened to float on the way,
// and so are float8 types, which can only be loaded.
#include "base/dispatch.h"
#include "cpu/simd/vectors.h"

namespace sternway::cpu::STERNWAY_ISA {

/// The vector that arithmetic on floating `T` is done in, and its lanes.
template <class T>
using VectorFor = Vector<Compute<T>>;
template <class T>
inline constexpr int kLanesFor = kLanes<Compute<T>>;

using HalfBits = Vector<std::uint16_t, kLanes<float>>;
using Float8Bits = Vector<std::int8_t, kLanes<float>>;
using FloatBits = BitsOf<Floats>;

/// The bits of one `VectorFor<T>` as they lie in memory.
template <class T>
using Stored =
    std::conditional_t<kIsHalf<T>, HalfBits, std::conditional_t<kIsFloat8<T>, Float8Bits, VectorFor<T>>>;

template <class V>
STERNWAY_INLINE V load_bits(const void* source) {
  V v;
  std::memcpy(&v, source, sizeof(V));
  return v;
}

template <class V>
STERNWAY_INLINE void store_bits(void* target, V v) {
  std::memcpy(target, &v, sizeof(V));
}

/// Copies fewer than 2 * `Piece` bytes, a multiple of `Unit`, in moves of fixed size.
template <int Piece, int Unit>
STERNWAY_INLINE void copy_few_bytes(char* target, const char* source, int64_t bytes) {
  if constexpr (Piece >= Unit) {
    const int64_t moved = bytes & Piece;
    if (moved != 0) std::memcpy(target, source, Piece);
    copy_few_bytes<Piece / 2, Unit>(target + moved, source + moved, bytes);
  }
}

/// The first `count` lanes, at most all, and zeros after them. Reads nothing else.
template <class V>
STERNWAY_INLINE V load_bits_partial(const void* source, int64_t count) {
  const int64_t bytes = count * static_cast<int64_t>(sizeof(Lane<V>));
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) {
    return bits_as<V>(_mm512_maskz_loadu_epi16(static_cast<__mmask32>((1ULL << (bytes / 2)) - 1), source));
  } else if constexpr (sizeof(V) == 32) {
    return bits_as<V>(_mm256_maskz_loadu_epi16(static_cast<__mmask16>((1U << (bytes / 2)) - 1), source));
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && sizeof(Lane<V>) >= 4) {
    const auto mask = bits_as<__m256i>(first_lanes<V>(count));
    return bits_as<V>(_mm256_maskload_ps(static_cast<const float*>(source), mask));
  }
#endif
  char buffer[sizeof(V)] = {};
  copy_few_bytes<sizeof(V), sizeof(Lane<V>)>(buffer, static_cast<const char*>(source), bytes);
  return load_bits<V>(buffer);
}

/// Writes the first `count` lanes, at most all, and nothing else. AVX2's masked store is slow on AMD.
template <class V>
STERNWAY_INLINE void store_bits_partial(void* target, V v, int64_t count) {
  const int64_t bytes = count * static_cast<int64_t>(sizeof(Lane<V>));
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) {
    return _mm512_mask_storeu_epi16(target, static_cast<__mmask32>((1ULL << (bytes / 2)) - 1),
                                    bits_as<__m512i>(v));
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_mask_storeu_epi16(target, static_cast<__mmask16>((1U << (bytes / 2)) - 1),
                                    bits_as<__m256i>(v));
  }
#endif
  char buffer[sizeof(V)];
  store_bits(buffer, v);
  copy_few_bytes<sizeof(V), sizeof(Lane<V>)>(static_cast<char*>(target), buffer, bytes);
}

template <class H>
STERNWAY_INLINE Vector<float, kLanesOf<H>> widen_float16(H half) {
  using V = Vector<float, kLanesOf<H>>;
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) {
    return _mm256_cvtph_ps(bits_as<__m128i>(half));
  } else {
    return _mm512_cvtph_ps(bits_as<__m256i>(half));
  }
#elif defined(__aarch64__)
  return bits_as<V>(vcvt_f32_f16(bits_as<float16x4_t>(half)));
#else
  const auto bits = convert_lanes<std::uint32_t>(half);
  const auto magnitude = bits_as<IntsOf<V>>(bits & 0x7fff);
  const auto normal = (magnitude << 13) + (112 << 23) + keep(magnitude >= 0x7c00, IntsOf<V>{} + (112 << 23));
  const auto subnormal = bits_as<IntsOf<V>>(convert_lanes<float>(magnitude) * 0x1p-24F);
  return bits_as<V>(bits_as<BitsOf<V>>(magnitude < 0x400 ? subnormal : normal) | ((bits & 0x8000) << 16));
#endif
}

template <class V>
STERNWAY_INLINE Vector<std::uint16_t, kLanesOf<V>> narrow_to_float16(V v) {
  using H = Vector<std::uint16_t, kLanesOf<V>>;
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) {
    return bits_as<H>(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  } else {
    return bits_as<H>(_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__aarch64__)
  return bits_as<H>(vcvt_f16_f32(v));
#else
  using I = IntsOf<V>;
  const auto magnitude = bits_as<I>(abs(v));
  const I normal = min(I{} + 0x7c00, (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13);
  // The last bit of 0.5 is worth 2^-24, as is that of a subnormal half, so this sum does the rounding.
  const I subnormal = bits_as<I>(abs(v) + 0.5F) - bits_as<std::int32_t>(0.5F);
  const I number = magnitude < (113 << 23) ? subnormal : normal;
  const I sign = (bits_as<I>(v) >> 16) & 0x8000;
  return __builtin_convertvector((magnitude > 0x7f800000 ? I{} + 0x7e00 : number) | sign, H);
#endif
}

template <class B>
STERNWAY_INLINE HalfBits upper_halves(B bits) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(B) == 32) {
    const __m256i pairs = _mm256_set1_epi64x(0x0f0e0b0a07060302);
    const __m256i packed = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(bits_as<__m256i>(bits), pairs), 8);
    return low_half(bits_as<Vector<std::uint16_t, 2 * kLanesOf<B>>>(packed));
  } else
#endif
    return convert_lanes<std::uint16_t>(bits >> 16);
}

/// `convert_lanes` to 16 bits, which GCC would do in two halves.
STERNWAY_INLINE HalfBits sign_extended(Float8Bits bytes) {
#if defined(__AVX512F__)
  return bits_as<HalfBits>(_mm256_cvtepi8_epi16(bits_as<__m128i>(bytes)));
#elif defined(__AVX2__)
  return bits_as<HalfBits>(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(bits_as<int64_t>(bytes))));
#else
  return convert_lanes<std::uint16_t>(bytes);
#endif
}

/// By way of float16, whose upper byte is an e5m2. An e4m3 has one exponent bit fewer and a bias that is 8
/// lower, so one bit further down it reads as 2^-8 times its value, subnormal or not.
template <class T>
STERNWAY_INLINE Floats widen_float8(Float8Bits bytes) {
  if constexpr (std::is_same_v<T, Float8E5M2>) {
    return widen_float16(sign_extended(bytes) << 8);
  } else {
    // The top exponent bit holds a copy of the sign. It must be 1 for NaN alone, the only code that carries.
    const HalfBits bits = sign_extended(bytes) << 7;
    return widen_float16(bits ^ ((bits + 0x80) & 0x4000)) * 0x1p8F;
  }
}

template <class T>
STERNWAY_INLINE VectorFor<T> widen(Stored<T> stored) {
  if constexpr (kIsFloat8<T>) {
    return widen_float8<T>(stored);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return widen_float16(stored);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#if defined(__AVX512F__)
    return bits_as<Floats>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits_as<__m256i>(stored)), 16));
#elif defined(__AVX2__) && STERNWAY_VECTOR_BYTES == 32
    // The broadcast is part of the load, which leaves one shuffle instead of a shuffle and a shift.
    const auto places = bits_as<__m256i>(lane_numbers<FloatBits>() * 0x02020000U + 0x01008080U);
    return bits_as<Floats>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits_as<__m128i>(stored)), places));
#else
    return bits_as<Floats>(convert_lanes<std::uint32_t>(stored) << 16);
#endif
  } else {
    return stored;
  }
}

/// Rounds to nearest even. Valid if every NaN came from a `T` or from an invalid operation, since the low
/// bits of those are zero and cannot carry; `narrow` takes any.
template <class T>
STERNWAY_INLINE Stored<T> narrow_result(VectorFor<T> v) {
  if constexpr (std::is_same_v<T, Float16>) {
    return narrow_to_float16(v);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = bits_as<FloatBits>(v);
    return upper_halves(bits + 0x7fff + ((bits >> 16) & 1));
  } else {
    return v;
  }
}

template <class T>
STERNWAY_INLINE Stored<T> narrow(VectorFor<T> v) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    v = v != v ? broadcast<Floats>(__builtin_nanf("")) : v;  // NOLINT(misc-redundant-expression)
  }
  return narrow_result<T>(v);
}

template <class T>
STERNWAY_INLINE VectorFor<T> load(const T* source) {
  return widen<T>(load_bits<Stored<T>>(source));
}

template <class T>
STERNWAY_INLINE void store(T* target, VectorFor<T> v) {
  store_bits(target, narrow<T>(v));
}

/// A cheaper `store`, under the condition of `narrow_result`.
template <class T>
STERNWAY_INLINE void store_result(T* target, VectorFor<T> v) {
  store_bits(target, narrow_result<T>(v));
}

/// The first `count` elements, at most a vector, and `fill` after them.
template <class T>
STERNWAY_INLINE VectorFor<T> load_partial(const T* source, int64_t count, Compute<T> fill) {
  using V = VectorFor<T>;
  return first_lanes<V>(count) ? widen<T>(load_bits_partial<Stored<T>>(source, count)) : broadcast<V>(fill);
}

/// The same with zeros.
template <class T>
STERNWAY_INLINE VectorFor<T> load_partial(const T* source, int64_t count) {
  return widen<T>(load_bits_partial<Stored<T>>(source, count));
}

template <class T>
STERNWAY_INLINE void store_partial(T* target, VectorFor<T> v, int64_t count) {
  store_bits_partial(target, narrow<T>(v), count);
}

STERNWAY_INLINE void prefetch_address(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
  // GCC takes a function or lambda that only prefetches for one without effects, and drops the call.
  asm volatile("");
}

/// Asks for the cache line `offset` elements from `base`, which may lie outside any buffer.
template <class T>
STERNWAY_INLINE void prefetch(const T* base, int64_t offset = 0) {
  prefetch_address(reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T));
}

}  // namespace sternway::cpu::STERNWAY_ISA
