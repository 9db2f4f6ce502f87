#include "cpu/search/loops/align.h"

#include "cpu/simd/memory.h"
#include "cpu/simd/transpose.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kWidth = kLanes<double>;
constexpr int kVectors = kAlignStripVectors;

/// Loads the scores at `frame` and the next one from each of rows[0], rows[2], ..., into one vector.
template <int Lanes>
STERNWAY_INLINE Vector<double, Lanes> load_frame_pairs(const double* const* rows, int64_t frame) {
  if constexpr (Lanes == 2) {
    return load_bits<Vector<double, 2>>(rows[0] + frame);
  } else {
    return join_halves(load_frame_pairs<Lanes / 2>(rows, frame),
                       load_frame_pairs<Lanes / 2>(rows + Lanes / 2, frame));
  }
}

/// `AlignLoops::Recursion`: `record` if `Record`, and else `advance`.
template <bool Wildcards, bool Record>
void run_tile(const AlignTile& given) {
  constexpr int kKinds = Wildcards ? 3 : 2;
  const AlignTile tile = given;  // a copy, which no store can change
  double* const states = tile.states;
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

  // One frame of the recursion. `label_score(v)` gives that frame's scores for the labels of vector v.
  const auto step = [&](int64_t t, const auto& label_score) __attribute__((always_inline)) {
    if constexpr (Record) store_states(tile.history + t * kKinds * kVectors * kWidth);
    const Doubles below_first =
        shuffle<kWidth, lanes_from<kWidth - 1>>(broadcast<Doubles>(tile.edge[t]), label[kVectors - 1]);
    if constexpr (!Record) tile.edge[t] = label[kVectors - 1][kWidth - 1];
    const auto blank_score = broadcast<Doubles>(tile.emissions[kAlignBlankRow * kAlignRowStride + t]);
    // Downwards, so that each vector still finds the one below as it was.
    STERNWAY_UNROLL
    for (int v = kVectors - 1; v >= 0; --v) {
      const Doubles below = v == 0 ? below_first : label[v - 1];
      const Doubles arrived = max(blank[v], below);
      Doubles source = max(label[v], blank[v]);
      if constexpr (Wildcards) {
        source = max(source, wildcard[v]);
        wildcard[v] = max(wildcard[v], arrived + load(tile.entries + v * kWidth)) +
                      tile.emissions[kAlignWildcardRow * kAlignRowStride + t];
      }
      label[v] = max(below + load(tile.skips + v * kWidth), source) + label_score(v);
      blank[v] = arrived + blank_score;
    }
  };

  const double* rows[kVectors * kWidth];
  STERNWAY_UNROLL
  for (int i = 0; i < kVectors * kWidth; ++i) rows[i] = tile.emissions + tile.row_starts[i];
  // Transposing two frames of the labels' rows takes half the loads of two gathers. The second frame may be
  // past the last, which is still within a row.
  Doubles next_scores[kVectors];
  const auto first_of_two = [&](int64_t t) __attribute__((always_inline)) {
    step(
        t, [&](int v) __attribute__((always_inline)) {
          const Doubles even = load_frame_pairs<kWidth>(rows + v * kWidth, t);
          const Doubles odd = load_frame_pairs<kWidth>(rows + v * kWidth + 1, t);
          next_scores[v] = interleave<1>(even, odd);
          return interleave<0>(even, odd);
        });
  };
  int64_t t = 0;
  for (; t + 1 < tile.frames; t += 2) {
    first_of_two(t);
    step(t + 1, [&](int v) { return next_scores[v]; });
  }
  if (t < tile.frames) first_of_two(t);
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

/// The largest score of a frame, or NaN if it has one.
template <class T>
STERNWAY_INLINE double peak_of(const T* scores, int64_t classes, int64_t stride) {
  constexpr int kStep = kLanesFor<T>;
  constexpr int kRun = 4 * kStep;
  constexpr int kLine = kCacheLineBytes / static_cast<int>(sizeof(T));
  constexpr int kLinesAhead = 32;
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
  auto not_nan = peak == peak;
  const auto checked = [&](int64_t c) {
    const VectorFor<T> score = load(scores + c);
    not_nan &= score == score;
    return score;
  };
  int64_t c = 0;
  for (; c + kRun < classes; c += kRun) {
    STERNWAY_UNROLL
    for (int line = 0; line < kRun; line += kLine) prefetch(scores, c + line + kLinesAhead * kLine);
    const VectorFor<T> low = max(checked(c), checked(c + kStep));
    const VectorFor<T> high = max(checked(c + 2 * kStep), checked(c + 3 * kStep));
    peak = max(peak, max(low, high));
  }
  for (; c + kStep < classes; c += kStep) peak = max(peak, checked(c));
  // NOLINTEND(misc-redundant-expression)
  return all_lanes(not_nan) ? reduce_max(peak) : __builtin_nan("");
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
static_assert(std::size(kLoops.readers) == 4, "a dtype has no reader");

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const AlignLoops& compiled_loops<AlignLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
