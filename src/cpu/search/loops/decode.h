#pragma once

#include <cstdint>

namespace sternway::cpu {

/// The largest score of a frame, and the lowest class that has it. The score is NaN if any is.
struct Peak {
  double score;
  std::int32_t label;
};

/// The decoders' vector scans, over frames whose `classes` scores are contiguous.
struct DecodeLoops {
  struct ForDType {
    /// Finds the peaks of `count` frames that lie `stride` elements apart.
    void (*find_peaks)(const void* rows, std::int64_t count, std::int64_t stride, std::int64_t classes,
                       Peak* peaks);
    /// Lists the classes that score at least `floor` and more than -inf, in rising order, and counts them.
    std::int64_t (*list_at_least)(const void* row, std::int64_t classes, double floor, std::int32_t* labels);
    /// The sum of exp(score - `peak`), where `peak` is the frame's largest score and is finite.
    double (*sum_below_peak)(const void* row, std::int64_t classes, double peak);
  };

  ForDType float32;
  ForDType float64;
};

}  // namespace sternway::cpu
