#include "cpu/sums/loops/sums.h"

#include "cpu/simd/memory.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

template <class T>
void accumulate_floating(const Accumulation& job) {
  constexpr int kStep = kLanesFor<T>;
  const auto [all_sources, all_sums, rows, count, source_stride, sums_stride, ahead] = job;
  for (int64_t row = 0; row < rows; ++row) {
    const T* const source = static_cast<const T*>(all_sources) + row * source_stride;
    Compute<T>* const sums = static_cast<Compute<T>*>(all_sums) + row * sums_stride;
    if (count < kStep) {
      const VectorFor<T> terms = load_partial(source, count);
      for (int i = 0; i < count; ++i) sums[i] += terms[i];
      continue;
    }
    // The last vector overlaps the one before, so it is read before that is written.
    const int64_t last = count - kStep;
    const VectorFor<T> tail = load(sums + last) + load(source + last);
#pragma GCC unroll 2
    for (int64_t i = 0; i < last; i += kStep) {
      prefetch(source, i + ahead);
      store(sums + i, load(sums + i) + load(source + i));
    }
    store(sums + last, tail);
  }
}

template <class Word, bool Or = false>
void accumulate_words(const Accumulation& job) {
  const auto [all_sources, all_sums, rows, count, source_stride, sums_stride, ahead] = job;
  for (int64_t row = 0; row < rows; ++row) {
    const Word* __restrict const source = static_cast<const Word*>(all_sources) + row * source_stride;
    Word* __restrict const sums = static_cast<Word*>(all_sums) + row * sums_stride;
    for (int64_t i = 0; i < count; ++i) {
      sums[i] = static_cast<Word>(Or ? (sums[i] | source[i]) != 0 : sums[i] + source[i]);
    }
  }
}

template <class Part>
void accumulate_complex(const Accumulation& job) {
  accumulate_floating<Part>({.source = job.source,
                             .sums = job.sums,
                             .rows = job.rows,
                             .count = 2 * job.count,
                             .source_stride = 2 * job.source_stride,
                             .sums_stride = 2 * job.sums_stride,
                             .ahead = 2 * job.ahead});
}

/// In the order of `DType`.
constexpr SumLoops kLoops{
    {accumulate_words<std::uint8_t, true>, accumulate_words<std::uint8_t>, accumulate_words<std::uint8_t>,
     accumulate_words<std::uint16_t>, accumulate_words<std::uint32_t>, accumulate_words<std::uint64_t>,
     accumulate_floating<Float16>, accumulate_floating<BFloat16>, accumulate_floating<float>,
     accumulate_floating<double>, accumulate_complex<float>, accumulate_complex<double>,
     accumulate_floating<Float8E4M3>, accumulate_floating<Float8E5M2>}};
static_assert(kAllDTypes.size() == 14, "a dtype has no loops");

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const SumLoops& compiled_loops<SumLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
