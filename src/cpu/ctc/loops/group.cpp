// The loss and gradient of a group of short sequences (group.h). Rows of scores have classes in the lanes,
// and the lattice has a sequence in each lane, so the recursion of rules/ctc/recursion.h needs no shuffle.
//
// States are plain doubles, which a short sequence cannot exhaust. Each frame's exponentials are scaled by
// the power of two that keeps the running product of their sums in [1, 2). That rounds nothing, and keeps the
// states of a frame below 2 * kFirstAlpha together. Beta is d log(total weight) / d alpha, so alpha * beta is
// the posterior. A state that underflows then loses at most 2^-1022 times the largest alpha or beta.
#include "cpu/ctc/loops/group.h"

#include "cpu/ctc/loops/routes.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kMembers = kLanes<double>;
static_assert(kMembers <= kLargestGroup);

/// A float or an integer for each member.
using EachFloat = Vector<float, kMembers>;
using EachInt = IntsOf<EachFloat>;

constexpr int kHeadroom = 960;
constexpr double kFirstAlpha = 0x1p960;
constexpr double kSmallestTotal = 0x1p-960;

/// One frame's exponentials: the members' rows, and after them a cell for each member's missing labels.
/// A row's last vector holds its last classes, so it repeats some of the vector before.
class FrameCells {
 public:
  static constexpr int kWidth = kLanes<float>;

  STERNWAY_INLINE explicit FrameCells(int64_t classes)
      : last_vector((classes - 1) / kWidth * kWidth), last_classes(max<int64_t>(classes - kWidth, 0)) {}

  STERNWAY_INLINE int64_t row(int member) const { return member * (last_vector + kWidth); }
  STERNWAY_INLINE int64_t missing_labels() const { return row(kMembers); }
  STERNWAY_INLINE int64_t size() const { return missing_labels() + kWidth; }

  STERNWAY_INLINE int64_t of_class(int member, int64_t label) const {
    return row(member) + label + (label < last_classes ? 0 : last_vector - last_classes);
  }

  /// Where the last vector starts in a row of cells, and in a row of scores.
  int64_t last_vector;
  int64_t last_classes;
};

/// Where each member's emission of one state is among a frame's cells.
struct Emitter {
  STERNWAY_INLINE EachFloat gather(const float* cells) const {
    const auto pick = [&]<int... M>(std::integer_sequence<int, M...>) __attribute__((always_inline)) {
      return EachFloat{cells[at[M]]...};
    };
    return pick(std::make_integer_sequence<int, kMembers>());
  }

  STERNWAY_INLINE void subtract(float* cells, EachFloat amounts) const {
    STERNWAY_UNROLL
    for (int member = 0; member < kMembers; ++member) cells[at[member]] -= amounts[member];
  }

  std::uint32_t at[kMembers];
};

struct Position {
  /// Alpha on the way forward, and beta on the way back.
  Doubles blank;
  Doubles label_beta;
  /// 1 where a path may come straight from the label before.
  Doubles skip;
  Emitter label;
};

/// What the backward pass needs of a frame, besides its labels' alpha and emissions.
struct FrameSums {
  EachFloat sum;
  EachFloat blank;
};

/// The arrays of a group. Without a gradient, two frames take turns.
struct GroupMemory {
  STERNWAY_INLINE GroupMemory(const GroupShape& group, std::uintptr_t address)
      : shape(group), arena{address} {}

  STERNWAY_INLINE int64_t index(int64_t frame) const { return frame & frame_mask; }
  STERNWAY_INLINE float* cells_at(int64_t frame) const { return exps + index(frame) * cells.size(); }
  /// The labels' alpha before a frame.
  STERNWAY_INLINE Doubles* alpha_before(int64_t frame) const {
    return alpha + index(frame) * (shape.labels + 1);
  }

  GroupShape shape;
  Arena arena;
  FrameCells cells{shape.classes};
  int64_t frame_mask = shape.has_grad ? -1 : 1;
  int64_t frames = shape.has_grad ? shape.frames : 2;
  Position* positions = arena.take<Position>(shape.labels + 1);
  FrameSums* sums = arena.take<FrameSums>(frames);
  float* exps = arena.take<float>(frames * cells.size());
  Doubles* alpha = arena.take<Doubles>((frames + 1) * (shape.labels + 1));
  EachFloat* emissions = arena.take<EachFloat>(frames * shape.labels);
};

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
    for (int64_t u = 0; u <= in_.shape.labels; ++u) memory_.positions[u] = Position{};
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
    memory_.alpha_before(0)[0] = Doubles{};
  }

  /// The labels that lie on some member's path at a frame.
  STERNWAY_INLINE int64_t first_label(int64_t frame) const { return max<int64_t>(frame - spare_frames_, 0); }
  STERNWAY_INLINE int64_t end_label(int64_t frame) const { return min(frame + 1, in_.shape.labels); }

  /// Returns false once no member is likely to stay in range. The exponentials run a frame ahead of the
  /// lattice, so that neither waits for the other.
  STERNWAY_INLINE bool forward() {
    for (int64_t frame = 0; frame <= in_.shape.frames; ++frame) {
      if (frame < in_.shape.frames) exponentiate(frame);
      if (frame > 0) advance(frame - 1);
      if (frame % 16 == 1 && all_lanes((in_range_ & is_on_course(frame)) == 0)) return false;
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

  /// Fills a frame's cells and sums. Scores need no shift, since a sum out of range is noticed. A member that
  /// has ended repeats its last row.
  STERNWAY_INLINE void exponentiate(int64_t frame) const {
    const FrameCells cells = memory_.cells;
    const int64_t classes = in_.shape.classes;
    const int64_t ahead = kAhead * in_.score_stride;
    const ExpNearBlank rule{Floats{}};
    const auto is_new = classes < kWidth ? first_lanes<Floats>(classes)
                                         : ~first_lanes<Floats>(cells.last_vector - cells.last_classes);
    EachFloat halves[kMembers];
    STERNWAY_UNROLL
    for (int first = 0; first < kMembers; first += kTogether) {
      float* const kept = memory_.cells_at(frame) + cells.row(first);
      const T* rows[kTogether];
      Floats values[kTogether];
      Floats sums[kTogether];
      const auto take_exps = [&](int64_t at) __attribute__((always_inline)) {
        Floats powers[kTogether];
        rule.split(values, powers);
        STERNWAY_UNROLL
        for (int i = 0; i < kTogether; ++i) store(kept + cells.row(i) + at, values[i] *= powers[i]);
      };
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        const GroupMember<T>& member = in_.members[first + i];
        rows[i] = member.scores + min(frame, member.frames - 1) * in_.score_stride;
        prefetch(rows[i], ahead + classes - 1);
        values[i] = classes < kWidth ? load_partial(rows[i], classes) : load(rows[i] + cells.last_classes);
      }
      take_exps(cells.last_vector);
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) sums[i] = keep(is_new, values[i]);
      for (int64_t at = 0; at < cells.last_vector; at += kWidth) {
        STERNWAY_UNROLL
        for (int i = 0; i < kTogether; ++i) {
          prefetch(rows[i], ahead + at);
          values[i] = load(rows[i] + at);
        }
        take_exps(at);
        STERNWAY_UNROLL
        for (int i = 0; i < kTogether; ++i) sums[i] += values[i];
      }
      STERNWAY_UNROLL
      for (int i = 0; i < kTogether; ++i) halves[first + i] = low_half(sums[i]) + high_half(sums[i]);
    }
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

  /// Takes alpha over a frame. A member that has ended emits only blanks, with a probability of 1.
  STERNWAY_INLINE void advance(int64_t frame) {
    constexpr int kBias = Format<float>::kExponentBias;
    FrameSums& saved = memory_.sums[memory_.index(frame)];
    float* const cells = memory_.cells_at(frame);
    const EachInt running = frames_ > static_cast<std::int32_t>(frame);
    const auto one = broadcast<EachFloat>(1);
    const EachFloat sum = running ? (in_.from_logits ? saved.sum : one * kUnit) : one;
    product_ *= widen_floats(sum);
    const auto exponent = bits_as<BitsOf<EachFloat>>(convert_lanes<float>(product_)) >> 23;
    const EachFloat scale = power_of_two<EachFloat>(2 * kBias - exponent);
    product_ *= widen_floats(scale);
    // A missing label is unlikely enough to add no weight, and likely enough to pass the check below.
    store_bits(cells + memory_.cells.missing_labels(), sum * 0x1p-40F);

    const EachFloat label_scale = keep(running, scale);
    EachFloat smallest = saved.blank = running ? blank_.gather(cells) * scale : one;
    const Doubles of_blank = widen_floats(smallest);
    const Doubles* const before = memory_.alpha_before(frame);
    Doubles* const after = memory_.alpha_before(frame + 1);
    EachFloat* const emissions = memory_.emissions + memory_.index(frame) * in_.shape.labels;
    Position* const positions = memory_.positions;
    const int64_t first = first_label(frame);
    const int64_t end = end_label(frame);
    Doubles left = first > 0 ? before[first - 1] : Doubles{};
    for (int64_t u = first; u < end; ++u) {
      const EachFloat emission = positions[u].label.gather(cells) * label_scale;
      const Doubles blank = positions[u].blank;
      const Doubles label = before[u];
      smallest = min(smallest, emission);
      emissions[u] = emission;
      after[u] = fma(positions[u].skip, left, label + blank) * widen_floats(emission);
      positions[u].blank = (blank + left) * of_blank;
      left = label;
    }
    after[end] = Doubles{};
    positions[end].blank = (positions[end].blank + left) * of_blank;
    in_range_ &= (accepts(saved.sum) & (smallest >= Format<float>::kSmallestNormal)) | ~running;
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

  /// Rows are written a frame behind the lattice, since a vector load would wait for its scalar stores.
  STERNWAY_INLINE void backward(Doubles total) {
    Position* const positions = memory_.positions;
    for (int64_t u = 0; u <= in_.shape.labels; ++u) positions[u].blank = Doubles{};
    for (int m = 0; m < kMembers; ++m) {
      const GroupMember<T>& member = in_.members[m];
      if (!member.solved) frames_[m] = 0;
      positions[member.labels].blank[m] = 1 / total[m];
      if (member.labels > 0) positions[member.labels - 1].label_beta[m] = 1 / total[m];
    }
    for (int64_t frame = in_.shape.frames; frame >= 0; --frame) {
      if (frame > 0) retreat(frame - 1);
      if (frame < in_.shape.frames) write_rows(frame);
    }
  }

  /// Takes beta back over a frame, and leaves in its cells the gradient times the frame's sum.
  STERNWAY_INLINE void retreat(int64_t frame) const {
    FrameSums& saved = memory_.sums[frame];
    float* const cells = memory_.cells_at(frame);
    if (!in_.from_logits) {
      saved.sum = broadcast<EachFloat>(1);
      for (int64_t at = 0, end = memory_.cells.size(); at < end; at += kWidth) store(cells + at, Floats{});
    }
    const EachFloat sum = saved.sum;
    const Doubles of_blank = widen_floats(saved.blank);
    const Doubles* const alpha = memory_.alpha_before(frame + 1);
    const EachFloat* const emissions = memory_.emissions + frame * in_.shape.labels;
    Position* const positions = memory_.positions;
    const int64_t first = first_label(frame);
    const int64_t end = end_label(frame);
    // What flows from the position on the right into a label.
    Doubles right = positions[end].blank *= of_blank;
    Doubles of_labels{};
    for (int64_t u = end - 1; u >= first; --u) {
      Position& position = positions[u];
      const Doubles posterior = position.label_beta * alpha[u];
      const Doubles label = position.label_beta * widen_floats(emissions[u]);
      const Doubles blank = position.blank * of_blank;
      position.blank = blank + label;
      position.label_beta = label + right;
      right = fma(position.skip, label, blank);
      of_labels += posterior;
      position.label.subtract(cells, convert_lanes<float>(posterior) * sum);
    }
    if (first > 0) positions[first - 1].label_beta = right;
    blank_.subtract(cells, convert_lanes<float>(max(Doubles{}, 1 - of_labels)) * sum);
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
