#include "decode/beam_search.h"

#include <cmath>
#include <limits>

namespace sternway::decode {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A frame is done without logarithms if that leaves the beam full of weights above this. Whatever underflowed
// on the way was then 2^200 times too light to matter.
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
  static double from_log(double x) { return std::exp(x); }
  static double log_ratio(double a, double b) { return std::log(a / b); }
};

struct BeamSearch::Logarithmic {
  static constexpr double kZero = -kInfinity;
  static double plus(double a, double b) {
    const auto [low, high] = std::minmax(a, b);
    return low == kZero ? high : high + std::log1p(std::exp(low - high));
  }
  static double times(double a, double b) { return a + b; }
  static double from_log(double x) { return x; }
  static double log_ratio(double a, double b) { return a - b; }
};

BeamSearch::BeamSearch(const FrameReader& frames, int64_t blank, int64_t width, Scorer* scorer)
    : frames_(frames), blank_(static_cast<int32_t>(blank)), scorer_(scorer), candidates_(width) {}

void BeamSearch::start() {
  paths_.reset();
  beam_.assign(1, {{0, -kInfinity}, 0, {0, -kInfinity}, {0, 0}, blank_, prefixes_.reset(), 0, 0});
  offset_ = 0;
  linear_ = false;
  heaviest_ = 0;
  frame_ = 0;
}

void BeamSearch::advance(int64_t count) {
  shortlist_.resize(frames_.classes());
  for (row_ = 0; row_ < count; ++row_, ++frame_) {
    peak_ = frames_.peak(row_);
    offset_ += peak_.score < kInfinity ? peak_.score : std::numeric_limits<double>::quiet_NaN();
    if (std::isfinite(offset_)) step();
  }
}

/// Relative to the frame's peak. A frame needs few classes, and most of those many times.
template <class Math>
inline double BeamSearch::probability(int32_t label) {
  if constexpr (std::is_same_v<Math, Logarithmic>) return log_probability(label);
  CachedProbability& cached = probabilities_[static_cast<std::size_t>(label) % probabilities_.size()];
  const int64_t key = first_key_ + label;
  if (cached.key != key) [[unlikely]] {
    cached = {key, label == peak_.label ? 1 : std::exp(log_probability(label))};
  }
  return cached.value;
}

/// Weighs nothing if that prefix is in the beam, since its `Update` then has this weight.
template <class Math>
inline Candidate BeamSearch::extension(int32_t slot, int32_t label, double probability) {
  const Entry& entry = beam_[slot];
  const int32_t prefix = prefixes_.find(entry.prefix, label);
  double weight = Math::times(entry.weight_before(label), probability);
  if (prefix != kNone && prefixes_[prefix].slot != kNone) {
    weight = Math::kZero;
  } else if (scorer_ != nullptr) [[unlikely]] {
    weight = Math::times(weight, Math::from_log(scorer_->score(entry.state, label)));
  }
  return {weight, slot, label, prefix};
}

// Each entry seeds the next beam with the heavier of itself and its extension by the peak's class. Where the
// model is sure, that is the next beam already; elsewhere it is a cut that few other candidates pass.
template <class Math>
void BeamSearch::seed() {
  const auto size = static_cast<int32_t>(beam_.size());
  const Entry* const beam = beam_.data();
  updates_.resize(size);
  runners_up_.resize(size);
  Candidate* const seeds = candidates_.seeds(size);
  const double blank = probability<Math>(blank_);
  const int32_t peak_label = peak_.label;
  const double peak = probability<Math>(peak_label);
  const bool peak_is_label = peak_label != blank_;
  int64_t count = 0;
  double lightest = kInfinity;
  for (int32_t slot = 0; slot < size; ++slot) {
    const Entry& entry = beam[slot];
    const int32_t parent_slot = prefixes_[entry.parent].slot;
    double label = entry.weight[kLabel];
    if (parent_slot != kNone) {
      const Entry& parent = beam[parent_slot];
      double inflow = parent.weight_before(entry.last);
      if (scorer_ != nullptr) [[unlikely]] {
        inflow = Math::times(inflow, Math::from_log(scorer_->score(parent.state, entry.last)));
      }
      label = Math::plus(label, inflow);
    }
    label = Math::times(label, probability<Math>(entry.last));
    const double ends_in_blank = Math::times(entry.total, blank);
    updates_[slot] = {{ends_in_blank, label}, parent_slot};

    double weight = Math::plus(ends_in_blank, label);
    Candidate* place = seeds + count;
    if (peak_is_label) {
      const Candidate longer = extension<Math>(slot, peak_label, peak);
      const std::array<Candidate*, 2> places{place, &runners_up_[slot]};
      const bool longer_wins = longer.weight > weight;
      *places[longer_wins ? 0 : 1] = longer;
      *places[longer_wins ? 1 : 0] = {weight, slot, kNone, entry.prefix};
      weight = std::max(weight, longer.weight);
    } else {
      *place = {weight, slot, kNone, entry.prefix};
    }
    if (weight > Math::kZero) ++count;
    lightest = std::min(lightest, weight);
  }
  candidates_.start(count, lightest, Math::kZero);
  if (!peak_is_label) return;
  for (const Candidate& candidate : runners_up_) {
    if (candidate.weight > candidates_.cut()) candidates_.offer(candidate);
  }
}

/// `bound` is at least the scorer's factor for any label.
template <class Math>
inline void BeamSearch::extend_by(int32_t label, double bound) {
  const double exact = probability<Math>(label);
  const auto can_enter = [&](double weight) {
    return Math::times(Math::times(weight, exact), bound) > candidates_.cut();
  };
  if (!can_enter(heaviest_)) return;
  const Entry* const beam = beam_.data();
  const auto size = static_cast<int32_t>(beam_.size());
  for (int32_t slot = 0; slot < size; ++slot) {
    if (!can_enter(beam[slot].total)) continue;
    const Candidate candidate = extension<Math>(slot, label, exact);
    if (candidate.weight > candidates_.cut()) candidates_.offer(candidate);
  }
}

// A class that cannot lift even the heaviest entry over the cut cannot change the beam.
template <class Math>
void BeamSearch::extend() {
  const double ceiling = scorer_ != nullptr ? scorer_->ceiling() : 0;
  const double reach = Math::log_ratio(candidates_.cut(), heaviest_) - ceiling;
  const double floor = peak_.score + (reach - kFloorMargin * (1 + std::abs(reach)));
  const double bound = Math::from_log(ceiling);
  const int64_t count = frames_.shortlist(row_, floor, shortlist_.data());
  for (const int32_t label : std::span(shortlist_).first(count)) {
    if (label != blank_ && label != peak_.label) extend_by<Math>(label, bound);
  }
}

inline BeamSearch::Entry BeamSearch::continued(int32_t slot, double total) {
  const Entry& entry = beam_[slot];
  const Update& update = updates_[slot];
  double label_score = entry.path_score[kLabel];
  int32_t label_path = entry.path[kLabel];
  if (update.parent_slot != kNone) {
    const Entry& parent = beam_[update.parent_slot];
    const int ending = parent.ending_before(entry.last);
    if (parent.path_score[ending] > label_score) {
      label_score = parent.path_score[ending];
      label_path = paths_.add(parent.path[ending], entry.last, frame_);
    }
  }
  const int ending = entry.best_ending();
  return {update.weight,
          total,
          {entry.path_score[ending] + log_probability(blank_), label_score + log_probability(entry.last)},
          {entry.path[ending], label_path},
          entry.last,
          entry.prefix,
          entry.parent,
          entry.state};
}

inline BeamSearch::Entry BeamSearch::extended(const Candidate& candidate, double zero) {
  const Entry& parent = beam_[candidate.slot];
  const int32_t label = candidate.label;
  const int ending = parent.ending_before(label);
  return {{zero, candidate.weight},
          candidate.weight,
          {-kInfinity, parent.path_score[ending] + log_probability(label)},
          {0, paths_.add(parent.path[ending], label, frame_)},
          label,
          candidate.prefix != kNone ? candidate.prefix : prefixes_.add(parent.prefix, label),
          parent.prefix,
          scorer_ != nullptr ? scorer_->next(parent.state, label) : 0};
}

template <class Math>
void BeamSearch::commit() {
  const std::span<const Candidate> chosen = candidates_.items();
  next_beam_.resize(chosen.size());
  for (const Entry& entry : beam_) prefixes_[entry.prefix].slot = kNone;
  double heaviest = Math::kZero;
  int32_t slot = 0;
  for (const Candidate& candidate : chosen) {
    Entry& entry = next_beam_[slot];
    entry = candidate.label == kNone ? continued(candidate.slot, candidate.weight)
                                     : extended(candidate, Math::kZero);
    prefixes_[entry.prefix].slot = slot++;
    heaviest = std::max(heaviest, candidate.weight);
  }
  heaviest_ = heaviest;
  beam_.swap(next_beam_);
}

void BeamSearch::step() {
  make_room(candidates_.most_after(std::ssize(beam_), frames_.classes()));
  first_key_ += frames_.classes();
  if (linear_) {
    seed<Linear>();
    extend<Linear>();
    if (candidates_.cut() >= kLightestLinear) {
      commit<Linear>();
      if (heaviest_ > kRescaleBeyond || heaviest_ < 1 / kRescaleBeyond) rescale();
      return;
    }
    use_logarithms();
  }
  seed<Logarithmic>();
  extend<Logarithmic>();
  commit<Logarithmic>();
  use_linear_if_safe();
}

/// Each entry of the next beam adds at most one node to each tree.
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
    entry.weight = {function(entry.weight[kBlank]), function(entry.weight[kLabel])};
    entry.total = function(entry.total);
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
  for (const Entry& entry : beam_) scores.push_back(offset_ + (linear_ ? std::log(entry.total) : entry.total));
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

}  // namespace sternway::decode
