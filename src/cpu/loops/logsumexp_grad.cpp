#include "cpu/loops/logsumexp_grad.h"

#include "cpu/loops/simd_math.h"
#include "cpu/loops/simd_memory.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kTogether = 4;

/// The last vector of a line, and the last lines, overlap those before.
template <class T, bool PerLine>
void exp_lines(const ExpLines<T>& job) {
  using V = Vector<T>;
  constexpr int kStep = kLanes<T>;
  const auto [all_x, all_x_grad, lines, width, y, g, per_line] = job;
  // Far enough to hide the latency of memory, and past the lines in hand.
  const int64_t ahead = max<int64_t>(kTogether * width, 1024);
  for (int64_t next = 0; next < lines; next += kTogether) {
    const int64_t line = min(next, lines - kTogether);
    const T* const x = all_x + line * width;
    T* const x_grad = all_x_grad + line * width;
    for (int64_t step = 0; step < width; step += kStep) {
      const int64_t at = min(step, width - kStep);
      for (int i = 0; i < kTogether * kStep; i += kCacheLineBytes / sizeof(T)) {
        prefetch(x, ahead + kTogether * step + i);
        prefetch(x_grad, ahead + kTogether * step + i);
      }
      V terms[kTogether];
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        terms[i] = load(x + i * width + at) - (PerLine ? broadcast<V>(y[line + i]) : load(y + at));
      }
      exp_nonpositive(terms);
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        store(x_grad + i * width + at, terms[i] * (PerLine ? broadcast<V>(g[line + i]) : load(g + at)));
      }
    }
  }
}

template <class T>
void run(const ExpLines<T>& job) {
  (job.per_line ? exp_lines<T, true> : exp_lines<T, false>)(job);
}

constexpr LogsumexpGradLoops kLoops{{kLanes<float>, run<float>}, {kLanes<double>, run<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const LogsumexpGradLoops& compiled_loops<LogsumexpGradLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
