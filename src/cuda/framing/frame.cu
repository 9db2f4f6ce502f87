#include "cuda/copy/transpose.h"
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "cuda/device/unaligned.cuh"
#include "rules/framing.h"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

/// The frames of one signal as a matrix whose element (row, column) is sample row * row_step + column *
/// column_step - pad.
struct Plan {
  int64_t count;
  Divisor rows;
  Divisor columns;
  int64_t row_step, column_step, pad, samples;
};

template <class T>
__device__ Packet<T> gather_packet(const Plan& plan, const T* __restrict__ signal, int64_t first) {
  constexpr int kN = kPerPacket<T>;
  auto [line, column] = plan.columns.divide(first);
  auto [outer, row] = plan.rows.divide(line);
  signal += outer * plan.samples;
  int64_t sample = row * plan.row_step + column * plan.column_step - plan.pad;
  if (plan.column_step == 1 && column + kN <= plan.columns.value)
    return load_packet<kN>(signal, sample, plan.samples, T{});

  Packet<T> packet;
#pragma unroll
  for (int i = 0; i < kN; ++i) {
    packet.at[i] = first + i < plan.count && sample >= 0 && sample < plan.samples ? signal[sample] : T{};
    sample += plan.column_step;
    if (++column < plan.columns.value) continue;
    column = 0;
    if (++row == plan.rows.value) {
      row = 0;
      signal += plan.samples;
    }
    sample = row * plan.row_step - plan.pad;
  }
  return packet;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    gather_frames(const __grid_constant__ Plan plan, const T* __restrict__ signal, T* __restrict__ frames) {
  constexpr int kN = kPerPacket<T>;
  const int64_t first = (block_index() * (kThreads * kPerThread) + thread_index()) * kN;
  Packet<T> packets[kPerThread] = {};
#pragma unroll
  for (int p = 0; p < kPerThread; ++p) {
    if (first + p * kThreads * kN < plan.count)
      packets[p] = gather_packet(plan, signal, first + p * kThreads * kN);
  }
#pragma unroll
  for (int p = 0; p < kPerThread; ++p)
    store_packet(frames, first + p * kThreads * kN, plan.count, packets[p]);
}

/// For long frames that come first.
template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_frames(const __grid_constant__ Plan plan, RowRuns runs, const T* signal, T* frames) {
  const auto [line, first_packet] = runs.place_of(block_index() * kThreads + thread_index());
  const int64_t length = plan.columns.value;
  if (line * length >= plan.count) return;
  const auto [outer, row] = plan.rows.divide(line);
  runs.copy(first_packet, signal + outer * plan.samples, row * plan.row_step - plan.pad, plan.samples,
            frames + line * length, length);
}

}  // namespace

void frame(const KernelCall& call) {
  Scratch scratch(call.context);
  const View signal = packed(call.context, scratch, call.inputs[0]);
  write_packed(call.context, call.outputs[0], [&](const View& frames) {
    const Framing shape = folded(framing_of(signal, frames, call.attributes.as<FrameAttributes>()));
    const int64_t size = size_of(frames.dtype);
    const Transposition tiles{{1, {shape.outer}, {{shape.length * shape.frames}, {shape.samples}}},
                              shape.length,
                              shape.frames,
                              shape.frames,
                              shape.hop,
                              -shape.pad,
                              shape.samples};
    // With a short hop the gather's neighbouring threads read neighbouring samples, and no tile is needed.
    if (shape.frames_last && tiles.fills_tiles() && shape.hop > 2) {
      return transpose(call.context, tiles, size, signal.data(), frames.data());
    }
    Plan plan{frames.numel(), Divisor(shape.frames), Divisor(shape.length), shape.hop, 1,
              shape.pad,      shape.samples};
    if (shape.frames_last) {
      std::swap(plan.rows, plan.columns);
      std::swap(plan.row_step, plan.column_step);
    }
    with_wide_word_type(size, [&]<class T>() {
      constexpr int kN = kPerPacket<T>;
      if (!shape.frames_last && shape.length >= 16 * kN) {
        const RowRuns runs(
            packets_touched<T>(shape.length, is_aligned(frames.data()) && shape.length % kN == 0));
        return launch(call.context, "the frame copying kernel", copy_frames<T>,
                      {ceil_div(runs.threads(shape.outer * shape.frames), kThreads), kThreads}, plan, runs,
                      signal.data<const T>(), frames.data<T>());
      }
      launch(call.context, "the frame kernel", gather_frames<T>,
             {ceil_div(plan.count, kThreads * kPerThread * kPerPacket<T>), kThreads}, plan,
             signal.data<const T>(), frames.data<T>());
    });
  });
}

}  // namespace sternway::cuda
