#include "cuda/copy/transpose.h"
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

enum { kTarget, kSource };

template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_strided(const __grid_constant__ Indexer<2> loops, const T* __restrict__ source,
                 T* __restrict__ target) {
  const int64_t first = block_index() * (kThreads * kPerThread) + thread_index();
  T values[kPerThread] = {};
  int64_t places[kPerThread] = {};
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kThreads >= loops.count) break;
    const Offsets<2> offsets = loops.at(first + i * kThreads);
    values[i] = source[offsets.of[kSource]];
    places[i] = offsets.of[kTarget];
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kThreads < loops.count) target[places[i]] = values[i];
  }
}

/// Makes the contiguous inner loop of `nest` count the widest words that it can, and returns their size.
int64_t widen_words(LoopNest<2>& nest, int64_t size, std::uint64_t addresses) {
  const int inner = nest.rank - 1;
  auto bits = static_cast<std::uint64_t>(nest.extent[inner]);
  for (int loop = 0; loop < inner; ++loop)
    bits |= static_cast<std::uint64_t>(nest.stride[kTarget][loop] | nest.stride[kSource][loop]);
  const int64_t word = common_word(addresses | bits * static_cast<std::uint64_t>(size));
  nest.extent[inner] /= word / size;
  for (int loop = 0; loop < inner; ++loop) {
    for (auto& strides : nest.stride) strides[loop] /= word / size;
  }
  return word;
}

/// The copy as a transposition between the inner loop and loop `across`, along which the source is
/// contiguous.
Transposition as_transposition(const LoopNest<2>& nest, int across) {
  LoopNest<2> batch = nest.outer();
  batch.extent[across] = 1;
  return {batch, nest.extent[across], nest.inner_extent(), nest.stride[kTarget][across],
          nest.inner_stride(kSource)};
}

}  // namespace

void assign(const KernelCall& call) {
  const View& source = call.inputs[0];
  const View& target = call.outputs[0];
  LoopNest<2> nest = plan_loops<2>(target.shape, {&target.strides, &source.strides});
  int64_t word = size_of(target.dtype);
  if (nest.inner_stride(kTarget) == 1 && nest.inner_stride(kSource) == 1) {
    if (nest.rank == 1) {
      return check(
          cudaMemcpyAsync(target.data(), source.data(), static_cast<std::size_t>(nest.count() * word),
                          cudaMemcpyDeviceToDevice, stream_of(call.context)),
          "cudaMemcpyAsync");
    }
    word = widen_words(nest, word, address_bits(source.data()) | address_bits(target.data()));
  } else if (nest.inner_stride(kTarget) == 1) {
    for (int loop = 0; loop < nest.rank - 1; ++loop) {
      if (nest.stride[kSource][loop] != 1) continue;
      const Transposition shape = as_transposition(nest, loop);
      if (shape.fills_tiles()) return transpose(call.context, shape, word, source.data(), target.data());
    }
  }
  with_wide_word_type(word, [&]<class T>() {
    launch(call.context, "the strided copy kernel", copy_strided<T>,
           {ceil_div(nest.count(), kThreads * kPerThread), kThreads}, Indexer<2>(nest),
           source.data<const T>(), target.data<T>());
  });
}

}  // namespace sternway::cuda
