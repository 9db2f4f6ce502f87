#include "search/words/word_search.h"

#include <cmath>

namespace sternway::search {
namespace {

/// The floor before any candidate. It still excludes a score of -inf.
constexpr double kLowestFloor = std::numeric_limits<double>::lowest();

constexpr int64_t kFramesPerCollection = 64;

/// log(exp(a) + exp(b)), for finite a and b.
double log_add(double a, double b) { return std::max(a, b) + std::log(1 + std::exp(-std::abs(a - b))); }

}  // namespace

WordSearch::WordSearch(std::shared_ptr<const Language> language, std::shared_ptr<const HotwordGraph> hotwords,
                       const SearchOptions& options)
    : language_(std::move(language)),
      scorer_(*language_, std::move(hotwords), options),
      blank_(language_->spelling.blank()),
      n_best_(options.n_best),
      width_(options.beam_width),
      threshold_(options.beam_threshold),
      token_min_logp_(options.token_min_logp),
      prunes_history_(options.prune_history.value_or(n_best_ == 1 && std::isfinite(threshold_))),
      max_delay_(options.max_delay),
      beam_{Hypothesis(scorer_.start(options.context), blank_)},
      settled_(language_->spelling),
      labels_(std::min(language_->spelling.classes(), kItemsPerStep)) {}

double WordSearch::nanoseconds_per_frame() const {
  return 500 + static_cast<double>(language_->spelling.classes()) + 20 * static_cast<double>(width_);
}

void WordSearch::advance(const FrameReader& reader, int64_t row) {
  const double log_sum = reader.log_sum_below_peak(row);
  candidates_.clear();
  candidate_indices_.clear();
  floor_ = kLowestFloor;
  next_tightening_ = 2 * width_;

  offer({.score = -log_sum, .label = reader.peak(row).label});
  // If the best class is not allowed anywhere, any other must do.
  list_classes(reader, row, log_sum,
               candidates_.empty() ? kLowestFloor : std::max(floor_ - top_estimate_, token_min_logp_));
  for (const ScoredClass& offered : offered_) {
    if (top_estimate_ + offered.score < floor_) break;
    offer(offered);
  }
  select();
  adopt_survivors();

  if (++frames_ % kFramesPerCollection == 0 && !beam_.empty()) {
    enforce_delay();
    collect();
  }
}

void WordSearch::list_classes(const FrameReader& reader, int64_t row, double log_sum, double least) {
  const cpu::Peak& peak = reader.peak(row);
  const FrameScores scores = reader.scores(row);
  offered_.clear();
  for (int64_t first = 0; first < reader.classes(); first += kItemsPerStep) {
    const int64_t count = reader.list_at_least(row, first, least + log_sum + peak.score, labels_.data());
    for (const int32_t index : std::span(labels_).first(count)) {
      const auto label = static_cast<int32_t>(first + index);
      const double score = scores[label] - peak.score - log_sum;
      if (label != peak.label && score >= least) offered_.push_back({score, label});
    }
  }
  std::ranges::sort(offered_, std::greater(), &ScoredClass::score);
}

void WordSearch::offer(ScoredClass offered) {
  for (const Hypothesis& hypothesis : beam_) {
    if (!(hypothesis.estimate() + offered.score >= floor_)) continue;
    Candidate& candidate = propose(hypothesis, offered);
    const bool starts_token = offered.label != blank_ && offered.label != hypothesis.last;
    if (!starts_token || (scorer_.append(candidate.text, offered.label) && candidate.estimate() >= floor_)) {
      accept_proposal();
    } else {
      candidates_.pop_back();
    }
  }
}

inline WordSearch::Candidate& WordSearch::propose(const Hypothesis& hypothesis, ScoredClass offered) {
  return candidates_.emplace_back(hypothesis, static_cast<int32_t>(&hypothesis - beam_.data()), offered);
}

[[gnu::always_inline]] inline void WordSearch::accept_proposal() {
  const Candidate& candidate = candidates_.back();
  // An advance may be taken back, so it may use up only half of the margin of the hypotheses without one.
  const double excess = std::max(candidate.text.advance - threshold_ / 2, 0.0);
  floor_ = std::max(floor_, candidate.estimate() - excess - threshold_);

  const auto fresh = static_cast<int32_t>(candidates_.size() - 1);
  const int32_t index = candidate_indices_.find_or_add(mix(candidate.text.hash, candidate.last), fresh);
  if (index == fresh) {
    if (candidates_.size() >= next_tightening_) tighten_floor();
    return;
  }
  Candidate& same = candidates_[index];
  same.acoustic = log_add(same.acoustic, candidate.acoustic);
  if (candidate.best_path > same.best_path) {
    same.best_path = candidate.best_path;
    same.source = candidate.source;
  }
  candidates_.pop_back();
}

void WordSearch::tighten_floor() {
  estimates_.clear();
  for (const Candidate& candidate : candidates_) estimates_.push_back(candidate.estimate());
  const auto last_place = estimates_.begin() + static_cast<std::ptrdiff_t>(width_ - 1);
  std::nth_element(estimates_.begin(), last_place, estimates_.end(), std::greater());
  floor_ = std::max(floor_, *last_place);
  next_tightening_ = candidates_.size() + candidates_.size() / 2;
}

void WordSearch::select() {
  const auto estimate_of = [this](int32_t index) { return candidates_[index].estimate(); };
  survivors_.clear();
  candidate_indices_.clear();
  for (int32_t index = 0; index < std::ssize(candidates_); ++index) {
    const Candidate& candidate = candidates_[index];
    if (candidate.estimate() < floor_) continue;
    const auto fresh = static_cast<int32_t>(survivors_.size());
    const int32_t place = prunes_history_ ? candidate_indices_.find_or_add(
                                                mix(scorer_.future_of(candidate.text), candidate.last), fresh)
                                          : fresh;
    if (place == fresh) {
      survivors_.push_back(index);
    } else if (candidate.estimate() > estimate_of(survivors_[place])) {
      survivors_[place] = index;
    }
  }
  if (survivors_.size() <= width_) return;
  std::ranges::nth_element(survivors_, survivors_.begin() + static_cast<std::ptrdiff_t>(width_),
                           std::greater(), estimate_of);
  survivors_.resize(width_);
}

void WordSearch::adopt_survivors() {
  next_beam_.clear();
  top_estimate_ = kLowestFloor;
  for (const int32_t index : survivors_) {
    const Candidate& candidate = candidates_[index];
    Hypothesis& source = beam_[candidate.source];
    Hypothesis& next = next_beam_.emplace_back(candidate, source.path, frames_);
    if (candidate.last == source.last) {
      next.token_start = source.token_start;
      next.token_peak = std::max(next.token_peak, source.token_peak);
    } else if (source.last != blank_) {
      if (source.ended_path == TokenTree::kEmpty) {
        source.ended_path = tokens_.add(source.path, last_token(source));
      }
      next.path = source.ended_path;
    }
    top_estimate_ = std::max(top_estimate_, next.estimate());
  }
  beam_.swap(next_beam_);
}

void WordSearch::enforce_delay() {
  if (frames_ < max_delay_) return;
  const PathId decided = tokens_.cut_at(best().path, frames_ - max_delay_);
  if (decided == TokenTree::kEmpty) return;
  const std::vector<bool> agrees = tokens_.paths_through(decided);
  std::erase_if(beam_, [&](const Hypothesis& hypothesis) {
    return hypothesis.path == TokenTree::kEmpty || !agrees[hypothesis.path];
  });
}

void WordSearch::collect() {
  std::vector<int32_t*> live(beam_.size());
  std::ranges::transform(beam_, live.begin(), [](Hypothesis& hypothesis) { return &hypothesis.path; });
  tokens_.keep_only(live, settled_);
  std::ranges::transform(beam_, live.begin(),
                         [](Hypothesis& hypothesis) { return &hypothesis.text.context; });
  scorer_.contexts().keep_only(live);
}

const WordSearch::Hypothesis& WordSearch::best() const {
  return *std::ranges::max_element(beam_, {}, [](const Hypothesis& hypothesis) {
    return hypothesis.estimate() - hypothesis.text.advance;
  });
}

Token WordSearch::last_token(const Hypothesis& hypothesis) const {
  return {.start = hypothesis.token_start,
          .end = frames_,
          .label = hypothesis.last,
          .peak = hypothesis.token_peak};
}

void WordSearch::trace(const Hypothesis& hypothesis, TranscriptBuilder& builder) const {
  tokens_.trace(hypothesis.path, builder);
  if (hypothesis.last != blank_) builder.add(last_token(hypothesis));
}

StreamUpdate WordSearch::update(bool keep_final) {
  if (beam_.empty()) return {};
  collect();
  const std::vector<Word>& words = settled_.transcript().words;
  StreamUpdate update{.final = {words.begin() + static_cast<std::ptrdiff_t>(reported_words_), words.end()},
                      .pending = {}};
  TranscriptBuilder rest = settled_.without_ended_words();
  if (!keep_final) settled_ = rest;
  reported_words_ = settled_.transcript().words.size();
  trace(best(), rest);
  rest.end_word();
  update.pending = std::move(rest.transcript().words);
  return update;
}

std::vector<Transcript> WordSearch::results() {
  if (beam_.empty()) return {{.text = {}, .words = {}, .score = -HUGE_VAL, .acoustic_score = -HUGE_VAL}};
  // The end is like one more frame, in which all hypotheses of a text merge.
  candidates_.clear();
  candidate_indices_.clear();
  floor_ = kLowestFloor;
  next_tightening_ = SIZE_MAX;
  const ScoredClass end{.score = 0, .label = blank_};
  for (const Hypothesis& hypothesis : beam_) {
    scorer_.finish(propose(hypothesis, end).text) ? accept_proposal() : candidates_.pop_back();
  }
  // If the frames end in the middle of an allowed word everywhere, that word is left out. No path in the
  // beam spells what remains, so that has no score.
  if (candidates_.empty()) {
    TranscriptBuilder builder = settled_;
    trace(best(), builder);
    builder.transcript().score = builder.transcript().acoustic_score = -HUGE_VAL;
    return {std::move(builder.transcript())};
  }
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::estimate);

  std::vector<Transcript> results;
  for (const Candidate& candidate : candidates_) {
    if (std::ssize(results) == n_best_ || candidate.estimate() < candidates_[0].estimate() - threshold_)
      break;
    TranscriptBuilder builder = settled_;
    trace(beam_[candidate.source], builder);
    builder.end_word();
    Transcript& result = results.emplace_back(std::move(builder.transcript()));
    result.score = candidate.estimate();
    result.acoustic_score = candidate.acoustic;
  }
  return results;
}

}  // namespace sternway::search
