// The search that beam_search.h defines. Read `run` first: it calls the stages of a frame in order.
#include "search/decode/beam_search.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/instruction_set.h"

namespace sternway::search {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A frame is done with plain numbers only if that leaves the beam full of total weights above this.
constexpr double kLightestLinear = 0x1p-700;
/// In nats: a beam whose weights span less than this fits well above kLightestLinear.
constexpr double kWidestLinearBeam = 400;
/// Plain weights are rescaled when the heaviest is this far from 1, either way.
constexpr double kRescaleBeyond = 0x1p50;
/// A product below this is tiny: it may have lost digits to underflow, but cannot change any total weight.
constexpr double kTiny = 0x1p-900;
constexpr double kLogTiny = -900 * std::numbers::ln2;

/// Subtracting a peak above this from an ordinary score would round away digits that matter.
constexpr double kHugeScore = 0x1p16;

/// Covers the rounding of the logarithms that turn a weight into a floor for scores.
constexpr double kFloorMargin = 1e-12;

constexpr int64_t kOffersPerStep = 1 << 14;

double log_add(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low == -kInfinity ? high : high + std::log1p(std::exp(low - high));
}

/// The log of a plain weight. A negative one is a tiny label weight, and so a logarithm already.
double to_log(double weight) { return weight < 0 ? weight : std::log(weight); }

/// The reverse for a label weight: a tiny one stays a logarithm.
double label_weight_from_log(double log) { return log < kLogTiny ? log : std::exp(log); }

/// The rough work of tracing or ranking a hypothesis.
Step step_for(const Hypothesis& hypothesis) {
  return {.spent = 100 + 5 * static_cast<double>(hypothesis.tokens.size())};
}

}  // namespace

struct BeamSearch::Linear {
  static constexpr double kZero = 0;
  static double times(double a, double b) { return a * b; }
  static double over(double a, double b) { return a / b; }
  /// Sets an entry's label weight to `weight * p`, and its total to match.
  static void set_label(Entry& entry, double weight, Probability p) {
    if (const double product = weight * p.value; product >= kTiny) [[likely]] {
      entry.weight[kLabel] = product;
      entry.weight[kEither] = entry.weight[kBlank] + product;
    } else {
      entry.weight[kEither] = entry.weight[kBlank];
      entry.weight[kLabel] = to_log(weight) + p.log;
    }
  }
  /// Adds `weight * p` to an entry's label weight, and sets its total to match.
  static void add_to_label(Entry& entry, double weight, Probability p) {
    double& label = entry.weight[kLabel];
    if (const double product = weight * p.value; product >= kTiny) [[likely]] {
      label = (label > 0 ? label : std::exp(label)) + product;
      entry.weight[kEither] = entry.weight[kBlank] + label;
    } else {
      // The total cannot change.
      label = label > 0 ? label + product : log_add(label, std::log(weight) + p.log);
    }
  }
  /// A quick lower bound on log(x). Read as an integer, the bits of x interpolate log2 linearly.
  static double log_from_below(double x) {
    if (x == 0) return -kInfinity;
    return static_cast<double>(std::bit_cast<int64_t>(x) - std::bit_cast<int64_t>(1.0)) *
           (0x1p-52 * std::numbers::ln2);
  }
};

struct BeamSearch::Logarithmic {
  static constexpr double kZero = -kInfinity;
  static double times(double a, double b) { return a + b; }
  static double over(double a, double b) { return a - b; }
  static void set_label(Entry& entry, double weight, Probability p) {
    entry.weight[kLabel] = weight + p.log;
    entry.weight[kEither] = log_add(entry.weight[kBlank], entry.weight[kLabel]);
  }
  static void add_to_label(Entry& entry, double weight, Probability p) {
    entry.weight[kLabel] = log_add(entry.weight[kLabel], weight + p.log);
    entry.weight[kEither] = log_add(entry.weight[kBlank], entry.weight[kLabel]);
  }
  static double log_from_below(double x) { return x; }
};

BeamSearch::BeamSearch(FrameReader frames, int64_t blank, int64_t width)
    : frames_(std::move(frames)),
      blank_(static_cast<int32_t>(blank)),
      double_loops_(cpu::loops<cpu::DecodeLoops>().float64),
      candidates_(width),
      listed_labels_(std::min(frames_.classes(), kItemsPerStep)) {}

Steps BeamSearch::run(int64_t sequence, int64_t length, int64_t n_best, std::vector<Hypothesis>& results) {
  paths_.reset();
  resize_slots(1);
  beam_.assign(1, {.prefix = {.last_label = blank_, .node = prefixes_.reset(), .parent_node = 0},
                   .weight = {0, -kInfinity, 0},
                   .path_score = {0, -kInfinity},
                   .path = {0, 0}});
  offset_ = heaviest_ = 0;
  linear_ = false;

  for (frame_ = 0; frame_ < length;) {
    const int64_t rows = frames_.start_block(sequence, frame_, length - frame_);
    while (frames_.read_more()) co_yield kPause;
    for (row_ = 0; row_ < rows; ++row_, ++frame_) {
      peak_ = frames_.peak(row_);
      scores_ = frames_.scores(row_);
      shift_ = peak_.score;
      if (!(shift_ <= kHugeScore)) co_yield choose_shift();
      offset_ += shift_;
      if (!std::isfinite(offset_)) continue;

      // The frame may be tried twice. Each try adds at most a node per entry, and `commit` one per new entry.
      const int64_t nodes =
          2 * std::ssize(beam_) + std::min(std::ssize(beam_) * frames_.classes(), candidates_.width());
      if (!prefixes_.has_room(nodes) || !paths_.has_room(nodes)) co_yield collect_garbage(nodes);

      // Plain numbers are tried first. If the next beam would not fit them, the frame is redone.
      if (linear_ && start_linear_frame()) {
        if (propose<Linear>()) co_yield propose_rest<Linear>();
        if (candidates_.threshold() >= kLightestLinear) {
          commit<Linear>();
          if (heaviest_ > kRescaleBeyond || heaviest_ < 1 / kRescaleBeyond) rescale();
          continue;
        }
      }
      use_logarithms();
      if (propose<Logarithmic>()) co_yield propose_rest<Logarithmic>();
      commit<Logarithmic>();
      if (lightest_ == -kInfinity) drop_impossible();
      use_linear_if_safe();
    }
    co_yield frames_.block_step();
  }
  co_yield rank(n_best, results);
}

/// Sets the shift of a frame whose peak is huge, +inf or NaN. The last two make it NaN. A huge peak stays the
/// shift unless subtracting it would round away a far smaller score; then the shift is 0, with logarithms.
Steps BeamSearch::choose_shift() {
  if (!std::isfinite(peak_.score)) shift_ = std::numeric_limits<double>::quiet_NaN();
  if (!std::isfinite(offset_ + shift_)) co_return;
  co_yield in_steps(frames_.classes(), [this](int64_t begin, int64_t end) {
    for (int64_t label = begin; label < end; ++label) {
      if (std::abs(scores_[label]) < peak_.score / 1024) shift_ = 0;
    }
  });
  if (shift_ != 0) co_return;
  use_logarithms();
  if (heaviest_ + peak_.score == kInfinity) offset_ = kInfinity;
}

/// Makes room for `count` more nodes in each tree.
Steps BeamSearch::collect_garbage(int64_t count) {
  if (!prefixes_.has_room(count)) {
    std::vector<int32_t> moved;
    co_yield prefixes_.collect(count, moved);
    for (Entry& entry : beam_) {
      entry.prefix.node = moved[entry.prefix.node];
      entry.prefix.parent_node = moved[entry.prefix.parent_node];
    }
  }
  if (!paths_.has_room(count)) {
    std::vector<int32_t> live(2 * beam_.size());
    for (std::size_t i = 0; i < live.size(); ++i) live[i] = beam_[i / 2].path[i % 2];
    co_yield paths_.collect(count, live);
    for (std::size_t i = 0; i < live.size(); ++i) beam_[i / 2].path[i % 2] = live[i];
  }
}

[[gnu::noinline]] void BeamSearch::cache_probability(std::size_t index, int32_t label) {
  probabilities_.labels[index] = label;
  const double log = probabilities_.logs[index] = scores_[label] - shift_;
  probabilities_.values[index] = std::exp(log);
}

template <class Math>
inline BeamSearch::Probability BeamSearch::probability(int32_t label) {
  if constexpr (std::is_same_v<Math, Logarithmic>) {
    const double log = scores_[label] - shift_;
    return {.value = log, .log = log};
  }
  const std::size_t index = ProbabilityCache::index_of(label);
  if (probabilities_.labels[index] != label) [[unlikely]]
    cache_probability(index, label);
  return {.value = probabilities_.values[index], .log = probabilities_.logs[index]};
}

/// Empties the probability cache but for the peak, whose probability is 1. Returns false if a blank weight
/// could underflow, so that the frame needs logarithms.
inline bool BeamSearch::start_linear_frame() {
#pragma GCC unroll 16
  for (int32_t& label : probabilities_.labels) label = kNone;
  const std::size_t index = ProbabilityCache::index_of(peak_.label);
  probabilities_.labels[index] = peak_.label;
  probabilities_.values[index] = 1;
  probabilities_.logs[index] = 0;
  const Probability blank = probability<Linear>(blank_);
  return lightest_ * blank.value >= kTiny || blank.log == -kInfinity;
}

/// Lists the slots whose `weights` are at least `floor`.
inline std::span<const int32_t> BeamSearch::slots_at_least(double floor, const double* weights) {
  const int64_t count = double_loops_.list_at_least(weights, std::ssize(beam_), floor, listed_slots_.data());
  return {listed_slots_.data(), static_cast<std::size_t>(count)};
}

/// Two parents never share a bucket for the same label, so within a bucket the label identifies a child.
inline std::size_t BeamSearch::bucket_of(int32_t parent_slot, int32_t label) const {
  return (static_cast<std::size_t>(parent_slot) + label) & (buckets_.size() - 1);
}

/// Whether the extension of that slot by `label` is in the beam already.
inline bool BeamSearch::has_child(int32_t slot, int32_t label) const {
  int32_t child = buckets_[bucket_of(slot, label)];
  while (child != kNone && beam_[child].prefix.last_label != label) child = next_in_bucket_[child];
  return child != kNone;
}

/// Takes each prefix through the frame by a blank or a repeat of its last label, into `next_beam_`, and makes
/// it a candidate. Returns the slots of the children: the prefixes whose parents are in the beam.
template <class Math>
std::span<const int32_t> BeamSearch::continue_prefixes() {
  const int64_t size = std::ssize(beam_);
  next_beam_.resize(size);
  candidates_.start(size);
  const Entry* old = beam_.data();
  Entry* entry = next_beam_.data();
  const PrefixNode* const nodes = &prefixes_[0];
  double* const weights = candidates_.weights();
  double* const totals = totals_.data();
  int32_t* const children = child_slots_.data();
  std::size_t child_count = 0;
  const Probability blank = probability<Math>(blank_);
  for (int64_t slot = 0; slot < size; ++slot, ++old, ++entry) {
    const Probability repeat = probability<Math>(old->prefix.last_label);
    const int ending = old->best_ending();
    entry->path_score[kBlank] = old->path_score[ending] + blank.log;
    entry->path_score[kLabel] = old->path_score[kLabel] + repeat.log;
    entry->path[kBlank] = old->path[ending];
    entry->path[kLabel] = old->path[kLabel];
    totals[slot] = old->weight[kEither];
    entry->weight[kBlank] = Math::times(totals[slot], blank.value);
    Math::set_label(*entry, old->weight[kLabel], repeat);
    weights[slot] = entry->weight[kEither];
    entry->prefix = old->prefix;
    children[child_count] = static_cast<int32_t>(slot);
    child_count += static_cast<std::size_t>(nodes[old->prefix.parent_node].slot != kNone);
  }
  return {children, child_count};
}

/// Adds to each child the paths that reach it from its parent in this frame, and fills the hash table.
template <class Math>
void BeamSearch::add_paths_from_parents(std::span<const int32_t> children) {
  std::ranges::fill(buckets_, kNone);
  const Entry* const beam = beam_.data();
  Entry* const next = next_beam_.data();
  double* const weights = candidates_.weights();
  for (const int32_t slot : children) {
    Entry& entry = next[slot];
    const int32_t parent_slot = prefixes_[entry.prefix.parent_node].slot;
    const Entry& parent = beam[parent_slot];
    const int32_t label = entry.prefix.last_label;
    next_in_bucket_[slot] = std::exchange(buckets_[bucket_of(parent_slot, label)], slot);
    const Probability emission = probability<Math>(label);
    Math::add_to_label(entry, parent.weight_before(label), emission);
    weights[slot] = entry.weight[kEither];
    const int ending = parent.ending_before(label);
    if (const double score = parent.path_score[ending] + emission.log; score > entry.path_score[kLabel]) {
      entry.path_score[kLabel] = score;
      entry.path[kLabel] = paths_.add(parent.path[ending], label, frame_);
    }
  }
}

/// Offers every prefix's extension by the peak's class, and finds the threshold. Where the model is sure,
/// this gives the next beam already; elsewhere, a threshold that few other extensions pass.
template <class Math>
void BeamSearch::offer_peak_extensions(std::span<const int32_t> children) {
  const int32_t label = peak_.label;
  if (label == blank_) return candidates_.find_threshold(Math::kZero);
  const std::span<const Entry> beam = beam_;
  const double peak = std::is_same_v<Math, Linear> ? 1 : peak_.score - shift_;
  double* const weights = peak_extensions_.data();
  double* weight = weights;
  for (const Entry& entry : beam) *weight++ = Math::times(entry.weight_before(label), peak);
  // Skips extensions that are in the beam already: `add_paths_from_parents` has given them these paths.
  for (const int32_t slot : children) {
    const Prefix& child = beam[slot].prefix;
    if (child.last_label == label) weights[prefixes_[child.parent_node].slot] = Math::kZero;
  }
  candidates_.keep_heavier(label, weights);
  candidates_.find_threshold(Math::kZero);
  for (const int32_t slot : slots_at_least(candidates_.threshold(), weights)) {
    if (weights[slot] <= candidates_.threshold()) continue;
    candidates_.offer_lighter(weights[slot], {.parent = slot, .label = label});
  }
}

/// A class that scores less than this cannot lift even the heaviest prefix over the threshold.
template <class Math>
inline double BeamSearch::lowest_useful_score() const {
  const double needed = Math::log_from_below(Math::over(candidates_.threshold(), heaviest_));
  return shift_ + (needed - kFloorMargin * (1 + std::abs(needed)));
}

/// Lists the useful labels, other than the peak's, among the kItemsPerStep classes from `first_class` on, and
/// the prefixes that the likeliest of them lifts over the threshold.
template <class Math>
inline void BeamSearch::make_shortlist(int64_t first_class) {
  shortlist_.floor = lowest_useful_score<Math>();
  int32_t* const labels = listed_labels_.data();
  std::size_t count = 0;
  double likeliest = -kInfinity;
  for (const int32_t index :
       std::span(labels, frames_.list_at_least(row_, first_class, shortlist_.floor, labels))) {
    const auto label = static_cast<int32_t>(first_class + index);
    if (label == blank_ || label == peak_.label) continue;
    labels[count++] = label;
    // The likeliest goes first, since it raises the threshold the most.
    if (scores_[label] > likeliest) {
      likeliest = scores_[label];
      std::swap(labels[0], labels[count - 1]);
    }
  }
  shortlist_.labels = {labels, count};
  if (count == 0) return;
  // The total weight that a parent needs. Rounding is monotonic, so unlike the floor this needs no margin.
  const double needed = Math::over(candidates_.threshold(), probability<Math>(labels[0]).value);
  shortlist_.parent_slots = slots_at_least(needed, totals_.data());
}

/// Offers the extensions by the shortlist's next labels, about kOffersPerStep. Returns whether any are left.
template <class Math>
inline bool BeamSearch::offer_shortlist() {
  const Entry* const beam = beam_.data();
  const double* const totals = totals_.data();
  auto [labels, slots, floor] = shortlist_;
  const std::size_t count = std::min(labels.size(), kOffersPerStep / (slots.size() + 1) + 1);
  for (const int32_t label : labels.first(count)) {
    if (scores_[label] < floor) continue;
    const double emission = probability<Math>(label).value;
    double threshold = candidates_.threshold();
    for (const int32_t slot : slots) {
      if (Math::times(totals[slot], emission) <= threshold || has_child(slot, label)) continue;
      const double weight = Math::times(beam[slot].weight_before(label), emission);
      if (weight <= threshold) continue;
      candidates_.offer(weight, {.parent = slot, .label = label});
      threshold = candidates_.threshold();
    }
    floor = lowest_useful_score<Math>();
  }
  shortlist_.labels = labels.subspan(count);
  shortlist_.floor = floor;
  return count < labels.size();
}

/// Selects the next beam in `candidates_`, and leaves `beam_` as it is. Returns true if that is too much work
/// for one step; `propose_rest` then finishes it.
template <class Math>
bool BeamSearch::propose() {
  const std::span<const int32_t> children = continue_prefixes<Math>();
  add_paths_from_parents<Math>(children);
  offer_peak_extensions<Math>(children);
  make_shortlist<Math>(0);
  return (!shortlist_.labels.empty() && offer_shortlist<Math>()) || frames_.classes() > kItemsPerStep;
}

template <class Math>
Steps BeamSearch::propose_rest() {
  for (int64_t first_class = 0; first_class < frames_.classes(); first_class += kItemsPerStep) {
    if (first_class > 0) make_shortlist<Math>(first_class);
    do {
      co_yield kPause;
    } while (offer_shortlist<Math>());
  }
}

/// Writes the extensions that were selected into their slots of `next_beam_`, and makes that the beam.
template <class Math>
void BeamSearch::commit() {
  const double* const weights = candidates_.weights();
  const int32_t size = candidates_.size();
  if (size > std::ssize(beam_)) resize_slots(size);
  double heaviest = Math::kZero;
#pragma GCC unroll 8
  for (int32_t slot = 0; slot < size; ++slot) heaviest = heaviest > weights[slot] ? heaviest : weights[slot];
  heaviest_ = heaviest;
  lightest_ = candidates_.threshold();

  const Entry* const beam = beam_.data();
  Entry* const next = next_beam_.data();
  const FrameScores scores = scores_;
  const double shift = shift_;
  for (const int32_t slot : candidates_.changed()) {
    const auto [parent_slot, label] = candidates_.extension(slot);
    if (label == kNone) continue;
    const Entry& parent = beam[parent_slot];
    Entry& entry = next[slot];
    const int ending = parent.ending_before(label);
    prefixes_[entry.prefix.node].slot = kNone;
    entry.weight = {Math::kZero, weights[slot], weights[slot]};
    entry.path_score = {-kInfinity, parent.path_score[ending] + (scores[label] - shift)};
    entry.path = {0, paths_.add(parent.path[ending], label, frame_)};
    entry.prefix.last_label = label;
    entry.prefix.parent_node = parent.prefix.node;
    entry.prefix.node = prefixes_.enter(parent.prefix.node, label, slot);
  }
  beam_.swap(next_beam_);
}

/// Removes the prefixes whose log-weight is -inf, as a class of -inf can leave them.
void BeamSearch::drop_impossible() {
  for (auto slot = static_cast<int32_t>(beam_.size()) - 1; slot >= 0; --slot) {
    if (beam_[slot].weight[kEither] != -kInfinity) continue;
    prefixes_[beam_.back().prefix.node].slot = slot;
    prefixes_[beam_[slot].prefix.node].slot = kNone;
    beam_[slot] = beam_.back();
    beam_.pop_back();
  }
}

/// Sizes the arrays that go by slot. New entries hold node 0, which is no prefix.
void BeamSearch::resize_slots(int32_t size) {
  next_beam_.resize(size);
  totals_.resize(size);
  peak_extensions_.resize(size);
  buckets_.resize(std::bit_ceil(static_cast<std::size_t>(size)));
  next_in_bucket_.resize(size);
  child_slots_.resize(size);
  listed_slots_.resize(size);
}

template <class Function>
void BeamSearch::map_weights(const Function& function) {
  for (Entry& entry : beam_) {
    for (double& weight : entry.weight) weight = function(weight);
  }
  heaviest_ = function(heaviest_);
  lightest_ = function(lightest_);
}

void BeamSearch::use_logarithms() {
  if (std::exchange(linear_, false)) map_weights(to_log);
}

/// Turns logarithms into plain weights, the heaviest being 1. Does nothing if the beam spans too much, if a
/// blank weight would be tiny, or if subtracting a huge heaviest would round away a tiny label weight.
void BeamSearch::use_linear_if_safe() {
  const double unit = heaviest_;
  const auto is_tiny = [unit](double weight) { return weight - unit < kLogTiny && weight > -kInfinity; };
  const auto would_lose = [&](const Entry& entry) {
    return is_tiny(entry.weight[kBlank]) || (unit > kHugeScore && is_tiny(entry.weight[kLabel]));
  };
  if (heaviest_ - lightest_ > kWidestLinearBeam || std::ranges::any_of(beam_, would_lose)) return;
  offset_ += unit;
  map_weights([unit](double weight) { return label_weight_from_log(weight - unit); });
  for (Entry& entry : beam_) entry.weight[kBlank] = std::max(entry.weight[kBlank], 0.0);  // -inf becomes 0
  linear_ = true;
}

/// Divides plain weights by the heaviest.
void BeamSearch::rescale() {
  const double log_unit = std::log(heaviest_);
  offset_ += log_unit;
  map_weights([log_unit, factor = 1 / heaviest_](double weight) {
    return weight < 0 ? label_weight_from_log(weight - log_unit) : weight * factor;
  });
}

/// Puts the best hypotheses into `results`, in order. Breaking a tie can take as long as the hypotheses are,
/// so it sorts with a heap, which can pause after each.
Steps BeamSearch::rank(int64_t n_best, std::vector<Hypothesis>& results) const {
  if (!std::isfinite(offset_)) {
    results.emplace_back().score = offset_;
    co_return;
  }
  std::vector<double> scores(beam_.size());
  std::ranges::transform(beam_, scores.begin(), [this](const Entry& entry) {
    return offset_ + (linear_ ? std::log(entry.weight[kEither]) : entry.weight[kEither]);
  });
  n_best = std::min(n_best, std::ssize(scores));
  std::vector<double> ranked = scores;
  std::nth_element(ranked.begin(), ranked.begin() + (n_best - 1), ranked.end(), std::greater());

  const auto better = [](const Hypothesis& a, const Hypothesis& b) {
    return a.score != b.score ? a.score > b.score : a.tokens < b.tokens;
  };
  for (std::size_t slot = 0; slot < beam_.size(); ++slot) {
    if (scores[slot] < ranked[n_best - 1]) continue;
    results.emplace_back().score = scores[slot];
    co_yield paths_.trace_back(beam_[slot].path[beam_[slot].best_ending()], results.back());
    co_yield step_for(results.back());
    std::push_heap(results.begin(), results.end(), better);
    if (std::ssize(results) <= n_best) continue;
    std::pop_heap(results.begin(), results.end(), better);
    results.pop_back();
  }
  for (auto end = results.end(); end != results.begin(); --end) {
    std::pop_heap(results.begin(), end, better);
    co_yield step_for(end[-1]);
  }
}

}  // namespace sternway::search
