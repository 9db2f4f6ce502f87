#include "transducer_reference.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace sternway::table::reference {
namespace {

double log_add(double a, double b) {
  return a == -kInf ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace

std::vector<Arc> transducer_arcs(int64_t frames, const std::vector<int64_t>& labels, int64_t width,
                                 const std::vector<double>& log_weights, const TransducerOptions& options) {
  const int64_t positions = std::ssize(labels) + 1;
  const int64_t classes = width - std::ssize(options.durations);
  std::vector<Arc> arcs;
  for (int64_t node = 0; node < frames * positions; ++node) {
    const int64_t t = node / positions;
    const int64_t u = node % positions;
    const bool is_last = u + 1 == positions;
    const auto add = [&](bool is_label, int64_t step, int64_t duration) {
      const bool ends = !is_label && is_last && step == frames - t;
      if ((step >= frames - t && !ends) || (is_label ? is_last : step == 0)) return;
      const int64_t token = is_label ? labels[u] : options.blank;
      const double bonus = is_label ? options.delay_penalty * static_cast<double>(frames - 1 - 2 * t) / 2 : 0;
      const double* const row = &log_weights[node * width];
      arcs.push_back({.from = node,
                      .to = ends ? frames * positions : node + step * positions + (is_label ? 1 : 0),
                      .is_label = is_label,
                      .token = token,
                      .duration = duration,
                      .log_weight = row[token] + (duration < 0 ? 0 : row[duration]) + bonus - options.sigma});
    };
    for (const bool is_label : {false, true}) {
      if (classes == width) add(is_label, is_label ? 0 : 1, -1);
      for (int64_t at = classes; at < width; ++at) add(is_label, options.durations[at - classes], at);
    }
  }
  return arcs;
}

double sum_by_recursion(std::vector<Arc>& arcs, int64_t end) {
  std::vector<double> alpha(end + 1, -kInf);
  std::vector<double> beta(end + 1, -kInf);
  alpha[0] = beta[end] = 0;
  for (const Arc& arc : arcs) alpha[arc.to] = log_add(alpha[arc.to], alpha[arc.from] + arc.log_weight);
  if (alpha[end] == -kInf) return -kInf;
  for (auto arc = arcs.rbegin(); arc != arcs.rend(); ++arc) {
    beta[arc->from] = log_add(beta[arc->from], arc->log_weight + beta[arc->to]);
    arc->posterior = std::exp(alpha[arc->from] + arc->log_weight + beta[arc->to] - alpha[end]);
  }
  return alpha[end];
}

double sum_by_enumeration(std::vector<Arc>& arcs, int64_t end) {
  // Returns the weight of the whole paths that start with the one taken so far, which weighs `prefix`.
  const std::function<double(int64_t, double)> extend = [&](int64_t node, double prefix) {
    double sum = node == end ? prefix : 0;
    for (Arc& arc : arcs) {
      if (arc.from != node) continue;
      const double through = extend(arc.to, prefix * std::exp(arc.log_weight));
      arc.posterior += through;
      sum += through;
    }
    return sum;
  };
  const double total = extend(0, 1);
  for (Arc& arc : arcs) arc.posterior /= total > 0 ? total : 1;
  return std::log(total);
}

}  // namespace sternway::table::reference
