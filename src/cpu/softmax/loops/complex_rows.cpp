#include "cpu/softmax/loops/complex_rows.h"

#include "cpu/simd/memory.h"
#include "cpu/simd/transpose.h"
#include "cpu/simd/trigonometry.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

/// A vector of complex numbers, which two vectors hold in memory. `alternate` parts them and is its own
/// inverse, so the lanes are out of order in between.
template <class Part>
struct Numbers {
  using V = Vector<Part>;
  static constexpr int kCount = kLanes<Part>;

  /// `count` elements, and -inf after them.
  STERNWAY_INLINE static Numbers read(const Complex<Part>* source, int64_t count) {
    const auto* const parts = reinterpret_cast<const Part*>(source);
    const auto half = [&](int64_t first) {
      const V nothing = alternate<1, 0>(broadcast<V>(-kInfinity<Part>), V{});
      const int64_t left = 2 * count - first;
      if (left >= kCount) return load(parts + first);
      return left > 0 ? (first_lanes<V>(left) ? load_partial(parts + first, left) : nothing) : nothing;
    };
    const V low = half(0);
    const V high = half(kCount);
    return {alternate<1, 0>(low, high), alternate<1, 1>(low, high)};
  }

  STERNWAY_INLINE void write(Complex<Part>* target, int64_t count) const {
    const auto half = [&](int64_t first, V v) {
      const int64_t left = 2 * count - first;
      if (left >= kCount) return store(reinterpret_cast<Part*>(target) + first, v);
      if (left > 0) store_partial(reinterpret_cast<Part*>(target) + first, v, left);
    };
    half(0, alternate<1, 0>(real, imag));
    half(kCount, alternate<1, 1>(real, imag));
  }

  V real;
  V imag;
};

/// Calls `visit(first, count)` for each vector, with a count that the compiler knows for all but the last.
template <class Part, class Visit>
STERNWAY_INLINE void for_each_vector(int64_t begin, int64_t end, const Visit& visit) {
  for (; begin + kLanes<Part> <= end; begin += kLanes<Part>) visit(begin, kLanes<Part>);
  if (begin < end) visit(begin, end - begin);
}

template <class Part>
ComplexSum sum(const Complex<Part>* x, int64_t length, Complex<Part>* terms) {
  using V = Vector<Part>;
  V best = broadcast<V>(-kInfinity<Part>);
  for_each_vector<Part>(
      0, length, [&](int64_t i, int64_t count) __attribute__((always_inline)) {
        best = max(best, Numbers<Part>::read(x + i, count).real);
      });
  const Part largest = reduce_max(best);
  const V offset = max(broadcast<V>(-Format<Part>::kLargest), offset_for(broadcast<V>(largest)));
  // Short stretches are summed in `Part` and their sums in double.
  constexpr int64_t kStretch = 32 * kLanes<Part>;
  ComplexSum total{.largest = largest, .real = 0, .imag = 0};
  for (int64_t first = 0; first < length; first += kStretch) {
    Numbers<Part> part{};
    for_each_vector<Part>(
        first, min(first + kStretch, length), [&](int64_t i, int64_t count) __attribute__((always_inline)) {
          prefetch(x, i + length);
          const auto [real, imag] = Numbers<Part>::read(x + i, count);
          const V size = exp_nonpositive(min(V{}, real + offset));
          const auto [cosine, sine] = cosine_and_sine(imag);
          part = {fma(size, cosine, part.real), fma(size, sine, part.imag)};
          if (terms != nullptr) Numbers<Part>{size * cosine, -size * sine}.write(terms + i, count);
        });
    total.real += reduce_sum(part.real);
    total.imag += reduce_sum(part.imag);
  }
  return total;
}

template <class Part>
void scale(Complex<Part>* terms, int64_t length, Complex<Part> factor) {
  for_each_vector<Part>(
      0, length, [&](int64_t i, int64_t count) __attribute__((always_inline)) {
        const auto [real, imag] = Numbers<Part>::read(terms + i, count);
        Numbers<Part>{real * factor.real - imag * factor.imag, real * factor.imag + imag * factor.real}.write(
            terms + i, count);
      });
}

constexpr ComplexRowLoopSet kLoops{{sum<float>, scale<float>}, {sum<double>, scale<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const ComplexRowLoopSet& compiled_loops<ComplexRowLoopSet, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
