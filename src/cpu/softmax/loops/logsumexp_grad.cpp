#include "cpu/softmax/loops/logsumexp_grad.h"

#include "cpu/simd/math.h"
#include "cpu/simd/streaming.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kTogether = 4;

/// Lines up to this wide can be staged, and wider ones suit streaming by themselves.
constexpr int64_t kWidestStagedBytes = 2048;

/// Writes `kTogether` lines from `line` on to `x_grad`. The last vector of a line overlaps the one before.
/// For each cache line of input that it prefetches, it calls `each_step` with that line's offset.
template <bool PerLine, class T, class Step>
STERNWAY_INLINE void exp_together(const ExpLines<T>& job, int64_t line, T* x_grad, const Step& each_step) {
  using V = Vector<T>;
  constexpr int kStep = kLanes<T>;
  const auto [all_x, all_x_grad, lines, width, y, g, per_line, streams] = job;
  // Far enough to hide the latency of memory, and past the lines in hand.
  const int64_t ahead = max<int64_t>(kTogether * width, 1024);
  const T* const x = all_x + line * width;
  for (int64_t step = 0; step < width; step += kStep) {
    const int64_t at = min(step, width - kStep);
    for (int i = 0; i < kTogether * kStep; i += kCacheLineBytes / sizeof(T)) {
      prefetch(x, ahead + kTogether * step + i);
      each_step(ahead + kTogether * step + i);
    }
    V terms[kTogether];
    STERNWAY_UNROLL
    for (int i = 0; i < kTogether; ++i)
      terms[i] = load(x + i * width + at) - (PerLine ? broadcast<V>(y[line + i]) : load(y + at));
    exp_nonpositive(terms);
    STERNWAY_UNROLL
    for (int i = 0; i < kTogether; ++i)
      store(x_grad + i * width + at, terms[i] * (PerLine ? broadcast<V>(g[line + i]) : load(g + at)));
  }
}

/// The last lines overlap those before.
template <class T, bool PerLine>
void exp_lines(const ExpLines<T>& given) {
  const ExpLines<T> job = given;
  int64_t next = 0;
  if (job.streams && job.width * int64_t{sizeof(T)} <= kWidestStagedBytes) {
    alignas(kCacheLineBytes) char stage[StagedStream::buffer_bytes(kTogether * kWidestStagedBytes)];
    StagedStream stream(job.x_grad, stage, sizeof(stage));
    const int64_t block =
        max<int64_t>(kWidestStagedBytes / (kTogether * job.width * sizeof(T)), 1) * kTogether;
    for (; next + block <= job.lines; next += block) {
      T* const staged = stream.next_block<T>(block * job.width);
      for (int64_t line = 0; line < block; line += kTogether)
        exp_together<PerLine>(job, next + line, staged + line * job.width,
                              [&](int64_t) { stream.drain(kCacheLineBytes); });
    }
    stream.finish();
  }
  for (; next < job.lines; next += kTogether) {
    const int64_t line = min(next, job.lines - kTogether);
    T* const x_grad = job.x_grad + line * job.width;
    exp_together<PerLine>(job, line, x_grad, [&](int64_t ahead) { prefetch(x_grad, ahead); });
  }
}

/// The same past the cache, a line at a time.
template <class T, bool PerLine>
void stream_exp_lines(const ExpLines<T>& job) {
  using V = Vector<T>;
  constexpr int kStep = kLanes<T>;
  constexpr int kSpan = kTogether * kStep;
  constexpr int kLineElements = kCacheLineBytes / sizeof(T);
  constexpr int64_t kAhead = 2048 / sizeof(T);
  const int64_t width = job.width;
  for (int64_t line = 0; line < job.lines; ++line) {
    const T* const x = job.x + line * width;
    T* const x_grad = job.x_grad + line * width;
    const T* const y = job.y + (PerLine ? line : 0);
    const T* const g = job.g + (PerLine ? line : 0);
    const V own_y = broadcast<V>(*y);
    const V own_g = broadcast<V>(*g);
    const auto y_at = [=](int64_t at) { return PerLine ? own_y : load(y + at); };
    const auto g_at = [=](int64_t at) { return PerLine ? own_g : load(g + at); };
    const auto source = [=](int64_t at) __attribute__((always_inline)) {
      return exp_nonpositive(load(x + at) - y_at(at)) * g_at(at);
    };
    prefetch_shared_line(x_grad, 2 * width);
    RowStream stream(x_grad, width, source);
    stream.template write_spans<kTogether>([&](int64_t at, V(&terms)[kTogether])
                                               __attribute__((always_inline)) {
                                                 STERNWAY_UNROLL
                                                 for (int i = 0; i < kSpan; i += kLineElements)
                                                   prefetch(x, at + kAhead + i);
                                                 STERNWAY_UNROLL
                                                 for (int i = 0; i < kTogether; ++i)
                                                   terms[i] = load(x + at + i * kStep) - y_at(at + i * kStep);
                                                 exp_nonpositive(terms);
                                                 STERNWAY_UNROLL
                                                 for (int i = 0; i < kTogether; ++i)
                                                   terms[i] *= g_at(at + i * kStep);
                                               });
    stream.write_up_to(width);
  }
  finish_streaming();
}

template <class T>
void run(const ExpLines<T>& job) {
  if (job.streams && suits_streaming(job.x_grad, job.width, job.width))
    return (job.per_line ? stream_exp_lines<T, true> : stream_exp_lines<T, false>)(job);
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
