#pragma once

// A transducer's lattice as a list of arcs, and the sum of its paths by two methods that share nothing with
// the kernels.
#include <vector>

#include "array.h"
#include "sternway/options.h"

namespace sternway::table::reference {

/// Node (t, u) has the number t * (U + 1) + u, and the end the number after the last node.
struct Arc {
  int64_t from;
  int64_t to;
  bool is_label;
  /// The places in the row of `from` of the logits that it takes. RNN-T has no duration, which is -1.
  int64_t token;
  int64_t duration;
  double log_weight;
  /// The share of the paths' weight that passes through it.
  double posterior = 0;
};

/// The arcs in the order of `from`. `log_weights` is [frames, labels + 1, width], and `options.blank` is not
/// negative.
std::vector<Arc> transducer_arcs(int64_t frames, const std::vector<int64_t>& labels, int64_t width,
                                 const std::vector<double>& log_weights, const TransducerOptions& options);

/// Each returns the log of the weight of all paths from node 0 to `end`. If there is one, it sets the
/// posteriors.
double sum_by_recursion(std::vector<Arc>& arcs, int64_t end);
double sum_by_enumeration(std::vector<Arc>& arcs, int64_t end);

}  // namespace sternway::table::reference
