#pragma once

// A beam search over texts. A hypothesis is a text and the class of its last frame, and sums the probability
// of all paths to that pair, whichever tokens they use. In each frame:
//
// 1. Each hypothesis is extended by the frame's best class. A floor lies `beam_threshold` below the best.
// 2. The other classes that could keep a hypothesis above the floor follow, best first. The floor rises with
//    each new best, and when there are more candidates than the beam has room for.
// 3. The candidates above the floor become the beam. Only they get their tokens recorded.
//
// Nothing depends on how the frames are cut into calls, so a stream and a single call give the same bits.
#include <memory>
#include <vector>

#include "search/decode/frame_reader.h"
#include "search/words/index_map.h"
#include "search/words/text_scorer.h"
#include "search/words/tokens.h"

namespace sternway::search {

class WordSearch {
 public:
  /// The options have been checked. `hotwords` may be null.
  WordSearch(std::shared_ptr<const Language> language, std::shared_ptr<const HotwordGraph> hotwords,
             const SearchOptions& options);

  const Language& language() const { return *language_; }
  int64_t frames() const { return frames_; }
  /// A rough time for a frame.
  double nanoseconds_per_frame() const;

  /// Takes a frame of the reader's block. Its peak must be finite.
  void advance(const FrameReader& reader, int64_t row);

  /// The words that all hypotheses have come to agree on since the last call, and the best one's other words.
  StreamUpdate update(bool keep_final);
  /// The best transcripts if the frames end here. The search can go on.
  std::vector<Transcript> results();

 private:
  struct ScoredClass {
    double score;
    int32_t label;
  };

  /// The paths that spell a text and end in a class.
  struct Paths {
    TextState text;
    /// The log-probability of them all, and of the best one.
    double acoustic = 0;
    double best_path = 0;
    /// That class. Unless it is the blank, the paths are in the middle of a token.
    int32_t last = 0;

    double estimate() const { return acoustic + text.estimate(); }
  };

  // These two are built in place. Copying one right after its fields were written stalls the processor.

  /// A hypothesis for the next beam.
  struct Candidate : Paths {
    Candidate(const Paths& before, int32_t index, ScoredClass offered)
        : Paths{before.text, before.acoustic + offered.score, before.best_path + offered.score,
                offered.label},
          source(index),
          score(offered.score) {}

    /// The hypothesis that its best path comes from.
    int32_t source;
    /// The log-probability of `last` in this frame.
    double score;
  };

  /// Paths, and the tokens of the best one.
  struct Hypothesis : Paths {
    Hypothesis(const TextState& start, int32_t blank) : Paths{.text = start, .last = blank} {}
    Hypothesis(const Candidate& candidate, PathId tokens, int64_t frame)
        : Paths(candidate), path(tokens), token_start(frame), token_peak(candidate.score) {}

    /// The tokens that have ended.
    PathId path = TokenTree::kEmpty;
    /// `path` and the current token, once a successor has ended that.
    PathId ended_path = TokenTree::kEmpty;
    int64_t token_start = 0;
    double token_peak = 0;
  };

  /// Fills `offered_` with the classes beside the best whose log-probability is at least `least`, best first.
  void list_classes(const FrameReader& reader, int64_t row, double log_sum, double least);
  /// Extends each hypothesis by a class.
  void offer(ScoredClass offered);
  /// Appends a candidate that still has the text of `hypothesis`. It must be accepted or removed next.
  Candidate& propose(const Hypothesis& hypothesis, ScoredClass offered);
  /// Merges the last candidate with any of the same text and class, and raises the floor.
  void accept_proposal();
  /// Raises the floor to the estimate that `beam_width` candidates reach.
  void tighten_floor();
  /// Fills `survivors_`.
  void select();
  void adopt_survivors();

  /// Drops the hypotheses that differ from the best in a token that is `max_delay` old.
  void enforce_delay();
  /// Frees the tokens and contexts that the beam no longer needs. It changes no result.
  void collect();

  const Hypothesis& best() const;
  /// The token that a hypothesis is in the middle of, as if it ended here.
  Token last_token(const Hypothesis& hypothesis) const;
  void trace(const Hypothesis& hypothesis, TranscriptBuilder& builder) const;

  std::shared_ptr<const Language> language_;
  TextScorer scorer_;
  int32_t blank_;
  int64_t n_best_;
  std::size_t width_;
  double threshold_;
  double token_min_logp_;
  bool prunes_history_;
  int64_t max_delay_;

  int64_t frames_ = 0;
  /// Empty if no allowed text has a path.
  std::vector<Hypothesis> beam_;
  /// The highest estimate in the beam.
  double top_estimate_ = 0;
  TokenTree tokens_;
  /// The tokens before those of the tree, and how many of its words `update` has returned.
  TranscriptBuilder settled_;
  std::size_t reported_words_ = 0;

  // These last for one frame.
  double floor_ = 0;
  std::size_t next_tightening_ = 0;
  std::vector<Candidate> candidates_;
  IndexMap candidate_indices_;
  std::vector<int32_t> labels_;
  std::vector<ScoredClass> offered_;
  std::vector<double> estimates_;
  std::vector<int32_t> survivors_;
  std::vector<Hypothesis> next_beam_;
};

}  // namespace sternway::search
