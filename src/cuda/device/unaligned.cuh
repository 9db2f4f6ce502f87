#pragma once

// Moving whole packets between places that are aligned differently.
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"

namespace sternway::cuda {

/// The 16 bytes from byte `offset` of `low` and then `high`; 0 <= offset < 16.
__device__ inline uint4 bytes_from(uint4 low, uint4 high, int offset) {
  unsigned words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (offset & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (offset & 4) != 0 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], (offset & 3) * 8);
  return {words[0], words[1], words[2], words[3]};
}

/// A packet from any address, as the two aligned ones around it; a packet's worth on either side must exist.
/// Nothing waits for them until `get`, so a thread can have several under way.
template <class T>
struct UnalignedLoad {
  uint4 low{};
  uint4 high{};
  int offset = 0;

  __device__ static UnalignedLoad start(const T* source) {
    const int phase = phase_of(source);
    const auto* const aligned = reinterpret_cast<const uint4*>(source - phase);
    return {aligned[0], phase != 0 ? aligned[1] : uint4{}, phase * static_cast<int>(sizeof(T))};
  }

  __device__ Packet<T> get() const { return bit_cast<Packet<T>>(bytes_from(low, high, offset)); }
};

/// How threads share the rows of a copy: a row is cut into runs, and a run's `lanes` threads take four
/// packets each.
struct RowRuns {
  static constexpr int kPerThread = 4;

  int lane_bits = 0;
  Divisor per_row;

  RowRuns() = default;
  explicit RowRuns(int64_t packets) {
    // The most lanes that leave under a quarter idle, but at least a cache line's worth.
    for (lane_bits = 5; lane_bits > 3 && round_up(packets, kPerThread << lane_bits) * 3 > packets * 4;)
      --lane_bits;
    per_row = Divisor(ceil_div(packets, kPerThread << lane_bits));
  }

  int64_t threads(int64_t rows) const { return rows * per_row.value << lane_bits; }

  struct Place {
    int64_t row;
    int64_t first_packet;
  };

  __device__ Place place_of(int64_t thread) const {
    const auto [row, run] = per_row.divide(thread >> lane_bits);
    return {row, (run * kPerThread << lane_bits) + (thread & ((1 << lane_bits) - 1))};
  }

  /// A thread's part of: target[i] = source[start + i] for i < width, or zero outside [0, source_count).
  template <class T>
  __device__ void copy(int64_t first_packet, const T* __restrict__ source, int64_t start,
                       int64_t source_count, T* __restrict__ target, int64_t width) const {
    constexpr int kN = kPerPacket<T>;
    const int step = kN << lane_bits;
    const int64_t first = first_packet * kN - phase_of(target);
    if (start + first < kN || start + first + (kPerThread + 1) * step > source_count) {
#pragma unroll 1
      for (int64_t at = first; at < smaller<int64_t>(width, first + kPerThread * step); at += step) {
        store_packet(target, at, width, load_packet<kN>(source, start + at, source_count, T{}));
      }
      return;
    }
    // From here on, indices count from the thread's first element in the row.
    const int64_t origin = larger<int64_t>(first, 0);
    const auto lead = static_cast<int>(first - origin);
    const auto count = static_cast<int>(smaller<int64_t>(width - origin, kPerThread * step));
    UnalignedLoad<T> loads[kPerThread];
#pragma unroll
    for (int p = 0; p < kPerThread; ++p) {
      if (lead + p * step < count) loads[p] = UnalignedLoad<T>::start(source + start + first + p * step);
    }
#pragma unroll
    for (int p = 0; p < kPerThread; ++p)
      store_packet(target + origin, lead + p * step, count, loads[p].get());
  }
};

}  // namespace sternway::cuda
