// Each sample gathers its own copies, in rising frame order, so no two threads add to one place.
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "cuda/device/unaligned.cuh"
#include "rules/framing.h"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

struct Plan {
  /// The packets, or the samples, of one signal.
  Divisor per_signal;
  Divisor hop;
  int64_t count, samples, frames, length, pad, frame_elements;
  int64_t frame_stride, element_stride;
};

/// The frames [first, last) that hold any of `count` padded samples from `sample` on; sample + count > 0.
struct Cover {
  int64_t first, last;

  __device__ Cover(const Plan& plan, int64_t sample, int count)
      : first(sample < plan.length ? 0 : plan.hop.divide(sample - plan.length).quotient + 1),
        last(smaller(plan.frames, plan.hop.divide(sample + count - 1).quotient + 1)) {}
};

constexpr int kInFlight = 3;

template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_samples(const __grid_constant__ Plan plan, const T* __restrict__ frames, T* __restrict__ signal) {
  const int64_t index = block_index() * kThreads + thread_index();
  if (index >= plan.count) return;
  const auto [outer, sample] = plan.per_signal.divide(index);
  const Cover cover(plan, sample + plan.pad, 1);
  const T* from = frames + outer * plan.frames * plan.length + cover.first * plan.frame_stride +
                  (sample + plan.pad - cover.first * plan.hop.value) * plan.element_stride;
  const int64_t step = plan.frame_stride - plan.hop.value * plan.element_stride;
  Widened<T> sum{};
#pragma unroll kInFlight
  for (int64_t frame = cover.first; frame < cover.last; ++frame, from += step) sum = plus(sum, widen(*from));
  signal[index] = narrow<T>(sum);
}

/// For frames that come first. If `Aligned`, a packet of the signal is an aligned one of each frame that it
/// is in.
template <class T, bool Aligned>
__global__ void __launch_bounds__(kThreads)
    sum_packets(const __grid_constant__ Plan plan, const T* __restrict__ frames, T* __restrict__ signal) {
  constexpr int kN = kPerPacket<T>;
  const int64_t index = block_index() * kThreads + thread_index();
  if (index >= plan.count) return;
  const auto [outer, packet] = plan.per_signal.divide(index);
  signal += outer * plan.samples;
  const int64_t sample = packet * kN - phase_of(signal);
  const Cover cover(plan, sample + plan.pad, kN);

  Widened<T> sums[kN] = {};
  const auto add = [&](const Packet<T>& copy, unsigned inside) {
#pragma unroll
    for (int i = 0; i < kN; ++i) {
      if (Aligned || (inside >> i & 1) != 0) sums[i] = plus(sums[i], widen(copy.at[i]));
    }
  };
  const auto hop = static_cast<int>(plan.hop.value);
  const auto length = static_cast<int>(plan.length);
  const int64_t first_frame = outer * plan.frames + cover.first;
  auto left = static_cast<int>(larger<int64_t>(cover.last - cover.first, 0));
  auto element = static_cast<int>(sample + plan.pad - cover.first * hop);
  const T* frame = frames + first_frame * length;
  // The very first and last frames have no neighbours for an unaligned load to reach into.
  const bool at_ends = !Aligned && (first_frame == 0 || (first_frame + left) * length >= plan.frame_elements);
#pragma unroll 1
  for (; at_ends && left > 0; --left, element -= hop, frame += length)
    add(load_packet<kN>(frame, element, length, T{}), ~0U);
  for (; left > 0; left -= kInFlight) {
    UnalignedLoad<T> loads[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k, frame += length) {
      const T* const from = frame + (element - k * hop);
      if (k < left)
        loads[k] =
            Aligned ? UnalignedLoad<T>{*reinterpret_cast<const uint4*>(from)} : UnalignedLoad<T>::start(from);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k, element -= hop)
      add(loads[k].get(), elements_inside<kN>(element, length));
  }
  store_packet(signal, sample, plan.samples, narrow_all<T>(sums));
}

constexpr int kTileQ = 128;
constexpr int kTileR = 32;

/// Padded sample q * hop + r is element r + k * hop of frame q - k, for each k below `overlap` where that
/// exists.
struct TilePlan {
  Divisor q_tiles;
  Divisor r_tiles;
  int64_t first_q, samples, frames, length, hop, pad, overlap;
};

/// For frames that come last: a tile of sums is read along q, turned in shared memory, and written along r.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_transposed(const __grid_constant__ TilePlan plan, const T* __restrict__ frames,
                   T* __restrict__ signal) {
  constexpr int kWarps = kThreads / kWarp;
  constexpr int kRows = kTileR / kWarps;
  constexpr int kColumns = kTileQ / kWarp;
  const auto [strip, r_tile] = plan.r_tiles.divide(block_index());
  const auto [outer, q_tile] = plan.q_tiles.divide(strip);
  const int64_t q0 = plan.first_q + q_tile * kTileQ;
  const int64_t r0 = r_tile * kTileR;
  const int lane = thread_index() % kWarp;
  const int warp = thread_index() / kWarp;
  frames += outer * plan.length * plan.frames;

  Widened<T> sums[kRows][kColumns] = {};
  for (int64_t k = smaller(plan.overlap - 1, q0 + kTileQ - 1); k >= larger<int64_t>(0, q0 - plan.frames + 1);
       --k) {
    const int64_t frame = q0 + lane - k;
    bool exists[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) exists[j] = frame + j * kWarp >= 0 && frame + j * kWarp < plan.frames;
    T copies[kRows][kColumns];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int64_t r = r0 + warp + i * kWarps;
      const int64_t element = r + k * plan.hop;
      const bool inside = r < plan.hop && element < plan.length;
      const T* const from = frames + element * plan.frames + frame;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) copies[i][j] = inside && exists[j] ? from[j * kWarp] : T{};
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) sums[i][j] = plus(sums[i][j], widen(copies[i][j]));
    }
  }

  auto* const tile = block_memory<Widened<T>>();
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j)
      tile[(warp + i * kWarps) * (kTileQ + 1) + lane + j * kWarp] = sums[i][j];
  }
  __syncthreads();
  if (r0 + lane >= plan.hop) return;
  signal += outer * plan.samples;
  int64_t sample = (q0 + warp) * plan.hop + r0 + lane - plan.pad;
#pragma unroll
  for (int i = 0; i < kTileQ / kWarps; ++i, sample += kWarps * plan.hop) {
    if (sample >= 0 && sample < plan.samples)
      signal[sample] = narrow<T>(tile[lane * (kTileQ + 1) + warp + i * kWarps]);
  }
}

template <class T>
void sum_frames(const Context& context, const Framing& shape, const T* frames, T* signal) {
  const int64_t overlap = ceil_div(shape.length, shape.hop);
  // A tile of complex128 would not fit the shared memory of every GPU.
  if (sizeof(T) <= 8 && shape.frames_last && shape.hop >= 16 && shape.frames >= 16) {
    const int64_t first_q = shape.pad / shape.hop;
    const int64_t q_count = ceil_div(shape.pad + shape.samples, shape.hop) - first_q;
    const TilePlan plan{Divisor(ceil_div(q_count, kTileQ)),
                        Divisor(ceil_div(shape.hop, kTileR)),
                        first_q,
                        shape.samples,
                        shape.frames,
                        shape.length,
                        shape.hop,
                        shape.pad,
                        overlap};
    return launch(context, "the transposing overlap_add kernel", sum_transposed<T>,
                  {shape.outer * plan.q_tiles.value * plan.r_tiles.value, kThreads,
                   kTileR * (kTileQ + 1) * int64_t{sizeof(Widened<T>)}},
                  plan, frames, signal);
  }
  constexpr int kN = kPerPacket<T>;
  const bool packets =
      !shape.frames_last && shape.length >= 2 * kN && larger(shape.length, shape.hop) < 1 << 28;
  const bool signals_aligned = is_aligned(signal) && shape.samples % kN == 0;
  const bool aligned =
      signals_aligned && is_aligned(frames) && (shape.length | shape.hop | shape.pad) % kN == 0;
  const int64_t per_signal = packets ? packets_touched<T>(shape.samples, signals_aligned) : shape.samples;
  const Plan plan{Divisor(per_signal),
                  Divisor(shape.hop),
                  shape.outer * per_signal,
                  shape.samples,
                  shape.frames,
                  shape.length,
                  shape.pad,
                  shape.outer * shape.frames * shape.length,
                  shape.frames_last ? 1 : shape.length,
                  shape.frames_last ? shape.frames : 1};
  launch(context, "the overlap_add kernel",
         !packets  ? sum_samples<T>
         : aligned ? sum_packets<T, true>
                   : sum_packets<T, false>,
         {ceil_div(plan.count, kThreads), kThreads}, plan, frames, signal);
}

}  // namespace

void overlap_add(const KernelCall& call) {
  Scratch scratch(call.context);
  const View frames = packed(call.context, scratch, call.inputs[0]);
  write_packed(call.context, call.outputs[0], [&](const View& signal) {
    const Framing shape = folded(framing_of(signal, frames, call.attributes.as<FrameAttributes>()));
    const auto run = [&]<class T>() {
      sum_frames(call.context, shape, frames.data<const T>(), signal.data<T>());
    };
    // Wrapping sums have the same bits with or without a sign.
    if (is_integer(signal.dtype)) return with_word_type(size_of(signal.dtype), run);
    with_element_type(signal.dtype, [&]<class T>() {
      if constexpr (!std::is_integral_v<T>) run.template operator()<T>();
    });
  });
}

}  // namespace sternway::cuda
