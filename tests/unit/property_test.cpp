// The table's checks on random shapes, strides, axes and dtypes. A failure is shrunk to a small one.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include "checks.h"
#include "ctc_check.h"

namespace sternway::table {
namespace {

/// In [least, most].
int64_t pick(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<int64_t>(least, most + 1));
}

bool flip() { return pick(0, 1) == 1; }

template <class List>
auto pick_from(const List& list) {
  return list[pick(0, std::ssize(list) - 1)];
}

int pick_axis(const Dims& shape) {
  const int rank = std::max(shape.size(), 1);
  return static_cast<int>(pick(-rank, rank - 1));
}

/// At most a few thousand elements, with one long axis; now and then none.
Dims pick_shape(int least_rank, int most_rank = kMaxRank) {
  const int64_t rank = flip() ? pick(least_rank, most_rank) : pick(1, 3);
  Dims shape;
  while (shape.size() < rank) shape.push_back(pick(1, rank <= 2 ? 40 : rank <= 4 ? 6 : 2));
  if (rank > 0) shape[static_cast<int>(pick(0, rank - 1))] = flip() ? pick(0, 12) : pick(1, 150);
  return shape;
}

Placement pick_placement(Strides last) {
  return {flip() ? Strides::contiguous : static_cast<Strides>(pick(0, static_cast<int>(last))),
          static_cast<int>(pick(0, 3))};
}

Arrangement pick_arrangement() {
  return {"random", pick_placement(Strides::broadcast_last), pick_placement(Strides::broadcast_last),
          pick(0, 3) == 3 ? Placement{Strides::allocated} : pick_placement(Strides::rows_reversed)};
}

Scores pick_scores() { return flip() ? Scores::edges : Scores::plain; }

void expect_passes(const std::function<void(Trial&)>& check) {
  Trial trial(text(pick(0, 1'000'000)), kCpu);
  check(trial);
  if (!trial.failures.empty()) RC_FAIL(trial.failures.front());
}

RC_GTEST_PROP(Property, Softmax, ()) {
  expect_passes([](Trial& trial) {
    const Dims shape = pick_shape(0);
    check_softmax(trial, shape, pick_from(kFloatingDTypes), {pick_axis(shape), flip()}, pick_arrangement(),
                  pick_scores());
  });
}

RC_GTEST_PROP(Property, LogSoftmax, ()) {
  expect_passes([](Trial& trial) {
    const Dims shape = pick_shape(0);
    check_log_softmax(trial, shape, pick_from(kFloatingDTypes), pick_axis(shape), pick_arrangement(),
                      pick_scores());
  });
}

RC_GTEST_PROP(Property, Logsumexp, ()) {
  expect_passes([](Trial& trial) {
    const Dims shape = pick_shape(0);
    LogsumexpOptions options{.keepdim = flip()};
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (flip()) options.axis.push_back(flip() ? axis - shape.size() : axis);
    }
    check_logsumexp(trial, shape, pick_from(kFloatingDTypes), options, pick_arrangement(), pick_scores());
  });
}

RC_GTEST_PROP(Property, Frame, ()) {
  expect_passes([](Trial& trial) {
    const Dims signal = pick_shape(1, kMaxRank - 1);
    FrameOptions options{.axis = flip() ? pick_axis(signal) : -1, .frames_first = flip()};
    const int64_t samples = signal[(options.axis + signal.size()) % signal.size()];
    if (samples == 0 || flip()) options.pad = {pick(0, 9), pick(1, 9)};
    const int64_t length = pick(1, std::min<int64_t>(samples + options.pad[0] + options.pad[1], 40));
    check_frame(trial, signal, pick_from(kAllDTypes), length, pick(1, length + 2), options,
                pick_arrangement());
  });
}

RC_GTEST_PROP(Property, Concat, ()) {
  expect_passes([](Trial& trial) {
    const Dims shape = pick_shape(1);
    std::vector<int64_t> extents(pick(1, 7));
    for (int64_t& extent : extents) extent = pick(0, 9);
    check_concat(trial, shape, pick_from(kAllDTypes), pick_axis(shape), extents, pick_arrangement());
  });
}

RC_GTEST_PROP(Property, CastAndAssign, ()) {
  expect_passes([](Trial& trial) {
    check_cast(trial, pick_shape(0), pick_from(kAllDTypes), pick_from(kAllDTypes), pick_arrangement());
    check_assign(trial, pick_shape(0), pick_from(kAllDTypes), pick_arrangement());
  });
}

RC_GTEST_PROP(Property, Ctc, ()) {
  expect_passes([](Trial& trial) {
    const int64_t classes = pick(2, 40);
    CtcCase spec{.classes = classes,
                 .dtype = pick_from(kFloatingDTypes),
                 .scale = pick_from(std::array{1.0, 5.0, 30.0, 100.0}),
                 .repeat_percent = static_cast<int>(pick(0, 60)),
                 .options = {.blank = pick(-classes, classes - 1),
                             .reduction = static_cast<Reduction>(pick(0, 2)),
                             .from_logits = flip(),
                             .zero_infinity = flip(),
                             .norm_by_times = flip()},
                 .scores = static_cast<ScoreForm>(pick(0, 2)),
                 .targets = static_cast<TargetForm>(pick(0, 2)),
                 .integers = flip() ? DType::int32 : DType::int64,
                 .implicit_lengths = flip(),
                 .upstream = static_cast<Upstream>(pick(0, 2)),
                 .arrangement = pick_arrangement(),
                 .through_tape = flip()};
    for (int64_t left = pick(1, 5); left > 0; --left) {
      spec.frames.push_back(pick(0, 80));
      spec.labels.push_back(pick(0, spec.frames.back() * 3 / 4 + 1));
    }
    check_ctc(trial, spec);
    if (spec.upstream != Upstream::none) check_ctc_loss_grad(trial, spec);
  });
}

}  // namespace
}  // namespace sternway::table
