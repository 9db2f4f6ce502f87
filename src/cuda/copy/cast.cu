#include <limits>

#include "cuda/device/packet.cuh"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

/// `x` truncated to a float whose last bit is set if anything was lost. Rounding that to a half type gives
/// what rounding `x` would.
__device__ float rounded_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (static_cast<double>(nearest) == x || isnan(x)) return nearest;
  const std::uint32_t truncated =
      bit_cast<std::uint32_t>(nearest) - (fabs(static_cast<double>(nearest)) > fabs(x) ? 1U : 0U);
  return bit_cast<float>(truncated | 1U);
}

/// The same step from int64 to double, with one sticky bit for the low twelve.
__device__ double rounded_to_odd(int64_t x) {
  constexpr int64_t kExact = int64_t{1} << 53;
  const bool inexact = (x > kExact || x < -kExact) && (x & 0xFFF) != 0;
  return static_cast<double>(inexact ? (x & ~int64_t{0xFFF}) | 0x800 : x);
}

template <class T>
constexpr bool kGoesByFloat = !std::is_same_v<Widened<T>, T>;
template <class T>
constexpr T kHighest = std::numeric_limits<T>::max();
template <class T>
constexpr T kLowest = std::numeric_limits<T>::lowest();

/// `x` as a `To`, or for a half or float8 type as a float that rounds to it.
template <class To, class From>
__device__ Widened<To> converted(From x) {
  if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return {converted<typename To::Part>(x.real), converted<typename To::Part>(x.imag)};
  } else if constexpr (kIsComplex<To>) {
    return {converted<typename To::Part>(x), 0};
  } else if constexpr (kIsComplex<From> && std::is_same_v<To, bool>) {
    return x.real != 0 || x.imag != 0;
  } else if constexpr (kIsComplex<From>) {
    return converted<To>(x.real);
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (isnan(x)) return 0;
    if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
    return x <= static_cast<From>(kLowest<To>) ? kLowest<To> : static_cast<To>(x);
  } else if constexpr (kGoesByFloat<To> && std::is_same_v<From, int64_t>) {
    return rounded_to_odd(rounded_to_odd(x));
  } else if constexpr (kGoesByFloat<To> &&
                       (std::is_same_v<From, double> || std::is_same_v<From, std::int32_t>)) {
    return rounded_to_odd(static_cast<double>(x));
  } else {
    return static_cast<Widened<To>>(x);
  }
}

/// The wider type moves 16 bytes at a time.
template <class To, class From>
constexpr int kWidth = smaller(kPerPacket<To>, kPerPacket<From>);

template <class To, class From>
__global__ void __launch_bounds__(kThreads) convert(const From* source, To* target, int64_t count) {
  constexpr int kN = kWidth<To, From>;
  constexpr int kPerBlock = kThreads * kPerThread * kN;
  const int64_t origin = block_index() * kPerBlock;
  source += origin;
  target += origin;
  if (count - origin < kPerBlock || !is_aligned(source, kN * sizeof(From)) ||
      !is_aligned(target, kN * sizeof(To))) {
    const auto left = static_cast<int>(smaller<int64_t>(count - origin, kPerBlock));
#pragma unroll 4
    for (int i = thread_index(); i < left; i += kThreads)
      target[i] = narrow<To>(converted<To>(widen(source[i])));
    return;
  }
  Packet<From, kN> packets[kPerThread];
#pragma unroll
  for (int p = 0; p < kPerThread; ++p)
    packets[p] = load_aligned<kN>(source + (p * kThreads + thread_index()) * kN);
#pragma unroll
  for (int p = 0; p < kPerThread; ++p) {
    Widened<To> values[kN];
#pragma unroll
    for (int i = 0; i < kN; ++i) values[i] = converted<To>(widen(packets[p].at[i]));
    store_aligned(target + (p * kThreads + thread_index()) * kN, narrow_all<To>(values));
  }
}

}  // namespace

void assign(const KernelCall& call);

void cast(const KernelCall& call) {
  const View& x = call.inputs[0];
  if (x.dtype == call.outputs[0].dtype) {
    if (x.data() != call.outputs[0].data()) assign(call);
    return;
  }
  Scratch scratch(call.context);
  const View source = packed(call.context, scratch, x);
  write_packed(call.context, call.outputs[0], [&](const View& target) {
    with_element_type(source.dtype, [&]<class From>() {
      with_element_type(target.dtype, [&]<class To>() {
        if constexpr (!std::is_same_v<To, From>) {
          launch(call.context, "the cast kernel", convert<To, From>,
                 {ceil_div(x.numel(), kThreads * kPerThread * kWidth<To, From>), kThreads},
                 source.data<const From>(), target.data<To>(), x.numel());
        }
      });
    });
  });
}

}  // namespace sternway::cuda
