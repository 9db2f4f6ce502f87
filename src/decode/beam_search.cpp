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
    scores_ = frames_.scores(row_);
    offset_ += peak_.score < kInfinity ? peak_.score : std::numeric_limits<double>::quiet_NaN();
    if (std::isfinite(offset_)) step();
  }
}

/// A frame needs few classes, and most of those many times.
template <class Math>
inline BeamSearch::Probability BeamSearch::probability(int32_t label) {
  if constexpr (std::is_same_v<Math, Logarithmic>) {
    const double log = scores_[label] - peak_.score;
    return {log, log};
  }
  Probability& cached = probabilities_[static_cast<std::uint32_t>(label) % probabilities_.size()];
  const int64_t key = first_key_ + label;
  if (cached.key != key) [[unlikely]] {
    const double log = scores_[label] - peak_.score;
    cached = {std::exp(log), log, key};
  }
  return cached;
}

template <class Math>
inline double BeamSearch::scored(double weight, const Entry& parent, int32_t label) {
  if (scorer_ == nullptr) [[likely]]
    return weight;
  return Math::times(weight, Math::from_log(scorer_->score(parent.state, label)));
}

/// Weighs nothing if that prefix is in the beam, since its own entry then gets this weight.
template <class Math>
inline double BeamSearch::extension(int32_t slot, int32_t label, double probability) {
  const Entry& entry = beam_[slot];
  if (children_[slot].may_hold(label)) {
    const int32_t prefix = prefixes_.find(entry.prefix, label);
    if (prefix != kNone && prefixes_[prefix].slot != kNone) return Math::kZero;
  }
  return scored<Math>(Math::times(entry.weight_before(label), probability), entry, label);
}

/// Takes each prefix of the beam through the frame, with the paths that reach it from its parent.
template <class Math>
void BeamSearch::continue_entries() {
  next_beam_.resize(beam_.size());
  const auto size = static_cast<int32_t>(beam_.size());
  const Entry* const beam = beam_.data();
  Entry* const next = next_beam_.data();
  const Prefix* const prefixes = &prefixes_[0];
  const Probability blank = probability<Math>(blank_);
  Link* end = links_.data();
  for (int32_t slot = 0; slot < size; ++slot) {
    const Entry& old = beam[slot];
    Entry& entry = next[slot];
    const Probability repeat = probability<Math>(old.last);
    const int ending = old.best_ending();
    const double ends_in_blank = Math::times(old.total, blank.value);
    const double ends_in_label = Math::times(old.weight[kLabel], repeat.value);
    entry = old;
    entry.weight = {ends_in_blank, ends_in_label};
    entry.total = Math::plus(ends_in_blank, ends_in_label);
    entry.path_score = {old.path_score[ending] + blank.log, old.path_score[kLabel] + repeat.log};
    entry.path[kBlank] = old.path[ending];
    const int32_t parent_slot = prefixes[old.parent].slot;
    *end = {slot, parent_slot};
    end += static_cast<int>(parent_slot != kNone);
  }

  std::fill_n(children_.begin(), size, LabelFilter{});
  for (const auto [slot, parent_slot] : std::span(links_.data(), end)) {
    const Entry& parent = beam[parent_slot];
    Entry& entry = next[slot];
    const int32_t label = entry.last;
    const Probability step = probability<Math>(label);
    children_[parent_slot].add(label);
    const double inflow = scored<Math>(Math::times(parent.weight_before(label), step.value), parent, label);
    entry.weight[kLabel] = Math::plus(entry.weight[kLabel], inflow);
    entry.total = Math::plus(entry.weight[kBlank], entry.weight[kLabel]);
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
void BeamSearch::seed() {
  const auto size = static_cast<int32_t>(beam_.size());
  const Entry* const next = next_beam_.data();
  Candidate* const seeds = candidates_.seeds(size);
  double lightest = kInfinity;
  const int32_t label = peak_.label;
  Candidate* const runners_up = runners_up_.data();
  double heaviest_runner_up = Math::kZero;
  if (label == blank_) {
    for (int32_t slot = 0; slot < size; ++slot) {
      seeds[slot] = {next[slot].total, slot, kNone};
      lightest = std::min(next[slot].total, lightest);
    }
  } else {
    const double peak = Math::from_log(0);
    for (int32_t slot = 0; slot < size; ++slot) {
      const double longer = extension<Math>(slot, label, peak);
      const double same = next[slot].total;
      const int32_t same_wins = -static_cast<int32_t>(same >= longer);  // kNone has every bit set
      const double winner = std::max(same, longer);
      const double loser = std::min(longer, same);
      seeds[slot] = {winner, slot, label | same_wins};
      runners_up[slot] = {loser, slot, label | ~same_wins};
      lightest = std::min(lightest, winner);
      heaviest_runner_up = std::max(heaviest_runner_up, loser);
    }
  }
  candidates_.start(size, lightest, Math::kZero);
  if (heaviest_runner_up <= candidates_.cut()) return;
  for (const Candidate& candidate : std::span(runners_up, size)) {
    if (candidate.weight > candidates_.cut()) candidates_.offer(candidate);
  }
}

// A class that cannot lift even the heaviest entry over the cut cannot change the beam, and neither can an
// entry that the likeliest of the other classes does not lift.
template <class Math>
void BeamSearch::extend() {
  const double ceiling = scorer_ != nullptr ? scorer_->ceiling() : 0;
  const double reach = Math::log_ratio(candidates_.cut(), heaviest_) - ceiling;
  const double floor = peak_.score + (reach - kFloorMargin * (1 + std::abs(reach)));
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
  const auto size = static_cast<int32_t>(beam_.size());
  const double most = Math::times(probability<Math>(labels[0]).value, bound);
  const double first_cut = candidates_.cut();
  slots_.resize(size);
  int32_t* end = slots_.data();
  for (int32_t slot = 0; slot < size; ++slot) {
    *end = slot;
    end += static_cast<int>(Math::times(beam[slot].total, most) > first_cut);
  }
  for (const int32_t label : std::span(labels, count)) {
    const double exact = probability<Math>(label).value;
    const double at_most = Math::times(exact, bound);
    if (Math::times(heaviest_, at_most) <= candidates_.cut()) continue;
    for (const int32_t slot : std::span(slots_.data(), end)) {
      if (Math::times(beam[slot].total, at_most) <= candidates_.cut()) continue;
      const double weight = extension<Math>(slot, label, exact);
      if (weight > candidates_.cut()) candidates_.offer({weight, slot, label});
    }
  }
}

template <class Math>
void BeamSearch::propose() {
  continue_entries<Math>();
  seed<Math>();
  extend<Math>();
}

template <class Math>
void BeamSearch::commit() {
  const std::span<const Candidate> chosen = candidates_.items();
  const auto old_size = static_cast<int32_t>(beam_.size());
  const int32_t size = std::max(old_size, static_cast<int32_t>(chosen.size()));
  next_beam_.resize(size);
  newcomers_.resize(size);
  slots_.assign(size, 0);

  // `slots` first flags the entries that stay, and then lists the other slots. No branch here could be
  // predicted.
  int32_t* const slots = slots_.data();
  Candidate* newcomers_end = newcomers_.data();
  double heaviest = Math::kZero;
  for (const Candidate& candidate : chosen) {
    const int32_t stays = candidate.label == kNone ? 1 : 0;
    slots[candidate.slot] |= stays;
    heaviest = std::max(candidate.weight, heaviest);
    *newcomers_end = candidate;
    newcomers_end += 1 - stays;
  }
  heaviest_ = heaviest;
  int32_t* vacant_end = slots;
  for (int32_t slot = 0; slot < size; ++slot) {
    const int32_t stays = slots[slot];
    *vacant_end = slot;
    vacant_end += 1 - stays;
  }
  const Entry* const beam = beam_.data();
  for (const int32_t slot : std::span(slots, vacant_end)) {
    if (slot < old_size) prefixes_[beam[slot].prefix].slot = kNone;
  }

  const int32_t* vacant = slots;
  for (const auto [weight, parent_slot, label] : std::span(newcomers_.data(), newcomers_end)) {
    const Entry& parent = beam[parent_slot];
    const int32_t slot = *vacant++;
    Entry& entry = next_beam_[slot];
    const int ending = parent.ending_before(label);
    const int32_t known = prefixes_.find(parent.prefix, label);
    entry.weight = {Math::kZero, weight};
    entry.total = weight;
    entry.path_score = {-kInfinity, parent.path_score[ending] + (scores_[label] - peak_.score)};
    entry.path = {0, paths_.add(parent.path[ending], label, frame_)};
    entry.last = label;
    entry.prefix = known != kNone ? known : prefixes_.add(parent.prefix, label);
    entry.parent = parent.prefix;
    prefixes_[entry.prefix].slot = slot;
    if (scorer_ != nullptr) [[unlikely]]
      entry.state = scorer_->next(parent.state, label);
  }
  beam_.swap(next_beam_);
  close_gaps({vacant, vacant_end});
}

/// Removes the given slots, which rise. Only a class of -inf leaves any.
void BeamSearch::close_gaps(std::span<const int32_t> slots) {
  for (auto slot = slots.rbegin(); slot != slots.rend(); ++slot) {
    beam_[*slot] = beam_.back();
    beam_.pop_back();
    if (*slot < std::ssize(beam_)) prefixes_[beam_[*slot].prefix].slot = *slot;
  }
}

void BeamSearch::step() {
  // Each link adds a node at most, in each of two tries, and so does each entry of the next beam.
  const int64_t size = std::ssize(beam_);
  make_room(2 * size + candidates_.most_after(size, frames_.classes()));
  first_key_ += frames_.classes();
  if (linear_) {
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

void BeamSearch::make_room(int64_t count) {
  if (children_.size() < beam_.size()) {
    children_.resize(beam_.size());
    links_.resize(beam_.size());
    runners_up_.resize(beam_.size());
  }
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
  for (const Entry& entry : beam_)
    scores.push_back(offset_ + (linear_ ? std::log(entry.total) : entry.total));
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
