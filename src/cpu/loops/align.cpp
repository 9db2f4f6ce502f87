#include "cpu/loops/align.h"

#include "cpu/loops/simd_memory.h"
#include "cpu/loops/simd_transpose.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kWidth = kLanes<double>;
constexpr int kVectors = kAlignStripVectors;

/// Two frames from each of rows[0], rows[2], ...
template <int Lanes>
STERNWAY_INLINE Vector<double, Lanes> load_frame_pairs(const double* const* rows, int64_t frame) {
  if constexpr (Lanes == 2) {
    return load_bits<Vector<double, 2>>(rows[0] + frame);
  } else {
    return join_halves(load_frame_pairs<Lanes / 2>(rows, frame),
                       load_frame_pairs<Lanes / 2>(rows + Lanes / 2, frame));
  }
}

/// Turns the rows of a strip's labels into vectors by frame, at half the loads of a gather.
STERNWAY_INLINE void transpose_emissions(const AlignTile& tile, Doubles (*by_frame)[kVectors]) {
  const int64_t frames = tile.frames;
  for (int v = 0; v < kVectors; ++v) {
    const double* rows[kWidth];
    STERNWAY_UNROLL
    for (int lane = 0; lane < kWidth; ++lane)
      rows[lane] = tile.emissions + tile.row_starts[v * kWidth + lane];
#pragma GCC unroll 2
    for (int64_t t = 0; t < frames; t += 2) {
      const Doubles even = load_frame_pairs<kWidth>(rows, t);
      const Doubles odd = load_frame_pairs<kWidth>(rows + 1, t);
      by_frame[t][v] = interleave<0>(even, odd);
      by_frame[t + 1][v] = interleave<1>(even, odd);
    }
  }
}

template <bool Wildcards, bool Record>
void run_tile(const AlignTile& tile) {
  constexpr int kKinds = Wildcards ? 3 : 2;
  Doubles label_scores[kAlignBlockFrames][kVectors];
  transpose_emissions(tile, label_scores);

  const auto [emissions, row_starts, skips, entries, states, edge, frames, history] = tile;
  Doubles label[kVectors];
  Doubles blank[kVectors];
  Doubles wildcard[kVectors] = {};
  STERNWAY_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    label[v] = load(states + (kLabelState * kVectors + v) * kWidth);
    blank[v] = load(states + (kBlankState * kVectors + v) * kWidth);
    if constexpr (Wildcards) wildcard[v] = load(states + (kWildcardState * kVectors + v) * kWidth);
  }
  const auto store_states = [&](double* target) {
    STERNWAY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(target + (kLabelState * kVectors + v) * kWidth, label[v]);
      store(target + (kBlankState * kVectors + v) * kWidth, blank[v]);
      if constexpr (Wildcards) store(target + (kWildcardState * kVectors + v) * kWidth, wildcard[v]);
    }
  };

  for (int64_t t = 0; t < frames; ++t) {
    if constexpr (Record) store_states(history + t * kKinds * kVectors * kWidth);
    const Doubles below_first =
        shuffle<kWidth, lanes_from<kWidth - 1>>(broadcast<Doubles>(edge[t]), label[kVectors - 1]);
    if constexpr (!Record) edge[t] = label[kVectors - 1][kWidth - 1];
    const auto blank_score = broadcast<Doubles>(emissions[kAlignBlankRow * kAlignRowStride + t]);
    // Downwards, so that each vector still finds the one below as it was.
    STERNWAY_UNROLL
    for (int v = kVectors - 1; v >= 0; --v) {
      const Doubles below = v == 0 ? below_first : label[v - 1];
      const Doubles arrived = max(blank[v], below);
      Doubles source = max(blank[v], below + load(skips + v * kWidth));
      if constexpr (Wildcards) {
        source = max(source, wildcard[v]);
        wildcard[v] = max(wildcard[v], arrived + load(entries + v * kWidth)) +
                      emissions[kAlignWildcardRow * kAlignRowStride + t];
      }
      label[v] = max(label[v], source) + label_scores[t][v];
      blank[v] = arrived + blank_score;
    }
  }
  if constexpr (!Record) store_states(states);
}

template <class T>
STERNWAY_INLINE Compute<T> load_one(const T* source) {
  if constexpr (kIsHalf<T>) {
    return widen<T>(HalfBits{source->bits})[0];
  } else {
    return *source;
  }
}

template <class T>
STERNWAY_INLINE double peak_of(const T* scores, int64_t classes, int64_t stride) {
  constexpr int kStep = kLanesFor<T>;
  // NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself
  if (stride != 1 || classes < kStep) {
    Compute<T> peak = load_one(scores);
    for (int64_t c = 0; c < classes; ++c) {
      const Compute<T> score = load_one(scores + c * stride);
      if (score != score) return score;
      peak = max(peak, score);
    }
    return peak;
  }
  VectorFor<T> peak = load(scores + classes - kStep);
  auto numbers = peak == peak;
  for (int64_t c = 0; c + kStep < classes; c += kStep) {
    const VectorFor<T> score = load(scores + c);
    numbers &= score == score;
    peak = max(peak, score);
  }
  // NOLINTEND(misc-redundant-expression)
  return all_lanes(numbers) ? reduce_max(peak) : __builtin_nan("");
}

template <class T>
void find_peaks(const AlignFrames& frames, double* peaks) {
  const auto [first, count, classes, frame_stride, class_stride] = frames;
  for (int64_t t = 0; t < count; ++t) {
    peaks[t] = peak_of(static_cast<const T*>(first) + t * frame_stride, classes, class_stride);
  }
}

template <class T>
void gather(const AlignFrames& frames, const std::int32_t* class_of_row, const std::int32_t* rows,
            int64_t row_count, double* emissions) {
  // Few enough frames at once that their lines stay in the cache when all of them fall into one set.
  constexpr int kRun = 4;
  const auto [first, count, classes, frame_stride, class_stride] = frames;
  const auto copy = [&]<int Frames>(const T* source, double* target, int64_t along, int64_t across) {
    for (int64_t i = 0; i < row_count; ++i) {
      const int64_t row = rows[i];
      const T* const scores = source + class_of_row[row] * across;
      STERNWAY_UNROLL
      for (int k = 0; k < Frames; ++k) target[row * kAlignRowStride + k] = load_one(scores + k * along);
    }
  };
  const auto* const source = static_cast<const T*>(first);
  int64_t t = 0;
  for (; t + kRun <= count; t += kRun) {
    copy.template operator()<kRun>(source + t * frame_stride, emissions + t, frame_stride, class_stride);
  }
  for (; t < count; ++t)
    copy.template operator()<1>(source + t * frame_stride, emissions + t, 0, class_stride);
}

template <class T>
constexpr AlignLoops::Reader kReader{find_peaks<T>, gather<T>};

constexpr AlignLoops kLoops{kWidth,
                            {run_tile<false, false>, run_tile<false, true>},
                            {run_tile<true, false>, run_tile<true, true>},
                            {kReader<Float16>, kReader<BFloat16>, kReader<float>, kReader<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const AlignLoops& compiled_loops<AlignLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
