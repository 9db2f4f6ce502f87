// Checks the error bounds that cpu/simd/math.h states, for the instruction set that this file is compiled
// for.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <type_traits>

#include "cpu/simd/math.h"

namespace {

namespace simd = sternway::cpu::STERNWAY_ISA;

// What ctest takes for "skipped".
constexpr int kSkipped = 77;
constexpr int kSamples = 200'000;

/// The type of the reference. It is no wider than it must be, since AArch64's long double is software.
template <class Real>
using Wide = std::conditional_t<std::is_same_v<Real, float>, double, long double>;

/// The distance from `exact` in units of the last place of a `Real` of that size.
template <class Real>
double ulps(Real got, Wide<Real> exact) {
  using Limits = std::numeric_limits<Real>;
  if (std::isnan(exact)) return std::isnan(got) ? 0 : INFINITY;
  if (exact == 0 || !std::isfinite(got) || std::isinf(exact))
    return got == static_cast<Real>(exact) ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::fabs(static_cast<double>(std::scalbn(got - exact, Limits::digits - 1 - exponent)));
}

/// Whether `function` stays within `bound` at `argument(t)` for t from 0 to 1, and is exact at `edges`.
template <class Real, class Function, class Exact, class Argument>
bool within(const char* name, double bound, Function function, Exact exact, Argument argument,
            std::initializer_list<Real> edges) {
  const auto error_at = [&](Real x) {
    return ulps<Real>(function(simd::broadcast<simd::Vector<Real>>(x))[1], exact(Wide<Real>{x}));
  };
  double worst = 0;
  for (int i = 0; i <= kSamples; ++i) {
    worst = std::max(worst, error_at(static_cast<Real>(argument(static_cast<double>(i) / kSamples))));
  }
  bool edges_hold = true;
  for (const Real x : edges) edges_hold = edges_hold && error_at(x) == 0;
  std::printf("%s of %zu bytes: %.2f ULP, at most %.0f; edges %s\n", name, sizeof(Real), worst, bound,
              edges_hold ? "hold" : "FAIL");
  return worst <= bound && edges_hold;
}

template <class Real>
[[gnu::noinline]] bool bounds_hold() {
  using Limits = std::numeric_limits<Real>;
  const Real infinity = Limits::infinity();
  const Real nan = Limits::quiet_NaN();
  const double lowest = std::log(static_cast<double>(Limits::denorm_min()));
  const double lowest_normal = std::log(static_cast<double>(Limits::min())) + 1;
  const double highest = std::log(static_cast<double>(Limits::max())) - 1e-3;
  const auto exact_exp = [](auto x) { return std::exp(x); };
  const auto exact_log = [](auto x) { return std::log(x); };
  const auto exp_nonpositive = [](auto x) { return simd::exp_nonpositive(x); };
  const auto exp = [](auto x) { return simd::exp(x); };
  const auto log = [](auto x) { return simd::log(x); };
  const auto whole_range = [&](double t) { return lowest + t * (highest - lowest); };

  bool held = within<Real>("exp", sizeof(Real) == 4 ? 7 : 3, exp, exact_exp, whole_range,
                           {0, -infinity, infinity, nan, Limits::max(), Limits::lowest()});
  held &= within<Real>("exp near 0", 3, exp, exact_exp, [](double t) { return 16 * t - 8; }, {});
  held &= within<Real>("exp_nonpositive", sizeof(Real) == 4 ? 7 : 3, exp_nonpositive, exact_exp,
                       [&](double t) { return t * lowest_normal; }, {0, -infinity, nan, Limits::lowest()});
  held &= within<Real>("exp_nonpositive near 0", 3, exp_nonpositive, exact_exp,
                       [](double t) { return -8 * t; }, {});
  held &= within<Real>(
      "exp_terms", 4,
      [](auto x) {
        decltype(x) terms[] = {x};
        simd::exp_terms(terms);
        return terms[0];
      },
      [](auto x) { return simd::Format<Real>::kTermUnit * std::exp(x); }, [](double t) { return -8 * t; },
      {0, -infinity, nan, Limits::lowest()});
  held &= within<Real>("log", 2, log, exact_log, [&](double t) { return std::exp(whole_range(t)); },
                       {1, 0, -1, infinity, -infinity, nan});
  held &= within<Real>("log near 1", 2, log, exact_log, [](double t) { return 0.5 + 1.5 * t; }, {});
  return held;
}

}  // namespace

int main() {
#if defined(__AVX512VL__)
  if (!__builtin_cpu_supports("avx512vl")) return kSkipped;
#elif defined(__AVX2__)
  if (!__builtin_cpu_supports("avx2")) return kSkipped;
#endif
  // Where long double is only a double, it is no reference for one.
  if (std::numeric_limits<long double>::digits <= std::numeric_limits<double>::digits) return kSkipped;
  const bool floats = bounds_hold<float>();
  return bounds_hold<double>() && floats ? 0 : 1;
}
