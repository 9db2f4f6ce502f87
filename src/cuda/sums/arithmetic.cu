// The tape's arithmetic.
#include "cuda/device/row_blocks.cuh"
#include "rules/arithmetic.h"
#include "rules/slice_rows.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

enum Function { kAdd, kSubtract, kMultiply, kExp };

template <class T, Function Which>
__global__ void __launch_bounds__(kThreads) map_packets(const T* a, const T* b, T* out, int64_t count) {
  constexpr int kN = kPerPacket<T>;
  const int64_t first = (block_index() * kThreads + thread_index()) * kN;
  const Packet<T> left = load_packet<kN>(a, first, count, T{});
  const Packet<T> right = load_packet<kN>(b, first, count, T{});
  Widened<T> values[kN];
#pragma unroll
  for (int i = 0; i < kN; ++i) {
    const Widened<T> x = widen(left.at[i]);
    const Widened<T> y = widen(right.at[i]);
    values[i] = Which == kAdd ? x + y : Which == kSubtract ? x - y : Which == kMultiply ? x * y : exp(x);
  }
  store_packet(out, first, count, narrow_all<T>(values));
}

template <Function Which>
void elementwise(const KernelCall& call) {
  Scratch scratch(call.context);
  const View a = as_reals(packed(call.context, scratch, call.inputs[0]));
  const View b = Which == kExp ? a : as_reals(packed(call.context, scratch, call.inputs[1]));
  write_packed(call.context, call.outputs[0], [&](const View& out) {
    with_floating_type(a.dtype, [&]<class T>() {
      launch(call.context, "the elementwise kernel", map_packets<T, Which>,
             {ceil_div(a.numel(), kThreads * kPerPacket<T>), kThreads}, a.data<const T>(), b.data<const T>(),
             out.data<T>(), a.numel());
    });
  });
}

template <class C>
__global__ void __launch_bounds__(kMostRowBlockThreads) sum_row(SliceRows rows) {
  const C* const terms = static_cast<const C*>(rows.x) + block_index() * rows.length;
  double total = 0;
  for (int64_t i = thread_index(); i < rows.length; i += block_threads()) total += terms[i];
  total = reduce_group(total, block_threads(), 0, 0.0, Sum());
  if (thread_index() == 0) static_cast<C*>(rows.by_row)[block_index()] = static_cast<C>(total);
}

}  // namespace

void add(const KernelCall& call) { elementwise<kAdd>(call); }
void subtract(const KernelCall& call) { elementwise<kSubtract>(call); }
void multiply(const KernelCall& call) { elementwise<kMultiply>(call); }
void exponential(const KernelCall& call) { elementwise<kExp>(call); }

void sum(const KernelCall& call) {
  reduce_slice_rows(call, [&](const SliceRows& rows) {
    launch(call.context, "the sum kernel",
           call.inputs[0].dtype == DType::float32 ? sum_row<float> : sum_row<double>,
           block_per_row(rows.count, rows.length, 1), rows);
  });
}

}  // namespace sternway::cuda
