#include <cstring>

#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "cuda/device/upload.h"
#include "rules/attributes.h"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

struct Plan {
  const int64_t* sources;
  const int64_t* splits;
  int64_t width;
  Divisor packets_per_row;
  int64_t packets;
};

template <class T>
__global__ void __launch_bounds__(kThreads) sum_groups(Plan plan, const T* x, T* y, T fill) {
  constexpr int kN = kPerPacket<T>;
  const int64_t index = block_index() * kThreads + thread_index();
  if (index >= plan.packets) return;
  const auto [row, place] = plan.packets_per_row.divide(index);
  const int64_t first = place * kN;
  const int64_t begin = plan.splits[row];
  const int64_t end = plan.splits[row + 1];
  const auto load = [&](int64_t link) {
    return load_packet<kN>(x + plan.sources[link] * plan.width, first, plan.width, fill);
  };

  // A row with one source keeps its bits.
  Packet<T> result = begin < end ? load(begin) : load_packet<kN>(x, 0, 0, fill);
  if (end - begin > 1) {
    Widened<T> sums[kN];
#pragma unroll
    for (int i = 0; i < kN; ++i) sums[i] = widen(result.at[i]);
    for (int64_t link = begin + 1; link < end; ++link) {
      const Packet<T> next = load(link);
#pragma unroll
      for (int i = 0; i < kN; ++i) sums[i] = plus(sums[i], widen(next.at[i]));
    }
    result = narrow_all<T>(sums);
  }
  store_packet(y + row * plan.width, first, plan.width, result);
}

}  // namespace

void sum_rows(const KernelCall& call) {
  const auto& groups = call.attributes.as<RowGroups>();
  Scratch scratch(call.context);
  const View x = packed(call.context, scratch, call.inputs[0]);
  const int64_t* const sources = uploaded<int64_t>(call.context, scratch, groups.sources);
  const int64_t* const splits = uploaded<int64_t>(call.context, scratch, groups.splits);
  const int64_t rows = groups.output_rows.product();
  write_packed(call.context, call.outputs[0], [&](const View& y) {
    with_element_type(y.dtype, [&]<class T>() {
      const int64_t width = y.numel() / rows;
      const int64_t per_row = ceil_div(width, kPerPacket<T>);
      T fill{};
      std::memcpy(&fill, &groups.fill, smaller(sizeof fill, sizeof groups.fill));
      launch(call.context, "the sum_rows kernel", sum_groups<T>,
             {ceil_div(rows * per_row, kThreads), kThreads},
             Plan{sources, splits, width, Divisor(per_row), rows * per_row}, x.data<const T>(), y.data<T>(),
             fill);
    });
  });
}

}  // namespace sternway::cuda
