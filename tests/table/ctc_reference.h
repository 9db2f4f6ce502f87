#pragma once

// CTC for one sequence in float64, by two methods that share nothing with the kernels.
#include <vector>

#include "array.h"

namespace sternway::table::reference {

struct Lattice {
  int64_t frames;
  int64_t classes;
  int64_t blank;
  std::vector<int64_t> labels;
  /// [frames, classes]; none is NaN or +inf.
  std::vector<double> log_weights;
};

struct PathSum {
  /// The log of the weight of all paths that spell the labels; -inf if there is none.
  double log_total = -kInf;
  /// [frames, classes]: the share of that weight that passes through each class; 0 if there is none.
  std::vector<double> posterior;
};

/// The textbook forward and backward recursions over 2 L + 1 states.
PathSum sum_by_recursion(const Lattice& lattice);

/// Visits each of the classes^frames paths.
PathSum sum_by_enumeration(const Lattice& lattice);

}  // namespace sternway::table::reference
