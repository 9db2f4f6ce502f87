#pragma once

// A thread's share of a slice, in registers or streamed, with the passes of a rule over it.
#include "cuda/softmax/slice_rules.cuh"

namespace sternway::cuda {

/// `P` packets of `N` elements of a slice, held by one thread.
template <class Rule, int P, int N>
struct Fragment {
  using T = typename Rule::Element;
  using C = Compute<T>;

  Packet<T, N> a[P];
  Packet<T, N> b[Rule::kTwoInputs ? P : 1];

  template <class Index>
  __device__ static bool is_whole(const T* row, Index first, Index step, Index extent) {
    return first >= 0 && first + (P - 1) * step + N <= extent && is_aligned(row + first);
  }

  /// Packet p starts at element first + p * step of rows of `extent`.
  template <class Index>
  __device__ void load(const T* row_a, const T* row_b, Index first, Index step, Index extent) {
    if (is_whole(row_a, first, step, extent) && (!Rule::kTwoInputs || is_aligned(row_b + first))) {
#pragma unroll
      for (int p = 0; p < P; ++p) {
        a[p] = load_aligned<N>(row_a + first + p * step);
        if constexpr (Rule::kTwoInputs) b[p] = load_aligned<N>(row_b + first + p * step);
      }
      return;
    }
#pragma unroll
    for (int p = 0; p < P; ++p) {
      a[p] = load_packet<N>(row_a, first + p * step, extent, Rule::neutral());
      if constexpr (Rule::kTwoInputs) b[p] = load_packet<N>(row_b, first + p * step, extent, T{});
    }
  }

  __device__ C second(int p, int i) const {
    if constexpr (Rule::kTwoInputs) return widen(b[p].at[i]);
    return 0;
  }

  __device__ C max() const {
    C largest = -INFINITY;
#pragma unroll
    for (int k = 0; Rule::kTakesMax && k < P * N; ++k) largest = Max()(largest, widen(a[k / N].at[k % N]));
    return largest;
  }

  __device__ C sum(C shift) const {
    C total = 0;
#pragma unroll
    for (int p = 0; p < P; ++p) {
      C part = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) part += Rule::term(widen(a[p].at[i]), second(p, i), shift);
      total += part;
    }
    return total;
  }

  __device__ void add_to(Totals<C>& totals) const {
    const C largest = Max()(totals.max, max());
    totals = {largest, sum_under<Rule>(totals, largest) + sum(Totals<C>{largest}.shift())};
  }

  __device__ Packet<T, N> results(int p, Mapping<C> mapping) const {
    C values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Rule::result(widen(a[p].at[i]), second(p, i), mapping);
    return narrow_all<T>(values);
  }

  template <class Index>
  __device__ void store(T* row, Index first, Index step, Index extent, Mapping<C> mapping) const {
#pragma unroll
    for (int p = 0; p < P; ++p) store_packet(row, first + p * step, extent, results(p, mapping));
  }
};

/// Thread `part` of `parts` that share a contiguous row of any length, in fragments. Its first `cached`
/// fragments stay in the block's shared memory between the two passes, and any others are read again.
template <class Rule>
struct RowStream {
  using T = typename Rule::Element;
  using C = Compute<T>;
  static constexpr int kN = kPerPacket<T>;
  static constexpr int kPackets = Rule::kTwoInputs ? 2 : 4;

  const T* a;
  const T* b;
  int64_t extent;
  int part, parts, cached;

  __device__ Totals<C> totals() const {
    // Only the packets at the ends of a row make this wait, and the first one comes last.
#pragma unroll 2
    for (int packet = cached * kPackets - 1; packet >= 0; --packet) {
      fetch(cell(packet, 0), a, origin() + packet * step(), Rule::neutral());
      if constexpr (Rule::kTwoInputs) fetch(cell(packet, 1), b, origin() + packet * step(), T{});
    }
    Totals<C> result;
    each_fragment<kPackets>(
        [&](const auto& fragment, auto /*first*/, auto /*count*/) { fragment.add_to(result); });
    return result;
  }

  __device__ void map(T* out, Mapping<C> mapping) const {
    each_fragment<2>([&]<class Index>(const auto& fragment, Index first, Index count) {
      fragment.store(out, first, static_cast<Index>(step()), count, mapping);
    });
  }

 private:
  __device__ int origin() const { return part * kN - phase_of(a); }
  __device__ int step() const { return parts * kN; }
  __device__ int short_extent() const { return static_cast<int>(smaller<int64_t>(extent, INT32_MAX)); }

  __device__ T* cell(int packet, int input) const {
    const int line = Rule::kTwoInputs ? 2 * packet + input : packet;
    return reinterpret_cast<T*>(block_memory<uint4>() +
                                (2 * kReduceBytes / 16 + line * block_threads() + thread_index()));
  }

  __device__ void fetch(T* place, const T* row, int first, T fill) const {
    if (first >= 0 && first + kN <= short_extent() && is_aligned(row + first))
      return start_copy(place, row + first);
    store_aligned(place, load_packet<kN>(row, first, short_extent(), fill));
  }

  template <int P, class Visit>
  __device__ void each_fragment(const Visit& visit) const {
    Fragment<Rule, P, kN> fragment;
#pragma unroll 1
    for (int64_t first = origin() + int64_t{cached} * kPackets * step(); first < extent;
         first += P * step()) {
      fragment.load(a, b, first, int64_t{step()}, extent);
      visit(fragment, first, extent);
    }
    finish_copies();
#pragma unroll 1
    for (int packet = 0; packet < cached * kPackets; packet += P) {
#pragma unroll
      for (int p = 0; p < P; ++p) {
        fragment.a[p] = load_aligned<kN>(cell(packet + p, 0));
        if constexpr (Rule::kTwoInputs) fragment.b[p] = load_aligned<kN>(cell(packet + p, 1));
      }
      visit(fragment, origin() + packet * step(), short_extent());
    }
  }
};

/// The threads of a block that takes one row, and how many fragments each can cache.
struct RowBlock {
  int threads;
  int cached;

  int64_t shared_bytes() const { return 2 * kReduceBytes + int64_t{threads} * cached * 64; }
};

inline constexpr int kMostRowThreads = 512;
/// A launch bound above the real block size, which holds a thread to 80 registers, or 128 for double.
template <class C>
inline constexpr int kRowBound = sizeof(C) == 8 ? kMostRowThreads : kMostRowThreads * 3 / 2;

/// Few threads with many fragments each, so that shared memory and not registers limits the rows under way.
inline RowBlock plan_row_block(const Context& context, int64_t fragments, bool read_twice) {
  const int64_t most = read_twice ? kMostRowThreads : 128;
  const int64_t each = ceil_div(fragments, smaller(round_up(ceil_div(fragments, 4), kWarp), most));
  const int64_t threads = round_up(ceil_div(fragments, each), kWarp);
  const int64_t fitting = read_twice ? (shared_memory_limit(context) - 2 * kReduceBytes) / (threads * 64) : 0;
  return {static_cast<int>(threads), static_cast<int>(smaller(each, fitting))};
}

}  // namespace sternway::cuda
