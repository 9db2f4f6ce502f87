// The loss and gradient of one sequence; loops/table.h defines the terms. A forward pass advances alpha tile
// by tile, and a backward pass turns beta into posteriors and those into the gradient. The sequence takes the
// first of three routes whose range holds it: ratios, exponents, or the exact lattice of exact.h.
//
// The lattice works on emissions exp(score - shift), with a shift for each frame, so
//     loss = sum over frames of log(sum over classes of exp(score - shift)) - log(total weight)
// For log-probabilities the first term is minus the sum of the shifts.
#include "cpu/ctc/sequence.h"

#include <numeric>
#include <optional>
#include <utility>

#include "cpu/ctc/exact.h"
#include "cpu/ctc/masks.h"
#include "cpu/ctc/whole_rows.h"

namespace sternway::cpu {
namespace {

template <class T>
bool is_minus_infinity(T score) {
  if constexpr (kIsHalf<T>) {
    return score.bits == (std::is_same_v<T, Float16> ? 0xFC00 : 0xFF80);
  } else {
    return score == -INFINITY;
  }
}

double log_of(TotalWeight total) {
  return std::log(total.mantissa) + static_cast<double>(total.exponent) * kLn2;
}

/// The logarithm of the product of `sums`, each below 2^100, with few calls of log. NaN if one is 0 or NaN.
template <class C>
double log_of_product(const C* sums, int64_t count) {
  double logarithm = 0;
  double product = 1;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    product *= (double{sums[i]} * sums[i + 1]) * (double{sums[i + 2]} * sums[i + 3]);
    if (product > 0x1p600) logarithm += std::log(std::exchange(product, 1));
  }
  for (; i < count; ++i) product *= sums[i];
  return product > 0 ? logarithm + std::log(product) : NAN;
}

template <class T>
class Solver {
  using C = Compute<T>;

 public:
  Solver(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch)
      : in_(sequence), options_(options), memory_(sequence, options, scratch) {}

  /// Returns the loss and writes the gradient, which is valid only if the loss is finite. The last row of a
  /// streamed gradient is written when the solver is destroyed.
  double solve() {
    if (!in_.target_fits()) return loss_without_path();
    if (in_.frames == 0) return 0;
    memory_.assign_slots(options_);
    if constexpr (std::is_same_v<C, float>) {
      start_route(true);
      if (forward_pass()) {
        const double log_total = log_of(route_->start_backward());
        if (std::isfinite(log_total) && backward_pass()) return log_normaliser() - log_total;
      }
    }

    start_route(false);
    forward_pass();
    if (has_nan(memory_.sums)) return NAN;
    const TotalWeight total = route_->start_backward();
    if (is_trustworthy(total, in_.frames, met_deep_score_)) {
      backward_pass();
      return log_normaliser() - log_of(total);
    }
    if (const std::optional<double> loss = solve_with_masks_moved()) return *loss;
    return has_unmasked_path() ? solve_exactly() : loss_without_path();
  }

 private:
  /// The loss when no path spells the target: infinity, or NaN if some row of scores is invalid.
  double loss_without_path() {
    for (int64_t frame = 0; frame < in_.frames; ++frame) {
      interrupts_.add(nanoseconds_for_rows(1, in_.classes));
      if (!loops_.is_valid_row(score_row(frame), in_.classes, options_.from_logits)) return NAN;
    }
    return INFINITY;
  }

  /// Starts afresh, on the ratio route or the exponent route.
  void start_route(bool by_ratios) {
    by_ratios_ = by_ratios;
    route_ = (by_ratios ? loops_.start_ratios : loops_.start_exponents)(memory_.lattice, memory_.end);
    if (memory_.all_classes) return;
    const RowLoops<T>& softmax = by_ratios ? loops_.rows_by_blank : loops_.rows_by_maximum;
    rows_.emplace(options_.from_logits ? softmax : loops_.log_prob_rows, memory_);
  }

  const T* score_row(int64_t frame) const { return in_.scores + frame * in_.score_stride; }

  Tile tile_at(int64_t segment_start, int64_t offset, bool saved) const {
    return {.first_frame = segment_start + offset,
            .frames = static_cast<int>(std::min(lanes_, in_.frames - segment_start - offset)),
            .offset = offset,
            .saved = saved};
  }

  /// Advances alpha over all frames, and for a gradient saves the last segment. Like every step below, it
  /// returns false only if the ratio route has to give up.
  bool forward_pass() {
    if (rows_ && !rows_->before_forward_pass()) return false;
    int64_t start = 0;
    for (; start + memory_.segment_frames < in_.frames; start += memory_.segment_frames)
      if (!forward_segment(start, false)) return false;
    return forward_segment(start, in_.grad != nullptr);
  }

  bool forward_segment(int64_t start, bool saved) {
    const int64_t frames = std::min(memory_.segment_frames, in_.frames - start);
    for (int64_t offset = 0; offset < frames; offset += lanes_) {
      const Tile tile = tile_at(start, offset, saved);
      interrupts_.add(tile_nanoseconds_);
      if (!emit(tile) || !route_->forward(tile)) return false;
    }
    return true;
  }

  /// Makes a tile's emissions, after any work on its whole rows that comes first.
  bool emit(const Tile& tile) {
    const int64_t frame = tile.first_frame;
    if (rows_ && !rows_->before_forward_tile(frame)) return false;
    // The prefetch distance; 0 for whole rows that this thread has just summed, which are in the cache.
    int64_t ahead =
        rows_ ? lanes_ * in_.score_stride : in_.ahead(lanes_, in_.score_stride, in_.to_next_scores);
    if (rows_ && rows_->are_summed_first() && !memory_.shares_rows) ahead = 0;
    const ScoreTile<T> scores{
        .rows = score_row(frame),
        .stride = in_.score_stride,
        .ahead = ahead,
        .class_of_slot = rows_ ? memory_.class_of_slot : nullptr,
        .exps = memory_.keeps_exps ? memory_.exps + frame * memory_.exps_stride : nullptr,
        .exps_stride = memory_.exps_stride,
        .mask_shift = mask_shift_ ? &*mask_shift_ : nullptr,
        .shifts = memory_.shifts + frame,
        .sums = memory_.sums + frame};
    if (route_->emit(tile, scores)) return true;
    // A score was out of range. The ratio route gives up. The exponent route has taken it for -inf and goes
    // on; `solve` sees from the total whether it mattered.
    met_deep_score_ = !by_ratios_;
    return !by_ratios_;
  }

  /// Writes the gradient, from the last tile to the first. Each segment but the last is recomputed first.
  bool backward_pass(ExactLattice<C>* exact = nullptr) {
    if (in_.grad == nullptr) return true;
    const int64_t length = memory_.segment_frames;
    for (int64_t start = (in_.frames - 1) / length * length; start >= 0; start -= length) {
      if (start + length < in_.frames) forward_segment(start, true);
      const int64_t frames = std::min(length, in_.frames - start);
      for (int64_t offset = (frames - 1) / lanes_ * lanes_; offset >= 0; offset -= lanes_) {
        if (!backward_tile(tile_at(start, offset, true), exact)) return false;
      }
    }
    return !rows_ || rows_->after_backward_pass();
  }

  /// Finds a tile's posteriors, by `exact` if that is given, and writes its gradient.
  bool backward_tile(const Tile& tile, ExactLattice<C>* exact) {
    const int64_t frame = tile.first_frame;
    C* const posteriors = memory_.posteriors_at(frame);
    interrupts_.add(tile_nanoseconds_);
    for (int lane = tile.frames - 1; exact != nullptr && lane >= 0; --lane)
      exact->write_posteriors(frame + lane, posteriors + lane, lanes_);
    if (exact == nullptr && !route_->backward(tile, posteriors)) return false;
    if (rows_) return rows_->after_backward_tile(frame);
    route_->write_gradient(tile, {.rows = in_.grad + frame * in_.grad_stride,
                                  .stride = in_.grad_stride,
                                  .ahead = in_.ahead(lanes_, -in_.grad_stride, in_.to_next_grad),
                                  .sums = options_.from_logits ? memory_.sums + frame : nullptr,
                                  .posteriors = posteriors,
                                  .grad_scale = static_cast<C>(in_.grad_scale)});
    return true;
  }

  bool has_nan(const C* by_frame) const {
    return std::any_of(by_frame, by_frame + in_.frames, [](C value) { return std::isnan(value); });
  }

  /// The first term of the loss, as at the top of this file. NaN if a row has NaN or +inf, or no softmax.
  double log_normaliser() const {
    const C* const shifts = memory_.shifts;
    if (!options_.from_logits)
      return rows_ && has_nan(memory_.row_sums) ? NAN : -std::accumulate(shifts, shifts + in_.frames, 0.0);
    if (!rows_) return log_of_product(memory_.sums, in_.frames);
    // On the exponent route, whole rows are shifted by their maximum, and emissions by that of the slots.
    double difference = 0;
    for (int64_t frame = 0; !by_ratios_ && frame < in_.frames; ++frame)
      difference += double{memory_.row_shifts[frame]} - shifts[frame];
    return difference + log_of_product(memory_.row_sums, in_.frames);
  }

  double value_of(const T& score) const {
    if constexpr (kIsHalf<T>) {
      return loops_.to_double(&score);
    } else {
      return score;
    }
  }

  const T* score_of(int64_t frame, std::size_t slot) const {
    return score_row(frame) + (memory_.all_classes ? slot : memory_.class_of_slot[slot]);
  }

  /// The exponent route once more, as masks.h describes. Empty if that cannot hold the sequence either.
  std::optional<double> solve_with_masks_moved() {
    MaskSurvey survey;
    for (int64_t frame = 0; frame < in_.frames; ++frame) {
      interrupts_.add(memory_.lattice.slots);
      for (int slot = 0; slot < memory_.lattice.slots; ++slot) survey.add(value_of(*score_of(frame, slot)));
      survey.end_frame();
    }
    const std::optional<MaskShift> shift = mask_shift_ = survey.shift();
    if (!shift) return {};
    start_route(false);
    forward_pass();
    const TotalWeight total = route_->start_backward();
    if (!clears_floors(total.exponent, in_.frames)) return {};
    backward_pass();
    const std::span<const C> shifts(memory_.shifts, static_cast<std::size_t>(in_.frames));
    return log_normaliser() - survey.restored(*shift, log_of(total), shifts);
  }

  /// Whether some path spells the target without a score of -inf.
  bool has_unmasked_path() const {
    return has_path(memory_.lattice, [&](int64_t frame, std::span<char> masked) {
      for (std::size_t slot = 0; slot < masked.size(); ++slot)
        masked[slot] = is_minus_infinity(*score_of(frame, slot));
    });
  }

  /// Takes the total and the posteriors from the exact lattice. The exponent route still gives the softmax.
  double solve_exactly() {
    ExactLattice<C> exact(memory_.lattice, [this](int64_t frame, std::span<double> scores) {
      for (std::size_t slot = 0; slot < scores.size(); ++slot)
        scores[slot] = value_of(*score_of(frame, slot));
    });
    backward_pass(&exact);
    const double normaliser = log_normaliser();
    // Log-probabilities need no shifts, and huge ones would cancel only if they were taken out exactly.
    if (!options_.from_logits) return std::isnan(normaliser) ? NAN : -exact.log_total({});
    return normaliser - exact.log_total({memory_.shifts, static_cast<std::size_t>(in_.frames)});
  }

  const CtcLoops<T>& loops_ = loops<CtcLoopSet>();
  const int64_t lanes_ = loops_.lanes;
  const CtcSequence<T>& in_;
  const CtcOptions& options_;
  const int64_t tile_nanoseconds_ = lanes_ * (in_.classes / 2 + 2 * in_.label_count + 30);
  CtcWorkspace<T> memory_;
  Route<T>* route_ = nullptr;
  bool by_ratios_ = false;
  /// The exponent route has taken a finite score below `kDeepestScore` for -inf.
  bool met_deep_score_ = false;
  std::optional<MaskShift> mask_shift_;
  /// Empty if every class has a slot.
  std::optional<WholeRows<T>> rows_;
  InterruptMeter interrupts_;
};

}  // namespace

template <class T>
Route<T>::Route() = default;

template <class T>
int64_t CtcSequence<T>::scratch_bytes(const CtcOptions& options) const {
  const CtcWorkspace<T> memory(*this, options, nullptr);
  return static_cast<int64_t>(memory.end) + memory.table.route_bytes(memory.lattice);
}

template <class T>
double CtcSequence<T>::solve(const CtcOptions& options, std::byte* scratch) const {
  const double loss = settled_loss<Compute<T>>(options, Solver<T>(*this, options, scratch).solve());
  // An infinite loss has a gradient of 0. All bits set is NaN in every floating type.
  if (grad != nullptr && !std::isfinite(loss)) fill_gradient(0, frames, std::isnan(loss) ? 0xFF : 0);
  return loss;
}

template class Route<Float16>;
template class Route<BFloat16>;
template class Route<float>;
template class Route<double>;
template struct CtcSequence<Float16>;
template struct CtcSequence<BFloat16>;
template struct CtcSequence<float>;
template struct CtcSequence<double>;

}  // namespace sternway::cpu
