// The loss and gradient of a group of short sequences (group.h). Rows of scores have classes in the lanes,
// and the lattice has a sequence in each lane, so the recursion of rules/ctc/recursion.h needs no shuffle.
//
// States are plain doubles, which a short sequence cannot exhaust. Each frame's exponentials are scaled by
// the power of two that keeps the running product of their sums in [1, 2). That rounds nothing, and keeps the
// states of a frame below 2 * kFirstAlpha together. Beta is d log(total weight) / d alpha, so alpha * beta is
// the posterior. A state that underflows then loses at most 2^-1022 times the largest alpha or beta.
#include "cpu/ctc/loops/group.h"

#include "cpu/ctc/loops/group_memory.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kHeadroom = 960;
constexpr double kFirstAlpha = 0x1p960;
constexpr double kSmallestTotal = 0x1p-960;

template <class T>
class GroupSolver {
  static constexpr int kWidth = kLanes<float>;
  static constexpr int kTogether = kMembers < 4 ? kMembers : 4;
  /// How many frames ahead rows are prefetched.
  static constexpr int kAhead = 2;
  /// What `ExpNearBlank` gives for a score of 0.
  static constexpr float kUnit = Format<float>::kTermUnit;

 public:
  static int64_t bytes(const GroupShape& shape) { return GroupMemory(shape, 0).arena.next; }

  static void solve(Group<T>& group, std::uintptr_t address) {
    GroupSolver solver(group, address);
    if (!solver.forward()) return;
    const Doubles total = solver.total_weight();
    solver.report_losses(total, group);
    if (group.shape.has_grad && !all_lanes(total <= kSmallestTotal)) solver.backward(total);
  }

 private:
  /// Lays the targets out, and puts all of alpha in the first blank.
  STERNWAY_INLINE GroupSolver(const Group<T>& group, std::uintptr_t address)
      : in_(group), memory_(group.shape, address) {
    const FrameCells cells = memory_.cells;
    for (int64_t u = 0; u <= in_.shape.labels; ++u)
      memory_.positions[u].blank = memory_.positions[u].label_beta = Doubles{};
    int64_t fewest_labels = in_.shape.labels;
    for (int m = 0; m < kMembers; ++m) {
      const GroupMember<T>& member = in_.members[m];
      frames_[m] = static_cast<std::int32_t>(member.frames);
      grad_scales_[m] = member.grad_scale;
      fewest_labels = min(fewest_labels, member.labels);
      blank_.at[m] = cells.of_class(m, in_.blank);
      const std::int32_t* label = in_.targets + m;
      for (int64_t u = 0; u < in_.shape.labels; ++u, label += kMembers) {
        Position& position = memory_.positions[u];
        position.label.at[m] = u < member.labels ? cells.of_class(m, *label) : cells.missing_labels() + m;
        position.skip[m] = u > 0 && *label != label[-kMembers] ? 1 : 0;
      }
    }
    spare_frames_ = in_.shape.frames - fewest_labels;
    memory_.positions[0].blank = broadcast<Doubles>(kFirstAlpha);
    memory_.alpha_before(0)[0] = memory_.alpha_before(0)[1] = Doubles{};
  }

  STERNWAY_INLINE EachInt is_running(int64_t frame) const {
    return frames_ > static_cast<std::int32_t>(frame);
  }

  /// The labels that lie on some member's path at a frame.
  STERNWAY_INLINE int64_t first_label(int64_t frame) const { return max<int64_t>(frame - spare_frames_, 0); }
  STERNWAY_INLINE int64_t end_label(int64_t frame) const { return min(frame + 1, in_.shape.labels); }

  /// Returns false once no member is likely to stay in range. Each step is taken for a batch of frames before
  /// the next, so that none waits for the result of the one before.
  STERNWAY_INLINE bool forward() {
    for (int64_t first = 0; first < in_.shape.frames; first += kBatchFrames) {
      const int64_t end = min(first + kBatchFrames, in_.shape.frames);
      for (int64_t frame = first; frame < end; ++frame) exponentiate(frame);
      for (int64_t frame = first; frame < end; ++frame) add_up(frame);
      for (int64_t frame = first; frame < end; ++frame) choose_scale(frame);
      for (int64_t frame = first; frame + 2 <= end; frame += 2) advance<2>(frame);
      if (end % 2 != 0) advance<1>(end - 1);
      const bool is_due = first == 0 || end % 16 == 0;
      if (is_due && all_lanes((in_range_ & is_on_course(end)) == 0)) return false;
    }
    return true;
  }

  /// Whether a member's total would stay in range if alpha went on falling as it has before `frame`.
  STERNWAY_INLINE EachInt is_on_course(int64_t frame) const {
    if (frame < 16) return ~EachInt{};
    Doubles weight = memory_.positions[end_label(frame - 1)].blank;
    for (int64_t u = first_label(frame - 1); u < end_label(frame - 1); ++u)
      weight += memory_.positions[u].blank + memory_.alpha_before(frame)[u];
    const int64_t least = kHeadroom - 2 * kHeadroom * frame / in_.shape.frames;
    const auto biased = broadcast<Int64s>(least + Format<double>::kExponentBias);
    return convert_lanes<std::int32_t>(weight > power_of_two<Doubles>(biased));
  }

  /// Fills a frame's cells. Scores need no shift, since a sum out of range is noticed. A member that has
  /// ended repeats its last row.
  STERNWAY_INLINE void exponentiate(int64_t frame) const {
    const FrameCells cells = memory_.cells;
    const int64_t classes = in_.shape.classes;
    const int64_t ahead = kAhead * in_.score_stride;
    const ExpNearBlank rule{Floats{}};
    STERNWAY_UNROLL
    for (int first = 0; first < kMembers; first += kTogether) {
      float* const kept = memory_.cells_at(frame) + cells.row(first);
      const T* rows[kTogether];
      Floats values[kTogether];
      const auto take_exps = [&](int64_t at) __attribute__((always_inline)) {
        Floats powers[kTogether];
        rule.split(values, powers);
        STERNWAY_UNROLL
        for (int i = 0; i < kTogether; ++i) store(kept + cells.row(i) + at, values[i] * powers[i]);
      };
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        const GroupMember<T>& member = in_.members[first + i];
        rows[i] = member.scores + min(frame, member.frames - 1) * in_.score_stride;
        prefetch(rows[i], ahead + classes - 1);
        values[i] = classes < kWidth ? load_partial(rows[i], classes) : load(rows[i] + cells.last_classes);
      }
      take_exps(cells.last_vector);
      for (int64_t at = 0; at < cells.last_vector; at += kWidth) {
        STERNWAY_UNROLL
        for (int i = 0; i < kTogether; ++i) {
          prefetch(rows[i], ahead + at);
          values[i] = load(rows[i] + at);
        }
        take_exps(at);
      }
    }
  }

  /// Sums each member's cells of a frame.
  STERNWAY_INLINE void add_up(int64_t frame) const {
    const FrameCells cells = memory_.cells;
    const float* const kept = memory_.cells_at(frame);
    Floats sums[kMembers];
    STERNWAY_UNROLL
    for (int m = 0; m < kMembers; ++m) sums[m] = keep(is_new_, load(kept + cells.row(m) + cells.last_vector));
    for (int64_t at = 0; at < cells.last_vector; at += kWidth) {
      STERNWAY_UNROLL
      for (int m = 0; m < kMembers; ++m) sums[m] += load(kept + cells.row(m) + at);
    }
    EachFloat halves[kMembers];
    STERNWAY_UNROLL
    for (int m = 0; m < kMembers; ++m) halves[m] = low_half(sums[m]) + high_half(sums[m]);
    memory_.sums[memory_.index(frame)].sum = reduce_each(halves, Plus());
  }

  /// Whether a frame's sum is far from the limits of the exponentials, and gives its gradient a normal
  /// factor. Log-probabilities are not divided by theirs, so it must be about 1 at most.
  STERNWAY_INLINE EachInt accepts(EachFloat sum) const {
    if (!in_.from_logits) return sum < 1.05F * kUnit;
    const EachFloat factor = abs(grad_scales_) / sum;
    return (sum > 0x1p-60F) & (sum < 0x1p100F) & (factor < Format<float>::kLargest) &
           ((factor >= Format<float>::kSmallestNormal) | (grad_scales_ == 0));
  }

  /// Fills the rest of a frame's sums. A member that has ended emits only blanks, with a probability of 1.
  STERNWAY_INLINE void choose_scale(int64_t frame) {
    constexpr int kBias = Format<float>::kExponentBias;
    FrameSums& saved = memory_.sums[memory_.index(frame)];
    float* const cells = memory_.cells_at(frame);
    const EachInt running = is_running(frame);
    const auto one = broadcast<EachFloat>(1);
    const EachFloat sum = running ? (in_.from_logits ? saved.sum : one * kUnit) : one;
    product_ *= widen_floats(sum);
    const auto exponent = bits_as<BitsOf<EachFloat>>(convert_lanes<float>(product_)) >> 23;
    const EachFloat scale = power_of_two<EachFloat>(2 * kBias - exponent);
    product_ *= widen_floats(scale);
    // A missing label is unlikely enough to add no weight, and likely enough to pass the check of `advance`.
    store_bits(cells + memory_.cells.missing_labels(), sum * 0x1p-40F);
    saved.label_scale = keep(running, scale);
    saved.blank = running ? blank_.gather(cells) * scale : one;
    in_range_ &= accepts(saved.sum) | ~running;
  }

  /// Takes alpha over `N` frames from `frame` on. Two share the loads and stores of each position.
  template <int N>
  STERNWAY_INLINE void advance(int64_t frame) {
    struct {
      const float* cells;
      EachFloat* emissions;
      Doubles* after;
      EachFloat label_scale;
      EachFloat smallest;
      Doubles of_blank;
      /// The alpha of the label on the left, before the frame.
      Doubles left;
    } steps[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) {
      const FrameSums& saved = memory_.sums[memory_.index(frame + i)];
      steps[i] = {.cells = memory_.cells_at(frame + i),
                  .emissions = memory_.emissions_at(frame + i),
                  .after = memory_.alpha_before(frame + i + 1),
                  .label_scale = saved.label_scale,
                  .smallest = saved.blank,
                  .of_blank = widen_floats(saved.blank),
                  .left = Doubles{}};
    }
    const Doubles* const before = memory_.alpha_before(frame);
    Position* const positions = memory_.positions;
    const int64_t first = first_label(frame);
    const int64_t end = end_label(frame + N - 1);
    if (first > 0) steps[0].left = before[first - 1];
    for (int64_t u = first; u < end; ++u) {
      const Emitter emitter = positions[u].label;
      const Doubles skip = positions[u].skip;
      Doubles blank = positions[u].blank;
      Doubles label = before[u];
      STERNWAY_UNROLL
      for (auto& step : steps) {
        const EachFloat emission = emitter.gather(step.cells) * step.label_scale;
        const Doubles next_label = fma(skip, step.left, label + blank) * widen_floats(emission);
        step.smallest = min(step.smallest, emission);
        step.emissions[u] = emission;
        blank = (blank + step.left) * step.of_blank;
        step.left = label;
        step.after[u] = label = next_label;
      }
      positions[u].blank = blank;
    }
    steps[N - 1].after[end] = steps[N - 1].after[end + 1] = Doubles{};
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) {
      positions[end].blank = (positions[end].blank + steps[i].left) * steps[i].of_blank;
      in_range_ &= (steps[i].smallest >= Format<float>::kSmallestNormal) | ~is_running(frame + i);
    }
  }

  /// The alpha of each member's last blank and last label.
  STERNWAY_INLINE Doubles total_weight() const {
    const Doubles* const labels = memory_.alpha_before(in_.shape.frames);
    Doubles total{};
    for (int m = 0; m < kMembers; ++m) {
      const int64_t end = in_.members[m].labels;
      total[m] = memory_.positions[end].blank[m] + (end > 0 ? labels[end - 1][m] : 0);
    }
    return total;
  }

  STERNWAY_INLINE void report_losses(Doubles total, Group<T>& group) const {
    // The headroom goes out before the logarithm where it can, so that a small loss keeps its digits.
    const Doubles share = total / product_;
    const auto is_likely = share >= 1;
    const Doubles losses =
        keep(~is_likely, broadcast<Doubles>(kHeadroom * kLn2)) - log(is_likely ? share / kFirstAlpha : share);
    for (int m = 0; m < kMembers; ++m) {
      group.members[m].solved = in_range_[m] != 0 && total[m] > kSmallestTotal;
      group.members[m].loss = losses[m];
    }
  }

  /// Rows are written a step behind the lattice, since a vector load would wait for its scalar stores.
  STERNWAY_INLINE void backward(Doubles total) {
    Position* const positions = memory_.positions;
    for (int64_t u = 0; u <= in_.shape.labels; ++u) positions[u].blank = Doubles{};
    for (int m = 0; m < kMembers; ++m) {
      const GroupMember<T>& member = in_.members[m];
      if (!member.solved) frames_[m] = 0;
      positions[member.labels].blank[m] = 1 / total[m];
      if (member.labels > 0) positions[member.labels - 1].label_beta[m] = 1 / total[m];
    }
    // The frames are paired as on the way forward, since a pair has an alpha only for the labels it visited.
    int64_t written = in_.shape.frames;
    if (written % 2 != 0) retreat<1>(written - 1);
    for (int64_t frame = written / 2 * 2; frame >= 0; frame -= 2) {
      if (frame > 0) retreat<2>(frame - 2);
      while (written > frame) write_rows(--written);
    }
  }

  /// Takes beta back over `N` frames to `frame`, and leaves in the cells of each its gradient times its sum.
  template <int N>
  STERNWAY_INLINE void retreat(int64_t frame) const {
    struct {
      float* cells;
      const EachFloat* emissions;
      const Doubles* alpha;
      EachFloat minus_sum;
      Doubles of_blank;
      /// What flows from the position on the right into a label.
      Doubles right;
      /// The sum of the labels' posteriors.
      Doubles of_labels;
    } steps[N];
    Position* const positions = memory_.positions;
    const int64_t first = first_label(frame);
    const int64_t end = end_label(frame + N - 1);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) {
      const int64_t own = frame + N - 1 - i;
      FrameSums& saved = memory_.sums[own];
      float* const cells = memory_.cells_at(own);
      if (!in_.from_logits) {
        saved.sum = broadcast<EachFloat>(1);
        for (int64_t at = 0, size = memory_.cells.size(); at < size; at += kWidth)
          store(cells + at, Floats{});
      }
      steps[i] = {.cells = cells,
                  .emissions = memory_.emissions_at(own),
                  .alpha = memory_.alpha_before(own + 1),
                  .minus_sum = -saved.sum,
                  .of_blank = widen_floats(saved.blank),
                  .right = positions[end].blank *= widen_floats(saved.blank),
                  .of_labels = Doubles{}};
    }
    for (int64_t u = end - 1; u >= first; --u) {
      const Emitter emitter = positions[u].label;
      const Doubles skip = positions[u].skip;
      Doubles blank_beta = positions[u].blank;
      Doubles label_beta = positions[u].label_beta;
      STERNWAY_UNROLL
      for (auto& step : steps) {
        const Doubles posterior = label_beta * step.alpha[u];
        const Doubles label = label_beta * widen_floats(step.emissions[u]);
        const Doubles blank = blank_beta * step.of_blank;
        blank_beta = blank + label;
        label_beta = label + step.right;
        step.right = fma(skip, label, blank);
        step.of_labels += posterior;
        emitter.add(step.cells, convert_lanes<float>(posterior) * step.minus_sum);
      }
      positions[u].blank = blank_beta;
      positions[u].label_beta = label_beta;
    }
    if (first > 0) positions[first - 1].label_beta = steps[N - 1].right;
    STERNWAY_UNROLL
    for (const auto& step : steps)
      blank_.add(step.cells, convert_lanes<float>(max(Doubles{}, 1 - step.of_labels)) * step.minus_sum);
  }

  STERNWAY_INLINE void write_rows(int64_t frame) const {
    const FrameCells cells = memory_.cells;
    const int64_t classes = in_.shape.classes;
    const int64_t ahead = -kAhead * in_.grad_stride;
    const EachFloat factors = grad_scales_ / memory_.sums[frame].sum;
    STERNWAY_UNROLL
    for (int m = 0; m < kMembers; ++m) {
      if (frame >= frames_[m]) continue;
      const float* const kept = memory_.cells_at(frame) + cells.row(m);
      T* const row = in_.members[m].grad + frame * in_.grad_stride;
      for (int64_t at = 0; at < cells.last_vector; at += kWidth) {
        prefetch(row, ahead + at);
        store_result(row + at, load(kept + at) * factors[m]);
      }
      prefetch(row, ahead + classes - 1);
      const Floats last = load(kept + cells.last_vector) * factors[m];
      classes < kWidth ? store_partial(row, last, classes) : store_result(row + cells.last_classes, last);
    }
  }

  const Group<T>& in_;
  const GroupMemory memory_;
  /// The lanes of a row's last vector that no other has.
  const Int32s is_new_ = in_.shape.classes < kWidth
                             ? first_lanes<Floats>(in_.shape.classes)
                             : ~first_lanes<Floats>(memory_.cells.last_vector - memory_.cells.last_classes);
  Emitter blank_{};
  EachInt frames_{};
  EachFloat grad_scales_{};
  /// The most frames in which a member's path need not take a new label.
  int64_t spare_frames_ = 0;
  /// Of the scaled sums so far.
  Doubles product_ = broadcast<Doubles>(1);
  EachInt in_range_ = ~EachInt{};
};

template <class T>
constexpr GroupLoops<T> kLoopsFor{kMembers, GroupSolver<T>::bytes, GroupSolver<T>::solve};
constexpr GroupLoopSet kLoops{kLoopsFor<Float16>, kLoopsFor<BFloat16>, kLoopsFor<float>};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const GroupLoopSet& compiled_loops<GroupLoopSet, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
