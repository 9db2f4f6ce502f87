#pragma once

// CTC prefix beam search. Each prefix has the weight of its paths that end in a blank, and of those that end
// in its last label. With p the probabilities of a frame:
//
//   blank'(s)   = total(s) * p[blank]
//   label'(s c) = (label(s c) + (s ends in c ? blank(s) : total(s))) * p[c]
//
// The next beam is the heaviest `width` of all those prefixes. No other pruning is done.
#include <array>
#include <vector>

#include "decode/beam_candidates.h"
#include "decode/frame_reader.h"

namespace sternway::decode {

/// The place for a language model: it multiplies the probability of a prefix by a factor for each label.
class Scorer {
 public:
  /// Stands for a prefix. The empty one is 0.
  using State = int32_t;

  virtual ~Scorer() = default;

  /// No `score` is above this, which is what lets the search skip classes. Between -100 and 100.
  virtual double ceiling() const = 0;
  /// The log of the factor for `label` after that prefix; finite.
  virtual double score(State state, int32_t label) = 0;
  /// Called only for prefixes that enter the beam.
  virtual State next(State state, int32_t label) = 0;
};

class BeamSearch {
 public:
  BeamSearch(const FrameReader& frames, int64_t blank, int64_t width, Scorer* scorer = nullptr);

  /// Begins a sequence.
  void start();
  /// Takes the first `count` frames of the reader's block.
  void advance(int64_t count);
  std::vector<Hypothesis> best(int64_t count) const;

 private:
  enum Ending { kBlank, kLabel };

  struct Entry {
    /// By `Ending`, in the arithmetic that is in force.
    std::array<double, 2> weight;
    double total;
    /// By `Ending`: the log-weight of the best single path, and its tokens.
    std::array<double, 2> path_score;
    std::array<int32_t, 2> path;
    /// The blank for the empty prefix.
    int32_t last;
    int32_t prefix;
    int32_t parent;
    Scorer::State state;

    int best_ending() const { return path_score[kLabel] > path_score[kBlank] ? kLabel : kBlank; }
    /// The best path that `label` can follow as a new token.
    int ending_before(int32_t label) const { return best_ending() & (label != last ? kLabel : kBlank); }
    double weight_before(int32_t label) const {
      const std::array<double, 2> by_repeat{total,
                                            weight[kBlank]};  // an index, where a choice would be a branch
      return by_repeat[label == last ? 1 : 0];
    }
  };

  /// An entry whose parent is in the beam too.
  struct Link {
    int32_t slot;
    int32_t parent_slot;
  };

  /// Of a class, relative to the frame's peak.
  struct Probability {
    /// In the arithmetic that is in force.
    double value = 0;
    double log = 0;
    int64_t key = -1;
  };

  struct Linear;
  struct Logarithmic;

  void step();
  template <class Math>
  void propose();
  template <class Math>
  void continue_entries();
  template <class Math>
  void seed();
  template <class Math>
  void extend();
  template <class Math>
  double extension(int32_t slot, int32_t label, double probability);
  template <class Math>
  double scored(double weight, const Entry& parent, int32_t label);
  template <class Math>
  void commit();
  void close_gaps(std::span<const int32_t> slots);

  template <class Math>
  Probability probability(int32_t label);

  void make_room(int64_t count);
  template <class Function>
  void map_weights(const Function& function);
  void use_logarithms();
  void use_linear_if_safe();
  void rescale();

  const FrameReader& frames_;
  int32_t blank_;
  Scorer* scorer_;

  std::vector<Entry> beam_;
  PrefixTree prefixes_;
  PathTree paths_;
  /// The log of the factor that is taken out of all weights; -inf or NaN once the search has failed.
  double offset_ = 0;
  bool linear_ = false;
  double heaviest_ = 0;

  int32_t frame_ = 0;
  int64_t row_ = 0;
  FrameScores scores_;
  cpu::Peak peak_{};
  /// The key of class 0 in this frame.
  int64_t first_key_ = 0;
  std::array<Probability, 128> probabilities_{};

  /// By slot: the labels that extend an entry to another.
  std::vector<LabelFilter> children_;
  std::vector<Link> links_;
  /// The lighter of each entry's two likeliest successors.
  std::vector<Candidate> runners_up_;
  std::vector<int32_t> shortlist_;
  /// Room for a list of slots.
  std::vector<int32_t> slots_;
  Candidates candidates_;
  /// Begins as the same prefixes, a frame later; then newcomers take the slots of those that are dropped.
  std::vector<Entry> next_beam_;
  std::vector<Candidate> newcomers_;
};

}  // namespace sternway::decode
