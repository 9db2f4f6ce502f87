// Takes one sequence through the loops of loops/ctc.h, tile by tile.
#include "cpu/ctc_sequence.h"

#include <cstring>
#include <optional>
#include <utility>

#include "cpu/ctc_exact.h"
#include "cpu/ctc_routes.h"
#include "cpu/instruction_set.h"
#include "cpu/loops/ctc.h"

namespace sternway::cpu {
namespace {

template <class T>
CtcWorkspace<Compute<T>> workspace_of(const CtcSequence<T>& sequence, const CtcOptions& options,
                                      std::byte* block) {
  const CtcLoops<T>& table = loops<CtcLoopSet>();
  // A target that cannot fit needs no lattice.
  const int64_t labels = sequence.label_count <= sequence.frames ? sequence.label_count : 0;
  return {block,
          table.lanes,
          sequence.frames,
          labels,
          sequence.classes,
          sequence.grad != nullptr,
          options.from_logits && sequence.streams};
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
    multiply(norm.sum);
  }

  /// For frames whose shift is the one that their sum is relative to.
  template <class C>
  void add(const C* shifts, const C* sums, int64_t frames) {
    int64_t frame = 0;
    for (; from_logits_ && frame + 4 <= frames; frame += 4)
      multiply((double{sums[frame]} * sums[frame + 1]) * (double{sums[frame + 2]} * sums[frame + 3]));
    for (; frame < frames; ++frame) add({shifts[frame], sums[frame]}, shifts[frame]);
  }

  /// NaN if a frame had no softmax.
  double value() const { return product_ > 0 ? offset_ + std::log(product_) : NAN; }

 private:
  /// `factor` is below 2^400.
  void multiply(double factor) {
    product_ *= factor;
    if (product_ > 0x1p600) offset_ += std::log(std::exchange(product_, 1));
  }

  bool from_logits_;
  double offset_ = 0;
  double product_ = 1;
};

template <class T>
class Solver {
 public:
  Solver(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch)
      : in_(sequence), options_(options), memory_(workspace_of(sequence, options, scratch)) {}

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
    if constexpr (std::is_same_v<C, float>) {
      RatioRoute<T> route(loops_, memory_, in_.label_count);
      if (run_forward(route)) {
        const auto log_total = turn(route);
        if (log_total && run_backward(route)) return log_normaliser() - *log_total;
      }
    }

    ExponentRoute<T> route(loops_, memory_);
    run_forward(route);
    if (std::any_of(memory_.sums, memory_.sums + in_.frames, [](C sum) { return std::isnan(sum); }))
      return NAN;
    std::optional<double> log_total = turn(route);
    if (!log_total) {
      const SplitLog total = start_exact_route();
      if (total.is_zero()) return impossible();
      log_total = total.exact_value();
    }
    run_backward(route);
    return log_normaliser() - *log_total;
  }

  double log_normaliser() const {
    Normaliser normaliser(options_.from_logits);
    if (memory_.all_classes) {
      normaliser.add(memory_.shifts, memory_.sums, in_.frames);
    } else {
      for (int64_t frame = 0; frame < in_.frames; ++frame)
        normaliser.add(memory_.norms[frame], memory_.shifts[frame]);
    }
    return normaliser.value();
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
    std::fill(slots + count, slots + memory_.positions, blank_slot_);
  }

  const T* score_row(int64_t frame) const { return in_.scores + frame * in_.score_stride; }
  T* grad_row(int64_t frame) const { return in_.grad + frame * in_.grad_stride; }
  int frames_from(int64_t frame) const { return static_cast<int>(std::min(lanes_, in_.frames - frame)); }

  /// What a tile prefetches: two tiles on, unless that would miss much of a short sequence.
  int64_t ahead(int64_t frame_stride, int64_t to_next_sequence) const {
    return in_.frames <= 8 * lanes_ ? to_next_sequence : 2 * lanes_ * frame_stride;
  }

  C* kept_row(int64_t frame) const {
    return memory_.rows + (memory_.keeps_rows ? frame * memory_.row_size : 0);
  }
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

  /// Reads whole rows on the way forward, unless that is left to the gradient.
  void measure_rows(int64_t end) {
    if (memory_.all_classes || (in_.grad != nullptr && !memory_.keeps_rows)) return;
    for (; measured_rows_ < end; ++measured_rows_)
      memory_.norms[measured_rows_] =
          norm_of(measured_rows_, memory_.keeps_rows ? kept_row(measured_rows_) : nullptr);
  }

  /// With `keep`, leaves what the backward pass needs of this segment.
  template <class Route>
  bool forward_segment(Route& route, int64_t first, bool keep) {
    kept_end_ = memory_.kept;
    for (int64_t step = 0; step < memory_.segment_frames && first + step < in_.frames; step += lanes_) {
      const int64_t frame = first + step;
      LatticeTile<C> tile = tile_at(route, frame, keep ? step : 0, memory_.forward_states);
      if (keep) tile.kept = std::exchange(kept_end_, kept_end_ + route.kept_size(tile));
      measure_rows(frame + tile.frames);
      const ScoreTile<T> scores{score_row(frame),
                                in_.score_stride,
                                ahead(in_.score_stride, in_.to_next_scores),
                                tile.frames,
                                in_.classes,
                                memory_.all_classes ? nullptr : memory_.class_of_slot,
                                slots_};
      if (!route.forward(scores, tile, frame, step)) return false;
    }
    return true;
  }

  template <class Route>
  bool run_forward(Route& route) {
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
    bool sound = true;
    for (int64_t first = (in_.frames - 1) / length * length; sound && first >= 0; first -= length) {
      if (first + length < in_.frames) {
        std::copy_n(checkpoint_at(first), memory_.states_size, memory_.forward_states);
        forward_segment(route, first, true);
      }
      for (int64_t step = round_up(std::min(length, in_.frames - first), lanes_) - lanes_; sound && step >= 0;
           step -= lanes_) {
        sound = backward_tile(route, first + step, step);
      }
    }
    if (in_.streams) loops_.write_late(std::exchange(late_, {}), memory_.rows, in_.classes);
    // The posteriors have been taken from the kept rows.
    measured_rows_ = 0;
    return sound;
  }

  template <class Route>
  bool backward_tile(Route& route, int64_t frame, int64_t step) {
    LatticeTile<C> tile = tile_at(route, frame, step, memory_.backward_states);
    tile.kept = kept_end_ -= route.kept_size(tile);
    if (exact_) {
      find_exact_posteriors(*exact_, frame);
    } else if (!route.backward(tile, slots_, frame, step)) {
      return false;
    }
    if (memory_.all_classes) {
      route.tile_writer()(tile.emissions, options_.from_logits ? memory_.sums + frame : nullptr,
                          memory_.posteriors, static_cast<C>(in_.scale), grad_row(frame), in_.grad_stride,
                          ahead(-in_.grad_stride, in_.to_next_grad), tile.frames, slots_);
    } else {
      write_rows(frame);
    }
    return true;
  }

  void write_rows(int64_t first) {
    for (int64_t frame = first + frames_from(first) - 1; frame >= first; --frame) {
      const ScoreRow<T> row{score_row(frame),
                            score_row(std::max<int64_t>(frame - 1, 0)),
                            in_.classes,
                            kept_row(frame),
                            grad_row(frame),
                            static_cast<C>(in_.scale),
                            memory_.class_of_slot,
                            slots_,
                            memory_.posteriors + (frame - first),
                            in_.streams ? &late_ : nullptr};
      if (memory_.keeps_rows) {
        loops_.finish_row(row, memory_.norms[frame].sum);
      } else {
        memory_.norms[frame] = row_loop()(row);
      }
    }
  }

  auto row_loop() const { return options_.from_logits ? loops_.softmax_row : loops_.plain_row; }

  RowNorm norm_of(int64_t frame, C* kept = nullptr) const {
    return row_loop()({score_row(frame), score_row(std::min(frame + 1, in_.frames - 1)), in_.classes, kept});
  }

  /// Returns the weight of all paths.
  SplitLog start_exact_route() {
    const auto emit = [this](int64_t frame, std::span<SplitLog> emissions) {
      const SplitLog shift = SplitLog::of(memory_.shifts[frame]);
      for (std::size_t slot = 0; slot < emissions.size(); ++slot) {
        const T* const score = score_row(frame) + (memory_.all_classes ? slot : memory_.class_of_slot[slot]);
        emissions[slot] = SplitLog::of(loops_.value_of(score)) / shift;
      }
    };
    return exact_
        .emplace(std::span(memory_.slot_of_position, static_cast<std::size_t>(in_.label_count)), slots_,
                 blank_slot_, in_.frames, emit)
        .total();
  }

  void find_exact_posteriors(ExactLattice& exact, int64_t first) const {
    for (int lane = frames_from(first) - 1; lane >= 0; --lane) {
      C* posterior = memory_.posteriors + lane;
      for (const double value : exact.posteriors(first + lane))
        *std::exchange(posterior, posterior + lanes_) = static_cast<C>(value);
    }
  }

  const CtcLoops<T>& loops_ = loops<CtcLoopSet>();
  const int64_t lanes_ = loops_.lanes;
  const CtcSequence<T>& in_;
  const CtcOptions& options_;
  CtcWorkspace<C> memory_;
  int slots_ = 0;
  int blank_slot_ = 0;
  int64_t measured_rows_ = 0;
  C* kept_end_ = nullptr;
  LateRow<T> late_;
  std::optional<ExactLattice> exact_;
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
