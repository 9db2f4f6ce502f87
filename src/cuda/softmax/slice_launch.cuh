#pragma once

// Chooses a kernel of slice_kernels.cuh, and its shape, from the shape and strides of a call.
#include <optional>

#include "cuda/softmax/slice_kernels.cuh"
#include "rules/attributes.h"

namespace sternway::cuda {

inline int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}
inline int64_t power_of_two_up_to(int64_t count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count)));
}

/// Tiles of `inputs` views of contiguous [outer, extent, inner], if a useful one fits in shared memory.
inline std::optional<SliceTiles> plan_tiles(int64_t outer, int64_t extent, int64_t inner, int64_t size,
                                            int64_t inputs) {
  const int64_t per_packet = 16 / size;
  const int64_t roomy = (32 << 10) / (size * inputs);
  const int64_t most = kSharedBytes / (size * inputs) - per_packet;
  int64_t slabs = 1;
  int64_t columns = inner;
  int64_t pitch = inner;
  int64_t group = 1;
  if (inner * size < 128 && extent * inner <= most) {
    // With as many lanes to a row as the largest power of two in its length, no two lanes share a bank.
    if (inner == 1) group = extent & -extent;
    // Whole rounds of the block's threads leave none idle, and whole packets keep every tile aligned.
    slabs = larger<int64_t>(roomy / (extent * inner), 1);
    const int64_t per_round = kTileThreads / smaller<int64_t>(group * inner, kTileThreads);
    if (slabs > per_round) slabs -= slabs % per_round;
    if (slabs > per_packet) slabs -= slabs % per_packet;
  } else {
    columns = power_of_two_up_to(smaller<int64_t>(larger<int64_t>(roomy / extent, 1), 1024));
    columns = smaller(larger(columns, 2 * per_packet), round_up(inner, per_packet));
    // An odd number of packets to a run spreads the steps of a slice over the banks.
    pitch = (columns / per_packet | 1) * per_packet;
    if (extent * pitch > most) return std::nullopt;
  }
  group = larger(group, power_of_two_up_to(larger<int64_t>(kTileThreads / (slabs * columns), 1)));
  group = smaller(group, smaller<int64_t>(kWarp, power_of_two_up_to(extent)));
  return SliceTiles{outer,
                    inner,
                    static_cast<int>(extent),
                    static_cast<int>(slabs),
                    SmallDivisor(columns),
                    Divisor(ceil_div(inner, columns)),
                    static_cast<int>(pitch),
                    static_cast<int>(round_up(slabs * extent * pitch, per_packet)),
                    static_cast<int>(group),
                    SmallDivisor(ceil_div(columns, per_packet))};
}

/// `packets` is what a slice touches if it is a contiguous row, and else 0.
template <class Rule>
void launch_streamed(const Context& context, const Slices<Rule>& slices, const LoopNest<3>& reduced,
                     int64_t packets, bool across) {
  const bool rows = packets > 0;
  using C = typename Rule::C;
  const int64_t extent = reduced.count();
  const int64_t per_thread = rows ? RowStream<Rule>::kPackets * kPerPacket<typename Rule::Element> : 8;
  int64_t members = smaller<int64_t>(power_of_two_from(ceil_div(extent, per_thread)), kStreamThreads);
  if (across)
    members =
        smaller(members, kStreamThreads / smaller<int64_t>(power_of_two_from(slices.kept.count), kWarp));
  if (rows) members = kStreamThreads;
  const int64_t lanes = kStreamThreads / members;
  const int64_t batches = ceil_div(slices.kept.count, lanes);
  // Slices are split only to fill the device, and no finer than keeps a thread busy.
  const int64_t wanted = int64_t{multiprocessor_count(context)} * 4 / batches;
  const int64_t least_each = (rows ? 8 : 2) * members * per_thread;
  const int64_t splits = larger<int64_t>(1, smaller(wanted, extent / least_each));
  Grid grid{0, kStreamThreads, kStreamThreads * int64_t{sizeof(Totals<C>)}};
  int cached = 0;
  if (rows && splits == 1) {
    const RowBlock block =
        plan_row_block(context, ceil_div(packets, RowStream<Rule>::kPackets), !Rule::kReduces);
    grid = {0, block.threads, block.shared_bytes()};
    cached = block.cached;
  }

  Scratch scratch(context);
  StreamPlan<C> plan{Indexer<3>(reduced),
                     static_cast<int>(lanes),
                     across,
                     Divisor(splits),
                     static_cast<int>(splits),
                     splits > 1 ? scratch.take<Totals<C>>(slices.kept.count * splits) : nullptr,
                     false,
                     cached};
  const auto run = [&] {
    grid.blocks = batches * plan.splits.value;
    launch(context, "the streaming softmax kernel", rows ? streamed<Rule, true> : streamed<Rule, false>, grid,
           slices, plan);
  };
  run();
  if (splits == 1) return;
  plan.merging = true;
  if (Rule::kReduces) plan.splits = Divisor(1);
  run();
}

/// Applies `rule` over `axes` of `a`. `b` may be null; it and `out` have the shape of `a`, or one value per
/// slice.
template <class Rule>
void run_slices(const Context& context, const Rule& rule, AxisMask axes, const View& a, const View* b,
                const View& out) {
  using T = typename Rule::Element;
  constexpr int kN = kPerPacket<T>;
  const Dims b_strides = b == nullptr       ? a.strides
                         : Rule::kTwoInputs ? b->strides
                                            : broadcast_strides(*b, axes, a.rank());
  const Dims out_strides = Rule::kReduces ? broadcast_strides(out, axes, a.rank()) : out.strides;
  const LoopNest<3> kept = plan_loops<3>(a.shape, {&a.strides, &b_strides, &out_strides}, ~axes);
  const LoopNest<3> reduced = plan_loops<3>(a.shape, {&a.strides, &b_strides, &out_strides}, axes);
  const Slices<Rule> slices{rule, a.data<const T>(), b == nullptr ? nullptr : b->data<const T>(),
                            out.data<T>(), Indexer<3>(kept)};
  const int64_t extent = reduced.count();
  const auto for_full_views = [&](const auto& holds) {
    return holds(a, kA) && (!Rule::kTwoInputs || holds(*b, kB)) && (Rule::kReduces || holds(out, kOut));
  };
  const bool one_axis = reduced.rank == 1 && extent > 0;
  const bool rows =
      one_axis && for_full_views([&](const View&, int view) { return reduced.inner_stride(view) == 1; });
  const bool contiguous =
      one_axis && for_full_views([](const View& view, int) { return view.is_contiguous(); });

  bool aligned = is_aligned(slices.a);
  for (int loop = 0; loop < kept.rank; ++loop) aligned = aligned && kept.stride[kA][loop] % kN == 0;
  const int64_t packets = packets_touched<T>(extent, aligned);
  // In registers, a short row wastes the threads and packets that round it up to a power of two.
  const bool suits_registers =
      packets > 128 || (aligned && packets >= 8 && packets * 4 >= power_of_two_from(packets) * 3);

  if (contiguous && !(rows && suits_registers)) {
    const int64_t inner = extent == 1 ? 1 : reduced.inner_stride(kA);
    const int64_t inputs = Rule::kTwoInputs ? 2 : 1;
    if (const auto tiles = plan_tiles(kept.count() / inner, extent, inner, sizeof(T), inputs)) {
      return launch(context, "the tiled softmax kernel", in_shared_memory<Rule>,
                    {ceil_div(tiles->outer, tiles->slabs) * tiles->per_slab.value, kTileThreads,
                     tiles->size * inputs * int64_t{sizeof(T)}},
                    slices, *tiles);
    }
  }
  if (const int64_t needed = ceil_div(packets, RowStream<Rule>::kPackets);
      rows && needed <= kRegisterThreads) {
    const int64_t group = needed > kWarp ? round_up(needed, kWarp) : power_of_two_from(needed);
    const int64_t threads = group > kWarp ? group : kRegisterThreads;
    return launch(context, "the register softmax kernel", in_registers<Rule>,
                  {ceil_div(kept.count(), threads / group), threads, 2 * kReduceBytes}, slices,
                  static_cast<int>(extent), static_cast<int>(group));
  }
  const bool across =
      !rows && kept.count() > 1 && std::abs(kept.inner_stride(kA)) < std::abs(reduced.inner_stride(kA));
  launch_streamed(context, slices, reduced, rows ? packets : 0, across);
}

}  // namespace sternway::cuda
