#include "ctc_reference.h"

#include <algorithm>
#include <cmath>

namespace sternway::table::reference {
namespace {

constexpr double kStride = 128;
const double kStrideDown = std::exp(-kStride);
const double kStrideUp = std::exp(kStride);
const double kLeastFactor = std::exp(-kStride / 2);
const double kMostFactor = std::exp(kStride / 2);

/// factor * e^power, which has the range of a logarithm but adds without exp or log. `power` is a multiple of
/// kStride and `factor` within half a stride of 1, so two strides are far more than a rounding.
struct Weight {
  static Weight from_log(double logarithm) {
    if (logarithm == -kInf) return {};
    const double multiple = std::round(logarithm / kStride) * kStride;
    return {std::exp(logarithm - multiple), multiple};
  }
  double logarithm() const { return power + std::log(factor); }

  double factor = 0;
  double power = -kInf;
};

Weight operator+(Weight a, Weight b) {
  if (a.power == b.power) return {a.factor + b.factor, a.power};
  if (a.power < b.power) std::swap(a, b);
  return {a.power - b.power == kStride ? a.factor + b.factor * kStrideDown : a.factor, a.power};
}

Weight operator*(Weight a, Weight b) {
  const Weight product{a.factor * b.factor, a.power + b.power};
  if (product.factor > kMostFactor) return {product.factor * kStrideDown, product.power + kStride};
  if (product.factor < kLeastFactor) return {product.factor * kStrideUp, product.power - kStride};
  return product;
}

/// A weight for each state, and two zeros at the end.
using Row = std::vector<Weight>;

/// The 2 L + 1 states of a lattice. Frame t can be spent only in those from `first(t)` to before `end(t)`.
class States {
 public:
  explicit States(const Lattice& lattice) : lattice_(lattice), used_{lattice.blank} {
    for (const int64_t label : lattice.labels) {
      const int64_t column = std::find(used_.begin(), used_.end(), label) - used_.begin();
      if (column == std::ssize(used_)) used_.push_back(label);
      columns_.insert(columns_.end(), {column, 0});
    }
    for (int64_t t = 0; t < lattice.frames; ++t) {
      for (const int64_t used : used_)
        emissions_.push_back(Weight::from_log(lattice.log_weights[t * lattice.classes + used]));
    }
  }

  int64_t count() const { return std::ssize(columns_); }
  int64_t first(int64_t t) const { return std::max<int64_t>(count() - 2 * (lattice_.frames - t), 0); }
  int64_t end(int64_t t) const { return std::min(2 * t + 2, count()); }
  int64_t class_of(int64_t s) const { return used_[columns_[s]]; }

  /// alpha[s] is the weight of the frames so far, ending in s. This takes in frame t.
  void advance(Row& alpha, int64_t t) const {
    const Weight* const emission = emissions_at(t);
    for (int64_t s = end(t) - 1, lowest = first(t); s >= lowest; --s) {
      Weight arriving = s > 0 ? alpha[s] + alpha[s - 1] : alpha[s];
      if (skips_to(s)) arriving = arriving + alpha[s - 2];
      alpha[s] = arriving * emission[columns_[s]];
    }
  }

  /// beta[s] is the weight of the later frames, starting from s. This takes in frame t.
  void retreat(Row& beta, int64_t t) const {
    const Weight* const emission = emissions_at(t);
    const int64_t past = end(t);
    for (int64_t s = first(t); s < past; ++s) beta[s] = beta[s] * emission[columns_[s]];
    for (int64_t s = first(t - 1); s < past; ++s) {
      const Weight leaving = beta[s] + beta[s + 1];
      beta[s] = skips_to(s + 2) ? leaving + beta[s + 2] : leaving;
    }
  }

 private:
  bool skips_to(int64_t s) const { return s >= 2 && s < count() && columns_[s] != columns_[s - 2]; }
  const Weight* emissions_at(int64_t t) const { return &emissions_[t * used_.size()]; }

  const Lattice& lattice_;
  /// The classes that the states emit, each state's place among them, and [frames, those classes].
  std::vector<int64_t> used_;
  std::vector<int64_t> columns_{0};
  std::vector<Weight> emissions_;
};

}  // namespace

PathSum sum_by_recursion(const Lattice& lattice) {
  // The rows of a long lattice would take gigabytes, so each stretch is redone from its first.
  constexpr int64_t kStretch = 64;
  constexpr Weight kOne{1, 0};
  const States states(lattice);
  const int64_t last = states.count() - 1;
  Row alpha(last + 3);
  alpha[0] = kOne;  // paths start from a blank before frame 0
  std::vector<Row> checkpoints;
  for (int64_t t = 0; t < lattice.frames; ++t) {
    if (t % kStretch == 0) checkpoints.push_back(alpha);
    states.advance(alpha, t);
  }
  const Weight total = (last > 0 ? alpha[last] + alpha[last - 1] : alpha[last]) * kOne;
  PathSum sum{total.logarithm(), std::vector<double>(lattice.log_weights.size())};
  if (sum.log_total == -kInf) return sum;

  // Starting from 1 / total makes alpha * beta a share.
  Row beta(last + 3);
  beta[last] = beta[std::max<int64_t>(last - 1, 0)] = {1 / total.factor, -total.power};
  std::vector<Row> alphas(kStretch);
  for (int64_t stop = lattice.frames; stop > 0; checkpoints.pop_back()) {
    const int64_t start = (std::ssize(checkpoints) - 1) * kStretch;
    for (int64_t t = start; t < stop; ++t) {
      states.advance(checkpoints.back(), t);
      const auto row = checkpoints.back().begin();
      alphas[t - start].assign(row + states.first(t), row + states.end(t));
    }
    for (int64_t t = stop - 1; t >= start; --t) {
      for (int64_t s = states.first(t); const Weight& before : alphas[t - start]) {
        // Any other power is of a share below e^-64.
        if (const Weight share = before * beta[s]; share.power == 0)
          sum.posterior[t * lattice.classes + states.class_of(s)] += share.factor;
        ++s;
      }
      states.retreat(beta, t);
    }
    stop = start;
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
