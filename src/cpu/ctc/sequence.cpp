// Takes one sequence through the loops of loops/table.h, tile by tile.
#include "cpu/ctc/sequence.h"

#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "cpu/ctc/exact.h"
#include "cpu/ctc/loops/table.h"
#include "cpu/ctc/routes.h"
#include "cpu/ctc/whole_rows.h"
#include "cpu/simd/instruction_set.h"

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

template <class T>
CtcWorkspace<Compute<T>> workspace_of(const CtcSequence<T>& sequence, const CtcOptions& options,
                                      std::byte* block) {
  const CtcLoops<T>& table = loops<CtcLoopSet>();
  // A target that cannot fit needs no lattice, and a sequence without frames no row.
  const int64_t labels = sequence.label_count <= sequence.frames ? sequence.label_count : 0;
  return {block,
          table.lanes,
          sequence.frames,
          labels,
          sequence.frames > 0 ? sequence.classes : 1,
          sequence.grad != nullptr,
          options.from_logits,
          sequence.streams,
          sequence.team != nullptr};
}

template <class T>
class Solver {
 public:
  Solver(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch)
      : in_(sequence), options_(options), memory_(workspace_of(sequence, options, scratch)) {}

  double solve() {
    const double loss = settled_loss<C>(options_, find_loss());
    rows_.reset();
    if (in_.grad != nullptr && !std::isfinite(loss)) {
      // All bits set is NaN in every floating type.
      for (int64_t frame = 0; frame < in_.frames; ++frame) {
        interrupts_.add(nanoseconds_for_rows(1, in_.classes));
        std::memset(static_cast<void*>(grad_row(frame)), std::isnan(loss) ? 0xFF : 0,
                    static_cast<std::size_t>(in_.classes) * sizeof(T));
      }
    }
    return loss;
  }

 private:
  using C = Compute<T>;

  double find_loss() {
    if (!target_fits()) return impossible();
    if (in_.frames == 0) return 0;
    assign_slots();
    if constexpr (std::is_same_v<C, float>) {
      RatioRoute<T> route(loops_, memory_, in_.label_count);
      start_rows(loops_.rows_by_blank);
      if (run_forward(route)) {
        const auto log_total = turn(route);
        if (log_total && run_backward(route)) return log_normaliser(true) - *log_total;
      }
    }

    ExponentRoute<T> route(loops_, memory_);
    start_rows(loops_.rows_by_maximum);
    run_forward(route);
    if (has_nan(memory_.sums)) return NAN;
    const std::optional<double> log_total = turn(route);
    if (!log_total && !has_unmasked_path()) return impossible();
    if (!log_total) start_exact_route();
    run_backward(route);
    const double normaliser = log_normaliser(false);
    if (log_total) return normaliser - *log_total;
    // Log-probabilities need no shifts, and huge ones would cancel only if they were taken out exactly.
    if (!options_.from_logits) return std::isnan(normaliser) ? NAN : -exact_->log_total({});
    return normaliser - exact_->log_total({memory_.shifts, static_cast<std::size_t>(in_.frames)});
  }

  void start_rows(const RowLoops<T>& softmax) {
    if (!memory_.all_classes)
      rows_.emplace(loops_, options_.from_logits ? softmax : loops_.plain_rows, in_, memory_, slots_, blank_);
  }

  bool has_nan(const C* by_frame) const {
    return std::any_of(by_frame, by_frame + in_.frames, [](C value) { return std::isnan(value); });
  }

  /// The sum over frames of what turns a shifted score into a log-probability. NaN if a frame has no softmax.
  double log_normaliser(bool shifts_by_blank) const {
    const C* const shifts = memory_.shifts;
    if (!options_.from_logits)
      return rows_ && has_nan(memory_.row_sums) ? NAN : -std::accumulate(shifts, shifts + in_.frames, 0.0);
    if (!rows_) return log_of_product(memory_.sums, in_.frames);
    double offset = 0;
    for (int64_t frame = 0; !shifts_by_blank && frame < in_.frames; ++frame)
      offset += double{memory_.row_shifts[frame]} - shifts[frame];
    return offset + log_of_product(memory_.row_sums, in_.frames);
  }

  bool target_fits() const {
    int64_t needed = in_.label_count;
    for (int64_t u = 1; u < in_.label_count; ++u) needed += in_.labels[u] == in_.labels[u - 1] ? 1 : 0;
    return needed <= in_.frames;
  }

  /// The loss of a sequence with no path, which must not hide a NaN.
  double impossible() {
    for (int64_t frame = 0; frame < in_.frames; ++frame) {
      interrupts_.add(nanoseconds_for_rows(1, in_.classes));
      if (!loops_.is_sound(score_row(frame), in_.classes, options_.from_logits)) return NAN;
    }
    return INFINITY;
  }

  void assign_slots() {
    std::int32_t* const slots = memory_.slot_of_position;
    const int64_t count = in_.label_count;
    // Another thread could have changed a label since it was checked; it must still not index out of bounds.
    for (int64_t u = 0; u < count; ++u)
      slots[u] = static_cast<std::int32_t>(std::clamp<int64_t>(in_.labels[u], 0, in_.classes - 1));
    slots[count] = static_cast<std::int32_t>(blank_);
    slots_ = memory_.all_classes ? static_cast<int>(in_.classes) : number_own_classes(slots, count + 1);
    // Positions past the last label never finish, so their emission does not matter.
    blank_slot_ = slots[count];
    std::fill(slots + count, slots + memory_.positions, blank_slot_);
  }

  /// Replaces each class by its slot, and returns how many there are.
  int number_own_classes(std::int32_t* classes, int64_t count) const {
    std::int32_t* const slot_of = memory_.slot_of_class;
    for (int64_t u = 0; u < count; ++u) slot_of[classes[u]] = -1;
    int slots = 0;
    for (int64_t u = 0; u < count; ++u) {
      std::int32_t& slot = slot_of[classes[u]];
      if (slot < 0) memory_.class_of_slot[slot = slots++] = classes[u];
      classes[u] = slot;
    }
    return slots;
  }

  const T* score_row(int64_t frame) const { return in_.scores + frame * in_.score_stride; }
  T* grad_row(int64_t frame) const { return in_.grad + frame * in_.grad_stride; }
  int frames_from(int64_t frame) const { return static_cast<int>(std::min(lanes_, in_.frames - frame)); }

  C* checkpoint_at(int64_t frame) const {
    return memory_.checkpoints + frame / memory_.segment_frames * memory_.states_size;
  }

  /// A tile of no frames with every block of positions.
  template <class Route>
  LatticeTile<C> all_blocks(const Route& route, C* states) const {
    return {memory_.emissions,
            blank_slot_,
            memory_.slot_of_position,
            memory_.skips,
            states,
            0,
            0,
            (in_.label_count >> block_bits(route)) + 1,
            nullptr,
            memory_.work};
  }

  template <class Route>
  static int block_bits(const Route& route) {
    return __builtin_ctz(static_cast<unsigned>(route.block_positions()));
  }

  /// At frame t only positions from L - T + t to t lie on a path. A tile also takes those of the frames
  /// beside it. `step` counts frames from the start of the segment that is kept.
  template <class Route>
  LatticeTile<C> tile_at(const Route& route, int64_t frame, int64_t step, C* states) const {
    LatticeTile<C> tile = all_blocks(route, states);
    tile.emissions += Route::kVectorsPerSlot * slots_ * step;
    tile.frames = frames_from(frame);
    tile.first = std::max<int64_t>(in_.label_count - in_.frames + frame - 1, 0) >> block_bits(route);
    tile.last = (std::min(in_.label_count, frame + tile.frames) >> block_bits(route)) + 1;
    return tile;
  }

  template <class Route>
  bool emit(Route& route, const LatticeTile<C>& tile, int64_t frame) {
    if (rows_ && !rows_->on_way_forward(frame)) return false;
    if (Route::kShiftsByBlank && memory_.keeps_rows) {
      loops_.emit_kept_ratios(rows_->tile_at(frame), tile.emissions);
      return true;
    }
    const int64_t ahead = !rows_ ? tiles_ahead(in_.frames, lanes_, in_.score_stride, in_.to_next_scores)
                          : rows_->go_first() && !memory_.shares_rows ? 0
                                                                      : lanes_ * in_.score_stride;
    return route.emit({score_row(frame), in_.score_stride, ahead, tile.frames,
                       rows_ ? memory_.class_of_slot : nullptr, slots_},
                      tile, frame);
  }

  /// With `keep`, leaves what the backward pass needs of this segment.
  template <class Route>
  bool forward_segment(Route& route, int64_t first, bool keep) {
    kept_end_ = memory_.kept;
    for (int64_t step = 0; step < memory_.segment_frames && first + step < in_.frames; step += lanes_) {
      const int64_t frame = first + step;
      LatticeTile<C> tile = tile_at(route, frame, keep ? step : 0, memory_.forward_states);
      if (keep) tile.kept = std::exchange(kept_end_, kept_end_ + route.kept_size(tile));
      interrupts_.add(tile_nanoseconds_);
      if (!emit(route, tile, frame) || !route.forward(tile, step)) return false;
    }
    return true;
  }

  template <class Route>
  bool run_forward(Route& route) {
    if (rows_ && !rows_->before_lattice()) return false;
    route.start(all_blocks(route, memory_.forward_states));
    for (int64_t first = 0; first < in_.frames; first += memory_.segment_frames) {
      const bool is_last = first + memory_.segment_frames >= in_.frames;
      if (in_.grad != nullptr && !is_last)
        std::copy_n(memory_.forward_states, memory_.states_size, checkpoint_at(first));
      if (!forward_segment(route, first, in_.grad != nullptr && is_last)) return false;
    }
    return true;
  }

  template <class Route>
  std::optional<double> turn(Route& route) const {
    return route.turn(all_blocks(route, memory_.backward_states), in_.frames, in_.label_count);
  }

  template <class Route>
  bool run_backward(Route& route) {
    if (in_.grad == nullptr) return true;
    const int64_t length = memory_.segment_frames;
    for (int64_t first = (in_.frames - 1) / length * length; first >= 0; first -= length) {
      if (first + length < in_.frames) {
        std::copy_n(checkpoint_at(first), memory_.states_size, memory_.forward_states);
        forward_segment(route, first, true);
      }
      for (int64_t step = round_up(std::min(length, in_.frames - first), lanes_) - lanes_; step >= 0;
           step -= lanes_) {
        if (!backward_tile(route, first + step, step)) return false;
      }
    }
    return !rows_ || rows_->after_lattice();
  }

  template <class Route>
  bool backward_tile(Route& route, int64_t frame, int64_t step) {
    LatticeTile<C> tile = tile_at(route, frame, step, memory_.backward_states);
    tile.kept = kept_end_ -= route.kept_size(tile);
    interrupts_.add(tile_nanoseconds_);
    if (exact_) {
      find_exact_posteriors(*exact_, frame);
    } else if (!route.backward(tile, slots_, frame, step)) {
      return false;
    }
    if (rows_) return rows_->on_way_back(frame);
    route.tile_writer()(tile.emissions, options_.from_logits ? memory_.sums + frame : nullptr,
                        memory_.posteriors, static_cast<C>(in_.scale), grad_row(frame), in_.grad_stride,
                        tiles_ahead(in_.frames, lanes_, -in_.grad_stride, in_.to_next_grad), tile.frames,
                        slots_);
    return true;
  }

  SlotTarget slot_target() const {
    return {{memory_.slot_of_position, static_cast<std::size_t>(in_.label_count)}, blank_slot_, slots_};
  }

  const T* score_of(int64_t frame, std::size_t slot) const {
    return score_row(frame) + (memory_.all_classes ? slot : memory_.class_of_slot[slot]);
  }

  bool has_unmasked_path() const {
    return has_path(slot_target(), in_.frames, [&](int64_t frame, std::span<char> masked) {
      for (std::size_t slot = 0; slot < masked.size(); ++slot)
        masked[slot] = is_minus_infinity(*score_of(frame, slot));
    });
  }

  void start_exact_route() {
    exact_.emplace(slot_target(), in_.frames, [this](int64_t frame, std::span<double> scores) {
      for (std::size_t slot = 0; slot < scores.size(); ++slot)
        scores[slot] = loops_.value_of(score_of(frame, slot));
    });
  }

  void find_exact_posteriors(ExactLattice<C>& exact, int64_t first) const {
    for (int lane = frames_from(first) - 1; lane >= 0; --lane) {
      C* posterior = memory_.posteriors_at(first, slots_) + lane;
      for (const double value : exact.posteriors(first + lane))
        *std::exchange(posterior, posterior + lanes_) = static_cast<C>(value);
    }
  }

  const CtcLoops<T>& loops_ = loops<CtcLoopSet>();
  const int64_t lanes_ = loops_.lanes;
  const CtcSequence<T>& in_;
  const CtcOptions& options_;
  const int64_t blank_ = blank_index(options_, in_.classes);
  const int64_t tile_nanoseconds_ =
      lanes_ * (nanoseconds_for_rows(1, in_.classes) + 2 * in_.label_count + 30);
  CtcWorkspace<C> memory_;
  int slots_ = 0;
  int blank_slot_ = 0;
  C* kept_end_ = nullptr;
  /// Unless every class has a slot.
  std::optional<WholeRows<T>> rows_;
  std::optional<ExactLattice<C>> exact_;
  InterruptMeter interrupts_;
};

}  // namespace

template <class T>
int64_t ctc_scratch_bytes(const CtcSequence<T>& sequence, const CtcOptions& options) {
  return workspace_of(sequence, options, nullptr).bytes;
}

template <class T>
double solve_ctc(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch) {
  return Solver<T>(sequence, options, scratch).solve();
}

template int64_t ctc_scratch_bytes(const CtcSequence<Float16>&, const CtcOptions&);
template int64_t ctc_scratch_bytes(const CtcSequence<BFloat16>&, const CtcOptions&);
template int64_t ctc_scratch_bytes(const CtcSequence<float>&, const CtcOptions&);
template int64_t ctc_scratch_bytes(const CtcSequence<double>&, const CtcOptions&);
template double solve_ctc(const CtcSequence<Float16>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<BFloat16>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<float>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<double>&, const CtcOptions&, std::byte*);

}  // namespace sternway::cpu
