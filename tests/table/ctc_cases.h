#pragma once

// What the lists of CTC cases share.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "ctc_check.h"
#include "table.h"

namespace sternway::table {

inline std::string describe(const CtcCase& spec) {
  constexpr std::array kScores{"", "/batch_first", "/ragged"};
  constexpr std::array kTargets{"", "/concatenated", "/ragged_targets"};
  constexpr std::array kReductions{"", "/sum", "/mean"};
  constexpr std::array kUpstreams{"", "/one_weight", "/weights"};
  const CtcOptions& options = spec.options;
  return text(spec.dtype, "/T", longest(spec.frames), "_B", spec.frames.size(), "_V", spec.classes, "_L",
              longest(spec.labels), spec.scale != 1 ? text("/scale", spec.scale) : "",
              options.blank != 0 ? text("/blank", options.blank) : "", kScores[static_cast<int>(spec.scores)],
              kTargets[static_cast<int>(spec.targets)], kReductions[static_cast<int>(options.reduction)],
              kUpstreams[static_cast<int>(spec.upstream)], options.from_logits ? "" : "/log_weights",
              options.zero_infinity ? "/zero_infinity" : "", options.norm_by_times ? "/norm_by_times" : "",
              spec.integers == DType::int32 ? "/int32" : "", spec.labels_on_host ? "/host_labels" : "",
              spec.lengths_on_host ? "/host_lengths" : "", "/", spec.arrangement.name);
}

inline void add(Table& table, const std::string& group, Size size, const CtcCase& spec) {
  table.push_back({text("ctc/", group, "/", describe(spec)), size,
                   [=](Trial& trial) { check_ctc(trial, spec); }, spec.hessian});
}

/// Small if `chosen` and if both its scores and its lattice are.
inline void add(Table& table, const std::string& group, bool chosen, const CtcCase& spec) {
  const int64_t frames = std::accumulate(spec.frames.begin(), spec.frames.end(), int64_t{0});
  add(table, group, small_if(chosen, frames * std::max(spec.classes, longest(spec.labels) / 4)), spec);
}

/// `spec` with the choices that no result depends on drawn from `turn`.
inline CtcCase in_some_form(CtcCase spec, int64_t turn) {
  spec.scores = static_cast<ScoreForm>(turn % 3);
  return with_some_inputs(std::move(spec), turn);
}

/// Turns scores into log-probabilities.
inline void normalise(Sequence& sequence) {
  for (int64_t t = 0; t < sequence.frames; ++t) {
    const std::span row(&sequence.score(t, 0), static_cast<std::size_t>(sequence.classes));
    const double peak = std::ranges::max(row);
    double sum = 0;
    for (const double score : row) sum += std::exp(score - peak);
    for (double& score : row) score -= peak + std::log(sum);
  }
}

}  // namespace sternway::table
