#include "cpu/sums/loops/arithmetic.h"

#include "cpu/simd/math.h"
#include "cpu/simd/memory.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr auto kMinus = [](auto a, auto b) { return a - b; };
constexpr auto kTimes = [](auto a, auto b) { return a * b; };
constexpr auto kExp = [](auto a, auto /*b*/) { return exp(a); };

template <class T, auto Function>
void elementwise(const void* first, const void* second, void* result, int64_t count) {
  constexpr int kStep = kLanesFor<T>;
  const auto* const a = static_cast<const T*>(first);
  const auto* const b = static_cast<const T*>(second);
  auto* const out = static_cast<T*>(result);
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kStep <= count; i += kStep) store_result(out + i, Function(load(a + i), load(b + i)));
  const int64_t rest = count - i;
  if (rest > 0) store_partial(out + i, Function(load_partial(a + i, rest), load_partial(b + i, rest)), rest);
}

/// Short stretches are summed in `C` and their sums in double, so that rounding does not grow with the row.
template <class C>
void sum(const void* x, void* sums, int64_t rows, int64_t length) {
  constexpr int kStep = kLanes<C>;
  constexpr int64_t kStretch = 32 * kStep;
  for (int64_t row = 0; row < rows; ++row) {
    const C* const terms = static_cast<const C*>(x) + row * length;
    double total = 0;
    for (int64_t i = 0; i < length;) {
      const int64_t end = min(i + kStretch, length);
      Vector<C> part{};
      for (; i + kStep <= end; i += kStep) part += load(terms + i);
      if (i < end) part += load_partial(terms + i, end - i);
      total += reduce_sum(part);
      i = end;
    }
    static_cast<C*>(sums)[row] = static_cast<C>(total);
  }
}

constexpr ArithmeticLoops kLoops{
    .add = {elementwise<Float16, Plus{}>, elementwise<BFloat16, Plus{}>, elementwise<float, Plus{}>,
            elementwise<double, Plus{}>},
    .subtract = {nullptr, nullptr, elementwise<float, kMinus>, elementwise<double, kMinus>},
    .multiply = {nullptr, nullptr, elementwise<float, kTimes>, elementwise<double, kTimes>},
    .exp = {nullptr, nullptr, elementwise<float, kExp>, elementwise<double, kExp>},
    .sum = {nullptr, nullptr, sum<float>, sum<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const ArithmeticLoops& compiled_loops<ArithmeticLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
