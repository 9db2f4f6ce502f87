#include "cuda/device/packet.cuh"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads) add_packets(const T* a, const T* b, T* sum, int64_t count) {
  constexpr int kN = kPerPacket<T>;
  const int64_t first = (block_index() * kThreads + thread_index()) * kN;
  const Packet<T> left = load_packet<kN>(a, first, count, T{});
  const Packet<T> right = load_packet<kN>(b, first, count, T{});
  Widened<T> values[kN];
#pragma unroll
  for (int i = 0; i < kN; ++i) values[i] = widen(left.at[i]) + widen(right.at[i]);
  store_packet(sum, first, count, narrow_all<T>(values));
}

}  // namespace

void add(const KernelCall& call) {
  Scratch scratch(call.context);
  const View a = packed(call.context, scratch, call.inputs[0]);
  const View b = packed(call.context, scratch, call.inputs[1]);
  write_packed(call.context, call.outputs[0], [&](const View& sum) {
    with_floating_type(sum.dtype, [&]<class T>() {
      launch(call.context, "the add kernel", add_packets<T>,
             {ceil_div(sum.numel(), kThreads * kPerPacket<T>), kThreads}, a.data<const T>(),
             b.data<const T>(), sum.data<T>(), sum.numel());
    });
  });
}

}  // namespace sternway::cuda
