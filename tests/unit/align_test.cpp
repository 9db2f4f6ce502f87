#include "sternway/align.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "sternway/context.h"
#include "sternway/error.h"
#include "sternway/ops.h"

namespace sternway {
namespace {

using std::int64_t;

constexpr int64_t kClasses = 19;

/// Scores that every floating dtype holds exactly, with many ties.
struct Problem {
  Problem(int64_t frame_count, int64_t labels)
      : frames(frame_count), scores(frames * kClasses), target(labels) {
    std::minstd_rand random(frames);
    for (double& score : scores) score = -0.125 * static_cast<double>(random() % 100);
    for (int64_t& label : target) label = 1 + static_cast<int64_t>(random() % (kClasses - 1));
  }

  Tensor log_probs() const { return Tensor::from_values(scores, {frames, 1, kClasses}); }

  double best_score() const {
    const int64_t states = 2 * std::ssize(target) + 1;
    std::vector<double> storage(states + 2, -HUGE_VAL);
    double* const best = storage.data() + 2;
    const int64_t* const labels = target.data();
    best[0] = 0;
    for (int64_t t = 0; t < frames; ++t) {
      const double* const frame = &scores[t * kClasses];
      for (int64_t s = states - 1; s >= 0; --s) {
        double from = best[s] > best[s - 1] ? best[s] : best[s - 1];
        if (s % 2 == 1 && s > 1 && labels[s / 2] != labels[s / 2 - 1] && best[s - 2] > from)
          from = best[s - 2];
        best[s] = from + frame[s % 2 == 1 ? labels[s / 2] : 0];
      }
    }
    return std::max(best[states - 1], best[states - 2]);
  }

  int64_t frames;
  std::vector<double> scores;
  std::vector<int64_t> target;
};

void expect_best_path(const Problem& problem, const Alignment& alignment) {
  const double best = problem.best_score();
  ASSERT_EQ(alignment.scores.item(), best);
  ASSERT_EQ(alignment.spans(0).size(), problem.target.size());
  std::vector<int64_t> path(problem.frames, 0);
  for (const TokenSpan& span : alignment.spans(0)) {
    std::fill(path.begin() + span.start, path.begin() + span.end, span.token);
  }
  ASSERT_EQ(alignment.paths.to_vector<int64_t>(), path);
  double total = 0;
  for (int64_t t = 0; t < problem.frames; ++t) total += problem.scores[t * kClasses + path[t]];
  EXPECT_EQ(total, best);
}

TEST(Align, FindsABestPathInEveryDType) {
  for (const int64_t labels : {0, 1, 15, 16, 33, 100}) {
    const Problem problem(2 * labels + 3, labels);
    for (const DType dtype : kFloatingDTypes) {
      expect_best_path(problem,
                       ctc_align(cast(problem.log_probs(), dtype), Tensor::from_values(problem.target)));
    }
  }
}

// A wildcard that costs more than any path takes no frames, but its states are computed all the same.
TEST(Align, FindsABestPathFromCheckpoints) {
  Problem problem(3301, 2200);
  const Alignment plain = ctc_align(problem.log_probs(), Tensor::from_values(problem.target));
  expect_best_path(problem, plain);
  problem.target.insert(problem.target.begin() + 1000, kClasses);
  const Alignment with_wildcard = ctc_align(problem.log_probs(), Tensor::from_values(problem.target), {}, {},
                                            {.wildcard = kClasses, .wildcard_penalty = 1e6});
  EXPECT_EQ(with_wildcard.paths.to_vector<int64_t>(), plain.paths.to_vector<int64_t>());
}

/// Runs no task on the calling thread.
class OtherThreads : public Executor {
 public:
  int concurrency() const override { return 3; }
  void run(int64_t count, Task task, void* closure) override {
    std::vector<std::thread> threads;
    for (int64_t index = 0; index < count; ++index) threads.emplace_back(task, closure, index);
    for (std::thread& thread : threads) thread.join();
  }
};

TEST(Align, ThreadsOfAHostShareABatch) {
  const Problem problem(7 * 300, 7 * 90);
  const Tensor log_probs = Tensor::from_values(problem.scores, {7, 300, kClasses});
  const Tensor targets = Tensor::from_values(problem.target, {7, 90});
  const Tensor lengths = Tensor::from_values<int64_t>({120, 300, 0, 250, 89, 300, 199});
  const Alignment expected = ctc_align(log_probs, targets, lengths, {}, {.batch_first = true});

  OtherThreads executor;
  const ContextScope scope({.executor = &executor});
  std::thread::id reporter;
  const Alignment shared =
      ctc_align(log_probs, targets, lengths, {},
                {.batch_first = true, .progress = [&](double) { reporter = std::this_thread::get_id(); }});
  EXPECT_EQ(reporter, std::this_thread::get_id());
  EXPECT_EQ(shared.paths.to_vector<int64_t>(), expected.paths.to_vector<int64_t>());
  EXPECT_EQ(shared.scores.to_vector<double>(), expected.scores.to_vector<double>());
}

TEST(Align, UndefinedArgumentsAreErrors) {
  EXPECT_THROW(ctc_align({}, Tensor::from_values<int64_t>({1})), ValueError);
  EXPECT_THROW(ctc_align(Tensor::zeros({2, 1, 3}), {}), ValueError);
  EXPECT_THROW(Alignment().spans(0), ValueError);
}

}  // namespace
}  // namespace sternway
