// Takes one sequence through the loops of loops/ctc.h, tile by tile.
#include "cpu/ctc_sequence.h"

#include <cstring>
#include <optional>
#include <utility>

#include "cpu/ctc_exact.h"
#include "cpu/ctc_workspace.h"
#include "cpu/instruction_set.h"
#include "cpu/loops/ctc.h"

namespace sternway::cpu {
namespace {

template <class T>
CtcWorkspace<Compute<T>> workspace_of(const CtcSequence<T>& sequence, std::byte* block) {
  const CtcLoops<T>& table = loops<CtcLoopSet>();
  // A target that cannot fit needs no lattice.
  const int64_t labels = sequence.label_count <= sequence.frames ? sequence.label_count : 0;
  return {block, table.lanes, sequence.frames, labels, sequence.classes, sequence.grad != nullptr};
}

/// The sum over frames of what turns a shifted score into a log-probability, with few calls of log.
class Normaliser {
 public:
  explicit Normaliser(bool from_logits) : from_logits_(from_logits) {}

  void add(RowNorm norm, double shift) {
    if (!from_logits_) {
      offset_ -= std::isnan(norm.sum) ? NAN : shift;
      return;
    }
    offset_ += norm.max - shift;
    product_ *= norm.sum;
    if (product_ > 1e280) offset_ += std::log(std::exchange(product_, 1));
  }

  /// NaN if a frame had no softmax.
  double value() const { return product_ > 0 ? offset_ + std::log(product_) : NAN; }

 private:
  bool from_logits_;
  double offset_ = 0;
  double product_ = 1;
};

template <class T>
class Solver {
 public:
  Solver(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch)
      : in_(sequence),
        options_(options),
        memory_(workspace_of(sequence, scratch)),
        normaliser_(options.from_logits) {}

  double solve() {
    const double loss = settled_loss<C>(options_, find_loss());
    if (in_.grad != nullptr && !std::isfinite(loss)) {
      // All bits set is NaN in every floating type.
      for (int64_t frame = 0; frame < in_.frames; ++frame) {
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
    run_forward();
    if (std::any_of(memory_.sums, memory_.sums + in_.frames, [](C sum) { return std::isnan(sum); }))
      return NAN;

    double log_total = std::log(total_.mantissa) + static_cast<double>(total_.exponent) * kLn2;
    const auto raised_floor =
        static_cast<int64_t>(met_deep_score_ ? kDeepestScore * kLog2E - kEmissionFloor : 0);
    if (!clears_floors(total_.exponent - raised_floor, in_.frames)) {
      start_exact_route();
      if (exact_->total().is_zero()) return impossible();
      log_total = exact_->total().exact_value();
    }
    if (in_.grad != nullptr) run_backward();
    for (int64_t frame = 0; frame < in_.frames; ++frame) {
      const C shift = memory_.shifts[frame];
      if (memory_.all_classes) {
        normaliser_.add({shift, memory_.sums[frame]}, shift);
      } else if (in_.grad == nullptr) {
        normaliser_.add(norm_of(frame), shift);
      }
    }
    return normaliser_.value() - log_total;
  }

  bool target_fits() const {
    int64_t needed = in_.label_count;
    for (int64_t u = 1; u < in_.label_count; ++u) needed += in_.labels[u] == in_.labels[u - 1] ? 1 : 0;
    return needed <= in_.frames;
  }

  /// The loss of a sequence with no path, which must not hide a NaN.
  double impossible() const {
    for (int64_t frame = 0; frame < in_.frames; ++frame) {
      if (!(norm_of(frame).sum > 0)) return NAN;
    }
    return INFINITY;
  }

  void assign_slots() {
    const auto blank = static_cast<std::int32_t>(blank_index(options_, in_.classes));
    std::int32_t* const classes = memory_.class_of_slot;
    const int64_t count = in_.label_count;
    // Another thread could have changed a label since it was checked; it must still not index out of bounds.
    for (int64_t u = 0; u < count; ++u)
      classes[u] = static_cast<std::int32_t>(std::clamp<int64_t>(in_.labels[u], 0, in_.classes - 1));
    classes[count] = blank;
    std::int32_t* const slots = memory_.slot_of_position;
    std::copy_n(classes, count + 1, slots);
    slots_ = static_cast<int>(in_.classes);
    if (!memory_.all_classes) {
      std::sort(classes, classes + count + 1);
      slots_ = static_cast<int>(std::unique(classes, classes + count + 1) - classes);
      for (int64_t u = 0; u <= count; ++u) {
        slots[u] = static_cast<std::int32_t>(std::lower_bound(classes, classes + slots_, slots[u]) - classes);
      }
    }
    // Positions past the last label never finish, so their emission does not matter.
    blank_slot_ = slots[count];
    const int64_t positions = memory_.vectors * lanes_;
    std::fill(slots + count, slots + positions, blank_slot_);
    for (int64_t u = 0; u < positions; ++u)
      std::memset(memory_.skips + u, u > 0 && slots[u] != slots[u - 1] ? 0xFF : 0, sizeof(C));
  }

  const T* score_row(int64_t frame) const { return in_.scores + frame * in_.score_stride; }
  T* grad_row(int64_t frame) const { return in_.grad + frame * in_.grad_stride; }
  int frames_from(int64_t frame) const { return static_cast<int>(std::min(lanes_, in_.frames - frame)); }

  /// `step` counts frames from the start of their segment.
  C* emissions_at(int64_t step) const {
    return memory_.emissions + (in_.grad != nullptr ? 2 * slots_ * step : 0);
  }
  C* anchor_at(int64_t step) const { return memory_.anchors + step / kFramesPerAnchor * memory_.states_size; }
  C* checkpoint_at(int64_t frame) const {
    return memory_.checkpoints + frame / memory_.segment_frames * memory_.states_size;
  }

  /// At frame t only positions from L - T + t to t lie on a path. A tile also takes those of the frames
  /// beside it.
  LatticeTile<C> tile_at(int64_t frame, int64_t step, C* states) const {
    const int frames = frames_from(frame);
    const int64_t lowest = std::max<int64_t>(in_.label_count - in_.frames + frame - 1, 0);
    const int64_t highest = std::min(in_.label_count, frame + frames);
    return {emissions_at(step),
            blank_slot_,
            memory_.slot_of_position,
            memory_.skips,
            states,
            frames,
            lowest >> lane_bits_,
            (highest >> lane_bits_) + 1,
            nullptr,
            memory_.work};
  }

  int64_t kept_size(const LatticeTile<C>& tile) const {
    return 2 * lanes_ * tile.frames * (tile.last - tile.first);
  }

  /// With `keep`, leaves what the backward pass needs of this segment.
  void forward_segment(int64_t first, bool keep) {
    kept_end_ = memory_.kept;
    for (int64_t step = 0; step < memory_.segment_frames && first + step < in_.frames; step += lanes_) {
      const int64_t frame = first + step;
      const ScoreTile<T> scores{score_row(frame),
                                in_.score_stride,
                                frames_from(frame),
                                in_.classes,
                                memory_.all_classes ? nullptr : memory_.class_of_slot,
                                slots_};
      const int64_t place = keep ? step : 0;
      met_deep_score_ |=
          loops_.emit(scores, emissions_at(place), memory_.shifts + frame, memory_.sums + frame);
      LatticeTile<C> tile = tile_at(frame, place, memory_.forward_states);
      if (keep) {
        if (step % kFramesPerAnchor == 0) std::copy_n(tile.states, memory_.states_size, anchor_at(step));
        tile.kept = std::exchange(kept_end_, kept_end_ + kept_size(tile));
      }
      loops_.forward(tile);
    }
  }

  void run_forward() {
    loops_.start(memory_.forward_states, memory_.vectors, 0);
    for (int64_t first = 0; first < in_.frames; first += memory_.segment_frames) {
      const bool is_last = first + memory_.segment_frames >= in_.frames;
      if (in_.grad != nullptr && !is_last)
        std::copy_n(memory_.forward_states, memory_.states_size, checkpoint_at(first));
      forward_segment(first, in_.grad != nullptr && is_last);
    }
    loops_.start(memory_.backward_states, memory_.vectors, in_.label_count);
    total_ = loops_.total(tile_at(in_.frames, 0, memory_.backward_states), memory_.forward_states);
  }

  void run_backward() {
    const int64_t length = memory_.segment_frames;
    for (int64_t first = (in_.frames - 1) / length * length; first >= 0; first -= length) {
      if (first + length < in_.frames) {
        std::copy_n(checkpoint_at(first), memory_.states_size, memory_.forward_states);
        forward_segment(first, true);
      }
      for (int64_t step = round_up(std::min(length, in_.frames - first), lanes_) - lanes_; step >= 0;
           step -= lanes_) {
        exact_ ? find_exact_posteriors(first + step) : find_posteriors(first + step, step);
        write_gradient(first + step, step);
      }
    }
    if (late_.grad != nullptr) loops_.write_late(late_, memory_.row, in_.classes);
  }

  void find_posteriors(int64_t frame, int64_t step) {
    LatticeTile<C> tile = tile_at(frame, step, memory_.backward_states);
    tile.kept = kept_end_ -= kept_size(tile);
    loops_.backward(tile, total_, memory_.posteriors, slots_);
    if (frame > 0 && step % kFramesPerAnchor == 0) total_ = loops_.total(tile, anchor_at(step));
  }

  void write_gradient(int64_t first, int64_t step) {
    const auto scale = static_cast<C>(in_.scale);
    if (memory_.all_classes) {
      return loops_.write_tile(emissions_at(step), options_.from_logits ? memory_.sums + first : nullptr,
                               memory_.posteriors, scale, grad_row(first), in_.grad_stride,
                               frames_from(first), slots_);
    }
    for (int64_t frame = first + frames_from(first) - 1; frame >= first; --frame) {
      normaliser_.add(
          row_loop()({score_row(frame), score_row(std::max<int64_t>(frame - 1, 0)), in_.classes,
                      grad_row(frame), scale, memory_.class_of_slot, slots_,
                      memory_.posteriors + (frame - first), memory_.row, in_.streams ? &late_ : nullptr}),
          memory_.shifts[frame]);
    }
  }

  auto row_loop() const { return options_.from_logits ? loops_.softmax_row : loops_.plain_row; }

  RowNorm norm_of(int64_t frame) const {
    return row_loop()({score_row(frame), score_row(std::min(frame + 1, in_.frames - 1)), in_.classes});
  }

  void start_exact_route() {
    const auto emit = [this](int64_t frame, std::span<SplitLog> emissions) {
      const SplitLog shift = SplitLog::of(memory_.shifts[frame]);
      for (std::size_t slot = 0; slot < emissions.size(); ++slot) {
        const T* const score = score_row(frame) + (memory_.all_classes ? slot : memory_.class_of_slot[slot]);
        emissions[slot] = SplitLog::of(loops_.value_of(score)) / shift;
      }
    };
    exact_.emplace(std::span(memory_.slot_of_position, static_cast<std::size_t>(in_.label_count)), slots_,
                   blank_slot_, in_.frames, emit);
  }

  void find_exact_posteriors(int64_t first) {
    for (int lane = frames_from(first) - 1; lane >= 0; --lane) {
      C* posterior = memory_.posteriors + lane;
      for (const double value : exact_->posteriors(first + lane))
        *std::exchange(posterior, posterior + lanes_) = static_cast<C>(value);
    }
  }

  const CtcLoops<T>& loops_ = loops<CtcLoopSet>();
  const int64_t lanes_ = loops_.lanes;
  const int lane_bits_ = __builtin_ctz(static_cast<unsigned>(loops_.lanes));
  const CtcSequence<T>& in_;
  const CtcOptions& options_;
  CtcWorkspace<C> memory_;
  Normaliser normaliser_;
  int slots_ = 0;
  int blank_slot_ = 0;
  bool met_deep_score_ = false;
  C* kept_end_ = nullptr;
  TotalWeight total_{};
  LateRow<T> late_;
  std::optional<ExactLattice> exact_;
};

}  // namespace

template <class T>
int64_t ctc_scratch_bytes(const CtcSequence<T>& sequence) {
  return workspace_of(sequence, nullptr).bytes;
}

template <class T>
double solve_ctc(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch) {
  return Solver<T>(sequence, options, scratch).solve();
}

template int64_t ctc_scratch_bytes(const CtcSequence<Float16>&);
template int64_t ctc_scratch_bytes(const CtcSequence<BFloat16>&);
template int64_t ctc_scratch_bytes(const CtcSequence<float>&);
template int64_t ctc_scratch_bytes(const CtcSequence<double>&);
template double solve_ctc(const CtcSequence<Float16>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<BFloat16>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<float>&, const CtcOptions&, std::byte*);
template double solve_ctc(const CtcSequence<double>&, const CtcOptions&, std::byte*);

}  // namespace sternway::cpu
