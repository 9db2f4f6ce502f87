#pragma once

// CTC prefix beam search. A prefix is a sequence of labels, and its weight is the summed probability of the
// paths that spell it, kept apart for those that end in a blank and those that end in its last label. With p
// the probabilities of a frame, and s c the extension of the parent s by the label c:
//
//   blank'(s)   = total(s) * p[blank]
//   label'(s c) = (label(s c) + (s ends in c ? blank(s) : total(s))) * p[c]
//
// The next beam is the heaviest `width` of all those prefixes. No other pruning is done. The beam is an array
// of entries, and a slot is an index into it. A frame's peak is its largest score. The threshold is the
// weight needed to enter the next beam (candidates.h). search/steps.h explains `Steps` and `co_yield`.
//
//   beam_[slot]   prefix.node ---> PrefixTree: one node per prefix, which points back to its slot
//                 weight           sums over paths, with the factor exp(offset_) taken out
//                 path, by ending -> PathTree: the tokens and frames of the best single path
//
// Weights are plain (linear) numbers while the beam is full and they all fit well into a double, and else
// logarithms. One exception: a plain label weight that is tiny (below kTiny) is stored as its logarithm, and
// is recognised by being negative. It can fade away while its prefix stays, as in a long silence, and yet
// matter again if later frames rule the other paths out.
#include <array>
#include <vector>

#include "search/decode/candidates.h"
#include "search/decode/frame_reader.h"

namespace sternway::search {

class BeamSearch {
 public:
  BeamSearch(FrameReader frames, int64_t blank, int64_t width);

  /// Searches the `length` frames of a sequence, and puts up to `n_best` hypotheses into the empty `results`.
  Steps run(int64_t sequence, int64_t length, int64_t n_best, std::vector<Hypothesis>& results);

 private:
  /// What a path ends in; kEither is for the total of both. It is an index, so that choosing takes no branch.
  enum Ending { kBlank, kLabel, kEither };

  struct alignas(8) Prefix {
    /// The blank for the empty prefix.
    int32_t last_label;
    int32_t node;
    int32_t parent_node;
  };

  struct Entry {
    Prefix prefix;
    /// By ending.
    std::array<double, 3> weight;
    /// By ending: the log-weight of the best single path.
    std::array<double, 2> path_score;
    std::array<int32_t, 2> path;

    int best_ending() const { return static_cast<int>(path_score[kLabel] > path_score[kBlank]); }
    /// The ending of the best path, and the weight of all paths, that `label` can follow as a new token.
    int ending_before(int32_t label) const {
      return best_ending() & static_cast<int>(label != prefix.last_label);
    }
    double weight_before(int32_t label) const {
      return weight[kEither * static_cast<int64_t>(label != prefix.last_label)];
    }
  };

  /// Of a class in the current frame, with the factor exp(shift_) taken out.
  struct Probability {
    /// In the same form as the weights.
    double value;
    double log;
  };

  /// A direct-mapped cache that saves calls of exp: a frame needs few classes, and most of those many times.
  struct ProbabilityCache {
    static constexpr std::size_t kSize = 64;
    std::array<int32_t, kSize> labels;
    std::array<double, kSize> values;
    std::array<double, kSize> logs;

    static std::size_t index_of(int32_t label) { return static_cast<std::uint32_t>(label) % kSize; }
  };

  /// The extensions that are still to be tried: each of the labels after each of the parents.
  struct Shortlist {
    std::span<const int32_t> labels;
    std::span<const int32_t> parent_slots;
    /// A class that scores less can be skipped.
    double floor;
  };

  // The two forms of weights, which the functions below take as `Math`.
  struct Linear;
  struct Logarithmic;

  // The stages of a frame, in order. beam_search.cpp describes each.
  Steps choose_shift();
  Steps collect_garbage(int64_t count);
  bool start_linear_frame();
  template <class Math>
  std::span<const int32_t> continue_prefixes();
  template <class Math>
  void add_paths_from_parents(std::span<const int32_t> children);
  template <class Math>
  void offer_peak_extensions(std::span<const int32_t> children);
  template <class Math>
  void make_shortlist(int64_t first_class);
  template <class Math>
  bool offer_shortlist();
  template <class Math>
  bool propose();
  template <class Math>
  Steps propose_rest();
  template <class Math>
  void commit();
  Steps rank(int64_t n_best, std::vector<Hypothesis>& results) const;

  template <class Math>
  Probability probability(int32_t label);
  void cache_probability(std::size_t index, int32_t label);
  template <class Math>
  double lowest_useful_score() const;
  std::span<const int32_t> slots_at_least(double floor, const double* weights);
  std::size_t bucket_of(int32_t parent_slot, int32_t label) const;
  bool has_child(int32_t slot, int32_t label) const;
  void resize_slots(int32_t size);
  void drop_impossible();

  template <class Function>
  void map_weights(const Function& function);
  void use_logarithms();
  void use_linear_if_safe();
  void rescale();

  FrameReader frames_;
  int32_t blank_;
  const cpu::DecodeLoops::ForDType& double_loops_;

  std::vector<Entry> beam_;
  PrefixTree prefixes_;
  PathTree paths_;
  /// Not finite once a frame has no finite peak, or the scores overflow; the search has then failed.
  double offset_ = 0;
  bool linear_ = false;
  /// The extremes of the beam's total weights. The lightest counts as zero while a slot is free.
  double heaviest_ = 0;
  double lightest_ = 0;

  // The current frame.
  int32_t frame_ = 0;
  int64_t row_ = 0;
  FrameScores scores_;
  cpu::Peak peak_{};
  /// What is subtracted from its scores and added to `offset_`: nearly always the peak.
  double shift_ = 0;
  ProbabilityCache probabilities_{};
  Shortlist shortlist_{};
  Candidates candidates_;
  /// Begins as the same prefixes, a frame later; then extensions take the slots of those that are dropped.
  std::vector<Entry> next_beam_;

  /// By slot, where a vector scan can read them: the total weight, and that of the extension by the peak.
  std::vector<double> totals_;
  std::vector<double> peak_extensions_;
  /// A hash table of the children, the entries whose parents are in the beam too: the first slot of each
  /// bucket, and by slot the next; or kNone.
  std::vector<int32_t> buckets_;
  std::vector<int32_t> next_in_bucket_;
  /// Storage for the lists that `continue_prefixes`, `slots_at_least` and `make_shortlist` make.
  std::vector<int32_t> child_slots_;
  std::vector<int32_t> listed_slots_;
  std::vector<int32_t> listed_labels_;
};

}  // namespace sternway::search
