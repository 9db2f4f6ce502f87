#include "search/decode/beam_search.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "cpu/simd/instruction_set.h"

namespace sternway::search {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A frame is done without logarithms if that leaves the beam full of weights above this. Whatever underflowed
// on the way was then 2^200 times lighter than any prefix of the beam.
constexpr double kLightestLinear = 0x1p-700;
/// In nats: a beam narrower than this fits well above kLightestLinear.
constexpr double kWidestLinearBeam = 400;
constexpr double kRescaleBeyond = 0x1p50;

/// Covers the rounding of the logarithms that turn a weight into a floor for scores.
constexpr double kFloorMargin = 1e-12;

}  // namespace

struct BeamSearch::Linear {
  static constexpr double kZero = 0;
  static double plus(double a, double b) { return a + b; }
  static double times(double a, double b) { return a * b; }
  static double over(double a, double b) { return a / b; }
  static double from_log(double x) { return std::exp(x); }
  /// Read as a number, the bits of x join the logarithms of the powers of two with straight lines.
  static double log_from_below(double x) {
    if (x == 0) return -kInfinity;
    return static_cast<double>(std::bit_cast<int64_t>(x) - std::bit_cast<int64_t>(1.0)) *
           (0x1p-52 * std::numbers::ln2);
  }
};

struct BeamSearch::Logarithmic {
  static constexpr double kZero = -kInfinity;
  static double plus(double a, double b) {
    const auto [low, high] = std::minmax(a, b);
    return low == kZero ? high : high + std::log1p(std::exp(low - high));
  }
  static double times(double a, double b) { return a + b; }
  static double over(double a, double b) { return a - b; }
  static double from_log(double x) { return x; }
  static double log_from_below(double x) { return x; }
};

BeamSearch::BeamSearch(const FrameReader& frames, int64_t blank, int64_t width, Scorer* scorer)
    : frames_(frames),
      blank_(static_cast<int32_t>(blank)),
      scorer_(scorer),
      double_loops_(cpu::loops<cpu::DecodeLoops>().float64),
      candidates_(width) {}

void BeamSearch::start() {
  paths_.reset();
  widen(1);
  beam_.assign(1, {{blank_, prefixes_.reset(), 0, 0}, {0, -kInfinity, 0}, {0, -kInfinity}, {0, 0}});
  offset_ = 0;
  linear_ = false;
  heaviest_ = 0;
  frame_ = 0;
}

void BeamSearch::advance(int64_t count) {
  shortlist_.resize(frames_.classes());
  for (row_ = 0; row_ < count; ++row_, ++frame_) {
    peak_ = frames_.peak(row_);
    scores_ = frames_.scores(row_);
    offset_ += peak_.score < kInfinity ? peak_.score : std::numeric_limits<double>::quiet_NaN();
    if (std::isfinite(offset_)) step();
  }
}

template <class Math>
inline BeamSearch::Probability BeamSearch::probability(int32_t label) {
  if constexpr (std::is_same_v<Math, Logarithmic>) {
    const double log = scores_[label] - peak_.score;
    return {log, log};
  }
  const std::size_t index = ProbabilityCache::index_of(label);
  if (probabilities_.labels[index] != label) [[unlikely]]
    cache_probability(index, label);
  return {probabilities_.values[index], probabilities_.logs[index]};
}

[[gnu::noinline]] void BeamSearch::cache_probability(std::size_t index, int32_t label) {
  probabilities_.labels[index] = label;
  const double log = probabilities_.logs[index] = scores_[label] - peak_.score;
  probabilities_.values[index] = std::exp(log);
}

template <class Math>
inline double BeamSearch::scored(double weight, const Entry& parent, int32_t label) {
  if (scorer_ == nullptr) [[likely]]
    return weight;
  return Math::times(weight, Math::from_log(scorer_->score(parent.state, label)));
}

/// The slots of the beam whose weights are at least `floor`.
inline std::span<const int32_t> BeamSearch::slots_from(double floor, const double* weights) {
  const int64_t count = double_loops_.shortlist(weights, std::ssize(beam_), floor, slots_.data());
  return {slots_.data(), static_cast<std::size_t>(count)};
}

/// Two parents never share a bucket for the same label.
inline std::size_t BeamSearch::bucket_of(int32_t parent_slot, int32_t label) const {
  return (static_cast<std::size_t>(parent_slot) + label) & (buckets_.size() - 1);
}

/// Whether that extension is in the beam. Its own entry then gets the weight.
inline bool BeamSearch::has_child(int32_t slot, int32_t label) const {
  int32_t child = buckets_[bucket_of(slot, label)];
  while (child != kNone && beam_[child].last != label) child = next_in_bucket_[child];
  return child != kNone;
}

/// Takes each prefix of the beam through the frame, and makes it a candidate. Returns the slots of those
/// whose parents are in the beam.
template <class Math>
std::span<const int32_t> BeamSearch::continue_entries() {
  const int64_t size = std::ssize(beam_);
  next_beam_.resize(size);
  candidates_.start(size);
  const Entry* old = beam_.data();
  Entry* entry = next_beam_.data();
  const Prefix* const prefixes = &prefixes_[0];
  double* const weights = candidates_.weights();
  double* const totals = totals_.data();
  int32_t* const linked = linked_.data();
  std::size_t links = 0;
  const Probability blank = probability<Math>(blank_);
  for (int64_t slot = 0; slot < size; ++slot, ++old, ++entry) {
    const Probability repeat = probability<Math>(old->last);
    const double total = old->weight[kEither];
    const double ends_in_blank = Math::times(total, blank.value);
    const double ends_in_label = Math::times(old->weight[kLabel], repeat.value);
    totals[slot] = total;
    entry->weight[kBlank] = ends_in_blank;
    entry->weight[kLabel] = ends_in_label;
    weights[slot] = entry->weight[kEither] = Math::plus(ends_in_blank, ends_in_label);
    const int ending = old->best_ending();
    entry->path_score[kBlank] = old->path_score[ending] + blank.log;
    entry->path_score[kLabel] = old->path_score[kLabel] + repeat.log;
    entry->path[kBlank] = old->path[ending];
    entry->path[kLabel] = old->path[kLabel];
    static_cast<Identity&>(*entry) = *old;
    linked[links] = static_cast<int32_t>(slot);
    links += static_cast<std::size_t>(prefixes[old->parent].slot != kNone);
  }
  return {linked, links};
}

/// Adds the paths that reach a prefix of the beam from its parent.
template <class Math>
void BeamSearch::follow_links(std::span<const int32_t> linked) {
  std::ranges::fill(buckets_, kNone);
  const Entry* const beam = beam_.data();
  Entry* const next = next_beam_.data();
  double* const weights = candidates_.weights();
  for (const int32_t slot : linked) {
    Entry& entry = next[slot];
    const int32_t parent_slot = prefixes_[entry.parent].slot;
    const Entry& parent = beam[parent_slot];
    const int32_t label = entry.last;
    next_in_bucket_[slot] = std::exchange(buckets_[bucket_of(parent_slot, label)], slot);
    const Probability step = probability<Math>(label);
    const double inflow = scored<Math>(Math::times(parent.weight_before(label), step.value), parent, label);
    entry.weight[kLabel] = Math::plus(entry.weight[kLabel], inflow);
    weights[slot] = entry.weight[kEither] = Math::plus(entry.weight[kBlank], entry.weight[kLabel]);
    const int ending = parent.ending_before(label);
    if (const double score = parent.path_score[ending] + step.log; score > entry.path_score[kLabel]) {
      entry.path_score[kLabel] = score;
      entry.path[kLabel] = paths_.add(parent.path[ending], label, frame_);
    }
  }
}

// Each entry seeds the next beam with the heavier of itself and its extension by the peak's class. Where the
// model is sure, that is the next beam already; elsewhere it is a cut that few other candidates pass.
template <class Math>
void BeamSearch::seed(std::span<const int32_t> linked) {
  const int32_t label = peak_.label;
  if (label == blank_) return candidates_.play(Math::kZero);
  const std::span<const Entry> beam = beam_;
  double* const rivals = runners_up_.data();
  double* rival = rivals;
  for (const Entry& entry : beam) *rival++ = scored<Math>(entry.weight_before(label), entry, label);
  for (const int32_t slot : linked) {
    if (beam[slot].last == label) rivals[prefixes_[beam[slot].parent].slot] = Math::kZero;
  }
  candidates_.keep_heavier(label, rivals);
  candidates_.play(Math::kZero);
  for (const int32_t slot : slots_from(candidates_.cut(), rivals)) {
    if (rivals[slot] > candidates_.cut()) candidates_.offer_runner_up(rivals[slot], {slot, label});
  }
}

/// A class below this cannot lift even the heaviest entry over the cut.
template <class Math>
inline double BeamSearch::lowest_useful_score(double ceiling) const {
  const double reach = Math::log_from_below(Math::over(candidates_.cut(), heaviest_)) - ceiling;
  return peak_.score + (reach - kFloorMargin * (1 + std::abs(reach)));
}

/// Offers the extensions by the other classes, of the entries that the likeliest of those lifts over the cut.
template <class Math>
void BeamSearch::extend() {
  const double ceiling = scorer_ != nullptr ? scorer_->ceiling() : 0;
  double floor = lowest_useful_score<Math>(ceiling);
  int32_t* const labels = shortlist_.data();
  int64_t count = 0;
  double likeliest = -kInfinity;
  for (const int32_t label : std::span(labels, frames_.shortlist(row_, floor, labels))) {
    if (label == blank_ || label == peak_.label) continue;
    labels[count++] = label;
    // The likeliest goes first, since it raises the cut the most.
    if (scores_[label] > likeliest) {
      likeliest = scores_[label];
      std::swap(labels[0], labels[count - 1]);
    }
  }
  if (count == 0) return;

  const double bound = Math::from_log(ceiling);
  const Entry* const beam = beam_.data();
  const double* const totals = totals_.data();
  const double most = Math::times(probability<Math>(labels[0]).value, bound);
  // Rounding keeps order, so this needs no margin.
  const std::span<const int32_t> slots = slots_from(Math::over(candidates_.cut(), most), totals);
  for (const int32_t label : std::span(labels, count)) {
    if (scores_[label] < floor) continue;
    const double exact = probability<Math>(label).value;
    const double at_most = Math::times(exact, bound);
    double cut = candidates_.cut();
    for (const int32_t slot : slots) {
      if (Math::times(totals[slot], at_most) <= cut || has_child(slot, label)) continue;
      const Entry& entry = beam[slot];
      const double weight = scored<Math>(Math::times(entry.weight_before(label), exact), entry, label);
      if (weight <= cut) continue;
      candidates_.offer(weight, {slot, label});
      cut = candidates_.cut();
    }
    floor = lowest_useful_score<Math>(ceiling);
  }
}

template <class Math>
void BeamSearch::propose() {
  const std::span<const int32_t> linked = continue_entries<Math>();
  follow_links<Math>(linked);
  seed<Math>(linked);
  extend<Math>();
}

template <class Math>
void BeamSearch::commit() {
  const double* const weights = candidates_.weights();
  const int32_t size = candidates_.size();
  if (size > std::ssize(beam_)) widen(size);
  double heaviest = Math::kZero;
#pragma GCC unroll 4
  for (int32_t slot = 0; slot < size; ++slot) heaviest = heaviest > weights[slot] ? heaviest : weights[slot];
  heaviest_ = heaviest;

  const Entry* const beam = beam_.data();
  Entry* const next = next_beam_.data();
  const FrameScores scores = scores_;
  const double peak = peak_.score;
  for (const int32_t slot : candidates_.changed()) {
    const auto [parent_slot, label] = candidates_.extension(slot);
    if (label == kNone) continue;
    const Entry& parent = beam[parent_slot];
    Entry& entry = next[slot];
    const int ending = parent.ending_before(label);
    prefixes_[entry.prefix].slot = kNone;
    entry.weight = {Math::kZero, weights[slot], weights[slot]};
    entry.path_score = {-kInfinity, parent.path_score[ending] + (scores[label] - peak)};
    entry.path = {0, paths_.add(parent.path[ending], label, frame_)};
    entry.last = label;
    entry.parent = parent.prefix;
    entry.prefix = prefixes_.enter(parent.prefix, label, slot);
    if (scorer_ != nullptr) [[unlikely]]
      entry.state = scorer_->next(parent.state, label);
  }
  beam_.swap(next_beam_);
  if (candidates_.cut() == Math::kZero) drop_impossible(Math::kZero);
}

/// Only a class of -inf leaves such entries.
void BeamSearch::drop_impossible(double zero) {
  for (auto slot = static_cast<int32_t>(beam_.size()) - 1; slot >= 0; --slot) {
    if (beam_[slot].weight[kEither] != zero) continue;
    prefixes_[beam_.back().prefix].slot = slot;
    prefixes_[beam_[slot].prefix].slot = kNone;
    beam_[slot] = beam_.back();
    beam_.pop_back();
  }
}

void BeamSearch::step() {
  // Each link adds a node at most, in each of two tries, and so does each entry of the next beam.
  const int64_t size = std::ssize(beam_);
  make_room(2 * size + candidates_.most_after(size, frames_.classes()));
  if (linear_) {
    probabilities_.restart(peak_.label);
    propose<Linear>();
    if (candidates_.cut() >= kLightestLinear) {
      commit<Linear>();
      if (heaviest_ > kRescaleBeyond || heaviest_ < 1 / kRescaleBeyond) rescale();
      return;
    }
    use_logarithms();
  }
  propose<Logarithmic>();
  commit<Logarithmic>();
  use_linear_if_safe();
}

/// New entries hold node 0, which is no prefix.
void BeamSearch::widen(int32_t size) {
  next_beam_.resize(size);
  totals_.resize(size);
  linked_.resize(size);
  buckets_.resize(std::bit_ceil(static_cast<std::size_t>(size)));
  next_in_bucket_.resize(size);
  runners_up_.resize(size);
  slots_.resize(size);
}

void BeamSearch::make_room(int64_t count) {
  if (!prefixes_.has_room(count)) {
    const std::vector<int32_t> moved = prefixes_.collect(count);
    for (Entry& entry : beam_) {
      entry.prefix = moved[entry.prefix];
      entry.parent = moved[entry.parent];
    }
  }
  if (!paths_.has_room(count)) {
    std::vector<int32_t> live;
    live.reserve(2 * beam_.size());
    for (const Entry& entry : beam_) live.insert(live.end(), entry.path.begin(), entry.path.end());
    const std::vector<int32_t> moved = paths_.collect(live, count);
    for (Entry& entry : beam_) entry.path = {moved[entry.path[kBlank]], moved[entry.path[kLabel]]};
  }
}

template <class Function>
void BeamSearch::map_weights(const Function& function) {
  for (Entry& entry : beam_) {
    for (double& weight : entry.weight) weight = function(weight);
  }
  heaviest_ = function(heaviest_);
}

void BeamSearch::use_logarithms() {
  map_weights([](double weight) { return std::log(weight); });
  linear_ = false;
}

void BeamSearch::use_linear_if_safe() {
  if (heaviest_ - candidates_.cut() > kWidestLinearBeam) return;
  offset_ += heaviest_;
  map_weights([shift = heaviest_](double weight) { return std::exp(weight - shift); });
  linear_ = true;
}

void BeamSearch::rescale() {
  offset_ += std::log(heaviest_);
  map_weights([factor = 1 / heaviest_](double weight) { return weight * factor; });
}

std::vector<Hypothesis> BeamSearch::best(int64_t count) const {
  if (!std::isfinite(offset_)) return {paths_.spell(0, offset_)};
  std::vector<double> scores;
  scores.reserve(beam_.size());
  for (const Entry& entry : beam_)
    scores.push_back(offset_ + (linear_ ? std::log(entry.weight[kEither]) : entry.weight[kEither]));
  count = std::min(count, std::ssize(scores));
  std::vector<double> ranked = scores;
  std::nth_element(ranked.begin(), ranked.begin() + (count - 1), ranked.end(), std::greater());

  std::vector<Hypothesis> hypotheses;
  for (std::size_t i = 0; i < beam_.size(); ++i) {
    if (scores[i] < ranked[count - 1]) continue;
    hypotheses.push_back(paths_.spell(beam_[i].path[beam_[i].best_ending()], scores[i]));
  }
  std::sort(hypotheses.begin(), hypotheses.end(), [](const Hypothesis& a, const Hypothesis& b) {
    return a.score != b.score ? a.score > b.score : a.tokens < b.tokens;
  });
  hypotheses.resize(count);
  return hypotheses;
}

}  // namespace sternway::search
