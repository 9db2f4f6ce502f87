#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "decode/beam_trees.h"

namespace sternway::decode {

/// A prefix of the next beam: the one in `slot` followed by `label`, or unchanged if that is kNone.
struct Candidate {
  double weight;
  int32_t slot;
  int32_t label;
};

/// The heaviest `width` of the candidates that are offered, in no order. Once it is full, a tournament finds
/// the lightest; unlike a heap, that takes no branch that depends on a weight.
class Candidates {
 public:
  explicit Candidates(int64_t width) : width_(width) {}

  /// Memory for `count` candidates, at most the width, to be followed by `start`.
  Candidate* seeds(int64_t count) {
    if (std::ssize(items_) < count) items_.resize(count);
    return items_.data();
  }

  /// Begins with `count` seeds, the lightest of which weighs `lightest`. Those of weight `zero` are dropped.
  void start(int64_t count, double lightest, double zero) {
    const auto impossible = [&](const Candidate& seed) { return seed.weight == zero; };
    size_ = lightest > zero
                ? count
                : std::remove_if(items_.data(), items_.data() + count, impossible) - items_.data();
    cut_ = full() ? lightest : zero;
    played_ = false;
  }

  /// The most that can come of `entries` prefixes.
  int64_t most_after(int64_t entries, int64_t classes) const { return std::min(entries * classes, width_); }

  bool full() const { return size_ == width_; }
  /// The weight that an offer has to exceed. It never falls.
  double cut() const { return cut_; }
  std::span<const Candidate> items() const { return {items_.data(), static_cast<std::size_t>(size_)}; }

  void offer(const Candidate& candidate) {
    if (!full()) {
      seeds(size_ + 1)[size_] = candidate;
      if (++size_ == width_) play_all();
      return;
    }
    if (!played_) play_all();
    Match* const matches = matches_.data();
    Match winner{candidate.weight, matches[1].index};
    items_[winner.index] = candidate;
    for (int64_t match = width_ + winner.index; match > 1; match >>= 1) {
      matches[match] = winner;
      winner = lighter(winner, matches[match ^ 1]);
    }
    matches[1] = winner;
    cut_ = winner.weight;
  }

 private:
  struct Match {
    double weight;
    int64_t index;
  };

  static Match lighter(Match a, Match b) {
    const int64_t b_wins = -static_cast<int64_t>(b.weight < a.weight);
    return {std::min(a.weight, b.weight), a.index ^ ((a.index ^ b.index) & b_wins)};
  }

  /// Match i is between the winners of 2 i and 2 i + 1, and the items are the last `width_` winners.
  void play_all() {
    matches_.resize(2 * width_);
    Match* const matches = matches_.data();
    const int64_t width = width_;
    for (int64_t i = 0; i < width; ++i) matches[width + i] = {items_[i].weight, i};
    for (int64_t i = width - 1; i > 0; --i) matches[i] = lighter(matches[2 * i], matches[2 * i + 1]);
    cut_ = matches_[1].weight;
    played_ = true;
  }

  int64_t width_;
  int64_t size_ = 0;
  double cut_ = 0;
  bool played_ = false;
  std::vector<Candidate> items_;
  std::vector<Match> matches_;
};

}  // namespace sternway::decode
