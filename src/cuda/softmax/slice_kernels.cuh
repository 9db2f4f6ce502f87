#pragma once

// The kernels that apply a rule of slice_rules.cuh:
//   in_registers      contiguous rows of up to 8 KiB
//   in_shared_memory  short rows that straddle packets, and slices along an inner axis
//   streamed          longer rows, of which it caches what shared memory holds, and all other strides
// Only what `streamed` cannot cache is read twice.
#include "cuda/device/indexer.cuh"
#include "cuda/softmax/slice_fragments.cuh"

namespace sternway::cuda {

enum SliceView { kA, kB, kOut };

/// The views of one call. Per-slice ones have stride 0 on the reduced axes, and `b` may be null.
template <class Rule>
struct Slices {
  using T = typename Rule::Element;
  using C = Compute<T>;

  Rule rule;
  const T* a;
  const T* b;
  T* out;
  Indexer<3> kept;

  __device__ Mapping<C> mapping(Totals<C> totals, const Offsets<3>& slice) const {
    return rule.mapping(totals, !Rule::kTwoInputs && b != nullptr ? widen(b[slice.of[kB]]) : C{1});
  }
};

inline constexpr int kRegisterThreads = 128;

/// `group` threads to a row: a power of two up to 32, or the whole block.
template <class Rule>
__global__ void __launch_bounds__(kRegisterThreads, sizeof(typename Rule::C) == 8 ? 6 : 8)
    in_registers(const __grid_constant__ Slices<Rule> slices, int extent, int group) {
  using T = typename Rule::Element;
  using C = Compute<T>;
  constexpr int kN = kPerPacket<T>;
  const int per_block = group > kWarp ? 1 : block_threads() >> (__ffs(group) - 1);
  const int within = group > kWarp ? 0 : thread_index() >> (__ffs(group) - 1);
  const int member = thread_index() - within * group;
  const int64_t row = block_index() * per_block + within;
  const bool exists = row < slices.kept.count;
  const Offsets<3> at = slices.kept.at(exists ? row : 0);
  const T* const a = slices.a + at.of[kA];
  const int first = member * kN - phase_of(a);
  if (!exists) extent = 0;

  Fragment<Rule, RowStream<Rule>::kPackets, kN> fragment;
  fragment.load(a, Rule::kTwoInputs ? slices.b + at.of[kB] : nullptr, first, group * kN, extent);
  Totals<C> totals;
  if constexpr (Rule::kTakesMax) totals.max = reduce_group(fragment.max(), group, 0, -C{INFINITY}, Max());
  totals.sum = reduce_group(fragment.sum(totals.shift()), group, 1, C{0}, Sum());
  const Mapping<C> mapping = slices.mapping(totals, at);
  if constexpr (Rule::kReduces) {
    if (exists && member == 0) slices.out[at.of[kOut]] = narrow<T>(mapping.factor);
  } else {
    fragment.store(slices.out + at.of[kOut], first, group * kN, extent, mapping);
  }
}

inline constexpr int kTileThreads = 256;

/// Contiguous [outer, extent, inner], cut into tiles of whole slices: either `slabs` steps of outer, which is
/// one run of memory, or `columns` of inner, which is `extent` runs.
struct SliceTiles {
  int64_t outer, inner;
  int extent, slabs;
  SmallDivisor columns;
  Divisor per_slab;
  /// Elements in shared memory from one step of extent to the next, and from one input to the next.
  int pitch, size;
  /// Lanes to a slice.
  int group;
  SmallDivisor packets_per_run;
};

/// Copies `runs` runs of `length` elements to a tile, or back.
template <bool Loading, class T>
__device__ void move_tile(const SliceTiles& tiles, std::remove_const_t<T>* tile, T* global, int runs,
                          int length) {
  constexpr int kN = kPerPacket<T>;
  const int count = runs == 1 ? (length + kN - 1) / kN : runs * tiles.packets_per_run.value;
  for (int index = thread_index(); index < count; index += kTileThreads) {
    const int run = runs == 1 ? 0 : tiles.packets_per_run.quotient(index);
    const int first = (index - run * tiles.packets_per_run.value) * kN;
    T* const line = global + run * tiles.inner;
    auto* const cell = tile + run * tiles.pitch + first;
    if constexpr (!Loading) {
      store_packet(line, first, length, load_aligned<kN>(cell));
    } else if (first + kN <= length && is_aligned(line + first)) {
      start_copy(cell, line + first);
    } else {
      store_aligned(cell, load_packet<kN>(line, first, length, std::remove_const_t<T>{}));
    }
  }
}

template <class Rule>
__global__ void __launch_bounds__(kTileThreads, sizeof(typename Rule::C) == 8 ? 4 : 6)
    in_shared_memory(const __grid_constant__ Slices<Rule> slices, const __grid_constant__ SliceTiles tiles) {
  using T = typename Rule::Element;
  using C = Compute<T>;
  const auto [tile_row, tile_column] = tiles.per_slab.divide(block_index());
  const int64_t first_slab = tile_row * tiles.slabs;
  const int64_t first_column = tile_column * tiles.columns.value;
  const auto slabs = static_cast<int>(smaller<int64_t>(tiles.slabs, tiles.outer - first_slab));
  const auto columns = static_cast<int>(smaller<int64_t>(tiles.columns.value, tiles.inner - first_column));
  const bool one_run = tiles.pitch == tiles.inner && tiles.per_slab.value == 1;
  const int runs = one_run ? 1 : tiles.extent;
  const int length = one_run ? slabs * tiles.extent * columns : columns;
  const int64_t origin = first_slab * tiles.extent * tiles.inner + first_column;

  T* const tile = block_memory<T>();
  move_tile<true>(tiles, tile, slices.a + origin, runs, length);
  if constexpr (Rule::kTwoInputs) move_tile<true>(tiles, tile + tiles.size, slices.b + origin, runs, length);
  finish_copies();
  __syncthreads();

  const int shift = __ffs(tiles.group) - 1;
  const int member = thread_index() & (tiles.group - 1);
  const int step = tiles.pitch << shift;
  for (int base = 0; base < slabs * columns; base += kTileThreads >> shift) {
    const int slice = base + (thread_index() >> shift);
    const bool exists = slice < slabs * columns;
    const int slab = tiles.columns.quotient(slice);
    T* const begin =
        tile + slice + slab * (tiles.extent * tiles.pitch - tiles.columns.value) + member * tiles.pitch;
    const int count = exists ? (tiles.extent - member + tiles.group - 1) >> shift : 0;
    const auto each_element = [&](const auto& visit) {
      T* cell = begin;
#pragma unroll 4
      for (int i = 0; i < count; ++i, cell += step)
        visit(*cell, Rule::kTwoInputs ? widen(cell[tiles.size]) : C{0});
    };

    Totals<C> totals;
    if constexpr (Rule::kTakesMax) {
      each_element([&](T a, C /*b*/) { totals.max = Max()(totals.max, widen(a)); });
      totals.max = reduce_lanes(totals.max, tiles.group, Max());
    }
    const C max_shift = totals.shift();
    each_element([&](T a, C b) { totals.sum += Rule::term(widen(a), b, max_shift); });
    totals.sum = reduce_lanes(totals.sum, tiles.group, Sum());
    if (!exists) continue;

    const bool per_slice_view = Rule::kReduces || (!Rule::kTwoInputs && slices.b != nullptr);
    const Offsets<3> at =
        per_slice_view ? slices.kept.at(first_slab * tiles.inner + first_column + slice) : Offsets<3>{};
    const Mapping<C> mapping = slices.mapping(totals, at);
    if constexpr (Rule::kReduces) {
      if (member == 0) slices.out[at.of[kOut]] = narrow<T>(mapping.factor);
    } else {
      each_element([&](T& a, C b) { a = narrow<T>(Rule::result(widen(a), b, mapping)); });
    }
  }
  if constexpr (!Rule::kReduces) {
    __syncthreads();
    move_tile<false>(tiles, tile, slices.out + origin, runs, length);
  }
}

/// The counterpart of `RowStream` for any strides.
template <class Rule>
struct StridedStream {
  using T = typename Rule::Element;
  using C = Compute<T>;
  static constexpr int kInFlight = sizeof(T) == 8 ? 4 : 8;
  using Batch = Fragment<Rule, kInFlight, 1>;

  const T* a;
  const T* b;
  const Indexer<3>& reduced;
  int64_t extent, part, parts;

  __device__ Batch load(int64_t first) const {
    Batch batch;
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      const bool inside = first + p * parts < extent;
      const Offsets<3> at = reduced.at(first + p * parts);
      batch.a[p].at[0] = inside ? a[at.of[kA]] : Rule::neutral();
      if constexpr (Rule::kTwoInputs) batch.b[p].at[0] = inside ? b[at.of[kB]] : T{};
    }
    return batch;
  }

  __device__ Totals<C> totals() const {
    Totals<C> result;
    for (int64_t first = part; first < extent; first += parts * kInFlight) load(first).add_to(result);
    return result;
  }

  __device__ void map(T* out, Mapping<C> mapping) const {
    for (int64_t first = part; first < extent; first += parts * kInFlight) {
      const Batch batch = load(first);
#pragma unroll
      for (int p = 0; p < kInFlight; ++p) {
        if (first + p * parts < extent)
          out[reduced.at(first + p * parts).of[kOut]] = batch.results(p, mapping).at[0];
      }
    }
  }
};

inline constexpr int kStreamThreads = kMostRowThreads;

/// A block takes `lanes` slices, and a slice is shared by `splits` blocks. With more than one, a first launch
/// leaves each block's totals in `partials` and a second one merges them.
template <class C>
struct StreamPlan {
  Indexer<3> reduced;
  int lanes;
  /// Neighbouring threads take neighbouring slices, rather than neighbouring elements of one.
  bool across;
  Divisor splits;
  int partial_count;
  Totals<C>* partials;
  bool merging;
  /// As in `RowStream`.
  int cached;
};

template <class Rule, bool Rows>
__global__ void __launch_bounds__(kRowBound<typename Rule::C>, 1)
    streamed(const __grid_constant__ Slices<Rule> slices,
             const __grid_constant__ StreamPlan<typename Rule::C> plan) {
  using T = typename Rule::Element;
  using C = Compute<T>;
  const int members = Rows ? block_threads() : kStreamThreads / plan.lanes;
  const int lane = Rows ? 0 : plan.across ? thread_index() % plan.lanes : thread_index() / members;
  const int member = Rows          ? thread_index()
                     : plan.across ? thread_index() / plan.lanes
                                   : thread_index() % members;
  const auto [batch, split] = plan.splits.divide(block_index());
  const int64_t slice = batch * plan.lanes + lane;
  const bool exists = slice < slices.kept.count;
  const Offsets<3> at = slices.kept.at(exists ? slice : 0);
  const auto stream = [&, part = split * members + member] {
    const T* const b = Rule::kTwoInputs ? slices.b + at.of[kB] : nullptr;
    const int64_t extent = exists ? plan.reduced.count : 0;
    if constexpr (Rows) {
      return RowStream<Rule>{slices.a + at.of[kA],
                             b,
                             extent,
                             static_cast<int>(part),
                             static_cast<int>(plan.splits.value * members),
                             plan.cached};
    } else {
      return StridedStream<Rule>{slices.a + at.of[kA],       b, plan.reduced, extent, part,
                                 plan.splits.value * members};
    }
  }();

  Totals<C> totals;
  if (!plan.merging) totals = stream.totals();
  for (int i = member; plan.merging && exists && i < plan.partial_count; i += members) {
    totals = merged<Rule>(totals, plan.partials[slice * plan.partial_count + i]);
  }
  if constexpr (Rows) {
    totals = merged_over_group<Rule>(totals, members);
  } else {
    auto* const mine = block_memory<Totals<C>>() + thread_index();
    const int step = plan.across ? plan.lanes : 1;
    *mine = totals;
    for (int half = members / 2; half > 0; half /= 2) {
      __syncthreads();
      if (member < half) *mine = merged<Rule>(*mine, mine[half * step]);
    }
    __syncthreads();
    totals = mine[-member * step];
  }
  if (!exists) return;

  if (plan.partials != nullptr && !plan.merging) {
    if (member == 0) plan.partials[slice * plan.partial_count + split] = totals;
  } else if constexpr (Rule::kReduces) {
    if (member == 0) slices.out[at.of[kOut]] = narrow<T>(slices.mapping(totals, at).factor);
  } else {
    stream.map(slices.out + at.of[kOut], slices.mapping(totals, at));
  }
}

}  // namespace sternway::cuda
