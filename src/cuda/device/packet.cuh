#pragma once

// Elements, their conversions, and the packets of up to 16 bytes in which a thread moves them.

#include <type_traits>

#include "base/dispatch.h"
#include "cuda/device/launch.cuh"
#include "rules/float8.h"

namespace sternway::cuda {

/// Elements in 16 bytes.
template <class T>
inline constexpr int kPerPacket = static_cast<int>(16 / sizeof(T));

template <class T, int N = kPerPacket<T>>
struct alignas(sizeof(T) * N) Packet {
  T at[N];
};

/// By value: given a reference into device memory, nvcc copies it byte by byte.
template <class To, class From>
__device__ To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

/// A half or float8 type as a float; anything else as it is.
template <class T>
__device__ auto widen(T x) {
  if constexpr (std::is_same_v<T, Float16>) {
    return float_from_half(x.bits);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<float>(static_cast<std::uint32_t>(x.bits) << 16);
  } else if constexpr (kIsFloat8<T>) {
    return float_from_float8(x);
  } else {
    return x;
  }
}

template <class T>
using Widened = std::conditional_t<kIsHalf<T> || kIsFloat8<T>, float, T>;

template <class T>
__device__ std::uint32_t narrow_pair(float low, float high) {
  return std::is_same_v<T, Float16> ? half_pair(low, high) : bfloat_pair(low, high);
}

template <class T>
__device__ T narrow(Widened<T> x) {
  if constexpr (kIsHalf<T>) {
    return {static_cast<std::uint16_t>(narrow_pair<T>(x, 0))};
  } else if constexpr (kIsFloat8<T>) {
    return float8_from_float<T>(x);
  } else {
    return x;
  }
}

template <class T, int N>
__device__ Packet<T, N> narrow_all(const Widened<T> (&values)[N]) {
  if constexpr (kIsHalf<T> && N % 2 == 0) {
    Packet<std::uint32_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.at[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
    return bit_cast<Packet<T, N>>(pairs);
  } else {
    Packet<T, N> packet;
#pragma unroll
    for (int i = 0; i < N; ++i) packet.at[i] = narrow<T>(values[i]);
    return packet;
  }
}

/// a + b, where integers wrap and bools combine with `or`.
template <class T>
__device__ T plus(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a || b;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) + static_cast<std::make_unsigned_t<T>>(b));
  } else if constexpr (kIsComplex<T>) {
    return {a.real + b.real, a.imag + b.imag};
  } else {
    return a + b;
  }
}

STERNWAY_HOST_DEVICE inline bool is_aligned(const void* pointer, std::size_t bytes = 16) {
  return (reinterpret_cast<std::uintptr_t>(pointer) & (bytes - 1)) == 0;
}

/// An unsigned word of `Bytes` bytes. Packets travel as words, which keeps small elements packed in
/// registers.
template <std::size_t Bytes>
using Word = std::conditional_t<
    Bytes == 16, uint4,
    std::conditional_t<Bytes == 8, std::uint64_t,
                       std::conditional_t<Bytes == 4, std::uint32_t,
                                          std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>>>;

/// `with_word_type` for up to 16 bytes.
template <class Body>
void with_wide_word_type(int64_t bytes, const Body& body) {
  if (bytes == 16) return body.template operator()<uint4>();
  with_word_type(bytes, body);
}

/// The widest word that divides every address and byte count or-ed into `bits`.
inline int64_t common_word(std::uint64_t bits) {
  bits |= 16;
  return static_cast<int64_t>(bits & (~bits + 1));
}

inline std::uint64_t address_bits(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

template <int N, class T>
__device__ Packet<T, N> load_aligned(const T* source) {
  return bit_cast<Packet<T, N>>(*reinterpret_cast<const Word<sizeof(T) * N>*>(source));
}

template <class T, int N>
__device__ void store_aligned(T* target, const Packet<T, N>& packet) {
  *reinterpret_cast<Word<sizeof(T) * N>*>(target) = bit_cast<Word<sizeof(T) * N>>(packet);
}

/// Bit i is set if element first + i is in [0, count).
template <int N, class Index>
__device__ unsigned elements_inside(Index first, Index count) {
  const auto below = [](Index end) {
    return (1U << static_cast<int>(larger<Index>(smaller<Index>(end, N), 0))) - 1;
  };
  return below(count - first) & ~below(-first);
}

/// Elements [first, first + N) of an array of `count`, with `fill` for those outside it, which are not
/// touched.
template <int N, class T, class Index>
__device__ Packet<T, N> load_packet(const T* array, Index first, Index count, T fill) {
  Word<sizeof(T) * N> word;
  if (first >= 0 && first + N <= count && is_aligned(array + first, sizeof word)) {
    word = *reinterpret_cast<const decltype(word)*>(array + first);
  } else {
    Packet<T, N> packet;
#pragma unroll
    for (int i = 0; i < N; ++i) packet.at[i] = fill;
    if (first < count) {
      const unsigned inside = elements_inside<N>(first, count);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if ((inside >> i & 1) != 0) packet.at[i] = array[first + i];
      }
    }
    word = bit_cast<decltype(word)>(packet);
  }
  return bit_cast<Packet<T, N>>(word);
}

template <class T, int N, class Index>
__device__ void store_packet(T* array, Index first, Index count, const Packet<T, N>& packet) {
  if (first >= 0 && first + N <= count && is_aligned(array + first, sizeof(T) * N)) {
    store_aligned(array + first, packet);
  } else if (first < count) {
    const unsigned inside = elements_inside<N>(first, count);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if ((inside >> i & 1) != 0) array[first + i] = packet.at[i];
    }
  }
}

/// How many elements `pointer` lies past a 16-byte boundary. Packets that start at minus this are aligned.
template <class T>
STERNWAY_HOST_DEVICE int phase_of(const T* pointer) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) % 16 / sizeof(T));
}

/// How many aligned packets a row of `extent` elements can touch.
template <class T>
int64_t packets_touched(int64_t extent, bool starts_aligned) {
  return ceil_div(extent + (starts_aligned ? 0 : kPerPacket<T> - 1), kPerPacket<T>);
}

}  // namespace sternway::cuda
