#include "cpu/copy/loops/cast.h"

#include <limits>
#include <tuple>

#include "cpu/simd/memory.h"
#include "rules/float8.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

/// A bool in memory that somebody else wrote, where any byte but 0 means true.
enum class Flag : std::uint8_t {};

/// In the order of `DType`.
template <std::size_t Index>
using Element = std::tuple_element_t<
    Index, std::tuple<Flag, std::int8_t, std::uint8_t, std::int16_t, std::int32_t, std::int64_t, Float16,
                      BFloat16, float, double, Complex<float>, Complex<double>, Float8E4M3, Float8E5M2>>;

/// The types that are converted by way of float.
template <class T>
constexpr bool kIsNarrow = kIsHalf<T> || kIsFloat8<T>;

/// The types that `store` writes from a vector of floats.
template <class T>
constexpr bool kIsStoredFromFloats = kIsHalf<T> || std::is_same_v<T, float>;

/// Elements that wait in L1 between the two steps of a conversion.
constexpr int64_t kChunk = 256;

template <class To, class From>
STERNWAY_INLINE To saturated(From x) {
  constexpr To kLowest = std::numeric_limits<To>::min();
  constexpr To kHighest = std::numeric_limits<To>::max();
  const From above = max(static_cast<From>(kLowest), __builtin_isnan(x) ? From{0} : x);
  if constexpr (sizeof(To) < sizeof(From)) {
    return static_cast<To>(static_cast<std::int32_t>(min(static_cast<From>(kHighest), above)));
  } else {
    // kHighest is no `From`, but the power of two after it is.
    constexpr From kBeyond = -static_cast<From>(kLowest);
    const auto truncated = static_cast<To>(above < kBeyond ? above : From{0});
    return above < kBeyond ? truncated : kHighest;
  }
}

template <class To, class From>
STERNWAY_INLINE To converted(From x) {
  if constexpr (std::is_same_v<From, Flag> || std::is_same_v<To, Flag>) {
    return static_cast<To>(x != From{} ? 1 : 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return saturated<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

/// Clears the low `Dropped` bits, and sets the next one if any of them was set. A later rounding to at least
/// two bits fewer then gives what rounding the original would.
template <int Dropped>
STERNWAY_INLINE std::uint64_t rounded_to_odd(std::uint64_t bits) {
  constexpr std::uint64_t kLow = (std::uint64_t{1} << Dropped) - 1;
  return (bits | ((bits & kLow) + kLow)) & ~kLow;
}

/// A float that rounds to the same value of any narrow type as `x` does. It keeps 13 bits, which a float
/// holds exactly down to 2^-137, and anything smaller becomes 0 in them all.
template <class From>
STERNWAY_INLINE float float_for_narrow(From x) {
  if constexpr (std::is_same_v<From, double>) {
    return static_cast<float>(bits_as<double>(rounded_to_odd<40>(bits_as<std::uint64_t>(x))));
  } else if constexpr (std::is_same_v<From, std::int64_t>) {
    constexpr int64_t kExact = int64_t{1} << 53;
    const auto odd = static_cast<int64_t>(rounded_to_odd<11>(static_cast<std::uint64_t>(x)));
    return float_for_narrow(static_cast<double>(x > kExact || x < -kExact ? odd : x));
  } else if constexpr (std::is_same_v<From, std::int32_t>) {
    return float_for_narrow(static_cast<double>(x));
  } else {
    return converted<float>(x);
  }
}

/// From float or a narrow type, to float or a half type.
template <class From, class To>
void convert_vectors(const From* source, To* target, int64_t count) {
  constexpr int kStep = kLanes<float>;
  constexpr int kSpan = kCacheLineBytes / 2;  // a line of halves
  constexpr int kAhead = 512;
  int64_t i = 0;
  for (; i + kSpan <= count; i += kSpan) {
    STERNWAY_UNROLL
    for (int k = 0; k < kSpan; k += kStep) {
      if (k * sizeof(From) % kCacheLineBytes == 0) prefetch(source, i + k + kAhead);
      if (k * sizeof(To) % kCacheLineBytes == 0) prefetch(target, i + k + kAhead);
      store(target + i + k, load(source + i + k));
    }
  }
  for (; i + kStep <= count; i += kStep) store(target + i, load(source + i));
  if (i < count) store_partial(target + i, load_partial(source + i, count - i), count - i);
}

/// Only AVX-512 converts floats to int64 as vectors, but nearly all values also fit int32.
void floats_to_int64(const float* source, int64_t* target, int64_t count) {
  constexpr int kStep = kLanes<float>;
  for (int64_t i = 0; i < count; i += kStep) {
    if (i + kStep <= count && all_lanes(abs(load(source + i)) < 0x1p31F)) {
      const Int32s small = convert_lanes<std::int32_t>(load(source + i));
      store_bits(target + i, widen_int32(low_half(small)));
      store_bits(target + i + kStep / 2, widen_int32(high_half(small)));
    } else {
      for (int64_t j = i; j < min(i + kStep, count); ++j) target[j] = saturated<int64_t>(source[j]);
    }
  }
}

template <class From, class To>
void convert(const void* from, void* to, int64_t count);

template <class Part, class To>
void convert_from_complex(const Complex<Part>* source, To* target, int64_t count) {
  const auto* const parts = reinterpret_cast<const Part*>(source);
  if constexpr (kIsComplex<To>) {
    convert<Part, typename To::Part>(source, target, 2 * count);
  } else if constexpr (std::is_same_v<To, Flag>) {
    for (int64_t i = 0; i < count; ++i)
      target[i] = static_cast<Flag>((parts[2 * i] != 0) | (parts[2 * i + 1] != 0));
  } else {
    alignas(kVectorBytes) Part reals[kChunk];
    for (int64_t first = 0; first < count; first += kChunk) {
      const int64_t taken = min(kChunk, count - first);
      for (int64_t i = 0; i < taken; ++i) reals[i] = parts[2 * (first + i)];
      convert<Part, To>(reals, target + first, taken);
    }
  }
}

template <class From, class Part>
void convert_to_complex(const From* source, Complex<Part>* target, int64_t count) {
  alignas(kVectorBytes) Part reals[kChunk];
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t taken = min(kChunk, count - first);
    convert<From, Part>(source + first, reals, taken);
    auto* const parts = reinterpret_cast<Part*>(target + first);
    for (int64_t i = 0; i < taken; ++i) {
      parts[2 * i] = reals[i];
      parts[2 * i + 1] = 0;
    }
  }
}

template <class From, class To>
[[gnu::noinline]] void convert(const void* from, void* to, int64_t count) {
  const auto* const source = static_cast<const From*>(from);
  auto* const target = static_cast<To*>(to);
  if constexpr (std::is_same_v<From, To>) {
    if (from != to) std::memcpy(to, from, count * sizeof(To));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, int64_t>) {
    floats_to_int64(source, target, count);
  } else if constexpr (kIsComplex<From>) {
    convert_from_complex(source, target, count);
  } else if constexpr (kIsComplex<To>) {
    convert_to_complex(source, target, count);
  } else if constexpr (std::is_same_v<From, float> && kIsFloat8<To>) {
    for (int64_t i = 0; i < count; ++i) target[i] = float8_from_float<To>(source[i]);
  } else if constexpr (!kIsNarrow<From> && !kIsNarrow<To>) {
    for (int64_t i = 0; i < count; ++i) target[i] = converted<To>(source[i]);
  } else if constexpr (kIsStoredFromFloats<To> && (kIsStoredFromFloats<From> || kIsFloat8<From>)) {
    convert_vectors(source, target, count);
  } else {
    alignas(kVectorBytes) float between[kChunk];
    for (int64_t first = 0; first < count; first += kChunk) {
      const int64_t part = min(kChunk, count - first);
      if constexpr (kIsNarrow<From>) {
        convert<From, float>(source + first, between, part);
      } else {
        for (int64_t i = 0; i < part; ++i) between[i] = float_for_narrow(source[first + i]);
      }
      convert<float, To>(between, target + first, part);
    }
  }
}

template <std::size_t... Pair>
constexpr CastLoops all_pairs(std::index_sequence<Pair...> /*pairs*/) {
  return {{convert<Element<Pair / CastLoops::kDTypes>, Element<Pair % CastLoops::kDTypes>>...}};
}

constexpr CastLoops kLoops = all_pairs(std::make_index_sequence<CastLoops::kDTypes * CastLoops::kDTypes>());

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const CastLoops& compiled_loops<CastLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
