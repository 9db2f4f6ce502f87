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

#include "search/decode/candidates.h"
#include "search/frame_reader.h"

namespace sternway::search {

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
  enum Ending { kBlank, kLabel, kEither };

  /// What stays the same from frame to frame.
  struct Identity {
    /// The blank for the empty prefix.
    int32_t last;
    int32_t prefix;
    int32_t parent;
    Scorer::State state;
  };

  struct Entry : Identity {
    /// By `Ending`, in the arithmetic that is in force.
    std::array<double, 3> weight;
    /// By `Ending`: the log-weight of the best single path, and its tokens.
    std::array<double, 2> path_score;
    std::array<int32_t, 2> path;

    // These are arithmetic, where a choice would be a branch.
    int best_ending() const { return static_cast<int>(path_score[kLabel] > path_score[kBlank]); }
    /// The best path that `label` can follow as a new token.
    int ending_before(int32_t label) const { return best_ending() & static_cast<int>(label != last); }
    double weight_before(int32_t label) const {
      return weight[kEither * static_cast<int64_t>(label != last)];
    }
  };

  /// Of a class, relative to the frame's peak.
  struct Probability {
    /// In the arithmetic that is in force.
    double value;
    double log;
  };

  /// A frame needs few classes, and most of those many times.
  struct ProbabilityCache {
    static constexpr std::size_t kSize = 64;
    std::array<int32_t, kSize> labels;
    std::array<double, kSize> values;
    std::array<double, kSize> logs;

    static std::size_t index_of(int32_t label) { return static_cast<std::uint32_t>(label) % kSize; }

    void restart(int32_t peak) {
#pragma GCC unroll 16
      for (int32_t& label : labels) label = kNone;
      labels[index_of(peak)] = peak;
      values[index_of(peak)] = 1;
      logs[index_of(peak)] = 0;
    }
  };

  struct Linear;
  struct Logarithmic;

  void step();
  template <class Math>
  void propose();
  template <class Math>
  std::span<const int32_t> continue_entries();
  template <class Math>
  void follow_links(std::span<const int32_t> linked);
  template <class Math>
  void seed(std::span<const int32_t> linked);
  template <class Math>
  void extend();
  std::span<const int32_t> slots_from(double floor, const double* weights);
  template <class Math>
  double lowest_useful_score(double ceiling) const;
  std::size_t bucket_of(int32_t parent_slot, int32_t label) const;
  bool has_child(int32_t slot, int32_t label) const;
  template <class Math>
  double scored(double weight, const Entry& parent, int32_t label);
  template <class Math>
  void commit();
  void drop_impossible(double zero);

  template <class Math>
  Probability probability(int32_t label);
  void cache_probability(std::size_t index, int32_t label);

  void widen(int32_t size);
  void make_room(int64_t count);
  template <class Function>
  void map_weights(const Function& function);
  void use_logarithms();
  void use_linear_if_safe();
  void rescale();

  const FrameReader& frames_;
  int32_t blank_;
  Scorer* scorer_;
  const cpu::DecodeLoops::ForDType& double_loops_;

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
  ProbabilityCache probabilities_{};

  /// By slot: the entry's whole weight, where a vector scan can read it.
  std::vector<double> totals_;
  /// The slots of the entries whose parents are in the beam too.
  std::vector<int32_t> linked_;
  /// A hash table of those: the first slot of each bucket, and by slot the next; or kNone.
  std::vector<int32_t> buckets_;
  std::vector<int32_t> next_in_bucket_;
  /// By slot: the weight of the lighter of the entry's two likeliest successors.
  std::vector<double> runners_up_;
  std::vector<int32_t> shortlist_;
  /// Room for a list of slots.
  std::vector<int32_t> slots_;
  Candidates candidates_;
  /// Begins as the same prefixes, a frame later; then newcomers take the slots of those that are dropped.
  std::vector<Entry> next_beam_;
};

}  // namespace sternway::search
