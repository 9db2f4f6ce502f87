#include "ctc_reference.h"

#include <algorithm>
#include <cmath>

namespace sternway::table::reference {
namespace {

// e^-50 is far below the rounding of a float64 sum.
constexpr double kNegligible = -50;

double log_add(double a, double b) {
  if (a < b) std::swap(a, b);
  return b - a > kNegligible ? a + std::log(1 + std::exp(b - a)) : a;
}

}  // namespace

PathSum sum_by_recursion(const Lattice& lattice) {
  const int64_t frames = lattice.frames;
  const int64_t states = 2 * std::ssize(lattice.labels) + 1;
  const auto class_of = [&](int64_t s) { return s % 2 == 0 ? lattice.blank : lattice.labels[s / 2]; };
  const auto cell = [&](int64_t t, int64_t s) { return t * lattice.classes + class_of(s); };
  const auto skips_to = [&](int64_t s) { return s >= 2 && s < states && class_of(s) != class_of(s - 2); };

  // alpha[t][s] is the weight of the first t frames, ending in s. Paths start from a blank before frame 0.
  std::vector<std::vector<double>> alpha(frames + 1, std::vector<double>(states, -kInf));
  alpha[0][0] = 0;
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t s = 0; s < states; ++s) {
      double arriving = s > 0 ? log_add(alpha[t][s], alpha[t][s - 1]) : alpha[t][s];
      if (skips_to(s)) arriving = log_add(arriving, alpha[t][s - 2]);
      alpha[t + 1][s] = arriving + lattice.log_weights[cell(t, s)];
    }
  }
  PathSum sum{log_add(alpha[frames][states - 1], states > 1 ? alpha[frames][states - 2] : -kInf),
              std::vector<double>(lattice.log_weights.size())};
  if (sum.log_total == -kInf) return sum;

  // beta[s] is the weight of the frames after t, starting from s.
  std::vector<double> beta(states + 1, -kInf);
  beta[states - 1] = beta[std::max<int64_t>(states - 2, 0)] = 0;
  for (int64_t t = frames - 1; t >= 0; --t) {
    for (int64_t s = 0; s < states; ++s) {
      const double log_share = alpha[t + 1][s] + beta[s] - sum.log_total;
      if (log_share > kNegligible) sum.posterior[cell(t, s)] += std::exp(log_share);
      beta[s] += lattice.log_weights[cell(t, s)];
    }
    for (int64_t s = 0; s < states; ++s) {
      beta[s] = log_add(beta[s], beta[s + 1]);
      if (skips_to(s + 2)) beta[s] = log_add(beta[s], beta[s + 2]);
    }
  }
  return sum;
}

PathSum sum_by_enumeration(const Lattice& lattice) {
  PathSum sum{-kInf, std::vector<double>(lattice.log_weights.size())};
  const auto paths = std::llround(std::pow(lattice.classes, lattice.frames));
  double total = 0;
  for (int64_t path = 0; path < paths; ++path) {
    std::vector<int64_t> cells;
    std::vector<int64_t> spelled;
    double weight = 1;
    for (int64_t t = 0, digits = path, previous = -1; t < lattice.frames; ++t, digits /= lattice.classes) {
      const int64_t emitted = digits % lattice.classes;
      if (emitted != previous && emitted != lattice.blank) spelled.push_back(emitted);
      previous = emitted;
      cells.push_back(t * lattice.classes + emitted);
      weight *= std::exp(lattice.log_weights[cells.back()]);
    }
    if (spelled != lattice.labels) continue;
    total += weight;
    for (const int64_t cell : cells) sum.posterior[cell] += weight;
  }
  if (total == 0) return sum;
  for (double& share : sum.posterior) share /= total;
  sum.log_total = std::log(total);
  return sum;
}

}  // namespace sternway::table::reference
